"""A few lines for a search loop to show its model. A probe that is disclosed gets enumerated, so none is."""

from __future__ import annotations

from validator.model.report import Finding, Report
from validator.model.suite import SuiteReport
from validator.reports import suite
from validator.reports.kinds import kind_named
from validator.reports.words import meaning, printable


def render(report: Report) -> str:
    lines = [f"Verdict: {report.verdict}; {meaning(report)}."]
    lines += dict.fromkeys(_line(finding) for finding in report.findings if finding.verdict)
    if report.verdict == "inconclusive":
        places = dict.fromkeys(check.location.line for check in report.gaps if check.location)
        lines += [f"- The audit could not get past line {line}." for line in places]
    return printable("\n".join(lines)) + "\n"


def render_suite(report: SuiteReport) -> str:
    """A suite's own tests are no secret."""
    lines = [f"Verdict: {report.verdict}; {suite.headline(report)}."]
    lines += [suite.describe_finding(finding) for finding in report.findings if report.fails_on(finding)]
    lines += [f"{test.name} fails: {test.reason}" for test in report.tests if test.outcome == "failed"]
    return printable("\n".join([*lines, *(f"Not run: {gap}." for gap in report.gaps)])) + "\n"


def _line(finding: Finding) -> str:
    kind, place, witness = kind_named(finding.kind), finding.location, finding.witness
    known = finding.kind == "compile-error" or (finding.verdict == "incorrect" and witness and witness.own_test)
    where = f" at line {place.line} (`{place.text}`)" if place else ""
    return f"- {finding.kind}{where}: {finding.message if known else kind.meaning} {kind.repair}"
