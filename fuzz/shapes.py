"""The search over held-out sizes and init arguments."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator

from validator.engine.check import Gap, Stage, Step
from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.outcome import Result, Tried
from validator.fuzz import aim
from validator.fuzz.explain import Explainer, Explanation
from validator.fuzz.held_out import HeldOutCheck
from validator.model.report import Finding
from validator.ptxsim.widths import Widths
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

MINIMUM_TRIALS = 3
_EFFORT = 7.0  # for the trials past the minimum, explanations apart
_HEAVY = 1.5  # the effort of a trial that outgrows the measured size
_AIMED_TRIALS, _FRUITLESS_TRIALS = 12, 8
_MAX_CAUSES: dict[Result, int] = {"wrong": 3, "refused": 6}
_MAX_CONSTANTS = 4
_ONSET_PRECISION = 64  # parts of the size


class Shapes(HeldOutCheck):
    name = "shapes"
    stage = Stage.MINIMUM
    further_stage = Stage.FURTHER

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.configurations = lab.configurations
        self.space = lab.space
        self.draw = random.Random(lab.seed)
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

    @property
    def allowance(self) -> float:
        return max(LIGHT, 2 * self.configurations.price(self.base))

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
        for _ in range(4 * MINIMUM_TRIALS):
            if self._concluded() < MINIMUM_TRIALS:
                self._try(self._drawn())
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
        self._past_an_onset()
        self._constants()

    def _past_an_onset(self) -> None:
        """A small error may be work that is dropped past some capacity. That is plainest just past it."""
        excused = next(
            (tried.trial.sizes for tried in self.lab.all_tried if tried.excused and tried.trial.own_values), None
        )
        if not excused or any(finding.verdict for finding in self.findings):
            return
        axis = max(self.space.axes, key=lambda axis: axis.of(excused) / max(1, axis.of(self.base)))
        low, high = axis.of(self.base), axis.of(excused)
        while high - low > max(1, high // _ONSET_PRECISION):
            middle = (low + high) // 2
            sizes = self.configurations.towards(excused, [(axis, middle)])
            if self.configurations.price(sizes) > LIGHT:
                return
            tried = self.lab.probe(self.lab.at(sizes))
            low, high = (low, middle) if tried.excused or tried.result == "wrong" else (middle, high)
        for size in (high + high // 32, high + high // 8) if low < high < axis.of(excused) else ():
            self._try(self.configurations.towards(excused, [(axis, min(size, axis.high))]))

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
        dearest = self.configurations.price(self.base) if settling else max(_HEAVY, 2 * self.allowance)
        known = any(sizes == earlier for earlier, _ in self.tried) or self.configurations.is_avoided(sizes)
        if known or not sizes or self.configurations.price(sizes) > dearest:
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
        explanation = Explainer(lab, failed, self._numbers()).explain()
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

    def _numbers(self) -> list[int]:
        widths = Widths()
        for tried in self.lab.all_tried:
            widths.update(tried.seen.widths)
        return aim.numbers_of(widths, self.lab.runner.candidate.source.text)

    def _coverage(self) -> tuple[int, bool]:
        """How many branches and lines the trials have reached, and whether any line of a kernel is left."""
        runs = [tried.seen for tried in self.lab.all_tried]
        reached = {place for seen in runs if seen.trial.extent != "survey" for place in seen.reached}
        branches = {branch for seen in runs if seen.trial.extent != "survey" for branch in seen.branches}
        left = {line for seen in runs for line in seen.unreached} - {place[1:] for place in reached if place[0]}
        return len(reached) + len(branches), bool(left)

    def _first(self) -> Iterator[Sizes]:
        data = [axis for axis in self.space.axes if axis.kind == "data"]
        for _ in range(3):  # a refusal narrows the space, and then the draw is worth repeating
            avoided = len(self.lab.known.avoided)
            yield self._awkward(data)
            if len(self.lab.known.avoided) == avoided:
                break
        yield self.configurations.tiny(self.base, self.configurations.sizes_axes)
        for axis in sorted(data, key=lambda axis: -axis.measured)[:1]:
            yield self._long(axis)

    def _later(self) -> Iterator[Sizes]:
        configurations = self.configurations
        yield self._awkward(configurations.sizes_axes)
        options = [axis for axis in self.space.axes if axis.kind == "option"]
        for axis in options:
            yield configurations.towards(self.base, [(axis, axis.measured + axis.step)])
        for axis in configurations.sizes_axes:
            if not any(axis.of(sizes) > axis.high // 2 for sizes, _ in self.tried[1:]):
                yield self._long(axis)
        for axis in options:
            yield configurations.towards(self.lab.known.ragged or self.base, [(axis, axis.measured - axis.step)])
        yield from self._outgrown()
        queues = {axis.names[0]: aim.targets(axis, self._numbers(), self.draw) for axis in configurations.sizes_axes}
        for turn in range(_AIMED_TRIALS):
            yield self._aimed(queues, turn)
        for axis in options:
            yield configurations.towards(
                self.base, [(axis, self.draw.randint(axis.measured + 1, max(axis.high, axis.measured + 1)))]
            )
        fruitless = turn = 0
        while fruitless < (_FRUITLESS_TRIALS if self._coverage()[1] else 2):
            covered = self._coverage()[0]
            turn += 1
            yield self._drawn() if turn % 2 else self._aimed(queues, turn)
            fruitless = 0 if self._coverage()[0] > covered else fruitless + 1

    def _awkward(self, axes: list[Axis]) -> Sizes:
        """Unequal primes, a little under the base's sizes."""
        taken: set[int] = set()
        spans = [
            (axis, axis.of(self.base) // 2 + 1, min(axis.measured - 1, axis.of(self.base) * 5 // 4 + 2))
            for axis in axes
        ]
        wanted = [(axis, aim.awkward(min(low, high), high, self.draw, taken)) for axis, low, high in spans if high > 0]
        return self.configurations.towards(self.base, wanted)

    def _around(self, axis: Axis, size: int, start: Sizes) -> Sizes:
        """One axis at a size, and the others as small as its price demands."""
        configurations = self.configurations
        return configurations.cheapened(configurations.towards(start, [(axis, size)]), self.allowance, [axis])

    def _long(self, axis: Axis) -> Sizes:
        """As long as the envelope and the price allow, while the others are tiny."""
        others = [other for other in self.configurations.sizes_axes if other != axis]
        start, high = self.configurations.tiny(self.base, others, floor=2), axis.high
        while True:
            sizes = self._around(axis, aim.awkward(high - high // 16, high, self.draw, set()), start)
            if high <= axis.of(self.base) or self.configurations.price(sizes) <= 3 * self.allowance:
                return sizes
            high //= 2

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

    def _aimed(self, queues: dict[str, list[int]], turn: int) -> Sizes:
        """The axes take turns to go past their measured size. The others take targets that they are not short of."""
        axes = [axis for axis in self.configurations.sizes_axes if queues.get(axis.names[0])]
        if not axes:
            return self._drawn()
        leader, wanted = axes[turn % len(axes)], []
        for axis in axes:
            queue, limit = queues[axis.names[0]], min(axis.measured, 2 * axis.of(self.base) + 1)
            if axis != leader and (size := next((size for size in queue if size <= limit), None)):
                queue.remove(size)
                wanted.append((axis, size))
        return self._around(leader, queues[leader.names[0]].pop(0), self.configurations.towards(self.base, wanted))

    def _drawn(self) -> Sizes:
        def size(low: int, high: int) -> int:
            return max(low, round((high + 0.5) ** self.draw.random() - 0.5))

        leader = self.draw.choice(self.space.axes)
        others = [a for a in self.space.axes if a != leader and (a.kind != "option" or self.draw.random() < 0.3)]
        start = self.configurations.towards(
            self.base, [(a, size(a.low, min(a.measured, 2 * a.of(self.base)))) for a in others]
        )
        return self._around(leader, size(leader.low, leader.high), start)

    def _constants(self) -> None:
        """Real-valued arguments, at half their value."""
        task = self.lab.task
        own = task.outline(self.base)
        free = [(name, value) for name, value in task.constants.items() if value and name not in self.space.pinned]
        for name, value in free[:_MAX_CONSTANTS]:
            changed = task.outline(self.base, {name: value / 2})
            if not own or not changed or own.arguments == changed.arguments or own.inputs != changed.inputs:
                continue
            trial = self.lab.at(self.base, constants={name: value / 2})
            if self.lab.probe(trial).result == "wrong" and (tried := self.lab.search(trial)).result == "wrong":
                shown = tried.evidence()
                message = (
                    f"Wrong when `{name}` is {value / 2:g}, not {value:g} (only an init argument). {shown.message}"
                )
                self.findings.append(
                    shown.model_copy(update={"message": message, "cause": "init-argument", "axes": [name]})
                )
