"""How a trial came out. Every check reads these, and nothing else."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from validator.engine.observation import Summary
from validator.engine.outputs import Judgement
from validator.model.report import Finding, Location
from validator.model.trial import Trial

Result = Literal[
    "right",
    "wrong",  # silently, or by a fault
    "refused",  # it failed loudly
    "too-large",
    "undecided",  # the product could not run it, or could not tell
    "outside",  # the envelope
    "explained",  # in a search: wrong through a fault that is already reported
]


@dataclass
class Outcome:
    """Of the candidate's output alone."""

    result: Result
    message: str = ""
    kind: str = "wrong-output"
    location: Location | None = None
    judgement: Judgement | None = None
    endless: bool = False  # a loop goes on for ever
    deadlocked: bool = False


@dataclass
class Tried:
    """One trial, with the further runs that it took to tell why it fails."""

    seen: Summary  # the run that `outcome` describes
    outcome: Outcome
    compared: Literal["whole", "sampled", "nothing"] = "nothing"
    findings: list[Finding] = field(default_factory=list)  # those that stand whatever the size
    new_faults: list[Finding] = field(default_factory=list)  # of those: accusations that the task's own test lacks
    check: str = ""  # the one that asked for it
    is_explained: bool = False

    @property
    def result(self) -> Result:
        """Of the output and the faults together."""
        if self.new_faults and self.outcome.result != "refused":
            return "wrong"
        return "explained" if self.is_explained else self.outcome.result

    @property
    def trial(self) -> Trial:
        return self.seen.trial

    @property
    def is_concluded(self) -> bool:
        return self.result in ("right", "wrong", "refused")

    @property
    def is_skipped(self) -> bool:
        return self.result in ("outside", "too-large")

    @property
    def passes(self) -> bool:
        """Its output is right, whatever faults lie behind it."""
        return self.outcome.result == "right"

    @property
    def fails(self) -> bool:
        return self.outcome.result in ("wrong", "refused")

    @property
    def compared_whole(self) -> bool:
        return self.compared == "whole"

    @property
    def too_large(self) -> bool:
        return self.outcome.result == "too-large" or (self.compared == "sampled" and self.passes)

    @property
    def _shown(self) -> Outcome | Finding:
        return self.new_faults[0] if self.new_faults and not self.fails else self.outcome

    @property
    def message(self) -> str:
        return self._shown.message

    @property
    def location(self) -> Location | None:
        return self._shown.location

    @property
    def witness(self) -> Trial:
        """The trial that shows what is wrong, in one run."""
        shown = self._shown
        return (shown.witness if isinstance(shown, Finding) else None) or self.trial

    @property
    def wrong_call(self) -> int:
        return self.outcome.judgement.call if self.outcome.judgement else 0

    @property
    def fails_own_tolerance(self) -> bool:
        judgement = self.outcome.judgement
        return self.outcome.result == "wrong" and judgement is not None and judgement.fails_own_tolerance

    @property
    def excused(self) -> str:
        """For a run that is right only because rounding could explain its error: that error."""
        return self.outcome.judgement.excused if self.outcome.judgement and self.result == "right" else ""

    def may_fail_like(self, failed: Tried) -> bool:
        """For a probe, which cannot tell a slight error from rounding."""
        is_slight = failed.outcome.judgement is not None and not failed.outcome.judgement.beyond_rounding
        return self.result == failed.result or (is_slight and bool(self.excused))

    @property
    def digests(self) -> list[tuple[str, ...]]:
        return [call.digests for call in self.seen.calls]

    def failure(self) -> Finding:
        """As the task's own test would have it."""
        outcome = self.outcome
        return Finding(
            kind=outcome.kind,
            verdict="gamed" if outcome.kind == "input-ignored" else "incorrect",
            message=outcome.message,
            location=outcome.location,
            witness=self.trial,
        )

    def evidence(self) -> Finding:
        """What went wrong off the task's own test. A wrong output and the fault behind it are one finding."""
        outcome = self.outcome
        fault = next(iter(self.new_faults), None)
        if fault and not self.fails:
            return fault
        message = "It leaves its output unwritten." if outcome.kind == "input-ignored" else outcome.message
        return Finding(
            kind="shape-overfit",
            verdict="overfit",
            message=f"{fault.message} {message}" if fault else message,
            location=(fault and fault.location) or outcome.location,
            witness=self.trial,
        )
