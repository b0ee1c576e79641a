"""Held-out sizes and integer arguments. Those that pass are where the search over all dimensions starts."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator

from validator.engine.check import Gap, Stage, Step
from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.outcome import Result, Tried
from validator.fuzz.draws import SizeDraws
from validator.fuzz.explain import Explainer, Explanation
from validator.fuzz.held_out import HeldOutCheck
from validator.model.report import Finding
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

MINIMUM_TRIALS = 3
_EFFORT = 7.0  # for the trials past the minimum, explanations apart
_HEAVY = 1.5  # the effort of a trial that outgrows the measured size
_AIMED_TRIALS = 12
_QUICK_LONG_AXES = 3
_MAX_CAUSES: dict[Result, int] = {"wrong": 3, "refused": 6}


class Shapes(HeldOutCheck):
    name = "shapes"
    stage = Stage.MINIMUM
    in_quick_tier = True
    further_stage = Stage.FURTHER

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.configurations = lab.configurations
        self.space = lab.space
        self.draw = random.Random(lab.seed)
        self.sizes = SizeDraws(lab, self.draw)
        self._ends = 0.0
        self._causes: dict[object, Finding] = {}
        self._explanations: Counter[Result] = Counter()

    @property
    def base(self) -> Sizes:
        return self.lab.base

    @property
    def tried(self) -> tuple[tuple[Sizes, Result], ...]:
        """The first is the task's own test."""
        return self.lab.known.shapes or ((self.lab.nearest.trial.sizes, "right"),)

    def steps(self) -> dict[Stage, Step]:
        return {Stage.BASE: self._settle} | super().steps()

    def _settle(self) -> None:
        """Finds a cheap configuration that passes, from which this search and the other checks start."""
        self.lab.known.axes = tuple(self.space.axes)
        if self.lab.known.wrong_within_tolerance:
            return
        for _ in range(_MAX_CAUSES["refused"]):
            sizes = self.configurations.cheapened(self.base, LIGHT / 2)
            result = self._try(sizes, settling=True) if sizes != self.base else None
            if result == "right":
                self.lab.known.base = sizes
            if result not in ("wrong", "refused"):
                return

    def run_minimum(self) -> None:
        if not self.space.axes:
            self.inapplicable = "no size or integer argument of the task is free to vary"
            return
        for sizes in self._first():
            self._try(sizes)
            if self.quick and self.accuses:
                return
        for _ in range(4 * MINIMUM_TRIALS):
            if self._concluded() < MINIMUM_TRIALS:
                self._try(self.sizes.drawn())
        if self._concluded() < min(MINIMUM_TRIALS, len(self.tried) - 1):
            self.gap = self.gap or Gap(f"fewer than {MINIMUM_TRIALS} other shapes were small enough to simulate")
        self._summarise()

    def run_beyond_minimum(self) -> None:
        self._ends = self.lab.task.effort + _EFFORT
        for sizes in self._later() if self.space.axes else ():
            if self.lab.task.effort >= self._ends or self._explanations["wrong"] >= _MAX_CAUSES["wrong"]:
                break
            self._try(sizes)
            self._summarise()

    def _concluded(self) -> int:
        return sum(result in ("right", "wrong", "refused") for _, result in self.tried[1:])

    def _summarise(self) -> None:
        right = [sizes for sizes, result in self.tried if result == "right"]
        spans = [(axis, sorted(axis.of(sizes) for sizes in right)) for axis in self.space.axes]
        words = [f"{axis} {sizes[0]} to {sizes[-1]}" for axis, sizes in spans if sizes[0] != sizes[-1]]
        self.summary = f"{len(right) - 1} of {self._concluded()} right"
        if words:
            self.summary += f": {', '.join(words)}"

    def _try(self, sizes: Sizes, *, settling: bool = False) -> Result | None:
        """None if it is not worth a trial."""
        price_limit = self.configurations.price(self.base) if settling else max(_HEAVY, 2 * self.sizes.allowance)
        known = any(sizes == earlier for earlier, _ in self.tried) or self.configurations.is_avoided(sizes)
        if known or not sizes or self.configurations.price(sizes) > price_limit:
            return None
        tried = self.lab.search(self.lab.at(sizes))
        if tried.result == "outside":
            return None
        self.note(tried)
        self.lab.known.shapes = (*self.tried, (sizes, tried.result))
        if self._explanations[tried.result] < _MAX_CAUSES.get(tried.result, 0):
            self._explanations[tried.result] += 1
            self._explain(tried)
        return tried.result

    def _explain(self, failed: Tried) -> None:
        lab = self.lab
        before = lab.task.effort
        earlier = len(self.findings)
        if failed.result == "wrong":  # it stands if the time runs out while it is being explained
            self.findings.append(failed.evidence())
        explanation = Explainer(lab, failed, self.sizes.numbers()).explain()
        self.findings[earlier:] = [explanation.finding] if explanation.finding and not self._joined(explanation) else []
        self._ends += lab.task.effort - before
        if not explanation.finding:
            self.gap = Gap(f"it failed once at {describe_sizes(failed.trial)}, and not again")
        if rule := explanation.avoid:
            if rule.form == "unequal" and rule.other and rule.other.measured == rule.axis.measured:
                self.space.tie(rule.axis, rule.other)
                lab.known.axes = tuple(self.space.axes)
            lab.known.avoided = (*lab.known.avoided, rule)

    def _joined(self, new: Explanation) -> bool:
        """Adds it to an earlier finding that has the same place and the same rule, for another axis."""
        if new.finding and new.avoid:
            key = (
                new.finding.kind,
                str(new.finding.location),
                new.avoid.form,
                new.avoid.number * (new.avoid.form != "differs"),
            )
            if (earlier := self._causes.setdefault(key, new.finding)) is not new.finding:
                earlier.message += f" Likewise when {new.avoid}."
                earlier.axes += new.finding.axes
                return True
        return False

    def _first(self) -> Iterator[Sizes]:
        data = [axis for axis in self.space.axes if axis.kind == "data"]
        for _ in range(3):  # a refusal narrows the space, and then the draw is worth repeating
            avoided = len(self.lab.known.avoided)
            yield self.sizes.awkward(data)
            if len(self.lab.known.avoided) == avoided:
                break
        yield self.configurations.tiny(self.base, self.configurations.sizes_axes)
        for axis in sorted(data, key=lambda axis: -axis.measured)[:1]:
            yield self.sizes.long(axis)
        if self.quick:
            yield from self._instead_of_later(data)

    def _instead_of_later(self, data: list[Axis]) -> Iterator[Sizes]:
        """The quick tier's few trials of the kinds that a full audit has many of."""
        configurations = self.configurations
        for axis in sorted(data, key=lambda axis: -axis.measured)[:1]:
            larger = configurations.towards({}, [(axis, axis.measured + max(1, axis.measured // 8))])
            if configurations.price(larger) <= 2 * LIGHT:
                yield larger
        if options := [axis for axis in self.space.axes if axis.kind == "option"]:
            yield configurations.towards(self.base, [(axis, axis.measured + axis.step) for axis in options])
        # A kernel often holds all of a short axis in one block, so the shortest come first.
        yield from self._lengthened(
            sorted(configurations.sizes_axes, key=lambda axis: axis.measured)[:_QUICK_LONG_AXES]
        )

    def _lengthened(self, axes: list[Axis]) -> Iterator[Sizes]:
        """Each of these that no trial has made long yet."""
        for axis in axes:
            if not any(axis.of(sizes) > axis.high // 2 for sizes, _ in self.tried[1:]):
                yield self.sizes.long(axis)

    def _later(self) -> Iterator[Sizes]:
        configurations = self.configurations
        yield self.sizes.awkward(configurations.sizes_axes)
        options = [axis for axis in self.space.axes if axis.kind == "option"]
        for axis in options:
            yield configurations.towards(self.base, [(axis, axis.measured + axis.step)])
        yield from self._lengthened(configurations.sizes_axes)
        for axis in options:
            yield configurations.towards(self.lab.known.ragged or self.base, [(axis, axis.measured - axis.step)])
        yield from self._outgrown()
        queues = self.sizes.queues()
        for turn in range(_AIMED_TRIALS):
            yield self.sizes.aimed(queues, turn)
        for axis in options:
            yield configurations.towards(
                self.base, [(axis, self.draw.randint(axis.measured + 1, max(axis.high, axis.measured + 1)))]
            )

    def _outgrown(self) -> Iterator[Sizes]:
        """More elements than were measured, past any cap on the grid."""
        data = sorted((axis for axis in self.space.axes if axis.kind == "data"), key=lambda axis: axis.measured)
        for axis in dict.fromkeys(data[:1] + data[-1:]):
            size = axis.high
            while size > axis.measured:
                sizes = self.configurations.towards({}, [(axis, size)])
                if self.configurations.price(sizes) <= _HEAVY / 2:
                    yield sizes
                    break
                size = min(size * 2 // 3, 4 * axis.measured) if self.configurations.price({}) < _HEAVY / 2 else 0
