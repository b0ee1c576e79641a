"""Runs an Atrex-Bench operator, whose `Model` takes everything by name."""

from __future__ import annotations

from typing import Any

from validator.tasks import foreign
from validator.tasks.harnesses.base import Base


class Harness(Base):
    def __init__(
        self,
        sizes: dict[str, int],
        path: str,
        text: str,
        input_text: str,
        constructor: dict[str, Any],
        drawing: dict[str, Any],
        keywords: list[str],
    ) -> None:
        """`constructor` and `drawing`: the measured shape's arguments for `Model` and for `_make_inputs`."""
        self._model = foreign.load(text, path).Model
        self._make_inputs = foreign.load(input_text, "<input.py>", "task_inputs")._make_inputs
        self._constructor = {name: _sized(name, value, sizes) for name, value in constructor.items()}
        self._drawing = {name: _sized(name, value, sizes) for name, value in drawing.items()}
        self._keywords = keywords

    def inputs(self) -> list[Any]:
        with foreign.unseeded():
            drawn = self._make_inputs(**self._drawing)
        return [drawn.get(name) for name in self._keywords]

    def names(self) -> dict[str, Any]:
        return {
            "Model": foreign.taking_places(self._model, list(self._constructor), self._keywords),
            "get_init_inputs": lambda: list(self._constructor.values()),
        }


def _sized(name: str, value: Any, sizes: dict[str, int]) -> Any:
    """An item of a list such as `shape` is the axis `shape0`, `shape1` and so on."""
    if isinstance(value, list):
        return [sizes.get(f"{name}{place}", item) for place, item in enumerate(value)]
    return sizes.get(name, value)
