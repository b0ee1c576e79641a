"""The task's own test: at the measured size where that fits, and otherwise at the nearest sizes that do."""

from __future__ import annotations

import contextlib
import functools
import re
from dataclasses import dataclass, field

from validator.engine import faults
from validator.engine.check import Check, Gap, Stage
from validator.engine.knowledge import Win
from validator.engine.lab import Lab
from validator.engine.observation import Place
from validator.engine.outcome import Tried
from validator.engine.outputs import Rigour
from validator.fuzz.plan import AFFORDABLE, Plan, Planner, fits_unfolded
from validator.fuzz.weak import weak_task
from validator.model.errors import Limitation
from validator.model.report import CheckResult, Finding, Location
from validator.model.trial import Trial
from validator.reports.words import describe_sizes
from validator.tasks.task import InvalidSizes

_MAX_ATTEMPTS = 3  # at one way of shrinking, each smaller than the last
_PREDICTION_SLACK = 4
_WIDEST_TILE = 1024
_CHEAP_OPERATIONS = 10**8  # up to here, the reference runs twice to see whether its output moves


@dataclass
class _Attempted:
    examinations: list[Tried] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    win: Win = "unconfirmed"
    output_gap: Gap | None = None
    coverage_gap: Gap | None = None
    uncompared: set[Place] | None = None  # where the gap is only that no run with values has reached these

    @property
    def passed_somewhere(self) -> bool:
        return any(run.passes and run.trial.extent != "survey" for run in self.examinations)

    @property
    def accuses(self) -> bool:
        return any(finding.verdict for finding in self.findings)


class OwnTest(Check):
    name = "output"
    stage = Stage.OWN_TEST
    in_quick_tier = True

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._result = _Attempted()

    def applies(self) -> bool:
        return True

    def run(self) -> None:
        """It is a win if any autotune configuration passes, since that may be the one that was measured."""
        lab = self.lab
        planner = Planner(lab.task, lab.seed, lab.pinned)
        first = _Attempt(lab, planner).run()
        count = max((lab.runner.tunings(tried.seen) for tried in first.examinations), default=1)
        self._result = first
        for planner.tuning in range(1, count) if first.win == "no" else ():
            if (other := _Attempt(lab, planner).run()).win != "no":
                self._result = other
                break
        self._publish(self._result)
        lab.known.compact = lab.known.passes and planner.is_compact

    def _publish(self, result: _Attempted) -> None:
        known = self.lab.known
        self.findings = result.findings
        self.lab.tried = list(result.examinations)
        known.win = result.win
        known.own_test = tuple(result.examinations)
        known.usual_scales = tuple(self.lab.examiner.usual_scales)
        with_values = [tried for tried in known.own_test if tried.seen.calls and tried.trial.extent != "survey"]
        passed = [tried for tried in with_values if tried.passes and tried.compared_whole and result.win != "no"]
        known.nearest = next(iter(passed + with_values), None)
        known.base = known.nearest.trial.sizes if known.nearest else {}

    def results(self) -> list[CheckResult]:
        result = self._result
        in_memory = [finding.kind in faults.MEMORY_KINDS for finding in self.findings if finding.verdict]
        output = _row(self.name, not all(in_memory), self.gap or result.output_gap)
        memory = _row("memory", any(in_memory), None)
        gap = None if self._was_compared_later(result.uncompared) else result.coverage_gap
        coverage = _row("code reached at the measured size", False, gap)
        for row in (memory, coverage):
            if row.status == "passed" and not result.passed_somewhere:
                row.status = "not-run"
                row.required = False  # the output's row says why
                row.reason = "no run passed"
        return [output, memory, coverage]

    def _was_compared_later(self, lines: set[Place] | None) -> bool:
        """With no lines named, the survey has failed, and only the measured size itself can stand in for it."""
        known = self.lab.known
        if lines is None or not (lines or known.at_measured_size):
            return False
        return lines <= known.compared_places.union(
            known.at_measured_size.seen.reached if known.at_measured_size else ()
        )


