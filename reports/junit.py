"""JUnit XML: a suite for each kernel, with a case for its verdict and one for each check."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree

from validator.model.suite import SuiteReport
from validator.reports.results import Problem, Result
from validator.reports.suite import headline, result_of
from validator.reports.words import printable


def _add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element


def _line(result: Result, problem: Problem) -> str:
    file, line = result.place(problem.location)
    where = f"{file}:{line}" if line else file
    return f"{where}: {problem.rule}: {problem.message}"


def render(results: Sequence[Result], notices: Sequence[str] = ()) -> str:
    root = ElementTree.Element("testsuites", name="kernel-validator")
    for result in results:
        report = result.report
        # Dashboards merge cases of one name, so a kernel with several audits needs a name for each.
        name = result.title
        if sum(other.title == name for other in results) > 1:
            name += f" against {result.reference}"
        suite = _add(root, "testsuite", name=name, time=report.seconds if report else 0)
        case = _add(suite, "testcase", classname=name, name="verdict", file=result.name)
        lines = [_line(result, problem) for problem in result.errors]
        if lines:
            tag = "failure" if any(problem.finding for problem in result.errors) else "error"
            _add(case, tag, "\n".join(lines), message=lines[0], type=result.verdict)
        if result.remarks:
            _add(case, "system-out", "\n".join(result.remarks))
        # A check that failed is in the verdict's case, where waivers count.
        for check in (check for check in report.checks if check.status != "failed") if report else ():
            case = _add(suite, "testcase", classname=name, name=check.name)
            if check.status != "passed":
                _add(case, "skipped", message=check.reason)
    if notices:
        suite = _add(root, "testsuite", name="notices", time=0)
        for notice in notices:
            _add(_add(suite, "testcase", classname="notices", name=notice), "skipped", message=notice)
    return _with_counts(root)


def render_suite(report: SuiteReport) -> str:
    """A case for each test, and one for all the launches together."""
    root = ElementTree.Element("testsuites", name="kernel-validator")
    result = result_of(report)
    suite = _add(root, "testsuite", name=result.name, time=report.seconds)
    case = _add(suite, "testcase", classname="kernel-validator", name="launches")
    if lines := [_line(result, problem) for problem in result.errors if problem.finding]:
        _add(case, "failure", "\n".join(lines), message=lines[0], type=report.verdict)
    elif report.exit_code and not any(test.outcome == "failed" for test in report.tests):
        _add(case, "error", message=headline(report), type=report.verdict)
    _add(case, "system-out", "\n".join(result.remarks))
    for test in report.tests:
        file, _, name = test.name.partition("::")
        case = _add(suite, "testcase", classname=file, name=name or file, file=file, time=test.seconds)
        if test.outcome != "passed":
            tag = "failure" if test.outcome in ("failed", "accused") else "skipped"
            _add(case, tag, message=test.reason, type=test.outcome)
    return _with_counts(root)


def _with_counts(root: ElementTree.Element) -> str:
    for element in (*root, root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
