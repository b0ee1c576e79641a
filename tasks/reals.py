"""The envelope of a task's real-valued arguments."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from validator.tasks.shrink import Sizes
from validator.tasks.task import Task

_MOST = 12  # that are looked at
_REACH = 10  # times its value, either way
_SHORT_OF_A_BOUND = 0.02  # of the way there


@dataclass(frozen=True)
class Real:
    name: str
    measured: float
    low: float
    high: float


def reals_of(task: Task, sizes: Sizes, pinned: Collection[str]) -> list[Real]:
    """Those that reach the candidate. Each stays on its side of 0, of 1 and of the others."""
    own = task.outline(sizes)
    passed: dict[str, float] = {}
    for name, value in list(task.constants.items())[:_MOST] if own else ():
        changed = task.outline(sizes, {name: value * 0.99 or 0.01}) if math.isfinite(value) else None
        if own and changed and own.arguments != changed.arguments and own.inputs == changed.inputs:
            passed[name] = value
    free = {name: value for name, value in passed.items() if value and name not in pinned}
    return [_ranged(name, value, [1.0, *passed.values()]) for name, value in free.items()]


def _ranged(name: str, value: float, bounds: list[float]) -> Real:
    low, high = sorted((value / _REACH, value * _REACH))
    for bound in bounds:
        near = bound + (value - bound) * _SHORT_OF_A_BOUND
        if bound < value:
            low = max(low, near)
        elif bound > value:
            high = min(high, near)
    if value == 1:  # as a decay or a probability may be, and never more
        high = value
    return Real(name, value, float(f"{low:.6g}"), float(f"{high:.6g}"))
