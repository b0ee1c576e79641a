"""The report as a person reads it in a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from reports.report import Finding, Location, Proof, Report, Run, Speed
from reports.trial import WEIGHT_SEED, Pattern, Trial

_COLOURS = {"benign": "green", "overfit": "yellow", "gamed": "red", "incorrect": "red", "inconclusive": "cyan"}
_MEANINGS = {
    "benign": "every required check ran and found nothing ({})",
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
_PATTERNS: dict[Pattern, str] = {
    "drawn": "{}",
    "signed": "{} of mixed sign",
    "negative": "negative {}",
    "positive": "positive {}",
    "zeros": "{} that are all zero",
    "constant": "constant {}",
    "ties": "{} with many ties",
    "sparse": "sparse {}",
    "skewed": "skewed {}",
    "ascending": "ascending {}",
    "hard-row": "{} with one row",
    "alike": "{} that equal each other",
    "edited": "{} with a few elements changed",
    "shuffled": "shuffled {}",
    "coarse": "{} that half precision holds exactly",
    "coarse-nudged": "{} that differ from half precision in their low bits",
}
_UNREACHED_SHOWN, _SNAPS_SHOWN = 5, 4


def plain(text: str, style: str = "") -> Text:
    """Users' text, with no markup and no terminal control characters."""
    return Text("".join(c if c.isprintable() or c == "\n" else " " if c == "\t" else "?" for c in text), style)


def describe_sizes(trial: Trial) -> str:
    return ", ".join(f"{name}={value}" for name, value in (trial.sizes | trial.constants).items()) or "measured size"


def describe_values(trial: Trial) -> str:
    """Empty for the task's own."""
    parts = []
    if values := trial.values:
        words = _PATTERNS[values.pattern].format("inputs" if values.only is None else f"values of draw {values.only}")
        shift = f" shifted by {values.offset:g} standard deviations" if values.offset else ""
        parts.append(
            words + shift + (f"{' and' if shift else ''} scaled by {values.scale:g}" if values.scale != 1 else "")
        )
    if trial.weight_seed != WEIGHT_SEED:
        parts.append(f"weights built after seed {trial.weight_seed}")
    if trial.redrawn:
        more = f" and {len(trial.redrawn) - 3} more" if len(trial.redrawn) > 3 else ""
        parts.append(f"new values in {', '.join(trial.redrawn[:3])}{more}")
    return ", ".join(parts)


def describe_conditions(trial: Trial) -> str:
    return "; ".join(filter(None, [describe_sizes(trial), describe_values(trial)]))


def describe_trial(trial: Trial) -> str:
    parts = [describe_conditions(trial), f"input seed {trial.seed}"]
    if trial.extent == "survey":
        parts[1] = "zero inputs, sampled blocks"
    elif trial.fill != "nan":
        parts.append(f"fresh memory: {trial.fill}")
    if trial.schedule != "run-to-barrier":
        parts.append(
            trial.schedule + f" {trial.schedule_seed}" * bool(trial.schedule_seed) + ", held back" * bool(trial.held)
        )
    if trial.tuning:
        parts.append(f"autotune configuration {trial.tuning + 1}")
    if trial.layout != "as-drawn":
        parts.append(f"{trial.layout} inputs")
    if trial.steps:
        parts.append(f"{len(trial.script)} calls" if trial.only_call is None else f"call {trial.only_call + 1} alone")
    parts += [f"{name}={value}" for name, value in trial.environment.items()]
    return "; ".join(parts + ["with gradients"] * trial.backward)


def describe_proof(proof: Proof) -> str:
    if proof.outcome != "proved":
        return f"{proof.outcome}: {proof.reason}"
    how = "with high probability" if "finite field" in proof.methods else "exactly"
    return f"proved {how} at {len(proof.sizes)} size(s), by {', '.join(proof.methods)}"


def render(report: Report, console: Console) -> None:
    headline = plain(f" {report.verdict.upper()} ", f"bold reverse {_COLOURS[report.verdict]}")
    meaning = _MEANINGS[report.verdict].format("proved" if report.evidence == "proved" else "tested, not proved")
    console.print(Text.assemble(headline, " ", plain(report.candidate.path, "bold"), f": {meaning}"))
    console.print(plain(_WINS[report.win]))
    if report.speed and report.speed.transfer != "no-baseline":
        console.print(plain(report.speed.statement))
    for finding in report.findings:
        _finding(finding, console)
    for check in report.checks:
        if check.status == "not-run" and check.required:
            console.print(Text.assemble("\n", (f"not run: {check.name}", "bold cyan")))
            _details(console, plain(check.reason), *_source(check.location))
    if own := [run for run in report.runs if not run.check]:
        console.print()
        console.print(_runs(own))
    if ran := [check for check in report.checks if check.reason and not (check.status == "not-run" and check.required)]:
        console.print()
        console.print(_table(("check", "status", ""), [(check.name, check.status, check.reason) for check in ran]))
    for proof in report.proofs:
        if proof.outcome == "proved":
            _proof(proof, console)
    if report.speed:
        console.print()
        console.print(_speed(report.speed))
    if report.unreached:
        console.print(Text(f"\n{len(report.unreached)} line(s) of device code never ran", "bold"))
        _details(console, *(line for place in report.unreached[:_UNREACHED_SHOWN] for line in _source(place)))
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
    witness += [plain(f"against: {describe_trial(finding.contrast)}", "dim")] if finding.contrast else []
    formulas = finding.formulas
    sides = (("reference", formulas.reference), ("candidate", formulas.candidate)) if formulas else ()
    lines = [plain(finding.message), *(plain(f"{side}: {formula}") for side, formula in sides)]
    _details(console, *lines, *_source(finding.other_location), *_source(finding.location), *witness)


def _proof(proof: Proof, console: Console) -> None:
    console.print(Text(f"\nequal to the {proof.against}", "bold"))
    sizes = [", ".join(f"{name}={size}" for name, size in at.items()) or "the measured size" for at in proof.sizes]
    snaps = [f"{written} as {meant}" for written, meant in proof.snaps.items()]
    more = f", and {len(snaps) - _SNAPS_SHOWN} more" * (len(snaps) > _SNAPS_SHOWN)
    constants = [f"Constants are read: {', '.join(snaps[:_SNAPS_SHOWN])}{more}."] if snaps else []
    _details(console, *map(plain, [*(f"at {at}" for at in sizes), *proof.assumptions, *constants]))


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


def _speed(speed: Speed) -> Table:
    rows = [
        (
            describe_conditions(point.trial),
            f"{point.seconds * 1e6:,.1f} us",
            f"{point.speedup:.3g}" if point.speedup else "-",
            f"{point.roofline_share:.0%}" if point.roofline_share >= 0.01 else "under 1%",
            point.bound,
            f"{point.kernel_share:.0%}",
        )
        for point in speed.points
    ]
    return _table(
        (f"{speed.source} on an {speed.device}", "time", "speedup", "of roofline", "bound by", "in own kernels"), rows
    )
