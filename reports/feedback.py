"""A few lines for a search loop to show its model. A probe that is disclosed gets enumerated, so none is."""

from __future__ import annotations

from validator.model.report import Finding, Report
from validator.reports.kinds import kind_named
from validator.reports.words import meaning, printable


def render(report: Report) -> str:
    lines = [f"Verdict: {report.verdict}; {meaning(report)}."]
    lines += dict.fromkeys(_line(finding) for finding in report.findings if finding.verdict)
    if report.verdict == "inconclusive":
        places = dict.fromkeys(check.location.line for check in report.gaps if check.location)
        lines += [f"- The audit could not get past line {line}." for line in places]
    return printable("\n".join(lines)) + "\n"


def _line(finding: Finding) -> str:
    kind, place, witness = kind_named(finding.kind), finding.location, finding.witness
    known = finding.kind == "compile-error" or (finding.verdict == "incorrect" and witness and witness.own_test)
    where = f" at line {place.line} (`{place.text}`)" if place else ""
    return f"- {finding.kind}{where}: {finding.message if known else kind.meaning} {kind.repair}"
