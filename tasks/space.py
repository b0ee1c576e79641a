"""The envelope of a task's sizes: which axes may vary, together with which, and how far."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from validator.tasks.shrink import LARGEST_HYPERPARAMETER, Sizes
from validator.tasks.task import Outline, Task

_ALWAYS_IN_RANGE, _GROWTH = 4096, 4
_LARGEST_OPTION = 8  # or twice its measured value
_INDEX_LIMIT = 2**31
_HIGHEST_RANK = 6
_MAX_TIES_TRIED = 8
_LITERAL = "get_inputs["


@dataclass(frozen=True)
class Axis:
    names: tuple[str, ...]  # several, where the reference needs them equal
    measured: int
    kind: Literal["data", "weight", "option"]  # a side of an input; a side of a weight only; a stride, say
    step: int  # the reference accepts the measured size plus any multiple of this
    low: int
    high: int

    def __str__(self) -> str:
        return " = ".join(self.names)

    def of(self, sizes: Sizes) -> int:
        return sizes.get(self.names[0], self.measured)

    def set(self, sizes: Sizes, value: int) -> Sizes:
        others = {name: size for name, size in sizes.items() if name not in self.names}
        return others if value == self.measured else dict(sorted((others | dict.fromkeys(self.names, value)).items()))

    def allows(self, value: int) -> bool:
        return self.low <= value <= self.high and (value - self.measured) % self.step == 0

    def near(self, value: int) -> Iterator[int]:
        """The allowed values, nearest first."""
        value = min(max(value, self.low), self.high)
        above = value + (self.measured - value) % self.step
        pairs = zip(itertools.count(above, self.step), itertools.count(above - self.step, -self.step))
        inside = itertools.takewhile(lambda pair: pair[0] <= self.high or pair[1] >= self.low, pairs)
        return (size for pair in inside for size in pair if self.allows(size))


class Space:
    def __init__(self, task: Task, pinned: Collection[str]) -> None:
        self.task, self.pinned = task, pinned

    @cached_property
    def axes(self) -> list[Axis]:
        """Data axes first."""
        found: list[Axis] = []
        unused = []
        for name in filter(self._may_vary, self.task.axes):
            if any(name in axis.names for axis in found) or not (moved := self._movable(name)):
                continue
            names, step, outline = moved
            measured = self.task.measured
            if outline.arguments == measured.arguments or self._is_index_or_broadcast(name, outline):
                continue
            if (outline.program, outline.inputs, outline.weights) == (
                measured.program,
                measured.inputs,
                measured.weights,
            ):
                unused.append(name)
            elif all(map(self._may_vary, names)):
                found = [axis for axis in found if not set(axis.names) & set(names)]
                found.append(self._axis(names, step, outline))
        for name in unused:  # the reference ignores it, but a candidate may rightly take it for the size that it equals
            found = merged(found, [a for a in found if a.measured == self.task.axes[name] and a.kind != "option"], name)
        return sorted(found, key=lambda axis: ("data", "weight", "option").index(axis.kind))

    def _may_vary(self, name: str) -> bool:
        # Beside named sizes, a small literal is part of the operation, as the 3 in randn(bodies, 3) is.
        named = any(not other.startswith(_LITERAL) for other in self.task.axes)
        if named and name.startswith(_LITERAL) and self.task.axes[name] <= LARGEST_HYPERPARAMETER:
            return False
        return self.task.axes[name] >= 0 and name not in self.pinned and name.partition("[")[0] not in self.pinned

    def _movable(self, name: str) -> tuple[tuple[str, ...], int, Outline] | None:
        """The fewest axes that must move with this one, the smallest step that they take, and the outline there."""
        axes = self.task.axes
        value = axes[name]
        equals = [other for other in axes if axes[other] == value and other != name]
        ties = [(), *((other,) for other in equals[:_MAX_TIES_TRIED]), tuple(equals)]
        steps = sorted(
            {n for n in (1, 2, 4, 8, 16, 32, 64, *axes.values()) if n == 1 or (0 < n <= value and value % n == 0)}
        )
        for tied in dict.fromkeys(ties):
            names = (name, *tied)
            # One try shows whether any step can work.
            if any(
                self._at(names, size) for size in (value + 1, 2 * value, value // 2, value - 1) if size > 1 or value < 2
            ):
                for step, sign in itertools.product(steps, (1, -1)):
                    if value + sign * step > min(value, 1) and (outline := self._at(names, value + sign * step)):
                        return names, step, outline
        return None

    def _at(self, names: tuple[str, ...], value: int) -> Outline | None:
        changed = value != self.task.axes[names[0]] and value > 0
        return self.task.valid_outline(dict.fromkeys(names, value)) if changed else None

    def _is_index_or_broadcast(self, name: str, changed: Outline) -> bool:
        value, measured = self.task.axes[name], self.task.measured
        if (changed.inputs, changed.weights) != (measured.inputs, measured.weights):
            return value == 1 and "[" in name
        if value > _HIGHEST_RANK:
            return False
        if changed.axis_indices != measured.axis_indices:
            return True
        beyond = {name: 4 * _HIGHEST_RANK}
        return not self.task.outline(beyond) and self.task.refusals.get(frozenset(beyond.items())) == "IndexError"

    def _axis(self, names: tuple[str, ...], step: int, changed: Outline) -> Axis:
        value, measured = self.task.axes[names[0]], self.task.measured
        outputs = zip(measured.outputs or [], changed.outputs or [], strict=False)
        widens = any(a == value and abs(b - a) == step for pair in outputs for a, b in zip(*pair, strict=False))
        axis = Axis(names, value, "data", step, 1, max(_ALWAYS_IN_RANGE, _GROWTH * value))
        if changed.inputs == measured.inputs:
            if value > LARGEST_HYPERPARAMETER or (widens and changed.weights != measured.weights):
                axis = replace(axis, kind="weight")
            else:
                axis = replace(axis, kind="option", low=0, high=max(_LARGEST_OPTION, 2 * value))
        if ranges := [self.task.declared.ranges[name] for name in names if name in self.task.declared.ranges]:
            axis = replace(axis, low=max(low for low, _ in ranges), high=min(high for _, high in ranges))
        return axis

    def enlarged(self, sizes: Sizes) -> list[Axis]:
        """Those past their measured size, without a declared range."""
        return [a for a in self.axes if a.of(sizes) > a.measured and a.names[0] not in self.task.declared.ranges]

    def outline(self, sizes: Sizes) -> Outline | None:
        """None outside the envelope."""
        if len(self.enlarged(sizes)) > 1 or not all(axis.allows(axis.of(sizes)) for axis in self.axes):
            return None
        outline, measured = self.task.valid_outline(sizes), self.task.measured
        if outline is None or not all(map(math.prod, _shapes(outline))):
            return None
        # A squeeze() that meets a new side of 1 makes it another operation.
        same_ranks = [*map(len, outline.outputs or [])] == [*map(len, measured.outputs or [])]
        grows_in_a_range = any(axis.of(sizes) > axis.measured for axis in self.axes) and not self.enlarged(sizes)
        is_declared = grows_in_a_range or _largest(measured) >= _INDEX_LIMIT
        return outline if same_ranks and (_largest(outline) < _INDEX_LIMIT or is_declared) else None

    def long_ones(self, shapes: list[Sizes], price: Callable[[Sizes], float]) -> list[Sizes]:
        """For each axis, the cheapest of the shapes that are longest on it, where a loop over it goes round again."""
        found: list[Sizes] = []
        for axis in (axis for axis in self.axes if axis.kind != "option" and shapes):
            longest = max(map(axis.of, shapes))
            long_enough = [sizes for sizes in shapes if 2 * axis.of(sizes) > longest]
            if not any(sizes in found for sizes in long_enough):
                found.append(min(long_enough, key=price))
        return found

    def tie(self, first: Axis, second: Axis) -> None:
        self.axes = merged(self.axes, [first, second])


def merged(axes: list[Axis], equal: list[Axis], *further: str) -> list[Axis]:
    if not equal:
        return axes
    names = (*(name for axis in equal for name in axis.names), *further)
    one = replace(equal[0], names=names, step=math.lcm(*(axis.step for axis in equal)))
    return [one if axis == equal[0] else axis for axis in axes if axis not in equal[1:]]


def _shapes(outline: Outline) -> list[list[int]]:
    return [*outline.inputs, *map(list, outline.outputs or [])]


def _largest(outline: Outline) -> int:
    return max([outline.largest_result, *map(math.prod, (*_shapes(outline), *outline.weights))])
