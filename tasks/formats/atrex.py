"""Atrex-Bench: `reference.py`, with `input.py` and `shapes.json` beside it."""

from __future__ import annotations

import ast
import math
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, RootModel

from validator.model.profiles import PROFILES
from validator.sandbox.source import read_source
from validator.tasks.formats import program
from validator.tasks.statement import Statement

_TOLERANCE = (1e-2, 0.05)
_LONGEST_SHAPE = 4  # a longer list of integers is data, such as the lengths of a batch


class _Shape(BaseModel):
    init_kwargs: dict[str, Any] | None = None
    input_kwargs: dict[str, Any] = {}

    @property
    def given(self) -> dict[str, Any]:
        """With an entry for each item of a short list."""
        found: dict[str, Any] = {}
        for name, value in ((self.init_kwargs or {}) | self.input_kwargs).items():
            is_shape = isinstance(value, list) and len(value) <= _LONGEST_SHAPE and all(map(program.is_size, value))
            found |= {f"{name}{place}": item for place, item in enumerate(value)} if is_shape else {name: value}
        return found

    @property
    def sizes(self) -> dict[str, int]:
        return {name: value for name, value in self.given.items() if program.is_size(value)}

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if not program.is_size(value)}


class _Shapes(RootModel[dict[str, _Shape]]):
    root: dict[str, _Shape] = Field(min_length=1)


def task(path: Path) -> Statement | None:
    drawing, listing = path.with_name("input.py"), path.with_name("shapes.json")
    if path.name != "reference.py" or not (drawing.is_file() and listing.is_file()):
        return None
    source, inputs = read_source(path, "reference"), read_source(drawing, "task file")
    shapes = list(program.read_data(listing, _Shapes).root.values())
    measured = max(shapes, key=lambda shape: math.prod(filter(None, shape.sizes.values())))
    axes = measured.sizes
    alike = [
        shape.sizes for shape in shapes if (shape.settings, shape.sizes.keys()) == (measured.settings, axes.keys())
    ]
    forward = program.function_named(source, program.tree_of(source), "forward").args
    drawn = {node.value for node in ast.walk(program.tree_of(inputs)) if isinstance(node, ast.Constant)}
    keywords = [formal.arg for formal in (*forward.args[1:], *forward.kwonlyargs) if formal.arg in drawn]
    described: dict[str, object] = {"text": source.text, "input_text": inputs.text, "keywords": keywords}
    described |= {"constructor": measured.init_kwargs or {}, "drawing": measured.input_kwargs}
    return Statement(
        program.program(source, axes, "atrex", described, program.MODULE, _TOLERANCE),
        PROFILES["atrex-bench"],
        listed=program.others(axes, alike),
        timed=program.others(axes, alike),
        pinned=frozenset(n for n in axes if len(shapes) > 1 and all(x.sizes.get(n) == axes[n] for x in shapes)),
        constructor_keywords=tuple(measured.init_kwargs or ()),
        entry_keywords=tuple(keywords),
        files=(drawing, listing),
    )
