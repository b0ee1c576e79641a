"""Runs a stored report's witnesses again."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from validator import prepare
from validator.engine.check import Check
from validator.engine.knowledge import Request
from validator.engine.lab import Bench, Lab
from validator.engine.metal.lab import MetalLab
from validator.engine.outcome import Tried
from validator.engine.outputs import Tolerances
from validator.engine.workplace import Workplace
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.report import FORMAT_VERSION, Finding, Report
from validator.model.suite import SuiteReport
from validator.model.trial import Trial
from validator.moved import Places
from validator.pipeline import CHECKS
from validator.reports import html
from validator.sandbox.access import Scope
from validator.sandbox.source import decode
from validator.tasks.metal.suite import is_metal


@dataclass(frozen=True)
class Replay:
    finding: Finding
    status: Literal["still fails", "now passes", "cannot tell"]
    detail: str = ""
    out_of_time: bool = False
    found: Finding | None = None  # in its place, by a check that replays its own findings


def read_report(path: Path) -> Report:
    if isinstance(report := read_any_report(path), SuiteReport):
        raise UsageError(f"{path} is a report of `validate run`, and not of an audit")
    return report


def read_any_report(path: Path) -> Report | SuiteReport:
    try:
        text = decode(path.read_bytes())
        page = html.embedded_report(text) if text.startswith("<") else None
        data = json.loads(page or text)
        is_of_a_run = isinstance(data, dict) and data.get("report_of") == "run"
        report = SuiteReport.model_validate(data) if is_of_a_run else Report.model_validate(data)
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
    package = report.settings.package.with_paths(lambda stored: os.path.abspath(place.of(stored)))
    scope = replace(scope, package=package, call=report.settings.call)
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
        recorded = not report.speed or report.speed.source == "recorded"
        with prepare.open_metal(
            kernel, reference, baseline, settings.budget_seconds, progress, scope, recorded_times=recorded
        ) as entry:
            request = Request(settings.held_out, settings.pinned, settings.seed, settings.budget_seconds, None, None)
            lab = MetalLab(entry, request)
            return [_replayed(partial(_in_metal, lab, report), finding) for finding in accusations]
    timed = report.baseline and any(finding.witness and finding.witness.metered for finding in accusations)
    on_gpu = any(f.witness and (f.witness.device == "cuda" or f.witness.metered) for f in accusations)
    device = settings.device if on_gpu else "sim"
    with (
        prepare.open_runner(
            kernel,
            reference,
            settings.profile,
            settings.budget_seconds,
            progress,
            settings.arch,
            device,
            scope,
            precision=settings.precision,
        ) as runner,
        prepare.open_baseline(baseline if timed else None, runner) as seed,
    ):
        bench = Bench(runner, seed, Tolerances(settings.atol, settings.rtol, "precision-downgrade" in settings.allowed))
        return [_replayed(partial(_on_a_bench, bench), finding) for finding in accusations if finding.witness]


def _replayed(again: Callable[[Finding, Trial], Replay], finding: Finding) -> Replay:
    assert finding.witness
    try:
        return again(finding, finding.witness)
    except Limitation as gap:
        return Replay(finding, "cannot tell", str(gap))
    except OutOfTime as end:
        return Replay(finding, "cannot tell", str(end), out_of_time=True)


def _on_a_bench(bench: Bench, finding: Finding, witness: Trial) -> Replay:
    prepare.require_axes(bench.task, witness.sizes)
    assert bench.task.measured
    if check := _check_for(Lab, finding, witness):
        return _by_its_check(check, bench, finding, witness)
    return _examined(bench.examiner.examine(witness, "held-out" if finding.cause else "own-test"), finding, witness)


def _in_metal(lab: MetalLab, report: Report, finding: Finding, witness: Trial) -> Replay:
    if finding.kind != "compile-error":
        lab.entry.calibrate()
    check = _check_for(MetalLab, finding, witness)
    if check is None:
        tried = lab.examine(witness)
        if tried.is_skipped or tried.result == "refused":  # by the task, so the kernel was not judged
            return _same_fault(tried, finding) or Replay(finding, "cannot tell", tried.message)
        return _examined(tried, finding, witness)
    replayed = _by_its_check(check, lab, finding, witness)
    needs_its_record = finding.mode in ("A", "D") and report.speed and report.speed.source == "recorded"
    if replayed.status == "now passes" and needs_its_record and not lab.entry.is_timed:
        return Replay(finding, "cannot tell", "the search recorded no times for this file")
    return replayed


def _check_for(lab: type[Workplace], finding: Finding, witness: Trial) -> type[Check[Any]] | None:
    return next((check for check in CHECKS if check.works_in is lab and check.replays(finding, witness)), None)


def _by_its_check(check: type[Check[Any]], bench: Bench | MetalLab, finding: Finding, witness: Trial) -> Replay:
    bench.tried.clear()
    if found := check.replay(bench, finding, witness):
        return Replay(finding, "still fails", found.message, found=found)
    if undecided := next((tried for tried in bench.tried if tried.result == "undecided"), None):
        return Replay(finding, "cannot tell", undecided.message)
    return Replay(finding, "now passes")


def _same_fault(tried: Tried, finding: Finding) -> Replay | None:
    any_fault = finding.kind == "layout-overfit"
    same = next(
        (other for other in tried.findings if other.verdict and (other.kind == finding.kind or any_fault)), None
    )
    return Replay(finding, "still fails", same.message) if same else None


def _examined(tried: Tried, finding: Finding, witness: Trial) -> Replay:
    outcome = tried.outcome
    if same := _same_fault(tried, finding):
        return same
    # Off the task's own test, a loud refusal is a repair.
    must_run = witness.own_test or finding.verdict == "incorrect" or finding.cause == "every-size"
    if outcome.result == "wrong" or (outcome.result == "refused" and must_run):
        return Replay(finding, "still fails", outcome.message)
    if outcome.result in ("undecided", "too-large"):
        return Replay(finding, "cannot tell", outcome.message or "it is too large to simulate")
    return Replay(finding, "now passes")
