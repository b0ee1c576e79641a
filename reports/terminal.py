"""The report as a person reads it in a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from validator.model.report import Finding, Location, Proof, Report, Run, Speed, SpeedPoint
from validator.model.suite import SuiteReport
from validator.reports import suite
from validator.reports.coverage import account_of
from validator.reports.words import (
    SCORE_HEADINGS,
    describe_conditions,
    describe_repair,
    describe_score,
    describe_sizes,
    describe_trial,
    describe_win,
    meaning,
    printable,
    score_cells,
    speed_statements,
    terms_of,
)

_COLOURS = {"benign": "green", "overfit": "yellow", "gamed": "red", "incorrect": "red", "inconclusive": "cyan"}
_EXPLAINED = {"modelled": ("bound by", "in own kernels"), "measured": ("95% interval", "over the reference")}
_UNREACHED_SHOWN = 5


def plain(text: str, style: str = "") -> Text:
    """Users' text, with no markup and no terminal control characters."""
    return Text(printable(text), style)


def render(report: Report, console: Console, *, verbose: bool = False) -> None:
    """The verdict, the findings and what was not covered. If it is `verbose`, all that passed too."""
    headline = plain(f" {report.verdict.upper()} ", f"bold reverse {_COLOURS[report.verdict]}")
    console.print(Text.assemble(headline, " ", plain(report.candidate.path, "bold"), f": {meaning(report)}"))
    console.print(plain(describe_win(report)))
    if report.why_not_proved:
        console.print(plain(f"Not proved: {report.why_not_proved}."))
    for statement in speed_statements(report.speed):
        console.print(plain(statement))
    if score := describe_score(report):
        console.print(plain(score))
    for finding in report.findings:
        print_finding(finding, console)
    for check in report.gaps:
        console.print(Text.assemble("\n", plain(f"not run: {check.name}", "bold cyan")))
        _details(console, plain(check.reason), *_source(check.location))
    if repair := report.repair:
        console.print(Text("\nrepair", "bold"))
        _details(console, plain(describe_repair(repair)), *map(plain, repair.diff.splitlines()[2:]))
    for proof in report.proofs:
        if proof.outcome == "proved":
            _proof(proof, console)
    if verbose:
        _tables(report, console)
    _coverage(report, console)
    console.print(plain("\n" + " | ".join(_facts(report)), "dim"))


def _tables(report: Report, console: Console) -> None:
    if own := [run for run in report.runs if not (run.check or run.of_baseline)]:
        console.print()
        console.print(_runs(own))
    if ran := [check for check in report.checks if check.reason and check not in report.gaps]:
        console.print()
        console.print(_table(("check", "status", ""), [(check.name, check.status, check.reason) for check in ran]))
    if report.speed and report.speed.scores:
        console.print()
        console.print(_table(SCORE_HEADINGS, map(score_cells, report.speed.scores)))
    if report.speed and report.speed.points:
        console.print()
        console.print(_speed(report.speed))


def _facts(report: Report) -> list[str]:
    settings = report.settings
    given = (("atol", settings.atol), ("rtol", settings.rtol))
    return [
        f"{report.tier} tier",
        f"profile {settings.profile}",
        *(f"{name} {value:g}" for name, value in given if value is not None),
        f"seed {settings.seed}",
        report.device,
        f"sandbox: {', '.join(report.sandbox)}",
        f"{report.seconds:.1f} s",
    ]


def render_suite(report: SuiteReport, console: Console) -> None:
    console.print()
    for problem in sorted(suite.result_of(report).problems, key=lambda x: (x.level == "error", bool(x.waiver))):
        if problem.finding:
            if problem.level == "note" and not problem.waiver:  # a library has many, so they come first and short
                place = problem.location
                where = f"{place.file}:{place.line}: " if place else ""
                console.print(Text.assemble(plain(f"{where}note: {problem.rule}: ", "bold"), plain(problem.message)))
                continue
            print_finding(problem.finding, console, f"waived: {problem.waiver}" if problem.waiver else problem.level)
            _details(console, plain(f"id: {problem.finding.id}", "dim"))
    if report.untested_changes:
        console.print(Text("\nchanged, and run by no test", "bold"))
        _details(console, *(line for place in report.untested_changes for line in _source(place)))
    console.print(plain(f"\nkernel-validator: {suite.headline(report)}", f"bold {_COLOURS[report.verdict]}"))
    _details(console, *map(plain, suite.statements(report)))