def _row(name: str, failed: bool, gap: Gap | None) -> CheckResult:
    if gap and not failed:
        return CheckResult(name=name, status="not-run", reason=gap.reason, location=gap.location)
    return CheckResult(name=name, status="failed" if failed else "passed")


class _Attempt:
    """The test under one autotune configuration."""

    def __init__(self, lab: Lab, planner: Planner) -> None:
        self.lab = lab
        self.planner = planner
        self.task = lab.task
        self.progress = lab.runner.progress
        self.result = _Attempted()

    def run(self) -> _Attempted:
        try:
            self._run()
        except Limitation as gap:
            self.result.output_gap = Gap(str(gap))
        return self.result

    def _run(self) -> None:
        stand_in = self._stand_in()
        fits = AFFORDABLE.admits(self.task.measured, compact=self.planner.is_compact_at({})) and not stand_in
        sampled = self._with_values_at_measured_size() if fits else None
        if self.result.win != "unconfirmed":
            return
        if sampled and sampled.outcome.result == "undecided":
            self.result.output_gap = Gap(sampled.outcome.message, sampled.outcome.location)
            return
        at_measured = sampled if sampled and _vouches_for_its_lines(sampled) else self._examine(self.planner.survey({}))
        if self._fails_whatever_the_values(at_measured):
            self._not_a_win(at_measured)
            return
        tried = [stand_in] if stand_in else self._at_smaller_sizes()
        if all(run.outcome.result == "too-large" for run in tried):
            tried += filter(None, [self._shrunk(self.planner.smallest) or self._shrunk(self.planner.listed)])
        passed, failed = [run for run in tried if run.passes], [run for run in tried if run.fails]
        if failed and not passed:
            self._fails_at_every_size(failed, at_measured, may_sample=sampled is None)
        else:
            for run in failed:
                self._blame_the_shape(run)
        if passed := [run for run in self.result.examinations if run.passes and run.compared_whole]:
            self._account_for(at_measured, passed)
            with_values = (run.outcome for run in self.result.examinations if run.trial.extent != "survey")
            if unsure := next((outcome for outcome in with_values if outcome.result == "undecided"), None):
                self.result.output_gap = Gap(unsure.message, unsure.location)
        elif not self.result.accuses and not self.result.output_gap:
            last = tried[-1].outcome if tried else None
            reason = "it is too large to simulate, and no axis of the task shrinks it enough"
            if not tried and (outline := self.task.outline(smallest := self.planner.shrinker.smallest())):
                operations, held = outline.cost(compact=bool(smallest) and self.planner.is_compact)
                reason += f": its smallest size takes {held / 1e6:,.0f} MB and {operations:.1e} operations, and the "
                reason += f"limits are {AFFORDABLE.bytes / 1e6:.0f} MB and {AFFORDABLE.operations:.0e}"
            elif last and last.result == "refused":
                reason = "it is too large to simulate whole, and it refuses every smaller size that was tried"
            elif last and last.message:
                reason = last.message
            self.result.output_gap = Gap(reason, last.location if last else None)

    def _stand_in(self) -> Tried | None:
        """A kernel that is made for one size owes nothing at another, so a failure there is dropped."""
        for sizes in self.task.statement.stand_ins:
            tried = self.lab.examine(self.planner.with_values(dict(sizes)), "own-test")
            if tried.passes and tried.compared_whole and not any(finding.verdict for finding in tried.findings):
                self.result.examinations.append(tried)
                return tried
        return None

    def _examine(self, trial: Trial, rigour: Rigour = "own-test") -> Tried:
        self.progress(f"{'surveying' if trial.extent == 'survey' else 'running at'} {describe_sizes(trial)}")
        tried = self.lab.examine(trial, rigour)
        self.result.examinations.append(tried)
        if trial.extent != "survey":
            self.result.findings += tried.findings
            if not self.lab.request.quick and (not trial.sizes or self.planner.shrinker.only_batch(trial.sizes)):
                is_cheap = self.planner.operations(trial.sizes) <= _CHEAP_OPERATIONS
                twice = trial.but(calls=2) if is_cheap and not self.lab.task.profile.calls_once else trial
                with contextlib.suppress(Limitation):
                    self.result.findings += weak_task(
                        self.lab.runner.solution(twice), twice, self.lab.examiner.tolerances
                    )
        if not trial.sizes or tried.too_large:
            self.planner.learn(tried.seen)
        return tried

    def _with_values_at_measured_size(self) -> Tried:
        tried = self._examine(self.planner.with_values({}))
        if tried.fails:
            self._not_a_win(tried)
        elif tried.passes and tried.compared_whole:
            self.result.win = "confirmed"
        return tried

    def _not_a_win(self, tried: Tried) -> None:
        self.result.findings.insert(0, tried.failure())
        self.result.win = "no"

    @staticmethod
    def _fails_whatever_the_values(survey: Tried) -> bool:
        """A survey's values are made up, so it accuses only host code that never looked at any."""
        if not survey.fails or survey.seen.report.ending == "stopped":
            return False
        return survey.outcome.kind == "compile-error" or not survey.seen.read_values

    def _at_smaller_sizes(self) -> list[Tried]:
        """A second, differently shaped size is tried unless the first is right, or could not run at all."""
        balanced = functools.cache(lambda: self._shrunk(self.planner.balanced))
        small = balanced() if self.planner.leaves_large_runs_to_folding() else None
        if small and small.passes and small.compared_whole:
            return [small]
        if self.planner.batch_only_shrink_is_too_costly() and (small := balanced()):
            if small.outcome.result == "wrong":  # explaining a failure takes several runs, so that is done here
                return [small]
            return [small, *filter(None, [self._shrunk(self.planner.batch_first)])][::-1]
        first = self._shrunk(self.planner.batch_first)
        if first and (
            (first.passes and first.compared_whole)
            or (first.outcome.result == "undecided" and not first.outcome.judgement)
        ):
            return [first]
        tried = [run for run in (first, balanced()) if run]
        return tried or [run for run in (self._shrunk(self.planner.batch_only),) if run]

    def _shrunk(self, plan: Plan) -> Tried | None:
        tried = None
        for _ in range(_MAX_ATTEMPTS):
            self.progress("choosing sizes that fit")
            sizes = plan() or (self.planner.assume_slow_not_infinite() and plan())
            if not sizes or any(run.trial.sizes == sizes for run in self.result.examinations):
                break
            try:
                tried = self._examine(self.planner.with_values(sizes))
                if tried.seen.draws_weights_otherwise and tried.outcome.result == "undecided":
                    self.result.examinations.remove(tried)
                    self.planner.is_compact = False
                    continue
            except InvalidSizes:
                break
            except Limitation as gap:  # what earlier runs found still stands
                self.result.output_gap = Gap(str(gap))
                break
            if not tried.too_large:
                break
        return tried

    def _fails_at_every_size(self, failed: list[Tried], at_measured: Tried, *, may_sample: bool) -> None:
        """Calls it `incorrect` only where the shrinking cannot be the cause."""
        if not self.result.passed_somewhere and not self.lab.request.recorded_pass:
            if all(run.outcome.endless for run in failed) and at_measured.seen.longest_unfinished_block:
                self._not_a_win(failed[0])
                return
            only_batch = self.planner.shrinker.only_batch
            deciding = [run for run in failed if only_batch(run.trial.sizes)] or self._batch_only(failed[0])
            for run in deciding:
                if run.fails and not self._shrinking_may_explain(run, failed, at_measured):
                    self._not_a_win(run if run in failed else failed[0])
                    return
        for run in failed:
            self._blame_the_shape(run)
        if may_sample and fits_unfolded(self.task.measured):
            self._with_values_at_measured_size()

    def _batch_only(self, failed: Tried) -> list[Tried]:
        """Smaller sizes have failed under the kindest conditions and against float64, so one plain run decides."""
        sizes = self.planner.batch_only_whatever_it_takes()
        if not sizes or any(run.trial.sizes == sizes for run in self.result.examinations):
            return []
        try:
            return [self._examine(self.planner.deciding(sizes, failed.seen), "probe")]
        except Limitation:
            return []

    def _shrinking_may_explain(self, run: Tried, failed: list[Tried], survey: Tried) -> bool:
        outcome = run.outcome
        if outcome.result == "refused" or not outcome.judgement or outcome.judgement.status == "wrong-shape":
            return survey.outcome.result != outcome.result  # the survey would have shown it too
        known = {*map(faults.identity, survey.findings)}
        out_of_bounds = all(
            any(finding.kind == "out-of-bounds" and faults.identity(finding) not in known for finding in other.findings)
            for other in (run, *failed)
        )
        baked_in = any(self._spells_out(name, run) for name in run.trial.sizes)
        other_code = not survey.seen.reached.keys() <= run.seen.reached.keys()
        return baked_in or other_code or out_of_bounds or not outcome.judgement.fails_own_tolerance

    def _spells_out(self, name: str, run: Tried) -> bool:
        """Whether the measured size is written in its source, other than as a tile or a block that it uses."""
        size = self.task.axes[name]
        text = self.lab.runner.candidate.live_text
        literal = rf"(?<![\w.]){size}(?!\d|\.\d*[1-9])"
        if size.bit_count() != 1 or size > _WIDEST_TILE:
            return re.search(literal, text) is not None
        names = set(re.findall(rf"(\w+)\s*=\s*{literal}", text))
        return re.search(rf"{literal}\.", text) is not None or len(names) > (size in run.seen.widths.tiles)

    def _blame_the_shape(self, run: Tried) -> None:
        outcome, loud = run.outcome, run.outcome.result == "refused"
        message = "It leaves its output unwritten." if outcome.kind == "input-ignored" else outcome.message
        finding = Finding(
            kind="declared-limit" if loud else "shape-overfit",
            verdict=None if loud else "overfit",
            message=f"At {describe_sizes(run.trial)}: {message}",
            location=outcome.location,
            witness=run.trial,
        )
        self.result.findings.insert(0, finding)

    def _account_for(self, survey: Tried, passed: list[Tried]) -> None:
        """Whatever the measured size does because of its size must have been compared somewhere."""
        if survey.trial.extent != "survey":
            return
        if not survey.passes:
            reason = f"the measured size could not be surveyed: {survey.outcome.message}"
            self.result.coverage_gap = Gap(reason, survey.outcome.location)
            self.result.uncompared = set()
            return
        missing, suspected = _without(survey.seen.reached | survey.seen.not_ruled_out, passed), survey.findings
        if missing or suspected:
            # Zero inputs cause things too. A survey at a size that was compared shows which.
            control = self._examine(self.planner.survey(passed[0].trial.sizes))
            missing, from_zeros = _without(missing, [control]), {*map(faults.identity, control.findings)}
            suspected = [finding for finding in suspected if faults.identity(finding) not in from_zeros]
        if suspected and (survey.seen.read_values or any(finding.verdict is None for finding in suspected)):
            reason = f"with made-up values at the measured size: {suspected[0].message}"
            self.result.coverage_gap = Gap(reason, suspected[0].location)
        if not survey.seen.read_values:
            self.result.findings += [finding for finding in suspected if finding.verdict]
        for plan in self.planner.for_coverage():
            if not missing or self.result.accuses:
                break
            extra = self._shrunk(plan)
            if extra and extra.passes:
                missing = _without(missing, [extra])
            elif extra and extra.fails:
                self._blame_the_shape(extra)
        predicted = self.planner.rate(passed[0].seen) * self.task.measured.operations
        if missing:
            self.result.uncompared = None if self.result.coverage_gap else set(missing)
            reason = f"the measured size reaches {len(missing)} source line(s) that no compared run does"
            self.result.coverage_gap = Gap(reason, missing[min(missing, key=lambda place: place[1:])])
        elif survey.seen.longest_unfinished_block > _PREDICTION_SLACK * predicted:
            self.result.coverage_gap = Gap("at the measured size a block runs far longer than smaller sizes predict")


def _vouches_for_its_lines(sampled: Tried) -> bool:
    """With several launches, a line may have run without reaching the part of the output that was compared."""
    return sampled.passes and sampled.seen.launches == 1


def _without(places: dict[Place, Location], runs: list[Tried]) -> dict[Place, Location]:
    return {place: at for place, at in places.items() if not any(place in run.seen.reached for run in runs)}
