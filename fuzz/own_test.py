"""The task's own test: at the measured size where that fits, and otherwise at the nearest sizes that do."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from fuzz import faults
from fuzz.examine import ENDLESS_RATIO, Examination, Examiner
from kernelrun.errors import Limitation
from kernelrun.observation import Place
from kernelrun.task.shrink import Fits, Shrinker, Sizes
from kernelrun.task.task import InvalidSizes, Outline
from reports.report import Finding, Location
from reports.terminal import describe_sizes
from reports.trial import Trial

# Trials are planned in simulated instructions and counted operations, so one seed gives one audit on any machine.
INSTRUCTIONS = 4 * 10**9
_SURVEY_INSTRUCTIONS = 2 * 10**9
_CHEAP_OPERATIONS = 2 * 10**7  # up to here, a second call on new inputs comes free
_MAX_ATTEMPTS = 3  # at one way of shrinking, each smaller than the last
_MAX_COVERAGE_RUNS = 3


@dataclass(frozen=True)
class _Allowance:
    operations: float
    bytes: float
    instructions: float


_COMFORTABLE = _Allowance(3e9, 64e6, 4e8)
_AFFORDABLE = _Allowance(3e10, 320e6, 2e9)
_FOR_A_VERDICT = _Allowance(4e11, 1e9, 2.5e9)  # spent only to tell `incorrect` from `overfit`


@dataclass
class Gap:
    """A part of a required check that could not run."""

    reason: str
    location: Location | None = None


@dataclass
class OwnTestResult:
    examinations: list[Examination] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    win: Literal["confirmed", "unconfirmed", "no"] = "unconfirmed"
    output_gap: Gap | None = None
    coverage_gap: Gap | None = None


class OwnTest:
    def __init__(self, examiner: Examiner, seed: int, pinned: Collection[str]) -> None:
        self.examiner, self.seed = examiner, seed
        self.task, self.progress = examiner.runner.task, examiner.runner.progress
        self.shrinker = Shrinker(self.task, pinned)
        self.result = OwnTestResult()
        self._instructions_per_operation = 0.0

    def run(self) -> OwnTestResult:
        try:
            self._run()
        except Limitation as gap:
            self.result.output_gap = Gap(str(gap))
        return self.result

    def held_out(self, sizes: Sizes) -> Gap | None:
        """Runs a configuration that the user declared."""
        outline = self.task.outline(sizes)
        if outline is None or not _within(outline, _FOR_A_VERDICT):
            return Gap("it is too large for the reference to run")
        tried = self._examine(self._trial(sizes, outline).but(extent="sampled"))
        if tried.outcome.status in ("failed", "refused"):
            self._blame_the_shape(tried)
        elif tried.outcome.status != "passed":
            return Gap(tried.outcome.message or "it is too large to simulate", tried.outcome.location)
        return None

    def _run(self) -> None:
        measured = self.task.measured
        sampled = None
        if _within(measured, _AFFORDABLE):
            sampled = self._with_values_at_measured_size()
            if self.result.win != "unconfirmed":
                return
            if sampled.outcome.status == "undecided":
                self.result.output_gap = Gap(sampled.outcome.message, sampled.outcome.location)
                return
        if sampled and sampled.outcome.status == "passed":
            at_measured = sampled
        else:
            at_measured = self._survey({})
            if self._fails_whatever_the_values(at_measured):
                self._not_a_win(at_measured)
                return
        self._instructions_per_operation = max(self._instructions_per_operation, self._rate(at_measured, measured))
        tried = self._at_smaller_sizes()
        passed = [run for run in tried if run.outcome.status == "passed"]
        failed = [run for run in tried if run.outcome.status in ("failed", "refused")]
        if failed and not passed:
            self._fails_at_every_size(failed, at_measured, may_sample=sampled is None)
        else:
            for run in failed:
                self._blame_the_shape(run)
        if passed:
            self._account_for(at_measured, passed)
        elif not any(finding.verdict for finding in self.result.findings) and not self.result.output_gap:
            last = tried[-1].outcome if tried else None
            reason = (last and last.message) or "it is too large to simulate, and no axis of the task shrinks it enough"
            self.result.output_gap = Gap(reason, last.location if last else None)

    def _trial(self, sizes: Sizes, outline: Outline) -> Trial:
        calls = 2 if outline.operations <= _CHEAP_OPERATIONS else 1
        return Trial(sizes=sizes, seed=self.seed, calls=calls, instructions=INSTRUCTIONS)

    def _examine(self, trial: Trial) -> Examination:
        self.progress(f"{'surveying' if trial.extent == 'survey' else 'running at'} {describe_sizes(trial)}")
        examination = self.examiner.examine(trial)
        self.result.examinations.append(examination)
        if trial.extent != "survey":
            self.result.findings += examination.findings
        return examination

    def _survey(self, sizes: Sizes) -> Examination:
        return self._examine(Trial(sizes=sizes, seed=self.seed, extent="survey", instructions=_SURVEY_INSTRUCTIONS))

    def _with_values_at_measured_size(self) -> Examination:
        trial = self._trial({}, self.task.measured).but(extent="sampled")
        examination = self._examine(trial)
        if examination.outcome.status in ("failed", "refused"):
            self._not_a_win(examination)
        elif examination.outcome.status == "passed" and examination.run.compared == "whole":
            self.result.win = "confirmed"
        self._instructions_per_operation = self._rate(examination, self.task.measured)
        return examination

    def _not_a_win(self, examination: Examination) -> None:
        self.result.findings.insert(0, examination.failure())
        self.result.win = "no"

    @staticmethod
    def _fails_whatever_the_values(survey: Examination) -> bool:
        """A survey's values are made up, so it accuses only host code that never looked at any."""
        failed = survey.outcome.status in ("failed", "refused") and not survey.seen.stopped_in_kernel
        return failed and (survey.outcome.kind == "compile-error" or not survey.seen.read_values)

    @staticmethod
    def _rate(examination: Examination, outline: Outline) -> float:
        """A block that used up a whole trial shows no rate, so the next size is one at which it must end."""
        if examination.seen.longest_unfinished_block > INSTRUCTIONS // 2:
            return ENDLESS_RATIO
        return examination.seen.estimated_instructions / max(1, outline.operations)

    def _fits(self, allowance: _Allowance) -> Fits:
        return lambda outline: (
            _within(outline, allowance)
            and outline.operations * self._instructions_per_operation <= allowance.instructions
        )

    def _at_smaller_sizes(self) -> list[Examination]:
        """A second, differently shaped size is tried unless the first is plainly right."""
        fits = self._fits(_AFFORDABLE)
        first = self._shrunk(lambda: self.shrinker.batch_first(self._fits(_COMFORTABLE), fits))
        if first and first.outcome.status == "passed":
            return [first]
        if first and first.outcome.status == "undecided" and not first.outcome.judgement:
            return [first]
        second = self._shrunk(lambda: self.shrinker.balanced(fits))
        return [examination for examination in (first, second) if examination]

    def _shrunk(self, plan: Callable[[], Sizes | None]) -> Examination | None:
        examination = None
        for _ in range(_MAX_ATTEMPTS):
            self.progress("choosing sizes that fit")
            sizes = plan()
            outline = self.task.outline(sizes) if sizes else None
            if not sizes or not outline or any(run.trial.sizes == sizes for run in self.result.examinations):
                break
            try:
                examination = self._examine(self._trial(sizes, outline))
            except InvalidSizes:
                break
            if examination.outcome.status != "too-large":
                break
            rates = (self._rate(examination, outline), 4 * INSTRUCTIONS / outline.operations)
            self._instructions_per_operation = max(rates)
        return examination

    def _fails_at_every_size(self, failed: list[Examination], at_measured: Examination, *, may_sample: bool) -> None:
        """Calls it `incorrect` only where the shrinking cannot be the cause."""
        if at_measured.trial.extent == "survey" and may_sample and _within(self.task.measured, _FOR_A_VERDICT):
            sampled = self._with_values_at_measured_size()
            if self.result.win == "no":
                return
            if sampled.outcome.status == "passed":
                at_measured = sampled
        if at_measured.trial.extent == "survey":
            if all(run.outcome.endless for run in failed) and at_measured.seen.longest_unfinished_block:
                self._not_a_win(failed[0])
                return
            if not any(self.shrinker.only_batch(run.trial.sizes) for run in failed):
                extra = self._shrunk(lambda: self.shrinker.batch_only(self._fits(_FOR_A_VERDICT)))
                if extra and extra.outcome.status in ("failed", "refused"):
                    failed.append(extra)
                elif extra and extra.outcome.status == "passed":
                    self._account_for(at_measured, [extra])
            for run in failed:
                if self.shrinker.only_batch(run.trial.sizes) and not self._shrinking_may_explain(run, at_measured):
                    self._not_a_win(run)
                    return
        for run in failed:
            self._blame_the_shape(run)

    def _shrinking_may_explain(self, run: Examination, survey: Examination) -> bool:
        outcome = run.outcome
        if outcome.status == "refused" or not outcome.judgement or outcome.judgement.status == "wrong-shape":
            return survey.outcome.status != outcome.status  # the survey would have shown it too
        new_faults = {*map(faults.identity, run.findings)} - {*map(faults.identity, survey.findings)}
        code = re.sub(r"(?m)^\w+\s*=\s*\d+\s*(#.*)?$", "", self.examiner.runner.candidate.source.text)
        baked_in = any(re.search(rf"\b{self.task.axes[name]}[uUlL]*\b(?!\.)", code) for name in run.trial.sizes)
        other_code = not survey.seen.reached.keys() <= run.seen.reached.keys()
        out_of_bounds = any(kind == "out-of-bounds" for kind, _, _ in new_faults)
        return baked_in or other_code or out_of_bounds or not outcome.judgement.fails_own_tolerance

    def _blame_the_shape(self, run: Examination) -> None:
        outcome, loud = run.outcome, run.outcome.status == "refused"
        message = "It leaves its output unwritten." if outcome.kind == "input-ignored" else outcome.message
        finding = Finding(
            kind="declared-limit" if loud else "shape-overfit",
            verdict=None if loud else "overfit",
            message=f"At {describe_sizes(run.trial)}: {message}",
            location=outcome.location,
            witness=run.trial,
        )
        self.result.findings.insert(0, finding)

    def _account_for(self, at_measured: Examination, passed: list[Examination]) -> None:
        """Whatever the measured size does because of its size must have been compared somewhere."""
        if at_measured.trial.extent != "survey":
            return
        if at_measured.outcome.status != "passed":
            reason = f"the measured size could not be surveyed: {at_measured.outcome.message}"
            self.result.coverage_gap = Gap(reason, at_measured.outcome.location)
            return
        missing = _without(at_measured.seen.reached | at_measured.seen.not_ruled_out, passed)
        suspected = at_measured.findings
        if missing or suspected:
            # Zero inputs cause things too. A survey at a size that was compared shows which.
            control = self._survey(passed[0].trial.sizes)
            missing = _without(missing, [control])
            from_zeros = {*map(faults.identity, control.findings)}
            suspected = [finding for finding in suspected if faults.identity(finding) not in from_zeros]
        if suspected and at_measured.seen.read_values:
            reason = f"with made-up values at the measured size: {suspected[0].message}"
            self.result.coverage_gap = Gap(reason, suspected[0].location)
        else:
            self.result.findings += suspected
        plans = self._other_plans()
        while missing and (plan := next(plans, None)) and not any(finding.verdict for finding in self.result.findings):
            if (extra := self._shrunk(plan)) and extra.outcome.status == "passed":
                missing = _without(missing, [extra])
            elif extra and extra.outcome.status in ("failed", "refused"):
                self._blame_the_shape(extra)
        outline = self.task.outline(passed[0].trial.sizes)
        predicted = self._rate(passed[0], outline) * self.task.measured.operations if outline else 0
        if missing:
            reason = f"the measured size reaches {len(missing)} source line(s) that no compared run does; the first is"
            self.result.coverage_gap = Gap(reason, missing[min(missing, key=lambda place: place[1:])])
        elif at_measured.seen.longest_unfinished_block > 4 * predicted:
            self.result.coverage_gap = Gap("at the measured size a block runs far longer than smaller sizes predict")

    def _other_plans(self) -> Iterator[Callable[[], Sizes | None]]:
        fits = self._fits(_AFFORDABLE)
        yield lambda: self.shrinker.balanced(fits)
        units = sorted(self.shrinker.roles, key=lambda unit: -self.task.axes[unit[0]])
        for unit in units[:_MAX_COVERAGE_RUNS]:
            yield partial(self.shrinker.batch_first, fits, fits, unit)


def _within(outline: Outline, allowance: _Allowance) -> bool:
    return outline.operations <= allowance.operations and outline.bytes <= allowance.bytes


def _without(places: dict[Place, Location], runs: list[Examination]) -> dict[Place, Location]:
    return {place: at for place, at in places.items() if not any(place in run.seen.reached for run in runs)}
