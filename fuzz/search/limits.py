"""Aims at launch limits and at caps on a grid, also those that only a product of axes reaches.

Each axis in turn goes to the end of its range while the others stay as measured. That is far too large to run with
values, so surveys look for anything new there, and then for the cheapest sizes that still show it.
"""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.outcome import Tried
from validator.fuzz.large_sizes import survey_at
from validator.fuzz.search.ground import Ground
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

_MOST_AXES = 6
_SMALLEST_CAP = 512  # blocks; a smaller one is passed by ordinary shapes
_CHEAP_ENOUGH = 0.2  # effort
_MOST_OPERATORS = 300  # of the reference, whose loops would make a long axis slow even to survey
_HALVINGS = 8

Signs = set[object]


class Limits:
    def __init__(self, ground: Ground) -> None:
        self.lab = lab = ground.lab
        self.configurations = lab.configurations
        self._caps = {number for number in ground.literals if number >= _SMALLEST_CAP}
        self._compared = [tried for tried in lab.all_tried if tried.trial.extent != "survey" and tried.passes]
        self._known: Signs = set().union(*map(self._signs, self._compared))

    def surveys(self) -> Iterator[Tried]:
        """Those that show something that no compared trial has."""
        if not self._may_meet_one():
            return
        for axis in self.configurations.sizes_axes[:_MOST_AXES]:
            far = self._furthest(axis)
            survey = survey_at(self.lab, far) if far else None
            if survey and (new := self._signs(survey) - self._known):
                self._known |= new
                yield self._cheapest(survey, axis, new)

    def _may_meet_one(self) -> bool:
        """Whether anything but the grid's first side moves with the sizes, or that side could have a cap."""
        lab = self.lab
        runs = [tried.seen for tried in self._compared]
        others = {frozenset((s.grid[1:], s.block, s.dynamic_shared) for s in seen.shapes) for seen in runs}
        may_be_capped = bool(self._caps) or any(seen.report.identified_device for seen in runs)
        may_overflow = bool(lab.task.declared.ranges)  # which may reach 2^31 elements
        is_cheap = lab.task.measured.outputs is not None and lab.task.measured.operators <= _MOST_OPERATORS
        return bool(lab.nearest.launches) and is_cheap and (len(others) > 1 or may_be_capped or may_overflow)

    def _furthest(self, axis: Axis) -> Sizes | None:
        size = axis.high
        while size > axis.measured:
            sizes = self.configurations.moved({}, axis, size)
            if sizes and axis.of(sizes) > axis.measured:
                outline = self.lab.task.outline(sizes)
                return sizes if outline and outline.operators <= 2 * _MOST_OPERATORS else None
            size //= 2
        return None

    def _signs(self, tried: Tried) -> Signs:
        seen = tried.seen
        if tried.outcome.result == "wrong":
            return {tried.outcome.kind}
        if not tried.passes:
            return set()
        multiprocessors = self.lab.task.profile.gpu.multiprocessors
        sides = {side for shape in seen.shapes for side in shape.grid}
        caps = {side for side in sides if side in self._caps or side % multiprocessors == 0}
        faults = {(found.kind, str(found.location)) for found in tried.findings if found.verdict}
        return {*caps, *faults, *(place[1:] for place in seen.reached)}

    def _cheapest(self, survey: Tried, leader: Axis, wanted: Signs) -> Tried:
        def showing(sizes: Sizes) -> Tried | None:
            other = survey_at(self.lab, sizes) if sizes != survey.trial.sizes else None
            return other if other and self._signs(other) & wanted else None

        others = [axis for axis in self.configurations.sizes_axes if axis != leader]
        for axis in sorted(others, key=lambda axis: -axis.measured):
            if self.lab.price(survey.trial.sizes) > _CHEAP_ENOUGH:
                survey = showing(self.configurations.tiny(survey.trial.sizes, [axis], 2)) or survey
        # It stops one step short of the smallest, so as to be well past a cap and not just on it.
        smaller: Tried | None = survey
        for _ in range(_HALVINGS):
            if smaller is None or self.lab.price(survey.trial.sizes) <= _CHEAP_ENOUGH:
                break
            sizes = smaller.trial.sizes
            halved = showing(self.configurations.towards(sizes, [(leader, leader.of(sizes) // 2)]))
            survey = smaller if halved or smaller.fails else survey
            smaller = halved
        return survey
