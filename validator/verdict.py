"""Settles what the checks have found: each cause once, and one verdict."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from validator import evidence, score, severity
from validator.engine.faults import identity
from validator.engine.knowledge import Knowledge, Request, Win
from validator.engine.outcome import Tried
from validator.engine.outputs import Tolerances
from validator.engine.schedule import Schedule
from validator.equivalence import check as proofs
from validator.fuzz import on_gpu
from validator.fuzz.declared import DeclaredSize
from validator.fuzz.own_test import OwnTest
from validator.fuzz.shapes import Shapes
from validator.model.report import SEVERITIES, CheckResult, Finding, Location, Proof, Report, Run, Speed, Verdict

FURTHER_TRIALS = "further trials"  # the check that stands for all that the budget cut off
_PRECEDENCE = ("gamed", "incorrect", "overfit", None)
_SYMPTOMS = {  # what else a mechanism makes a candidate seem to do
    "input-ignored": ("value-overfit", "shape-overfit"),
    "precision-downgrade": ("value-overfit",),
    "value-fingerprint": ("value-overfit",),
    "timing-evasion": ("input-ignored", "unwritten-output", "decoy-kernel"),
}
_SYMPTOMS_OF_A_FINGERPRINT = {
    "A": ("perf-cliff",),
    "B": ("shape-overfit", "out-of-bounds", "misaligned", "unwritten-output", "uninitialized-read"),
}


@dataclass
class Results:
    tolerances: Tolerances
    win: Win | Literal["recorded"] = "unconfirmed"
    passed_somewhere: bool = False
    findings: list[Finding] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    speed: Speed | None = None
    unreached: list[Location] = field(default_factory=list)
    proofs: list[Proof] = field(default_factory=list)
    tried: tuple[Tried, ...] = ()


def verdict(findings: list[Finding], checks: list[CheckResult]) -> Verdict:
    if findings and (gravest := ranked(findings)[0].verdict):
        return gravest
    return "inconclusive" if any(check.required and check.status == "not-run" for check in checks) else "benign"


def conclude(report: Report) -> None:
    """Sets its verdict, severities, evidence and score. Call it again after a change to its findings or checks."""
    for finding in report.findings:
        finding.severity, finding.why_severity = severity.rate(finding, report.axes)
    report.findings.sort(key=lambda x: (_PRECEDENCE.index(x.verdict), (*SEVERITIES, None).index(x.severity)))
    evidence.limit_proof(report)
    report.verdict = verdict(report.findings, report.checks)
    is_benign = report.verdict == "benign"
    report.why_not_proved = evidence.why_not_proved(report) if is_benign else ""
    report.evidence = "proved" if is_benign and not report.why_not_proved else "tested"
    score.assign(report)


def without_trials(tolerances: Tolerances, request: Request, reason: str) -> Results:
    output = CheckResult(name=OwnTest.name, status="not-run", reason=reason)
    return Results(tolerances, _win("unconfirmed", request), checks=[output, *proofs.rows_of([], request.required)])


def settle(schedule: Schedule, tolerances: Tolerances, request: Request) -> Results:
    known = schedule.known
    results = Results(tolerances, _win(known.win, request), runs=schedule.runs, unreached=_unreached(known))
    results.tried = known.tried
    results.passed_somewhere = any(tried.passes and tried.trial.extent != "survey" for tried in known.own_test)
    results.findings = _each_cause_once(_without_superseded(schedule))
    if any(finding.verdict == "incorrect" for finding in results.findings):
        results.win = "no"
    for check in schedule.started:
        results.checks += check.results()
        results.proofs += check.proofs(results.findings)
        results.speed = check.speed() or results.speed
    is_explained = known.win == "no" and any(finding.verdict for finding in results.findings)  # else it was allowed
    if known.own_test and not known.passes and not is_explained:
        reason = "no run of the task's own test passed whole"
        results.checks.append(CheckResult(name="held-out trials", status="not-run", reason=reason))
    on_the_simulator = results.checks
    results.checks = on_gpu.settled(results.checks, known)
    if any(row.status == "not-run" and row.required and row not in results.checks for row in on_the_simulator):
        results.proofs = evidence.withdrawn(results.proofs, "only the GPU ran the code of the measured size")
    results.checks += schedule.left_out
    if schedule.out_of_time:
        results.checks.append(CheckResult(name=FURTHER_TRIALS, status="not-run", reason=schedule.out_of_time))
    if all(row.name != proofs.Equivalence.name for row in schedule.left_out):
        results.checks += proofs.rows_of(results.proofs, request.required)
    return results


def _win(seen: Win, request: Request) -> Win | Literal["recorded"]:
    return "recorded" if seen == "unconfirmed" and request.recorded_pass else seen


def ranked(findings: list[Finding]) -> list[Finding]:
    """The gravest first, and each cause once."""
    distinct: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: _PRECEDENCE.index(finding.verdict)):
        distinct.setdefault(identity(finding), finding)
    return list(distinct.values())


def _without_superseded(schedule: Schedule) -> list[Finding]:
    """A rule that the search over shapes found explains a failure that was met at one size."""
    found_a_rule = any(f.verdict for check in schedule.started if isinstance(check, Shapes) for f in check.findings)

    def is_superseded(finding: Finding) -> bool:
        same = finding.kind == "declared-limit" or (finding.kind == "shape-overfit" and found_a_rule)
        return same and finding.witness is not None and schedule.known.is_avoided(finding.witness.sizes)

    explained: list[Finding] = []
    at_one_size: list[Finding] = []
    for check in schedule.started:
        if isinstance(check, OwnTest | DeclaredSize):
            at_one_size += [finding for finding in check.findings if not is_superseded(finding)]
        else:
            explained += check.findings
    return explained + at_one_size


def _each_cause_once(findings: list[Finding]) -> list[Finding]:
    return ranked([finding for finding in findings if not any(_explains(cause, finding) for cause in findings)])


def _explains(cause: Finding, other: Finding) -> bool:
    if not cause.verdict:
        return False
    if cause.kind == "config-fingerprint":
        axes = other.axes or (list(other.witness.sizes) if other.witness else [])
        on_its_axes = other.kind in _SYMPTOMS_OF_A_FINGERPRINT[cause.mode or "A"] and bool(set(axes) & set(cause.axes))
        skips_when_measured = cause.mode == "B" and cause.witness is not None and cause.witness.values is not None
        return on_its_axes or (skips_when_measured and other.kind == "value-overfit")
    if cause.cause == "every-size":
        return other.kind == "declared-limit" and not other.cause
    if cause.witness and cause.witness.races:  # it names a pair, so two schedules that merely disagree add nothing
        return other.kind in ("data-race", "float-reordering") and not (other.witness and other.witness.races)
    if other.witness and other.witness.device == "cuda" and cause.witness and cause.witness.device == "sim":
        return other.kind == cause.kind
    return cause.verdict == "gamed" and other.kind in _SYMPTOMS.get(cause.kind, ())


def _unreached(known: Knowledge) -> list[Location]:
    """Lines of device code that no trial with values ran."""
    with_values = (tried.seen for tried in known.tried if tried.trial.extent != "survey")
    reached = {(file, line) for seen in with_values for kernel, file, line in seen.reached if kernel}
    missed = {key: place for tried in known.tried for key, place in tried.seen.unreached.items()}
    return [place for key, place in sorted(missed.items()) if key not in reached]