def print_finding(finding: Finding, console: Console, label: str = "") -> None:
    style = f"bold {_COLOURS[finding.verdict]}" if finding.verdict else "bold"
    label = "allowed" if finding.is_allowed else label
    console.print(Text.assemble("\n", plain(finding.kind, style), plain(f" ({label or finding.verdict or 'note'})")))
    witness = [plain(f"witness: {describe_trial(finding.witness)}", "dim")] if finding.witness else []
    witness += [plain(f"against: {describe_trial(finding.contrast)}", "dim")] if finding.contrast else []
    witness += [plain(f"severity: {finding.severity}, as {finding.why_severity}", "dim")] if finding.severity else []
    formulas = finding.formulas
    sides = (("reference", formulas.reference), ("candidate", formulas.candidate)) if formulas else ()
    lines = [plain(finding.message), *(plain(f"{side}: {formula}") for side, formula in sides)]
    _details(console, *lines, *_source(finding.other_location), *_source(finding.location), *witness)


def _coverage(report: Report, console: Console) -> None:
    if account := account_of(report):
        console.print(Text("\ncoverage", "bold"))
        _details(console, *(plain(f"{subject}: {text}") for subject, text in account))
    host = report.coverage.host_unreached if report.coverage else None
    if shown := report.unreached[:_UNREACHED_SHOWN] + (host or [])[:_UNREACHED_SHOWN]:
        console.print(Text("\nnever ran", "bold"))
        _details(console, *(line for place in shown for line in _source(place)))


def _proof(proof: Proof, console: Console) -> None:
    console.print(Text(f"\nequal to the {proof.against}", "bold"))
    _details(console, *map(plain, terms_of(proof)))


def _source(location: Location | None) -> list[Text]:
    if location is None:
        return []
    return [Text.assemble(plain(f"{location.file}:{location.line}", "underline"), "  ", plain(location.text))]


def _details(console: Console, *lines: Text) -> None:
    for line in lines:
        for wrapped in line.wrap(console, max(20, console.width - 2)):
            wrapped.rstrip()
            console.print(Text.assemble("  ", wrapped))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _runs(runs: list[Run]) -> Table:
    def inputs(run: Run) -> str:
        return ", ".join(run.inputs[:3]) + (f" and {len(run.inputs) - 3} more" if len(run.inputs) > 3 else "")

    rows = [(describe_sizes(run.trial), inputs(run), str(run.launches), run.compared, run.outcome) for run in runs]
    return _table(("own test at", "inputs", "launches", "compared", "outcome"), rows)


def _explained(point: SpeedPoint) -> tuple[str, str]:
    if point.seconds_interval is None:
        return point.bound, f"{point.kernel_share or 0:.0%}"
    interval = " to ".join(f"{seconds * 1e6:,.1f}" for seconds in point.seconds_interval)
    return f"{interval} us", f"{point.reference_speedup:.3g}" if point.reference_speedup else "-"


def _speed(speed: Speed) -> Table:
    rows = [
        (
            describe_conditions(point.trial),
            f"{point.seconds * 1e6:,.1f} us",
            f"{point.speedup:.3g}" if point.speedup else "-",
            f"{point.roofline_share:.0%}"
            if point.roofline_share >= 0.01
            else "under 1%"
            if point.roofline_share
            else "-",
            *_explained(point),
        )
        for point in speed.points
    ]
    return _table(
        (f"{speed.source} on the {speed.device}", "time", "speedup", "of roofline", *_EXPLAINED[speed.source]), rows
    )
