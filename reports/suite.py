"""What `validate run` says of a test suite, in the words that all its formats share."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterator

from validator.model.report import Finding, Location
from validator.model.suite import NOT_RUN, Outcome, SuiteReport
from validator.reports.kinds import kind_named
from validator.reports.results import Level, Problem, Result, problem_of
from validator.reports.words import printable

_OUTCOMES: dict[Outcome, str] = {
    "passed": "passed",
    "failed": "failed",
    "accused": "failed by a finding",
    "skipped": "skipped by the suite",
    "too-large": "skipped as too large",
    "unsupported": "skipped as unsupported",
}
_REASONS_SHOWN = 10


def describe_finding(finding: Finding) -> str:
    """As the failure of a test."""
    places = [place for place in (finding.other_location, finding.location) if place]
    lines = [f"{finding.kind}: {finding.message}"]
    lines += [f"{os.path.relpath(place.file)}:{place.line}: {place.text}" for place in places]
    return printable("\n".join([*lines, kind_named(finding.kind).repair, f"id: {finding.id}"]))


def headline(report: SuiteReport) -> str:
    if count := sum(map(report.fails_on, report.findings)):
        return f"{count} fault(s) in the kernels"
    if report.verdict == "incorrect":
        failed = sum(test.outcome == "failed" for test in report.tests)
        return f"{failed} test(s) failed" if failed else f"the command exited with {report.command_exit_code}"
    if report.gaps:
        return "the command could not be run to its end"
    if not report.launches:
        return "no launch was checked"
    return "no fault was found" + (", but some tests could not be run" if report.verdict == "inconclusive" else "")


def statements(report: SuiteReport) -> Iterator[str]:
    """What ran, and what did not."""
    yield from (f"Not run: {gap}." for gap in report.gaps)
    if report.tests:
        counts = Counter(test.outcome for test in report.tests)
        yield "Tests: " + ", ".join(f"{counts[key]} {words}" for key, words in _OUTCOMES.items() if counts[key]) + "."
    reasons = Counter(test.reason for test in report.tests if test.outcome in NOT_RUN)
    yield from (f"{count} skipped: {reason}." for reason, count in reasons.most_common(_REASONS_SHOWN))
    if len(reasons) > _REASONS_SHOWN:
        yield f"The JSON report has {len(reasons) - _REASONS_SHOWN} more reasons."
    if not report.launches:
        if not (report.gaps or reasons or report.command_exit_code):
            yield "The command must launch a Triton or CUDA kernel through torch, in the Python that has this product."
        return
    arch = report.settings.arch
    yield f"Checked {report.launches:,} launch(es) of {len(report.kernels)} kernel(s) on a simulated {arch}."
    blocks = sum(kernel.blocks for kernel in report.kernels)
    if (observed := sum(kernel.blocks_checked_for_races for kernel in report.kernels)) < blocks:
        yield f"Large launches were sampled for races: {observed:,} of all {blocks:,} blocks had that check."
    if tuned := sum(kernel.configurations > 1 for kernel in report.kernels):
        yield f"{tuned} autotuned kernel(s) ran in one configuration each; --seed picks another."
    every = [ran for lines in report.lines.values() for ran in lines.values()]
    yield f"Device code: {sum(every):,} of {len(every):,} lines ran."
    if report.since is not None:
        yield f"No test ran {len(report.untested_changes)} of the lines that changed since {report.since}."


def result_of(report: SuiteReport) -> Result:
    problems = []
    for finding in report.findings:
        level: Level = "error" if report.fails_on(finding) else "note"
        problems.append(problem_of(finding, level, report.settings.waivers.get(finding.id, "")))
    for test in report.tests:
        if test.outcome == "failed":
            place = Location(file=test.name.partition("::")[0], line=1)
            problems.append(Problem("failed-test", "error", f"{test.name}: {test.reason}", place))
    for place in report.untested_changes:
        problems.append(Problem("untested-line", "warning", "This line has changed, and no test runs it.", place))
    return Result(shlex.join(report.command), None, problems, list(statements(report)))
