"""Failures that are not the candidate's fault."""

from __future__ import annotations

from validator.model.report import Location

OUT_OF_TIME = "the audit ran out of time"  # how the reason begins where the candidate used up the budget


class UsageError(Exception):
    """The audit cannot start: a bad argument, an unknown form, a broken reference or a missing tool."""


class Limitation(Exception):
    """Something that the product cannot run or decide. It leads to `inconclusive`."""

    def __init__(self, reason: str = "", location: Location | None = None) -> None:
        super().__init__(reason)
        self.location = location


class TooLarge(Limitation):
    """A trial at a real size passes a limit of memory or of work."""


class OutOfTime(Exception):
    """The audit's budget has ended. It is no `Limitation`, so that no check can take it for a trial's result."""
