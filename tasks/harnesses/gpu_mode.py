"""Runs a GPU MODE task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from validator.tasks import foreign
from validator.tasks.harnesses.base import Base, Comparison


class Harness(Base):
    def __init__(
        self, sizes: dict[str, int], path: str, text: str, companions: dict[str, str], fixed: dict[str, Any]
    ) -> None:
        for name, source in companions.items():
            foreign.load(source, f"<{name}.py>", name)
        self._task = foreign.load(text, path)
        self._case = fixed | sizes

    def inputs(self) -> list[Any]:
        with foreign.unseeded():
            return [self._task.generate_input(**self._case)]

    def answer(self, *arguments: Any) -> Any:
        return self._task.ref_kernel(*arguments)

    def compare(self, arguments: Sequence[Any], wanted: Any, got: Any, *, is_own_test: bool) -> Comparison:
        """Older tasks give only a message, which is empty for a pass."""
        said = self._task.check_implementation(*arguments, got)
        return Comparison(bool(said[0]), str(said[1])) if isinstance(said, tuple) else Comparison(not said, str(said))
