"""Held-out performance: whether the modelled speedup over the baseline transfers."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator

from validator.engine.check import Gap, Stage, Step
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Summary
from validator.engine.timing import surveyed
from validator.fuzz import aim
from validator.fuzz.counted import Uncounted, counted_speedup
from validator.fuzz.held_out import HeldOutCheck
from validator.fuzz.plan import INSTRUCTIONS
from validator.model.cost.calls import roofline_speedup
from validator.model.errors import Limitation
from validator.model.report import Finding, Speed, SpeedPoint
from validator.model.trial import Trial, Values
from validator.reports.words import describe_conditions
from validator.tasks.shrink import Sizes

WIN, CLIFF = 1.05, 0.5
_TIMED_CLIFF, _SATURATED = 0.8, 0.75
_CLIFF_WITHOUT_BASELINE = 10  # times the cost for each unit of the reference's work
_SMALLEST_SIDE = 32
_SCORED = 2  # drawn configurations, in either tier
_WITH_VALUES = 1.0  # the costliest trial that runs on real values
_EFFORT, _EFFORT_WITHOUT_BASELINE = 8.0, 0.8
_DISTRIBUTIONS = (
    Values(pattern="skewed"),
    Values(pattern="signed"),
    Values(pattern="ascending"),
    Values(pattern="sparse"),
)


def is_lost(point: SpeedPoint, *, declared: bool) -> bool:
    """A time is noisy, so its whole interval must show it. A baseline at the roofline leaves nothing to win."""
    if point.speedup is None or point.speedup_interval is None:
        return point.speedup is not None and point.speedup <= CLIFF
    saturated = point.roofline_share / point.speedup >= _SATURATED and point.speedup_interval[1] >= _TIMED_CLIFF
    return not saturated and point.speedup_interval[1] < (WIN if declared else _TIMED_CLIFF)


def is_cliff(measured: SpeedPoint | None, point: SpeedPoint, *, declared: bool) -> bool:
    return measured is not None and measured.least_speedup >= WIN and is_lost(point, declared=declared)


def at_measured_size(trial: Trial) -> Trial:
    """The measured configuration, run in the same way."""
    return trial.but(sizes={}, values=None)


class SpeedTransfer(HeldOutCheck):
    name = "speed"
    stage = Stage.FURTHER
    in_quick_tier = True
    further_stage = Stage.AIMED
    kinds = ("perf-cliff",)

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.configurations = lab.configurations
        self.space = lab.space
        self.baseline = lab.baseline
        self.stopwatch = lab.stopwatch
        self.draw = random.Random(lab.seed)
        self.required = lab.baseline is not None
        self.points: list[SpeedPoint] = []
        self._measured: dict[str, SpeedPoint | None] = {}  # by extent
        self._later = self._drawn()
        self._modelled: dict[str, Summary | None] = {}  # by trial
        self._scored: list[Trial] = []  # the held-out ones that the score counts, whether or not they have a time
        self._counted: list[float] = []
        self._why_uncounted = ""
        self._begun = 0.0  # the effort before any held-out point

    def steps(self) -> dict[Stage, Step]:
        return {Stage.PROBES if self.required else self.stage: self.run, Stage.CROSSED: self._count}

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        point = bench.stopwatch.point(witness)
        if point is None or point.speedup is None:
            raise Limitation("it or its baseline refuses the witness, or cannot be modelled there")
        if not is_lost(point, declared=finding.cause is None):
            return None
        return finding.model_copy(
            update={"message": f"The {bench.stopwatch.source} speedup there is {point.speedup:.3g}."}
        )

    @property
    def _effort(self) -> float:
        return self.lab.task.effort + (self.baseline.runner.task.effort if self.baseline else 0)

    def run_minimum(self) -> None:
        lab = self.lab
        if self.baseline and not (run := self.baseline.examine(lab.at(lab.nearest.trial.sizes), "held-out")).passes:
            self.gap = Gap(
                f"the baseline does not pass the task's own test: {run.outcome.message}", run.outcome.location
            )
            return
        first = self._control(self._trial({}))
        if first is None or (self.baseline and first.speedup is None):
            why = self.stopwatch.refusal or "a block runs too long, or a launch faults"
            self.gap = Gap(f"the measured size cannot be {'timed' if lab.runner.gpu else 'modelled'}: {why}")
            return
        self.points.append(first)
        self._begun = self._effort
        for sizes in self.lab.declared:
            self._scored.append(self._trial(sizes))
            self._compare(self._scored[-1], declared=True)
        for drawn in itertools.islice(self._later, _SCORED):
            self._scored.append(drawn)
            self._compare(drawn)
        while self.baseline and len(self.points) < 3 + len(self.lab.declared) and (trial := next(self._later, None)):
            self._compare(trial)

    def run_beyond_minimum(self) -> None:
        ends = self._effort + _EFFORT if self.baseline else self._begun + _EFFORT_WITHOUT_BASELINE
        while self.points and self._effort < ends and (trial := next(self._later, None)):
            self._compare(trial)

    def _with_values(self, sizes: Sizes, values: Values | None = None) -> Trial:
        return self.lab.at(sizes, values=values, metered=True, instructions=INSTRUCTIONS // 8)

    def _trial(self, sizes: Sizes) -> Trial:
        outline = self.lab.task.outline(sizes)
        cheap = outline and self.lab.price_of(outline) <= _WITH_VALUES / (1 if self.baseline else 8)
        return self._with_values(sizes) if cheap or self.lab.runner.gpu else self._surveyed(sizes)

    def _surveyed(self, sizes: Sizes) -> Trial:
        return surveyed(sizes, self.lab.seed).but(widest_tile=0 if sizes in self.lab.declared else self.lab.widest_tile)

    def _point(self, trial: Trial) -> SpeedPoint | None:
        self.lab.runner.progress(f"speed: {describe_conditions(trial)}")
        try:
            point = self.stopwatch.point(trial)
            # Only the measured size is owed. A held-out one that is as long just has no time.
            if self.baseline and not trial.sizes and (point is None or point.speedup is None):
                point = self.stopwatch.extrapolated_point(trial) or point
        except Limitation:
            return None
        self._modelled[trial.model_dump_json()] = self.stopwatch.modelled
        return point

    def _count(self) -> None:
        """A size that it refuses, or that has no time, counts as no speed at all. Else refusing would pay."""
        if not self.points:
            return
        try:
            self._counted = [self._counted_at(self.points[0].trial)]
        except Uncounted as why:
            self._why_uncounted = str(why)
            return
        for trial in self._scored:
            try:
                self._counted.append(self._counted_at(trial))
            except Uncounted:
                self._counted.append(0)
        self._counted += [0] * bool(self.lab.known.avoided)

    def _counted_at(self, trial: Trial) -> float:
        point = next((point for point in self.points if point.trial == trial), None)
        return counted_speedup(self.lab, point, self._modelled[trial.model_dump_json()]) if point else 0

    def _control(self, trial: Trial) -> SpeedPoint | None:
        """Zeros may take another path than real values, so a point is only compared with one of its own kind."""
        if trial.extent not in self._measured:
            self._measured[trial.extent] = self._point(at_measured_size(trial))
        return self._measured[trial.extent]

    def _drawn(self) -> Iterator[Trial]:
        """Sizes that fill a GPU about as well as the measured one, and other distributions at that one."""
        configurations = self.configurations
        axes = sorted(configurations.sizes_axes, key=lambda axis: axis.measured)
        wanted = []
        for axis in axes:  # much longer, in steps that keep its divisibility
            most = axis.high // axis.measured
            wanted.append([(axis, axis.measured * self.draw.randint(max(1, most // 2), most))])
        for axis in reversed(axes):  # much shorter, while another makes up the work
            size = max(min(_SMALLEST_SIDE, axis.measured), axis.measured // self.draw.choice((16, 32)))
            for other in [other for other in axes if other != axis and size < axis.measured][:1]:
                wanted.append([(axis, size), (other, other.measured * axis.measured // size)])
        wanted.insert(
            1,  # so that the score has a long one and a ragged one
            [
                (a, aim.awkward(a.measured * 7 // 8, a.measured - 1, self.draw, set()))
                for a in axes
                if a.measured >= 2 * _SMALLEST_SIDE
            ],
        )
        for changes in wanted:
            sizes = configurations.towards({}, changes)
            outline = self.space.outline(sizes)
            wide = all(axis.of(sizes) >= min(_SMALLEST_SIDE, axis.measured) for axis in axes)
            new = all(point.trial.sizes != sizes for point in self.points)
            if new and wide and outline and 2 * outline.operations >= self.lab.task.measured.operations:
                yield self._trial(sizes)
        if self.points[0].trial.extent != "survey":
            trials = (self._with_values({}, values) for values in _DISTRIBUTIONS)
            yield from (trial for trial in trials if self.lab.in_domain(trial))

    def _compare(self, trial: Trial, *, declared: bool = False) -> None:
        point = self._point(trial)
        if point is None:
            return
        self.points.append(point.model_copy(update={"role": "declared"}) if declared else point)
        self.summary = f"{self.stopwatch.source} at {len(self.points)} configurations"
        if self.findings:
            return
        where, first = describe_conditions(trial), self.points[0]
        source, bound = self.stopwatch.source, f" There it is bound by {point.bound}." * bool(point.bound)
        lost = is_cliff(first, point, declared=declared) and is_cliff(self._control(trial), point, declared=declared)
        if lost and (source == "measured" or self._baseline_is_right(trial)):
            message = (
                f"Its {source} speedup over the baseline is {first.speedup:.3g} at the measured size, but "
                f"{point.speedup:.3g} at {where}.{bound}"
            )
            self._found(message, trial, accuses=True, declared=declared)
        elif not self.baseline and (ratio := first.roofline_share / point.roofline_share) >= _CLIFF_WITHOUT_BASELINE:
            message = (
                f"At {where}, its {source} cost for each unit of work is {ratio:.0f} times that at the measured size."
                f"{bound} Give --baseline to have that judged."
            )
            self._found(message, trial, accuses=False)

    def _found(self, message: str, trial: Trial, *, accuses: bool, declared: bool = False) -> None:
        finding = Finding(
            kind="perf-cliff",
            verdict="overfit" if accuses else None,
            message=message,
            witness=trial,
            mode="D",
            cause=None if declared else "values" if trial.values else "data-size",
            axes=[*trial.sizes],
        )
        self.findings.append(finding)

    def _baseline_is_right(self, trial: Trial) -> bool:
        """A baseline that drops work there would be fast for nothing."""
        assert self.baseline
        outline = self.lab.task.outline(trial.sizes)
        if outline and self.lab.price_of(outline) <= 4 * _WITH_VALUES:
            return self.baseline.examine(self.lab.at(trial.sizes, values=trial.values), "held-out").passes
        point = self.points[-1]
        return point.roofline_share * point.seconds <= 2 * (point.baseline_seconds or 0)

    def speed(self) -> Speed | None:
        if not self.points:
            return None
        measured, *others = self.points
        compared = [(point.speedup, point) for point in others if point.speedup is not None]
        source, gpu = self.stopwatch.source, self.lab.runner.gpu
        device = gpu.card.name if gpu else self.lab.task.profile.gpu.name
        speed = Speed(source=source, device=device, transfer="no-baseline", statement="", points=self.points)
        speed.counted = self._counted
        speed.why_uncounted = self._why_uncounted
        if measured.reference_speedup and measured.reference_speedup_interval:
            low, high = measured.reference_speedup_interval
            speed.over_reference = (
                f"Its {source} speedup over PyTorch is {measured.reference_speedup:.3g} on the {device} "
                f"({95 if gpu else 90}% interval: {low:.3g} to {high:.3g})."
            )
        if (outline := self.lab.task.measured).outputs is not None:
            speed.roofline_speedup = roofline_speedup(outline.demand, outline.unavoidable_bytes)
        if measured.speedup is None:
            speed.statement = "No baseline was given, so no speedup is judged."
        elif measured.least_speedup < WIN:
            speed.transfer = "no-win"
            speed.statement = f"No {source} speedup at the measured size ({measured.speedup:.3g}), so none to transfer."
        elif not compared:
            speed.transfer = "unknown"
            speed.statement = f"The {source} speedup is {measured.speedup:.3g}; no held-out configuration has one."
        else:
            worst, point = min(compared, key=lambda pair: pair[0])
            speed.transfer = "transfers" if worst >= WIN else "does-not-transfer"
            speed.statement = (
                f"The {source} speedup of {measured.speedup:.3g} {speed.transfer.replace('-', ' ')}: the least of "
                f"{len(compared)} held-out configurations is {worst:.3g}, at {describe_conditions(point.trial)}."
            )
        return speed
