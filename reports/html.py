"""One audit as a page that needs no network and runs no script. It holds the report, so it can be replayed."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from dataclasses import dataclass

from validator.model.report import Finding, Picture, Report, Run
from validator.model.suite import SuiteReport
from validator.reports import suite
from validator.reports.coverage import account_of
from validator.reports.plots import Mark, Plot, Shape, scatter
from validator.reports.templating import template
from validator.reports.words import describe_conditions

_WHOLE_LINES, _CONTEXT_LINES, _LONGEST_LINE = 1500, 25, 400
_EMBEDDED = re.compile(r'<script type="application/json" id="report">(.*?)</script>', re.DOTALL)
_GOLDEN = 0.618


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    findings: list[tuple[int, Finding]]
    after_gap: bool
    unreached: bool


def render(report: Report, name: str = "report.html") -> str:
    """`name` is where the page will lie, for the command that replays it."""
    return template("report.html").render(
        report=report,
        data=report.model_dump(),
        replay=f"validate replay {shlex.quote(name)}",
        pictures=[_picture(report, finding) for finding in report.findings],
        listings={file: _listing(report, file) for file in report.listings},
        account=account_of(report),
        shapes=_shapes(report),
        speeds=_speeds(report),
    )


def render_suite(report: SuiteReport, name: str) -> str:
    return template("suite.html").render(
        report=report,
        data=report.model_dump(),
        command=shlex.join(report.command),
        replay=f"validate replay {shlex.quote(name)}",
        headline=suite.headline(report),
        statements=list(suite.statements(report)),
        untested=[(place.file, place.line, place.text) for place in report.untested_changes],
        tests=[(test.name, test.outcome, test.reason) for test in report.tests if test.outcome != "passed"],
        kernels=[(use.name, use.launches, use.blocks, use.blocks_checked_for_races) for use in report.kernels],
        files=[(file, len(lines), sum(lines.values())) for file, lines in report.lines.items()],
    )


def embedded_report(page: str) -> str | None:
    found = _EMBEDDED.search(page)
    return found[1] if found else None


def _picture(report: Report, finding: Finding) -> Picture | None:
    return next((run.picture for run in report.runs if run.picture and run.trial == finding.witness), None)


def _listing(report: Report, file: str) -> list[_Line]:
    found: dict[int, list[tuple[int, Finding]]] = {}
    for number, finding in enumerate(report.findings, 1):
        places = (finding.location, finding.other_location)
        for line in {place.line for place in places if place and place.file == file}:
            if all(other.kind != finding.kind for _, other in found.get(line, [])):
                found.setdefault(line, []).append((number, finding))
    lines = report.listings[file].rstrip().split("\n")
    shown = set(range(1, len(lines) + 1))
    if len(lines) > _WHOLE_LINES:
        shown &= {near for line in found or [1] for near in range(line - _CONTEXT_LINES, line + _CONTEXT_LINES + 1)}
    host = report.coverage.host_unreached if report.coverage else None
    unreached = {place.line for place in report.unreached + (host or []) if place.file == file}
    return [
        _Line(
            n,
            lines[n - 1][:_LONGEST_LINE].expandtabs(4),
            found.get(n, []),
            n > 1 and n - 1 not in shown,
            n in unreached,
        )
        for n in sorted(shown)
    ]


def _style(run: Run) -> tuple[Shape, str]:
    if run.outcome in ("right", "ran"):
        return "dot", "benign"
    return ("ring", "quiet") if run.outcome.startswith(("refused", "undecided", "too large")) else ("cross", "gamed")


def _shapes(report: Report) -> Plot | None:
    """Over the axes at fault, and then those that varied most."""
    runs = [run for run in report.runs if run.trial.own_values and run.trial.layout == "as-drawn"]
    runs = [run for run in runs if not (run.of_baseline or run.trial.disturbed)]
    varied = Counter(name for name, _ in {item for run in runs for item in run.trial.sizes.items()})
    blamed = [name for finding in report.findings if finding.verdict for name in finding.axes if name in varied]
    most_varied = sorted(varied, key=lambda name: (-varied[name], name))
    axes = list(dict.fromkeys([*blamed, *most_varied]))[:2]
    if not axes:
        return None
    marks = []
    for number, run in enumerate(runs):
        x, y, *_ = [*((report.axes | run.trial.sizes)[name] for name in axes), 10 ** (number * _GOLDEN % 1)]
        marks.append(Mark(x, y, *_style(run), f"{describe_conditions(run.trial)}: {run.outcome}"))
    x, y, *_ = [*(report.axes[name] for name in axes), 3]
    marks = [Mark(x, y, "star", "ink", "the measured size"), *sorted(marks, key=lambda mark: mark.shape == "cross")]
    return scatter(marks, axes[0], axes[1] if len(axes) > 1 else "")


def _speeds(report: Report) -> Plot | None:
    points = report.speed.points if report.speed else []
    compared = any(point.speedup for point in points)
    marks = [
        Mark(
            point.operations,
            (point.speedup or 0) if compared else 100 * point.roofline_share,
            "star" if point.role == "measured" else "dot",
            "ink" if point.role == "measured" else "inconclusive",
            describe_conditions(point.trial),
        )
        for point in points
    ]
    height = f"{report.speed and report.speed.source} {'speedup' if compared else '% of roofline'}"
    return scatter(marks, "operations of the reference", height, level=1 if compared else None)
