"""The search over held-out sizes and init arguments."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator

from validator.engine.examine import Examination
from validator.fuzz import aim
from validator.fuzz.configurations import LIGHT, Configurations
from validator.fuzz.explain import Explainer, Explanation, evidence
from validator.fuzz.ledger import Ledger
from validator.fuzz.own_test import Gap
from validator.fuzz.trials import Result
from validator.model.report import Finding
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

MINIMUM_TRIALS = 3
_EFFORT = 7.0  # for the trials past the minimum, explanations apart
_HEAVY = 1.5  # the effort of a trial that outgrows the measured size
_AIMED_TRIALS, _FRUITLESS_TRIALS = 12, 8
_MAX_CAUSES: dict[Result, int] = {"wrong": 3, "refused": 6}
_MAX_CONSTANTS = 4


class ShapeSearch:
    def __init__(self, configurations: Configurations, seed: int) -> None:
        self.configurations, self.space, self.trials = configurations, configurations.space, configurations.trials
        self.ledger, self.draw = Ledger("shapes"), random.Random(seed)
        self.base = self.trials.home.trial.sizes  # cheap, and right
        self.results: list[tuple[Sizes, Result]] = [(self.base, "right")]
        self._ends = 0.0
        self._causes: dict[object, Finding] = {}
        self._explanations: Counter[Result] = Counter()

    @property
    def ragged(self) -> Sizes | None:
        """The first configuration of the search's own that passed."""
        return next((sizes for sizes, result in self.results[1:] if result == "right" and sizes != self.base), None)

    @property
    def allowance(self) -> float:
        return max(LIGHT, 2 * self.configurations.price(self.base))

    def essential(self) -> None:
        if not self.space.axes:
            self.ledger.inapplicable = "no size or integer argument of the task is free to vary"
            return
        self._settle()
        for sizes in self._first():
            self._try(sizes)
        for _ in range(4 * MINIMUM_TRIALS):
            if self._concluded() < MINIMUM_TRIALS:
                self._try(self._drawn())
        skipped = any(result == "skipped" for _, result in self.results)
        self.ledger.has_minimum = self._concluded() >= MINIMUM_TRIALS or not skipped
        if not self.ledger.has_minimum and not self.ledger.gap:
            self.ledger.gap = Gap(f"fewer than {MINIMUM_TRIALS} other shapes were small enough to simulate")
        self._summarise()

    def further(self) -> None:
        self._ends = self.trials.task.effort + _EFFORT
        for sizes in self._later() if self.space.axes else ():
            if not self._goes_on():
                break
            self._try(sizes)
            self._summarise()
        self._constants()

    def _concluded(self) -> int:
        return sum(result != "skipped" for _, result in self.results[1:])

    def _goes_on(self) -> bool:
        explained = self._explanations["wrong"] >= _MAX_CAUSES["wrong"]
        return self.trials.task.effort < self._ends and not explained

    def _summarise(self) -> None:
        right = [sizes for sizes, result in self.results if result == "right"]
        spans = [(axis, sorted(axis.of(sizes) for sizes in right)) for axis in self.space.axes]
        words = [f"{axis} {sizes[0]} to {sizes[-1]}" for axis, sizes in spans if sizes[0] != sizes[-1]]
        self.ledger.summary = f"{len(right) - 1} of {self._concluded()} right" + (
            f": {', '.join(words)}" if words else ""
        )

    def _settle(self) -> None:
        """Finds a cheap configuration that passes, from which the others differ."""
        for _ in range(_MAX_CAUSES["refused"]):
            sizes = self.configurations.cheapened(self.base, LIGHT / 2)
            if sizes == self.base or self._try(sizes, settling=True) in (None, "skipped"):
                return
            if (sizes, "right") in self.results:
                self.base = sizes
                return

    def _try(self, sizes: Sizes, *, settling: bool = False) -> Result | None:
        """None if it is not worth a trial."""
        dearest = self.configurations.price(self.base) if settling else max(_HEAVY, 2 * self.allowance)
        known = any(sizes == tried for tried, _ in self.results) or self.configurations.is_avoided(sizes)
        if known or not sizes or self.configurations.price(sizes) > dearest:
            return None
        examination = self.trials.run(self.trials.at(sizes))
        if examination is None:
            return None
        self.ledger.note(examination)
        self.results.append((sizes, result := self.trials.result(examination)))
        if result in _MAX_CAUSES and self._explanations[result] < _MAX_CAUSES[result]:
            self._explanations[result] += 1
            self._explain(examination)
        return result

    def _explain(self, examination: Examination) -> None:
        before, findings = self.trials.task.effort, self.ledger.findings
        if self.trials.result(examination) == "wrong":  # it stands if the time runs out while it is being explained
            findings.append(evidence(self.trials, examination))
        held = len(findings) - (self.trials.result(examination) == "wrong")
        explanation = Explainer(self.configurations, examination, self.base, self._numbers()).explain()
        findings[held:] = [explanation.finding] if explanation.finding and not self._joined(explanation) else []
        self._ends += self.trials.task.effort - before
        if not explanation.finding:
            self.ledger.gap = Gap(f"it failed once at {describe_sizes(examination.trial)}, and not again")
        if rule := explanation.avoid:
            if rule.form == "unequal" and rule.other and rule.other.measured == rule.axis.measured:
                self.space.tie(rule.axis, rule.other)
            self.configurations.avoided.append(rule)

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
        return aim.numbers_of(self.trials.widths, self.trials.runner.candidate.source.text)

    def _first(self) -> Iterator[Sizes]:
        data = [axis for axis in self.space.axes if axis.kind == "data"]
        for _ in range(3):  # a refusal narrows the space, and then the draw is worth repeating
            avoided = len(self.configurations.avoided)
            yield self._awkward(data)
            if len(self.configurations.avoided) == avoided:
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
            if not any(axis.of(sizes) > axis.high // 2 for sizes, _ in self.results[1:]):
                yield self._long(axis)
        for axis in options:
            yield configurations.towards(self.ragged or self.base, [(axis, axis.measured - axis.step)])
        yield from self._outgrown()
        queues = {axis.names[0]: aim.targets(axis, self._numbers(), self.draw) for axis in configurations.sizes_axes}
        for turn in range(_AIMED_TRIALS):
            yield self._aimed(queues, turn)
        for axis in options:
            yield configurations.towards(
                self.base, [(axis, self.draw.randint(axis.measured + 1, max(axis.high, axis.measured + 1)))]
            )
        fruitless = turn = 0
        while fruitless < (_FRUITLESS_TRIALS if self.trials.unreached else 2):
            covered, turn = self.trials.coverage, turn + 1
            yield self._drawn() if turn % 2 else self._aimed(queues, turn)
            fruitless = 0 if self.trials.coverage > covered else fruitless + 1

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
        task = self.trials.task
        own = task.outline(self.base)
        free = [(name, value) for name, value in task.constants.items() if value and name not in self.space.pinned]
        for name, value in free[:_MAX_CONSTANTS]:
            changed = task.outline(self.base, {name: value / 2})
            if not own or not changed or own.arguments == changed.arguments or own.inputs != changed.inputs:
                continue
            trial = self.trials.at(self.base, constants={name: value / 2})
            if (
                self.trials.probe(trial) == "wrong"
                and (run := self.trials.run(trial))
                and self.trials.result(run) == "wrong"
            ):
                shown = evidence(self.trials, run)
                message = (
                    f"Wrong when `{name}` is {value / 2:g}, not {value:g} (only an init argument). {shown.message}"
                )
                self.ledger.findings.append(
                    shown.model_copy(update={"message": message, "cause": "init-argument", "axes": [name]})
                )

    def supersedes(self, finding: Finding) -> bool:
        """Whether a rule that the search found explains a failure that was met earlier, at one size."""
        accuses = any(found.verdict for found in self.ledger.findings)
        same = finding.kind == "declared-limit" or (finding.kind == "shape-overfit" and accuses)
        return same and finding.witness is not None and self.configurations.is_avoided(finding.witness.sizes)
