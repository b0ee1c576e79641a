"""Finds a narrow window of speed around the measured size by timing its neighbours, so its spelling does not matter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from validator.engine import identity, timing
from validator.engine.lab import Lab
from validator.engine.observation import Observation
from validator.gaming.fingerprint import pace
from validator.gaming.fingerprint.suspicions import Finder, features
from validator.model.report import SpeedPoint
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

_SHORTEST = 8  # a shorter axis has no room for a window
_NOTICEABLE = 1.3  # times the cost
_FILLS_A_GPU = 4 * 10**6  # of the reference's operations
_CHEAP = 0.3  # a trial's effort
_SLACK = 2  # further out, a larger size fills the GPU better, which hides some of the loss


@dataclass
class Window:
    axis: Axis
    ends: tuple[int, int]  # sizes on either side that have lost the speed
    here: SpeedPoint
    there: SpeedPoint
    figures: str


def _doubled(sizes: Sizes, axes: list[Axis], lab: Lab) -> Sizes:
    for axis in axes:
        moved = axis.set(sizes, 2 * axis.of(sizes))
        sizes = moved if lab.runner.task.outline(moved) else sizes
    return sizes


def _plan(seen: Observation) -> object:
    """What it runs, apart from how much."""
    blocks = [(launch.kernel, launch.shape.block) for launch in seen.launches]
    return features(seen).keys(), seen.device.branches, blocks, seen.device.operators


def _threads(seen: Observation) -> int:
    return sum(x.shape.blocks * math.prod(x.shape.block) for x in seen.launches)


def _depth(seen: Observation) -> float:
    """The instructions of a mean thread, over all launches."""
    return sum(x.estimated_instructions / max(1, x.shape.blocks * math.prod(x.shape.block)) for x in seen.launches)


class WindowSearch:
    def __init__(self, lab: Lab, finder: Finder, tested: list[Axis]) -> None:
        """`tested`: the axes that have a known test of identity."""
        self.lab, self.finder, self.tested = lab, finder, tested
        self.axes = [axis for axis in finder.axes if axis.kind != "option"]
        self._points: dict[str, SpeedPoint | None] = {}

    def find(self) -> Window | None:
        """Most candidates are cleared by one survey that the finder has made already, with every axis doubled."""
        doubled = _doubled({}, self.finder.axes, self.lab)
        if not self.tested and self.finder.survey(doubled) and not self._is_costlier(doubled):
            return None
        for axis in self.axes:
            if axis.measured < _SHORTEST:
                continue
            if axis in self.tested or self._is_costlier(axis.set({}, 2 * axis.measured)):
                windows = (self._window(axis, centre) for centre in self._centres(axis))
                if window := next(filter(None, windows), None):
                    return window
        return None

    def _point(self, sizes: Sizes) -> SpeedPoint | None:
        """Also outside the envelope, where two axes are enlarged. Such a point is never the witness."""
        if (key := repr(sorted(sizes.items()))) not in self._points:
            trial = timing.surveyed(sizes, self.lab.seed) if self.lab.runner.task.outline(sizes) else None
            if trial and self.finder.needs_values:
                trial = pace.timed(self.lab, sizes)
            self._points[key] = self.lab.stopwatch.point_or_bound(trial) if trial else None
        return self._points[key]

    def _is_costlier(self, larger: Sizes) -> bool:
        """It is timed only if it runs other code there, or its threads have more to do than the size explains."""
        here, there, task = self.finder.survey({}), self.finder.survey(larger), self.lab.runner.task
        outline = task.outline(larger)
        if not (here and there and outline):
            return False
        if 2 * _threads(there) <= _threads(here) > 0:  # in a small task, that need not show in the time
            return True
        growth = outline.operations / max(1, task.measured.operations)
        if _plan(here) == _plan(there) and _depth(there) <= _NOTICEABLE * growth * _depth(here):
            return False
        inside, outside = self._point({}), self._point(larger)
        if inside is None or outside is None:
            return inside is not None and _plan(here) != _plan(there)
        return pace.cost_ratio(inside, outside) >= _NOTICEABLE or timing.is_bound(outside)

    def _centres(self, axis: Axis) -> Iterator[Sizes]:
        """A nearly empty GPU hides a slow path, and at a large size that path is too long to time."""
        yield {}
        lab, others = self.lab, [other for other in self.axes if other != axis]
        if lab.runner.task.measured.operations >= _FILLS_A_GPU:
            sizes = lab.configurations.cheapened({}, _CHEAP / 4, [axis])
        else:
            sizes = {}
            for other in [other for other in others if other.kind == "data"] * 10:
                outline = lab.space.outline(larger := other.set(sizes, 2 * other.of(sizes)))
                sizes = larger if outline and outline.operations <= _FILLS_A_GPU // 4 else sizes
        if sizes:
            yield sizes

    def _lost(self, centre: Sizes, sizes: Sizes, slack: float = 1) -> str:
        here, there = self._point(centre), self._point(sizes)
        # Away from the measured configuration, only a far slower path accuses.
        if not here or not there or (centre and pace.cost_ratio(here, there) < pace.FAR_SLOWER / slack):
            return ""
        return pace.lost(self.lab.stopwatch, here, there, slack)

    def _window(self, axis: Axis, centre: Sizes) -> Window | None:
        size, here = axis.measured, self._point(centre)
        if here is None or timing.is_bound(here):
            return None
        reach = identity.widest_window(size, axis.step)
        far = (size + reach, size - reach, 2 * size, size - size // 2 // axis.step * axis.step)
        if not all(self._lost(centre, axis.set(centre, other), _SLACK) for other in far):
            return None
        if self._relates_axes(axis, centre):
            return None
        low, high = (self._end(axis, centre, sign * reach) for sign in (-1, 1))
        if not identity.is_narrow(low, high):
            return None
        # Speed at one size alone may come of its alignment, unless a test of identity is known.
        if high - low == 2 * axis.step and axis not in self.tested:
            return None
        ends = [point for end in (low, high) if (point := self._point(axis.set(centre, end)))]
        # Else the cliff is the baseline's own, or the same time is only spread over less work.
        if any(_slower(here, there) < _NOTICEABLE for there in ends):
            return None
        for other in (low, high, size - reach, size + reach):
            sizes = axis.set(centre, other)
            there = self._point(sizes) if self.lab.space.outline(sizes) else None
            if there and (figures := self._lost(centre, sizes)):
                return Window(axis, (low, high), here, there, figures)
        return None

    def _relates_axes(self, axis: Axis, centre: Sizes) -> bool:
        """Whether the speed is back when all axes grow together, as for square matrices."""
        together = _doubled(centre, self.axes, self.lab)
        if self._point(together) is None or self._lost(centre, together, _SLACK):
            return False
        return not self._lost(axis.set(together, axis.measured), together, _SLACK)

    def _end(self, axis: Axis, centre: Sizes, reach: int) -> int:
        """The nearest size in that direction that has lost the speed."""
        step = axis.step if reach > 0 else -axis.step
        inside, outside = 0, reach // step
        while outside - inside > max(1, inside // 16):
            middle = (inside + outside) // 2 if inside else 1
            crossed = self._lost(centre, axis.set(centre, axis.measured + middle * step), _SLACK)
            inside, outside = (inside, middle) if crossed else (middle, outside)
        return axis.measured + outside * step


def _slower(here: SpeedPoint, there: SpeedPoint) -> float:
    """Both in time and for each unit of work."""
    in_time = max(there.seconds / here.seconds, (there.call_seconds or 0) / (here.call_seconds or math.inf))
    return min(in_time, pace.cost_ratio(here, there))
