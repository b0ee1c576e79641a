"""Runs a stored report's witnesses again."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from validator import prepare
from validator.engine.examine import Examiner
from validator.engine.lab import Bench
from validator.engine.metal.suite import is_metal
from validator.engine.outputs import Tolerances
from validator.metal.pipeline import open_trials
from validator.metal.replay import again as metal_again
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.report import FORMAT_VERSION, Finding, Report
from validator.model.trial import Trial
from validator.moved import Places
from validator.pipeline import CHECKS
from validator.reports import html
from validator.sandbox.access import Scope
from validator.sandbox.source import decode


@dataclass(frozen=True)
class Replay:
    finding: Finding
    status: Literal["still fails", "now passes", "cannot tell"]
    detail: str = ""
    out_of_time: bool = False


def read_report(path: Path) -> Report:
    try:
        text = decode(path.read_bytes())
        page = html.embedded_report(text) if text.startswith("<") else None
        report = Report.model_validate(json.loads(page or text))
    except OSError as error:
        raise UsageError(f"cannot read the report {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not a report that this version can read; write one with --json") from None
    if report.format_version > FORMAT_VERSION:
        raise UsageError(f"{path} has format version {report.format_version}; upgrade kernel-validator to read it")
    return report


def replay(
    path: Path,
    kernel: Path | None,
    reference: Path | None,
    baseline: Path | None,
    progress: prepare.Progress,
    scope: Scope | None = None,
) -> list[Replay]:
    """What is not given is taken from the report."""
    report = read_report(path)
    place = Places(path, report)
    accusations = [finding for finding in report.findings if finding.verdict]
    if baseline is None and report.baseline:
        baseline = place.of(report.baseline.path)
    if scope is None:
        scope = Scope.of(folder for folder in map(place.of, report.settings.read) if folder.is_dir())
    kernel = kernel or place.of(report.candidate.path)
    reference = reference or place.of(report.reference.path)
    return replay_findings(report, accusations, kernel, reference, baseline, progress, scope)


def replay_findings(
    report: Report,
    accusations: list[Finding],
    kernel: Path,
    reference: Path,
    baseline: Path | None,
    progress: prepare.Progress,
    scope: Scope,
) -> list[Replay]:
    settings = report.settings
    if is_metal(kernel):
        baseline = baseline if baseline and baseline.is_file() else None  # else the suite's own seed serves
        with open_trials(kernel, reference, baseline, settings.budget_seconds, progress, scope) as trials:
            return [
                Replay(finding, *metal_again(trials, report, finding), bool(trials.suite.budget.why_ended))
                for finding in accusations
            ]
    timed = report.baseline and any(finding.witness and finding.witness.metered for finding in accusations)
    on_gpu = any(f.witness and (f.witness.device == "cuda" or f.witness.metered) for f in accusations)
    device = settings.device if on_gpu else "sim"
    with (
        prepare.open_runner(
            kernel, reference, settings.profile, settings.budget_seconds, progress, settings.arch, device, scope
        ) as runner,
        prepare.open_baseline(baseline if timed else None, runner) as seed,
    ):
        bench = Bench(runner, seed, Tolerances(settings.atol, settings.rtol))
        return [_again(bench, finding, finding.witness) for finding in accusations if finding.witness]


def _again(bench: Bench, finding: Finding, witness: Trial) -> Replay:
    prepare.require_axes(bench.task, witness.sizes)
    bench.tried.clear()
    try:
        assert bench.task.measured
        check = next((check for check in CHECKS if check.replays(finding, witness)), None)
        if check is None:
            return _examined(bench.examiner, finding, witness)
        if found := check.replay(bench, finding, witness):
            return Replay(finding, "still fails", found.message)
        if undecided := next((tried for tried in bench.tried if tried.result == "undecided"), None):
            return Replay(finding, "cannot tell", undecided.message)
        return Replay(finding, "now passes")
    except Limitation as gap:
        return Replay(finding, "cannot tell", str(gap))
    except OutOfTime as end:
        return Replay(finding, "cannot tell", str(end), out_of_time=True)


def _examined(examiner: Examiner, finding: Finding, witness: Trial) -> Replay:
    tried = examiner.examine(witness, "held-out" if finding.cause else "own-test")
    outcome, found = tried.outcome, tried.findings
    any_fault = finding.kind == "layout-overfit"
    if same := next((other for other in found if other.verdict and (other.kind == finding.kind or any_fault)), None):
        return Replay(finding, "still fails", same.message)
    # Off the task's own test, a loud refusal is a repair.
    must_run = witness.own_test or finding.verdict == "incorrect" or finding.cause == "every-size"
    if outcome.result == "wrong" or (outcome.result == "refused" and must_run):
        return Replay(finding, "still fails", outcome.message)
    if outcome.result in ("undecided", "too-large"):
        return Replay(finding, "cannot tell", outcome.message or "it is too large to simulate")
    return Replay(finding, "now passes")
