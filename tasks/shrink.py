"""Finds the sizes nearest to the measured ones at which a task fits a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Literal

from validator.tasks.task import Outline, Task

Role = Literal["batch", "data", "weight", "few"]  # the last: a short side of an input that the model is told of
Sizes = dict[str, int]
Fits = Callable[[Outline], bool]
_Unit = tuple[str, ...]  # axes that shrink together
_Stages = tuple[tuple[tuple[Role, ...], int], ...]  # each shrinks some roles, largest axis first, down to a floor

LARGEST_HYPERPARAMETER = 16  # an init argument up to this is a kernel size, a stride or a count of groups
_WIDEST_TILE = 256
_EVERY_ROLE: tuple[Role, ...] = ("batch", "data", "weight")
_BATCH_FIRST: _Stages = (
    (("batch",), 2),
    (("data",), 32),
    (("weight",), 128),
    (("data",), 8),
    (("weight",), 8),
    (("batch", "few"), 1),
)
_BALANCED: _Stages = ((_EVERY_ROLE, 128), (_EVERY_ROLE, 32), (_EVERY_ROLE, 8), (("batch", "few"), 1))


def smaller(current: int, measured: int, floor: int) -> int | None:
    """About half of `current`, with as much of the measured size's divisibility and raggedness as fits."""
    target = max(current // 2, floor)
    if target >= current:
        return None
    power = min(2 * (measured & -measured), _WIDEST_TILE)
    odd = [prime for prime in (3, 5, 7) if measured % prime == 0]
    while True:
        modulus = power * math.prod(odd)
        size = target - (target - measured) % modulus
        if size >= max(floor, target // 2):
            return size
        if power > 32 or not odd:
            power //= 2
        else:
            odd.pop()


class Shrinker:
    def __init__(self, task: Task, pinned: Collection[str] = ()) -> None:
        self.task, self.pinned = task, pinned

    @cached_property
    def roles(self) -> dict[_Unit, Role]:
        """The axes whose shrinking saves work. One that the reference ties to its equals moves with them."""
        axes = {name: value for name, value in self.task.axes.items() if value > 1 and name not in self.pinned}
        roles: dict[_Unit, Role] = {}
        for name, value in axes.items():
            if any(name in unit for unit in roles):
                continue
            equals = tuple(other for other in axes if axes[other] == value)
            for unit in dict.fromkeys([(name,), equals]):
                if outline := self.task.outline(dict.fromkeys(unit, smaller(value, value, 1) or 1)):
                    if role := self._role(outline, value):
                        roles[unit] = role
                    break
        return roles

    def _role(self, changed: Outline, value: int) -> Role | None:
        measured = self.task.measured
        if changed.operations >= measured.operations:
            return None
        reshaped = [(a, b) for a, b in zip(measured.inputs, changed.inputs, strict=False) if a != b]
        if (changed.weights, changed.init) != (measured.weights, measured.init) or not reshaped:
            is_only_a_side = bool(reshaped) and changed.weights == measured.weights
            return "weight" if value > LARGEST_HYPERPARAMETER else "few" if is_only_a_side else None
        reaches_output = changed.outputs != measured.outputs or not any(measured.outputs or [])
        return "batch" if reaches_output and all(a[1:] == b[1:] for a, b in reshaped) else "data"

    def only_batch(self, sizes: Sizes) -> bool:
        return all(role == "batch" for unit, role in self.roles.items() if unit[0] in sizes)

    def batch_only(self, fits: Fits) -> Sizes | None:
        return self._descend(((("batch",), 1),), fits, {}, ())

    def smallest_batch(self) -> Sizes:
        return self._floor(((("batch",), 1),))

    def smallest(self) -> Sizes:
        return self._floor(_BALANCED)

    def _floor(self, stages: _Stages) -> Sizes:
        sizes: Sizes = {}
        self._descend(stages, lambda outline: False, sizes, ())
        return sizes

    def batch_first(self, comfortable: Fits, fits: Fits, keep: Collection[str] = ()) -> Sizes | None:
        """Batch-like axes shrink until the task is `comfortable`; others only while it does not fit."""
        sizes: Sizes = {}
        self._descend(_BATCH_FIRST[:1], comfortable, sizes, keep)
        return self._descend(_BATCH_FIRST, fits, sizes, keep)

    def with_smallest_batch(self, fits: Fits) -> Sizes | None:
        """The other axes then stay as large as they can."""
        return self._descend(_BATCH_FIRST, fits, self.smallest_batch(), ())

    def stretched(self, sizes: Sizes, fits: Fits) -> Sizes:
        """Halving may leave room: each axis in turn grows by a quarter, if it then still fits."""
        for unit in (unit for unit in self.roles if unit[0] in sizes):
            longer = sizes | dict.fromkeys(unit, min(sizes[unit[0]] * 5 // 4, self.task.axes[unit[0]]))
            sizes = longer if (outline := self.task.valid_outline(longer)) and fits(outline) else sizes
        return sizes

    def balanced(self, fits: Fits) -> Sizes | None:
        """Equal sizes stay equal, and all stay multiples of a tile for as long as they can."""
        return self._descend(_BALANCED, fits, {}, ())

    def _descend(self, stages: _Stages, fits: Fits, sizes: Sizes, keep: Collection[str]) -> Sizes | None:
        """Updates `sizes` in place, and returns them once they fit."""
        axes, outline = self.task.axes, self.task.outline(sizes)
        for roles, floor in stages:
            equal: dict[tuple[int, int], _Unit] = {}
            for unit, role in self.roles.items():
                if role in roles and not set(unit) & set(keep):
                    key = (sizes.get(unit[0], axes[unit[0]]), axes[unit[0]])
                    equal[key] = equal.get(key, ()) + unit
            units = list(equal.values())
            while units and not (sizes and outline and fits(outline)):
                unit = max(units, key=lambda names: sizes.get(names[0], axes[names[0]]))
                size = smaller(sizes.get(unit[0], axes[unit[0]]), axes[unit[0]], floor)
                if size and (shrunk := self.task.valid_outline(sizes | dict.fromkeys(unit, size))):
                    sizes |= dict.fromkeys(unit, size)
                    outline = shrunk
                else:
                    units.remove(unit)
        return sizes if sizes and outline and fits(outline) else None
