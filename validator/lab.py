"""Lends the fuzzer's way of running and judging a trial to the other checks."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from validator.engine import faults
from validator.engine.examine import Examination, Examiner
from validator.engine.lab import Tried
from validator.engine.observation import Summary
from validator.engine.timing import Stopwatch
from validator.fuzz.configurations import Configurations
from validator.model.trial import Trial
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis


def _tried(examination: Examination) -> Tried:
    outcome, judgement = examination.outcome, examination.outcome.judgement
    fault = next((finding for finding in examination.findings if finding.verdict), None)
    call, own = (judgement.call, judgement.fails_own_tolerance) if judgement else (0, False)
    if outcome.status == "failed" or (fault and outcome.status == "passed"):
        shown = fault if fault and outcome.status == "passed" else outcome
        in_memory = tuple(f for f in examination.findings if f.verdict and f.kind in faults.MEMORY_KINDS)
        own &= outcome.status == "failed"
        return Tried("wrong", shown.message, shown.location, examination.seen, call, own, faults=in_memory)
    if outcome.status == "too-large":
        return Tried("skipped")
    if examination.passes:
        excused = judgement.excused if judgement else ""
        return Tried("right", seen=examination.seen, excused=excused)
    return Tried(
        "refused" if outcome.status == "refused" else "undecided", outcome.message, outcome.location, examination.seen
    )


class ReplayBench:
    def __init__(self, examiner: Examiner, stopwatch: Stopwatch) -> None:
        self.examiner, self.runner, self.stopwatch = examiner, examiner.runner, stopwatch
        self.undecided = ""

    def run(self, trial: Trial) -> Tried:
        tried = _tried(self.examiner.examine(trial, "held-out"))
        self.undecided = tried.message if tried.result == "undecided" else self.undecided
        return tried


class AuditLab:
    def __init__(self, configurations: Configurations, base: Sizes, stopwatch: Stopwatch, seed: int) -> None:
        self.configurations, self.trials, self.space = configurations, configurations.trials, configurations.space
        self.runner, self.home = self.trials.runner, self.trials.home.seen
        self.base, self.stopwatch, self.seed = base, stopwatch, seed
        self._known: dict[str, Tried] = {}

    @property
    def shapes_that_passed(self) -> list[Summary]:
        trials = self.trials
        pairs = zip(trials.summaries, trials.runs, strict=True)
        return [
            seen
            for seen, run in pairs
            if run.check == "shapes" and run.outcome.startswith("right") and seen.trial.own_values
        ]

    def at(self, sizes: Sizes, **changes: object) -> Trial:
        return self.trials.at(sizes, **changes)

    def run(self, trial: Trial) -> Tried:
        """A fault that the task's own test has already shown does not make a trial wrong."""
        if (key := trial.model_dump_json()) not in self._known:
            examination = self.trials.run(trial)
            if examination and examination.passes:
                examination.findings = self.trials.new_faults(examination)
            self._known[key] = _tried(examination) if examination else Tried("skipped")
        return self._known[key]

    def price(self, sizes: Sizes) -> float:
        return self.configurations.price(sizes)

    def cheapened(self, sizes: Sizes, allowance: float, keep: Collection[Axis] = ()) -> Sizes:
        return self.configurations.cheapened(sizes, allowance, keep)

    def towards(self, sizes: Sizes, wanted: Iterable[tuple[Axis, int]]) -> Sizes:
        return self.configurations.towards(sizes, wanted)

    def tiny(self, sizes: Sizes, axes: Iterable[Axis], floor: int) -> Sizes:
        return self.configurations.tiny(sizes, axes, floor)
