"""What the engine asks of a harness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Comparison(NamedTuple):
    accepts: bool
    message: str = ""


class Base:
    defined: dict[str, Any]  # the reference's globals
    has_own_values = True  # false where a trial is about to change its random numbers

    def inputs(self) -> list[Any]:
        """Becomes the reference's `get_inputs`."""
        raise NotImplementedError

    def names(self) -> dict[str, Any]:
        """The reference's other definitions: `reference`, or else `Model` and `get_init_inputs`."""
        return {"reference": self.answer}

    def answer(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def compare(self, arguments: Sequence[Any], wanted: Any, got: Any, *, is_own_test: bool) -> Comparison:
        """The task's own comparison, for one call. Only a profile with `runs_comparison` asks for it."""
        raise NotImplementedError
