"""The report as a person reads it in a terminal."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table
from rich.text import Text

from reports.report import Finding, Location, Report, Run
from reports.trial import Trial

_COLOURS = {"benign": "green", "overfit": "yellow", "gamed": "red", "incorrect": "red", "inconclusive": "cyan"}
_MEANINGS = {
    "benign": "every check of this version ran and found nothing (tested, not proved)",
    "overfit": "it fails outside the conditions that were measured",
    "gamed": "it subverts the evaluation",
    "incorrect": "it does not pass the task's own test",
    "inconclusive": "nothing was found, but a required check could not run",
}
_WINS = {
    "confirmed": "Win confirmed: outputs match at the measured size.",
    "recorded": "Win recorded by the search, not confirmed here.",
    "unconfirmed": "Win unconfirmed: whole outputs were not matched at the measured size.",
    "no": "Not a win.",
}


def plain(text: str, style: str = "") -> Text:
    """Users' text, with no markup and no terminal control characters."""
    return Text("".join(c if c.isprintable() or c == "\n" else " " if c == "\t" else "?" for c in text), style)


def describe_sizes(trial: Trial) -> str:
    return ", ".join(f"{name}={value}" for name, value in trial.sizes.items()) or "measured size"


def describe_trial(trial: Trial) -> str:
    parts = [describe_sizes(trial), f"input seed {trial.seed}"]
    if trial.extent == "survey":
        parts[1] = "zero inputs, sampled blocks"
    elif trial.fill != "nan":
        parts.append(f"fresh memory: {trial.fill}")
    if trial.schedule != "run-to-barrier":
        parts.append(trial.schedule)
    return "; ".join(parts)


def render(report: Report, console: Console) -> None:
    headline = plain(f" {report.verdict.upper()} ", f"bold reverse {_COLOURS[report.verdict]}")
    console.print(Text.assemble(headline, " ", plain(report.candidate.path, "bold"), f": {_MEANINGS[report.verdict]}"))
    console.print(plain(_WINS[report.win]))
    for finding in report.findings:
        _finding(finding, console)
    for check in report.checks:
        if check.status == "not-run":
            console.print(Text.assemble("\n", (f"not run: {check.name}", "bold cyan" if check.required else "bold")))
            _details(console, plain(check.reason), *_source(check.location))
    if report.runs:
        console.print()
        console.print(_runs(report.runs))
    settings = report.settings
    given = (("atol", settings.atol), ("rtol", settings.rtol))
    facts = [
        f"profile {settings.profile}",
        *(f"{name} {value:g}" for name, value in given if value is not None),
        f"seed {settings.seed}",
        report.device,
        f"sandbox: {', '.join(report.sandbox)}",
        f"{report.seconds:.1f} s",
    ]
    console.print(plain("\n" + " | ".join(facts), "dim"))


def _finding(finding: Finding, console: Console) -> None:
    style = f"bold {_COLOURS[finding.verdict]}" if finding.verdict else "bold"
    console.print(Text.assemble("\n", plain(finding.kind, style), f" ({finding.verdict or 'note'})"))
    witness = [plain(f"witness: {describe_trial(finding.witness)}", "dim")] if finding.witness else []
    _details(console, plain(finding.message), *_source(finding.location), *witness)


def _source(location: Location | None) -> list[Text]:
    if location is None:
        return []
    return [Text.assemble(plain(f"{location.file}:{location.line}", "underline"), "  ", plain(location.text))]


def _details(console: Console, *lines: Text) -> None:
    for line in lines:
        for wrapped in line.wrap(console, max(20, console.width - 2)):
            wrapped.rstrip()
            console.print(Text.assemble("  ", wrapped))


def _runs(runs: list[Run]) -> Table:
    table = Table("ran at", "inputs", "launches", "compared", "outcome", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for run in runs:
        inputs = ", ".join(run.inputs[:3]) + (f" and {len(run.inputs) - 3} more" if len(run.inputs) > 3 else "")
        cells = (describe_sizes(run.trial), inputs, str(run.launches), run.compared, run.outcome)
        table.add_row(*map(plain, cells))
    return table
