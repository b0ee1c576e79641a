"""Audits as a build sees them: which of their findings fail it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from validator.model.report import CheckResult, Finding, Location, Report
from validator.reports.kinds import advice_for, kind_named

Level = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Problem:
    """A finding, or a required check that did not run."""

    rule: str
    level: Level
    message: str
    location: Location | None
    finding: Finding | None = None
    waiver: str = ""  # its reason

    @property
    def advice(self) -> str:
        return advice_for(self.finding) if self.finding else kind_named(self.rule).repair


@dataclass
class Result:
    name: str
    report: Report | None = None  # None if the audit could not start
    problems: list[Problem] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    reference: str = ""
    label: str = ""  # the function of that file, and the cell of its matrix

    @property
    def title(self) -> str:
        return f"{self.name} {self.label}".strip()

    @classmethod
    def of(cls, report: Report) -> Result:
        """Where nothing is waived, and every verdict but `benign` fails."""
        found = [problem_of(finding, "error" if finding.verdict else "note") for finding in report.findings]
        gaps = [gap_of(check, "error" if report.verdict == "inconclusive" else "note") for check in report.gaps]
        return cls(report.candidate.path, report, found + gaps, reference=report.reference.path)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.level == "error"]

    @property
    def worth_showing(self) -> list[Problem]:
        """Of the notes, one that says where it breaks: a maintainer may know that such sizes occur."""
        return [x for x in self.problems if x.level != "note" or x.waiver or x.rule == "size-limit"]

    @property
    def verdict(self) -> str:
        return self.report.verdict if self.report else "not audited"

    @property
    def status(self) -> str:
        return "fails" if self.errors else "warns" if any(p.level == "warning" for p in self.problems) else "passes"

    def place(self, location: Location | None) -> tuple[str, int | None]:
        """A file that exists, and the line in it. A source that was packed in another file has no line there."""
        if location is None:
            return self.name, None
        return (self.name, None) if location.file.startswith(f"{self.name}[") else (location.file, location.line)


def problem_of(finding: Finding, level: Level, waiver: str = "") -> Problem:
    return Problem(finding.kind, level, finding.message, finding.location, finding, waiver)


def gap_of(check: CheckResult, level: Level) -> Problem:
    return Problem("inconclusive", level, f"The check `{check.name}` did not run: {check.reason}", check.location)
