"""The happens-before check, at shapes that make races possible."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from validator.engine.check import Check, Gap, Stage, Step
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Observation, Place, Summary
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.race_detect import perturb
from validator.race_detect.conflicts import Found, found_in
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes

_AFFORDABLE, _PRICE_LIMIT = 0.5, 4.0
_LONG_SHAPES, _FOR_BRANCHES = 6, 2
_FROM_THE_SEARCH = 4
_FEW_MULTIPROCESSORS = 4  # enough for a cluster, and for a persistent block to take several tiles at a small size
_MAX_FINDINGS, _MAX_STEERED = 6, 2


def _shapes(lab: Lab) -> list[Summary]:
    """A long one for each axis, the one with the most work, and those that reach branches which these do not."""
    passed = sorted(lab.shapes_that_passed, key=lambda seen: -seen.estimated_instructions)
    passed = [seen for seen in passed if lab.price(seen.trial.sizes) <= _AFFORDABLE]
    long_ones = lab.space.long_ones([seen.trial.sizes for seen in passed], lab.price)[:_LONG_SHAPES]
    chosen = [seen for seen in passed if seen is passed[0] or seen.trial.sizes in long_ones]
    covered, most = {branch for seen in chosen for branch in seen.branches}, len(chosen) + _FOR_BRANCHES
    for seen in passed:
        if not seen.branches <= covered and len(chosen) < most:
            chosen.append(seen)
            covered |= seen.branches
    return chosen


def _lines(places: Iterable[Place]) -> set[tuple[str, int]]:
    """Of device code, in whatever kernel."""
    return {(file, line) for kernel, file, line in places if kernel}


def _conflicts(bench: Bench, seen: Observation) -> list[Found]:
    runner = bench.runner
    found = found_in(seen, runner.sources)
    if any(item.finding.verdict for item in found) and runner.task.measured.chooses:
        usual = seen.solution.outputs
        with contextlib.suppress(InvalidSizes):
            if runner.task.solve(seen.trial, guidance=Guidance(usual, usual)).latitude.overwrites:
                return found_in(seen, runner.sources, overwrites=True)
    return found


def _trials(lab: Lab) -> list[Trial]:
    trials = [lab.at(lab.nearest_affordable(_AFFORDABLE))]
    trials += [lab.at(seen.trial.sizes) for seen in _shapes(lab) if seen.trial.sizes != trials[0].sizes]
    # Colliding indices, and signs that take the other arm of a branch on the data.
    trials += [lab.at(lab.base, values=Values(pattern=pattern)) for pattern in ("ties", "signed")]
    trials += [lab.at(lab.base, tuning=tuning, widest_tile=0) for tuning in lab.drawn_tunings]
    return trials + [lab.with_gradients(trial) for trial in trials if lab.known.claims_gradients]


def _quick_trials(lab: Lab) -> list[Trial]:
    """A cheap size, and the long one at which loops go round again."""
    longest = max(_shapes(lab), key=lambda seen: max(seen.trial.sizes.values(), default=0), default=None)
    return [lab.at(lab.base), *([lab.at(longest.trial.sizes)] if longest else [])]


class HappensBefore(Check):
    name = "happens-before"
    stage = Stage.AIMED
    in_quick_tier = True
    further_stage = Stage.CROSSED

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._found: dict[object, Found] = {}
        self._reached: set[Place] = set()
        self._branches: set[tuple[str, int]] = set()
        self._returned = 0

    def steps(self) -> dict[Stage, Step]:
        """A mega-kernel's budget buys few trials, and its likeliest fault is a race. So one comes before all others."""
        first = {Stage.CONTROL: self._at_the_nearest_size} if self.lab.task.statement.is_costly else {}
        return super().steps() | first

    def _at_the_nearest_size(self) -> None:
        self._observe(self.lab.at(self.lab.nearest.trial.sizes))
        self._conclude()

    def run(self) -> None:
        lab = self.lab
        nearest = lab.nearest
        trials = _quick_trials(lab) if self.quick else _trials(lab)
        for trial in trials:
            if not trial.values or not lab.run(trial).is_skipped:
                seen = self._observe(trial)
                streams = {event["stream"] for event in seen.events if event["kind"] in ("launch", "operator")}
                may_launch = seen.launches or lab.known.launches_kernels or lab.known.claims_gradients
                if trial is trials[0] and not may_launch and len(streams) < 2:
                    self.inapplicable = "it launches no kernel"
                    return
        if nearest.report.identified_device and not self.quick:
            for trial in trials[:2]:
                self._observe(trial.but(multiprocessors=_FEW_MULTIPROCESSORS), is_owed=False)
        expensive = lab.at(nearest.trial.sizes)  # so only for lines that nothing smaller reaches
        if (
            expensive not in trials
            and nearest.reached.keys() - self._reached
            and lab.price(expensive.sizes) <= _PRICE_LIMIT
        ):
            self._observe(expensive, is_owed=False)
        if not self._returned:
            self.gap = self.gap or Gap("no run with the race check returned")
        self._conclude()

    def run_further(self) -> None:
        """The search, or another autotune configuration, may have reached code that none of those runs did."""
        lab = self.lab
        if self.inapplicable or self.accuses:
            return
        passed = [tried for tried in lab.known.tried if tried.check == "search" and tried.result == "right"]
        left = _FROM_THE_SEARCH
        for tried in sorted(passed, key=lambda tried: -len(tried.seen.branches - self._branches)):
            is_new = tried.seen.branches - self._branches and tried.compared_whole and not tried.trial.target
            if left and is_new and lab.price(tried.trial.sizes) <= _AFFORDABLE:
                left -= 1
                self._observe(tried.trial)
        for tried in lab.known.tried:
            is_another_tuning = tried.trial.tuning != lab.nearest.trial.tuning and tried.result == "right"
            if is_another_tuning and _lines(tried.seen.reached) - _lines(self._reached):
                self._observe(tried.trial)
        self._conclude()

    def _conclude(self) -> None:
        lab, nearest = self.lab, self.lab.nearest
        ranked = sorted(self._found.values(), key=lambda item: not item.finding.verdict)[:_MAX_FINDINGS]
        self.findings = [item.finding for item in ranked]
        for number, item in enumerate(ranked[: 0 if self.quick else _MAX_STEERED]):
            if item.finding.verdict:
                self.findings[number] = perturb.steered(lab, item)
        if not self.accuses:
            self.summary = f"no unordered accesses that matter in {self._returned} runs"
            if unchecked := _lines(nearest.reached) - _lines(self._reached):
                self.summary += f"; {len(unchecked)} line(s) run only at sizes too large for it"

    def _observe(self, trial: Trial, *, is_owed: bool = True) -> Observation:
        """Where a run is not owed and outgrows the observer, its lines count as too large for it."""
        seen = self.lab.runner.observe(trial.but(races=True))
        if trial.backward and seen.report.claims_no_gradient:  # on another path than the usual one
            return seen
        if trial.multiprocessors and seen.report.ending != "returned":  # it owes nothing to a device that is made up
            return seen
        overflowed = any(launch.result.shadow_overflowed for launch in seen.launches)
        if seen.report.ending == "limitation" or (overflowed and is_owed):
            self.gap = Gap(seen.report.message or "one launch touches more memory than the race check can shadow")
        self._returned += seen.report.ending == "returned"
        self._reached |= set() if overflowed else seen.reached.keys()
        self._branches |= seen.summary().branches
        for item in _conflicts(self.lab, seen):
            self._found.setdefault(item.key, item)
        return seen

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return witness.races

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        found = (item.finding for item in _conflicts(bench, bench.runner.observe(witness)))
        return next((other for other in found if other.verdict and other.kind == finding.kind), None)
