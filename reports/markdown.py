"""Markdown for a pull request. Users' text appears only inside code, where it cannot link, mention or hide anything."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from validator.model.report import Report
from validator.model.suite import SuiteReport
from validator.reports.coverage import account_of
from validator.reports.results import Problem, Result
from validator.reports.suite import headline, result_of
from validator.reports.words import describe_trial, printable, speed_statements

_LIMIT = 60_000  # characters; a comment on GitHub holds 65,536
_CUT = "\n\nThe rest does not fit here; see the full reports."


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, *(len(run) + 1 for run in re.findall("`*", text)))


def _code(text: str) -> str:
    text = printable(text).replace("\n", " ")
    return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}"


def _cell(path: str) -> str:
    return _code(path.replace("\\", "/")).replace("|", "\\|") if path else ""


def _block(*lines: str) -> str:
    text = printable("\n".join(filter(None, lines)))
    return f"{_ticks(text, 3)}text\n{text}\n{_ticks(text, 3)}"


def render(results: Sequence[Result], notices: Sequence[str] = ()) -> str:
    return _cut(_parts(results, notices))


def render_suite(report: SuiteReport) -> str:
    result = result_of(report)
    head = [f"## kernel-validator: {headline(report)}\n", _block(result.name, *result.remarks)]
    return _cut([*head, *(_problem(result, problem) for problem in result.worth_showing)])


def _cut(parts: Iterable[str]) -> str:
    text = ""
    for part in parts:
        if len(text) + len(part) > _LIMIT:
            return text.rstrip() + _CUT + "\n"
        text += part + "\n"
    return text


def _parts(results: Sequence[Result], notices: Sequence[str]) -> Iterator[str]:
    failing = sum(bool(result.errors) for result in results)
    yield (
        f"## kernel-validator: {failing} of {len(results)} audits fail\n"
        if results
        else "## kernel-validator: nothing to audit\n"
    )
    if notices:
        yield _block(*notices) + "\n"
    if results:
        yield "| Kernel | Reference | Verdict | Evidence | Result |\n| --- | --- | --- | --- | --- |"
    for result in results:
        evidence = result.report.evidence if result.report and result.verdict == "benign" else ""
        cells = (_cell(result.title), _cell(result.reference), f"**{result.verdict}**", evidence, result.status)
        yield f"| {' | '.join(cells)} |"
    for result in sorted(results, key=lambda result: not result.errors):
        remarks = [*result.remarks, *(_statements(result.report) if result.report else [])]
        if remarks or result.worth_showing:
            is_twice = sum(other.title == result.title for other in results) > 1
            yield f"\n### {_code(result.title)}" + (f" against {_code(result.reference)}" if is_twice else "")
        if remarks:
            yield "\n" + _block(*remarks)
        yield from (_problem(result, problem) for problem in result.worth_showing)


def _statements(report: Report) -> list[str]:
    doubt = [f"Not proved: {report.why_not_proved}."] if report.why_not_proved else []
    return [*speed_statements(report.speed), *doubt, *(f"{subject}: {text}" for subject, text in account_of(report))]


def _problem(result: Result, problem: Problem) -> str:
    finding, (file, line) = problem.finding, result.place(problem.location)
    state = "waived" if problem.waiver else problem.level
    head = f"\n**{problem.rule}** ({state}) at {_code(f'{file}:{line}' if line else file)}"
    details = _block(
        problem.message,
        problem.location.text if problem.location else "",
        f"witness: {describe_trial(finding.witness)}" if finding and finding.witness else "",
        f"id: {finding.id}" if finding else "",
        problem.waiver and f"waived: {problem.waiver}",
    )
    return "\n\n".join(filter(None, [head, details, "" if problem.waiver else problem.advice]))
