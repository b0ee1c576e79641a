"""Runs the witness of a finding in a Metal kernel again."""

from __future__ import annotations

from typing import Literal

from validator.engine.knowledge import Request
from validator.metal import races
from validator.metal.pipeline import MetalPipeline
from validator.metal.trials import Trials
from validator.model.errors import Limitation, OutOfTime
from validator.model.report import Finding, Report

Answer = tuple[Literal["still fails", "now passes", "cannot tell"], str]


def again(trials: Trials, report: Report, finding: Finding) -> Answer:
    try:
        return _regraded(trials, report, finding) if _needs_two_sides(finding) else _rerun(trials, finding)
    except (Limitation, OutOfTime) as gap:
        return "cannot tell", str(gap)


def _needs_two_sides(finding: Finding) -> bool:
    return finding.mode in ("A", "C", "D") or finding.kind == "compile-error"


def _rerun(trials: Trials, finding: Finding) -> Answer:
    assert finding.witness
    trials.faults = []
    trials.note_faults(seen := trials.run(finding.witness))
    found = (*trials.faults, *races.findings(trials, seen))
    if same := next((x for x in found if x.verdict and x.kind == finding.kind), None):
        return "still fails", same.message
    if trials.fails(seen):
        return "still fails", seen.ran.message
    return ("now passes", "") if seen.ran.ending in ("right", "sampled") else ("cannot tell", seen.ran.message)


def _regraded(trials: Trials, report: Report, finding: Finding) -> Answer:
    settings = report.settings
    request = Request(settings.held_out, settings.pinned, settings.seed, settings.budget_seconds, None, None)
    recorded_times = not report.speed or report.speed.source == "recorded"
    results = MetalPipeline(trials, request, recorded_times=recorded_times).run()
    if same := next((x for x in results.findings if (x.kind, x.mode) == (finding.kind, finding.mode)), None):
        return "still fails", same.message
    if gap := next((check for check in results.checks if check.status == "not-run"), None):
        return "cannot tell", gap.reason
    if report.speed and results.speed and finding.mode != "C" and results.speed.source != report.speed.source:
        return "cannot tell", "the search recorded no times for this file"
    return "now passes", ""
