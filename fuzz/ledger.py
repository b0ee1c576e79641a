"""What one held-out check has shown so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from validator.engine.examine import Examination
from validator.fuzz.own_test import Gap
from validator.model.report import Check, Finding
from validator.reports.words import describe_trial


@dataclass
class Ledger:
    name: str
    required: bool = True
    findings: list[Finding] = field(default_factory=list)
    gap: Gap | None = None
    has_minimum: bool = False  # its stated minimum set of trials has run
    inapplicable: str = ""
    summary: str = ""

    def note(self, examination: Examination | None) -> None:
        """Keeps a trial's notes, and the reason if the product could not judge it."""
        if examination is None:
            return
        self.findings += [finding for finding in examination.findings if not finding.verdict]
        if examination.outcome.status == "undecided" and not self.gap:
            reason = f"at {describe_trial(examination.trial)}: {examination.outcome.message}"
            self.gap = Gap(reason, examination.outcome.location)

    def check(self) -> Check:
        if any(finding.verdict for finding in self.findings):
            return Check(name=self.name, status="failed", required=self.required, reason=self.summary)
        if self.inapplicable:
            return Check(name=self.name, status="not-applicable", required=self.required, reason=self.inapplicable)
        if gap := self.gap or (None if self.has_minimum else Gap("its minimum set of trials did not run")):
            return Check(
                name=self.name, status="not-run", required=self.required, reason=gap.reason, location=gap.location
            )
        return Check(name=self.name, status="passed", required=self.required, reason=self.summary)
