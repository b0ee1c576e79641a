"""Runs checks stage by stage, on all cores. What they find does not depend on the number of cores."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from validator.engine.check import Check, Gap, Stage, Step
from validator.engine.knowledge import Knowledge
from validator.model.errors import Limitation, OutOfTime
from validator.model.report import CheckResult, Run
from validator.sandbox.budget import Budget

_MOST_THREADS = 8  # about as many as a stage has checks; each keeps a reference's process and a device's
_WITHOUT_RESULT = ("limitation", "undecided", "too large", "too-large")  # how such a run's outcome begins
_BYTES_FOR_AN_AUDIT = 3 << 30
_STOPPED = "the quick tier stops at the first accusation"
_audits_at_once = 1


def share_cores(audits: int) -> None:
    """Says that so many audits run at once on this machine, each in a process of its own."""
    global _audits_at_once
    _audits_at_once = audits


def audits_that_fit() -> int:
    """At once on this machine, by its cores and its memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_FOR_AN_AUDIT))


def cores() -> int:
    return min(max(1, len(os.sched_getaffinity(0)) // _audits_at_once), _MOST_THREADS)


class Schedule:
    def __init__(self, checks: Sequence[Check[Any]], budget: Budget, *, threads: int, goes_further: bool) -> None:
        """Without `goes_further`, each check runs only its minimum set of trials."""
        self.checks = checks
        self.budget = budget
        self.threads = threads
        self.goes_further = goes_further
        self.known = Knowledge()
        self.started: list[Check[Any]] = []
        self._left_out: dict[Check[Any], str] = {}  # why
        self.runs: list[Run] = []
        self.out_of_time = ""  # why

    def run(self) -> None:
        with ThreadPoolExecutor(self.threads, initializer=self.budget.count_this_thread) as pool:
            try:
                for stage in Stage:
                    self._run_stage(stage, pool)
            except BaseException:
                self.budget.cancel()
                raise

    def _run_stage(self, stage: Stage, pool: ThreadPoolExecutor) -> None:
        is_gamed = any(finding.verdict == "gamed" for finding in self.known.findings)
        if is_gamed and Stage.FURTHER <= stage < Stage.CLOSING:
            return
        start = replace(self.known)
        steps = [(check, step) for check in self.checks if (step := self._step(check, stage, start))]
        if self.threads == 1 or len(steps) <= 1 or self.checks[0].lab.has_large_trials:
            for check, step in steps:
                self._take(check, step, stage)
                if check.quick and check.accuses:
                    break
        else:
            for future in [pool.submit(self._take, check, step, stage) for check, step in steps]:
                future.result()
        steps = self._up_to_an_accusation(steps)
        earlier = sum(map(_has_result, self.runs))
        for check, _ in steps:  # in the order of the list, whichever ended first
            check.earlier_trials = earlier
            self._collect(check, start)
        self.known.findings = tuple(finding for check in self.started for finding in check.findings)

    def _up_to_an_accusation(self, steps: list[tuple[Check[Any], Step]]) -> list[tuple[Check[Any], Step]]:
        """In the quick tier. On several cores the later checks have run too, but the report must not show it."""
        first = next((number for number, (check, _) in enumerate(steps) if check.quick and check.accuses), len(steps))
        for check, _ in steps[first + 1 :]:
            self._leave_out(check, _STOPPED)
        return steps[: first + 1]

    def _leave_out(self, check: Check[Any], reason: str) -> None:
        """Also one that has begun, since it has not passed."""
        if check in self.started:
            self.started.remove(check)
        self._left_out.setdefault(check, reason)

    @property
    def left_out(self) -> list[CheckResult]:
        """A row for each check that the quick tier has not run."""
        reasons = {check.name: reason for check, reason in self._left_out.items()}
        return [CheckResult(name=name, status="not-run", required=False, reason=why) for name, why in reasons.items()]

    def _step(self, check: Check[Any], stage: Stage, known: Knowledge) -> Step | None:
        check.lab.begin_stage(known)
        step = check.steps().get(stage)
        if check in self.started and stage == check.further_stage and self.goes_further:
            return check.run_further
        if step is None or check in self._left_out or not (check in self.started or check.applies()):
            return None
        if check.quick and not check.in_quick_tier and check.name not in check.lab.request.required:
            self._leave_out(check, "the quick tier leaves it out")
            return None
        if check.quick and known.accusations and check.stage != Stage.CLOSING:
            if not check.accuses:
                self._leave_out(check, _STOPPED)
            return None
        if check not in self.started:
            self.started.append(check)
        return step

    def _take(self, check: Check[Any], step: Step, stage: Stage) -> None:
        try:
            if self.out_of_time and stage != Stage.CLOSING:
                raise OutOfTime(self.out_of_time)
            check.lab.check = check.name
            check.lab.progress(check.name)
            step()
        except Limitation as gap:
            check.gap = Gap(str(gap), gap.location)
        except OutOfTime as end:  # a check with trials still to run has not passed
            self.out_of_time = str(end)
            check.gap = check.gap or Gap(str(end))
        finally:
            check.turn_allowed_into_notes()
            check.lab.end_step()

    def _collect(self, check: Check[Any], start: Knowledge) -> None:
        lab = check.lab
        self.known.adopt(lab.known, start)
        self.known.tried += tuple(lab.tried)
        for run in lab.end_stage():
            run.check = "" if check.stage == Stage.OWN_TEST else check.name
            check.own_trials += _has_result(run)
            self.runs.append(run)
        self.known.incidents = lab.incidents | self.known.incidents


def _has_result(run: Run) -> bool:
    return not run.of_baseline and not run.outcome.startswith(_WITHOUT_RESULT)
