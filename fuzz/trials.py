"""Runs held-out trials inside the envelope, and keeps count of what they cost and cover."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Literal

from validator.engine import faults
from validator.engine.compare import huge_numbers, rounded
from validator.engine.distribution import DEARER
from validator.engine.examine import Examination, Examiner
from validator.engine.observation import Summary
from validator.model import effort
from validator.model.report import Finding, Location, Run
from validator.model.trial import Trial
from validator.ptxsim.widths import Widths
from validator.reports.words import describe_trial
from validator.tasks.shrink import Sizes
from validator.tasks.task import InvalidSizes, Outline, Solution

# Skipped: outside the envelope, too large, undecided, or wrong through a fault that is already reported.
Result = Literal["right", "wrong", "refused", "skipped"]

_FEWEST_INSTRUCTIONS, _INSTRUCTION_SLACK = 3 * 10**8, 4
_MOST_INSTRUCTIONS = 4 * 10**9


class Trials:
    def __init__(self, examiner: Examiner, earlier: list[Examination], home: Examination) -> None:
        """`home` is the passing run nearest to the measured size."""
        self.examiner, self.runner, self.task = examiner, examiner.runner, examiner.runner.task
        self.home = home
        self.check = ""  # the one that is running
        self.runs: list[Run] = []
        self.summaries: list[Summary] = []
        self.widths = Widths()
        self._known = {faults.identity(finding) for run in earlier for finding in run.findings if finding.verdict}
        self._covered: set[object] = set()
        self._reached: set[tuple[str, int]] = set()
        self._unreached: dict[tuple[str, int], Location] = {}
        self._probed: dict[str, tuple[Result, set[faults.Identity]]] = {}
        self._inputs_seen: set[bytes] = set()
        self._rate = home.seen.estimated_instructions / max(1, self._operations(home.trial.sizes))
        for run in earlier:
            self._absorb(run.seen)

    def _operations(self, sizes: Sizes) -> int:
        outline = self.task.outline(sizes)
        return outline.operations if outline else 0

    def price(self, outline: Outline) -> float:
        """The predicted effort of a trial, beyond what any trial takes."""
        operations, size = outline.operations, outline.bytes
        once = effort.of_reference(operations, size) + effort.of_candidate(self._rate * operations, operations, size, 0)
        return DEARER * once if self.home.seen.random else once

    def at(self, sizes: Sizes, **changes: object) -> Trial:
        """Under the conditions in which the task's own test passed, so that a fault found there hides no other."""
        predicted = int(_INSTRUCTION_SLACK * self._rate * self._operations(sizes))
        instructions = min(_FEWEST_INSTRUCTIONS + predicted, _MOST_INSTRUCTIONS)
        trial = self.home.trial.but(sizes=sizes, calls=1, watched=False, extent="sampled", instructions=instructions)
        return trial.but(**changes)

    @property
    def coverage(self) -> int:
        return len(self._covered)

    @property
    def unreached(self) -> list[Location]:
        return [place for key, place in sorted(self._unreached.items()) if key not in self._reached]

    def _absorb(self, seen: Summary) -> None:
        self.widths.update(seen.widths)
        if seen.trial.extent != "survey":
            self._covered |= seen.branches | seen.reached.keys()
            self._reached |= {(file, line) for kernel, file, line in seen.reached if kernel}
        self._unreached |= seen.unreached

    def is_new(self, trial: Trial) -> bool:
        """False where a recipe changes nothing that an earlier one did not, as a scale does to indices."""
        try:
            blobs = self.runner.solution(trial).problem.blobs
        except InvalidSizes:
            return True
        digest = hashlib.sha256(b"".join(hashlib.sha256(blob.data).digest() for blob in blobs)).digest()
        new = digest not in self._inputs_seen
        self._inputs_seen.add(digest)
        return new

    def in_domain(self, trial: Trial) -> bool:
        try:
            solution = self.runner.solution(trial)
        except InvalidSizes:
            return False
        if trial.extent == "survey" or not (huge := _huge_numbers_of(solution)):
            return True
        # On the task's own kind of values, whatever the task's own test has is compared, NaN included.
        return huge <= self._meant - {"nan"} or (trial.own_values and bool(self._in_own_test))

    @cached_property
    def _in_own_test(self) -> set[str]:
        own = Trial(sizes=self.home.trial.sizes, seed=self.home.trial.seed, instructions=1)
        return _huge_numbers_of(self.task.solve(own))

    @property
    def _meant(self) -> set[str]:
        """The infinities and limits that the task gives on purpose, as for a row that is wholly masked."""
        return self._in_own_test | set(map(rounded, self.task.measured.huge_numbers))

    def run(self, trial: Trial, *, probe: bool = False) -> Examination | None:
        """None if the trial lies outside the envelope."""
        self.runner.progress(f"{self.check}: {describe_trial(trial)}")
        try:
            if not self.in_domain(trial):
                return None
            examination = self.examiner.examine(trial, "probe" if probe else "held-out")
        except InvalidSizes:
            return None
        if (judgement := examination.outcome.judgement) and judgement.status == "unstable":
            return None
        self._absorb(examination.seen)
        self.summaries.append(examination.seen)
        self.runs.append(examination.run.model_copy(update={"check": self.check}))
        return examination

    def new_faults(self, examination: Examination) -> list[Finding]:
        return [f for f in examination.findings if f.verdict and faults.identity(f) not in self._known]

    def result(self, examination: Examination | None) -> Result:
        if examination is None:
            return "skipped"
        if examination.outcome.status == "refused":
            return "refused"
        if self.new_faults(examination):
            return "wrong"
        if examination.outcome.status == "failed":
            return "skipped" if any(f.verdict and f.kind == "out-of-bounds" for f in examination.findings) else "wrong"
        return "right" if examination.passes else "skipped"

    def probe(self, trial: Trial) -> Result:
        """One cheap look, which may guide a search but accuses nobody."""
        return self._probe(trial)[0]

    def faults_of(self, trial: Trial) -> set[faults.Identity]:
        return self._probe(trial)[1]

    def _probe(self, trial: Trial) -> tuple[Result, set[faults.Identity]]:
        if (key := trial.model_dump_json()) not in self._probed:
            examination = self.run(trial, probe=True)
            found = self.new_faults(examination) if examination else []
            self._probed[key] = self.result(examination), {*map(faults.identity, found)}
        return self._probed[key]

    def witness(self, examination: Examination) -> Trial:
        """The trial that shows what is wrong with an examination, in one run."""
        shown = self.new_faults(examination)[0].witness if not examination.fails else None
        return shown or examination.trial


def _huge_numbers_of(solution: Solution) -> set[str]:
    return huge_numbers([*solution.inputs, *(output for call in solution.outputs for output in call)])
