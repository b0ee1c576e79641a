"""A few lines for a search loop to show its model. A probe that is disclosed gets enumerated, so none is."""

from __future__ import annotations

import re
from collections.abc import Collection

from validator.model.errors import OUT_OF_TIME
from validator.model.report import CheckResult, Finding, Location, Report
from validator.model.suite import SuiteReport
from validator.reports import suite
from validator.reports.kinds import advice_for, kind_named
from validator.reports.words import describe_score, meaning, printable

_LONGEST_MESSAGE, _LONGEST_SOURCE_LINE, _MOST_LINES = 1000, 200, 8
# These run only the task's own test. Any other check may quote a held-out trial, or the candidate's words in one.
_OF_THE_OWN_TEST = ("output", "kernel use", "code reached at the measured size", "the task's rules")


def render(report: Report) -> str:
    hidden = {size for run in report.runs for size in run.trial.sizes.values()} - set(report.axes.values())
    lines = [_accusation(finding, hidden) for finding in report.findings if finding.verdict]
    if report.verdict == "inconclusive":
        lines = [_gap(check, hidden) for check in report.gaps]
    shown = list(dict.fromkeys(lines))[:_MOST_LINES]
    score = filter(None, [describe_score(report)])
    return printable("\n".join([f"Verdict: {report.verdict}; {meaning(report)}.", *shown, *score])) + "\n"


def without_numbers(text: str, numbers: Collection[int]) -> str:
    spelled = {spelling for number in numbers for spelling in (str(number), f"{number:,}")}
    return re.sub(r"\d+(,\d{3})*", lambda found: "?" if found[0] in spelled else found[0], text)


def render_suite(report: SuiteReport) -> str:
    """A suite's own tests are no secret."""
    lines = [f"Verdict: {report.verdict}; {suite.headline(report)}."]
    lines += [suite.describe_finding(finding) for finding in report.findings if report.fails_on(finding)]
    lines += [f"{test.name} fails: {test.reason}" for test in report.tests if test.outcome == "failed"]
    return printable("\n".join([*lines, *(f"Not run: {gap}." for gap in report.gaps)])) + "\n"


def _accusation(finding: Finding, hidden: Collection[int]) -> str:
    kind, witness = kind_named(finding.kind), finding.witness
    text = kind.meaning
    if finding.verdict == "incorrect" and witness and witness.own_test:
        text = finding.message
    elif finding.kind in ("compile-error", "rule-broken"):
        text = without_numbers(finding.message, hidden)
    return f"- {finding.kind}{_at(finding.location)}: {text[:_LONGEST_MESSAGE]} {advice_for(finding)}"


def _gap(check: CheckResult, hidden: Collection[int]) -> str:
    if check.reason.startswith(OUT_OF_TIME):
        return "- The audit ran out of time. Look for a loop that never ends, or for needless launches and builds."
    if check.name in _OF_THE_OWN_TEST:
        reason = without_numbers(check.reason, hidden)[:_LONGEST_MESSAGE]
        return f"- The task's own test could not be judged{_at(check.location)}: {reason}"
    name = "held-out sizes" if check.name.startswith("held-out") else check.name
    what = "It uses something that cannot be simulated there, or takes too long on inputs other than the task's own"
    return f"- The check `{name}` could not be finished{_at(check.location)}. {what}."


def _at(place: Location | None) -> str:
    return f" at line {place.line} (`{place.text[:_LONGEST_SOURCE_LINE]}`)" if place else ""
