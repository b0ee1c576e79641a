"""Gives a robust-kbench task its sizes, which its `get_inputs` and its `Model` take by name."""

from __future__ import annotations

from typing import Any

from validator.tasks import foreign
from validator.tasks.harnesses.base import Base


class Harness(Base):
    def __init__(self, sizes: dict[str, int], path: str, fixed: dict[str, Any]) -> None:
        self._given = fixed | sizes

    def inputs(self) -> list[Any]:
        draw = self.defined["_inputs_at"]
        return list(draw(*foreign.positional(draw, self._given)))

    def names(self) -> dict[str, Any]:
        return {"get_init_inputs": lambda: foreign.positional(self.defined["Model"], self._given)}
