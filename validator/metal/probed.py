"""What one check of a Metal kernel has shown."""

from __future__ import annotations

from dataclasses import dataclass, field

from validator.model.report import CheckResult, Finding


@dataclass
class Probed:
    findings: list[Finding] = field(default_factory=list)
    summary: str = ""
    gap: str = ""  # why it could not be finished
    inapplicable: bool = False

    def as_check(self, name: str) -> CheckResult:
        if any(finding.verdict for finding in self.findings):
            return CheckResult(name=name, status="failed")
        if self.gap:
            return CheckResult(name=name, status="not-run", reason=self.gap)
        return CheckResult(name=name, status="not-applicable" if self.inapplicable else "passed", reason=self.summary)
