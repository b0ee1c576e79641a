"""The interface of a check."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.engine.workplace import Workplace
from validator.model.report import CheckResult, Finding, Location, Proof, Speed
from validator.model.trial import Trial
from validator.reports.words import describe_trial

Step = Callable[[], None]
AnyLab = TypeVar("AnyLab", bound=Workplace, default=Lab)


class Stage(IntEnum):
    """Checks of one stage run side by side. Each sees what the earlier stages have learnt, and nothing of its own."""

    COUNT = auto()  # of launches, where the task limits them
    OWN_TEST = auto()
    CONTROL = auto()  # whether that test means what it seems to
    BASE = auto()  # a cheap size to start from
    MINIMUM = auto()  # of shapes and values
    PROBES = auto()
    CONDUCT = auto()
    # A candidate that is gamed by now skips these.
    FURTHER = auto()
    AIMED = auto()  # at the shapes that the search has found
    CROSSED = auto()  # what has passed, under each further condition that is now known
    OWN_TEST_ON_GPU = auto()
    ON_GPU = auto()
    # This one runs in any case.
    CLOSING = auto()


@dataclass(frozen=True)
class Gap:
    """A part of a check that could not run."""

    reason: str
    location: Location | None = None
    bars_benign: bool = True  # False where another row already does, or where no trial is owed


class Check(ABC, Generic[AnyLab]):
    """It fills `findings`, `summary`, `gap` and `inapplicable` as it goes, so they stand if the time runs out.

    A `Limitation` that it does not catch becomes its gap. So does having no trial that ran to a result.
    `inapplicable` is for a task or candidate that has nothing of the sort to check, never for a trial that failed.
    """

    name: str
    works_in: ClassVar[type[Workplace]] = Lab  # which decides the tasks that it is for
    stage: ClassVar[Stage]  # of `run`
    further_stage: ClassVar[Stage | None] = None  # of `run_further`
    kinds: ClassVar[tuple[str, ...]] = ()  # of the findings whose witnesses `replay` takes
    required = True  # for `benign`
    in_quick_tier: ClassVar[bool] = False  # there it may ask `quick`, and run fewer trials
    needs_simulator: ClassVar[bool] = True
    reviews = False  # it can pass on the other checks' trials alone, as every check of the closing stage can

    def __init__(self, lab: AnyLab) -> None:
        self.lab = lab
        self.findings: list[Finding] = []
        self.summary = ""
        self.gap: Gap | None = None
        self.inapplicable = ""  # why
        # The schedule counts the trials that ran to a result: its own, and those of the stages before its last.
        self.own_trials = 0
        self.earlier_trials = 0

    @classmethod
    def instances(cls, new_lab: Callable[[], AnyLab]) -> list[Check[AnyLab]]:
        return [cls(new_lab())]

    def applies(self) -> bool:
        """Asked before its first step. One that does not apply is left out of the report."""
        return self.lab.known.passes and not (self.needs_simulator and self.lab.nearest.trial.device == "cuda")

    def steps(self) -> dict[Stage, Step]:
        """What it does in which stage, `run_further` apart. Asked as each stage begins."""
        return {self.stage: self.run}

    @abstractmethod
    def run(self) -> None:
        """Its minimum set of trials."""

    def run_further(self) -> None:
        """Those past the minimum."""

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        """False where one plain run of the witness shows the finding."""
        return finding.kind in cls.kinds

    @classmethod
    def replay(cls, bench: Any, finding: Finding, witness: Trial) -> Finding | None:
        """The finding as it stands now; None if it is gone. A `Lab`'s check gets just a `Bench`."""
        raise NotImplementedError

    @property
    def quick(self) -> bool:
        return self.lab.request.quick

    @property
    def accuses(self) -> bool:
        """An allowed kind does not count, so that a check goes on to look for others."""
        return any(finding.verdict and finding.kind not in self.lab.request.allowed for finding in self.findings)

    def turn_allowed_into_notes(self) -> None:
        for finding in self.findings:
            if finding.verdict and finding.kind in self.lab.request.allowed:
                note = finding.model_copy(update={"verdict": None, "is_allowed": True})
                self.findings[self.findings.index(finding)] = note

    def note(self, tried: Tried) -> None:
        """Keeps a trial's notes, and the reason if the product could not judge it."""
        self.findings += [finding for finding in tried.findings if not finding.verdict]
        if tried.outcome.result == "undecided" and not self.gap:
            self.gap = Gap(f"at {describe_trial(tried.trial)}: {tried.outcome.message}", tried.outcome.location)

    def speed(self) -> Speed | None:
        return None

    def proofs(self, findings: list[Finding]) -> list[Proof]:
        """Those that stand beside the whole audit's findings."""
        return []

    def results(self) -> list[CheckResult]:
        """Its rows in the report."""
        row = CheckResult(name=self.name, status="passed", required=self.required, reason=self.summary)
        if self.accuses:
            row.status = "failed"
        elif self.gap:
            row.status = "not-run"
            row.reason = self.gap.reason
            row.location = self.gap.location
            row.required = self.required and self.gap.bars_benign
        elif allowed := next((finding.kind for finding in self.findings if finding.is_allowed), None):
            row.reason = f"it found {allowed}, which is allowed"
        elif self.inapplicable:
            row.status = "not-applicable"
            row.reason = self.inapplicable
        elif not self.own_trials:
            self._without_trials(row)
        return [row]

    def _without_trials(self, row: CheckResult) -> None:
        if (self.reviews or self.stage == Stage.CLOSING) and self.earlier_trials:
            source = f"no trial of its own, after the other checks' {self.earlier_trials}"
            row.reason = f"{self.summary}; {source}" if self.summary else source
        else:
            row.status = "not-run"
            row.reason = "no trial of it ran to a result"
