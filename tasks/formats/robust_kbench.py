"""robust-kbench: `func_<direction>.py`, with its sizes in `config_<direction>.json`."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from validator.model.profiles import PROFILES
from validator.sandbox.source import read_source
from validator.tasks.axes import find_axes
from validator.tasks.formats import program
from validator.tasks.statement import Statement


class _Configurations(BaseModel):
    single_input_configs: list[dict[str, Any]] = Field(min_length=1)
    single_init_configs: list[dict[str, Any]] = Field(min_length=1)
    single_shared_configs: list[dict[str, Any]] = Field(min_length=1)
    multi_input_configs: list[dict[str, Any]] = []
    multi_init_configs: list[dict[str, Any]] = []
    multi_shared_configs: list[dict[str, Any]] = []


def task(path: Path) -> Statement | None:
    settings = path.with_name(path.stem.replace("func_", "config_") + ".json") if path.name else path
    if path.name not in ("func_forward.py", "func_backward.py") or not settings.is_file():
        return None
    source, stated = read_source(path, "reference"), program.read_data(settings, _Configurations)
    measured = stated.single_input_configs[0] | stated.single_init_configs[0] | stated.single_shared_configs[0]
    axes = {name: value for name, value in measured.items() if program.is_size(value)}
    further = itertools.product(stated.multi_input_configs, stated.multi_init_configs, stated.multi_shared_configs)
    fixed = {name: value for name, value in measured.items() if name not in axes}
    sized = program.program(source, axes, "robust_kbench", {"fixed": fixed}, ("get_init_inputs",))
    own = replace(source, text=re.sub(r"(?m)^def get_inputs\(", "def _inputs_at(", source.text))
    return Statement(
        replace(source, text=f"{own.text}\n{sized.text}"),
        PROFILES["robust-kbench"],
        listed=program.others(axes, (a | b | c for a, b, c in further)),
        pinned=frozenset(find_axes(program.tree_of(own)).keys() - axes.keys()),
        files=(settings,),
    )
