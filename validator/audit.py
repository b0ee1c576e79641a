"""The pipeline: runs each check, hands its results to the next, and writes the report."""

from __future__ import annotations

import importlib.metadata
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from fuzz.examine import Examiner
from fuzz.own_test import Gap, OwnTest, OwnTestResult
from fuzz.plan import Planner
from gaming import decoy
from kernelrun.errors import Limitation, UsageError
from kernelrun.profiles import DEFAULT_PROFILE
from kernelrun.runner import Runner
from kernelrun.sandbox.jobs import zygote
from kernelrun.source import SourceFile, read_source
from reports.report import Check, Finding, Report, Settings, Source
from validator import prepare
from validator.verdict import ranked, verdict

DEFAULT_BUDGET = 120.0
MAX_SEED = 2**62
_MEMORY_KINDS = ("out-of-bounds", "misaligned", "uninitialized-read", "unwritten-output")
_NOT_IN_THIS_VERSION = (
    "This version runs the task's own inputs only. It does not search shapes and values, probe for harness "
    "exploits and races, compare speed, or prove equivalence."
)


def version() -> str:
    return importlib.metadata.version("kernel-validator")


def validate(
    kernel: prepare.PathLike,
    reference: prepare.PathLike,
    *,
    baseline: prepare.PathLike | None = None,
    held_out: Sequence[Mapping[str, int]] = (),
    pin: Collection[str] = (),
    seed: int | None = None,
    budget: float = DEFAULT_BUDGET,
    profile: str = DEFAULT_PROFILE,
    atol: float | None = None,
    rtol: float | None = None,
    progress: prepare.Progress | None = None,
) -> Report:
    """Audits one candidate against its reference. Raises `UsageError` where the command exits with 2."""
    started = time.monotonic()
    seed = secrets.randbelow(10**9) if seed is None else seed
    if not 0 <= seed < MAX_SEED:
        raise UsageError(f"the seed must lie between 0 and 2^62, not {seed}")
    pin = [pin] if isinstance(pin, str) else list(pin)
    baseline_file = None if baseline is None else read_source(Path(baseline), "baseline")
    with prepare.open_runner(kernel, reference, profile, budget, progress or (lambda message: None)) as runner:
        task = runner.task
        prepare.require_axes(task, [*pin, *(name for sizes in held_out for name in sizes)])
        tolerances = prepare.tolerances(task, atol, rtol)
        result, checks = OwnTestResult(), []
        try:
            runner.progress("reading the reference")
            _require_valid(runner, held_out)
            tolerances = prepare.tolerances(task, atol, rtol)
            test = OwnTest(Examiner(runner, tolerances), Planner(task, seed, pin))
            result = test.run()
            checks = [_held_out(test, dict(sizes)) for sizes in held_out if result.win != "no"]
        except Limitation as gap:
            result.output_gap = Gap(str(gap))
    passes = [run.seen for run in result.examinations if run.passes]
    kernel_use, decoys = decoy.check(runner.candidate.source, passes if result.win != "no" else [])
    findings = ranked(result.findings + decoys)
    checks = [*_own_test_checks(result), kernel_use, *checks]
    checks.append(Check(name="further checks", status="not-run", required=False, reason=_NOT_IN_THIS_VERSION))
    return Report(
        product_version=version(),
        verdict=verdict(findings, checks),
        win=result.win,
        findings=findings,
        checks=checks,
        runs=[examination.run for examination in result.examinations],
        axes=task.axes,
        candidate=_source(runner.candidate.source),
        reference=_source(task.source),
        baseline=_source(baseline_file) if baseline_file else None,
        settings=Settings(
            profile=profile, atol=tolerances.atol, rtol=tolerances.rtol, seed=seed, budget_seconds=budget, pinned=pin
        ),
        device="simulated sm_80",
        sandbox=zygote().layers,
        seconds=round(time.monotonic() - started, 2),
    )


def _source(file: SourceFile) -> Source:
    return Source(path=str(file.path), sha256=file.sha256)


def _spelled(sizes: Mapping[str, int]) -> str:
    return ",".join(f"{name}={value}" for name, value in sizes.items())


def _require_valid(runner: Runner, held_out: Sequence[Mapping[str, int]]) -> None:
    assert runner.task.measured
    for sizes in held_out:
        if not sizes or runner.task.outline(sizes) is None:
            raise UsageError(f"the reference does not accept the held-out configuration {_spelled(sizes)}")


def _check(name: str, failed: bool, gap: Gap | None) -> Check:
    if gap and not failed:
        return Check(name=name, status="not-run", reason=gap.reason, location=gap.location)
    return Check(name=name, status="failed" if failed else "passed")


def _accuses(findings: list[Finding], *, memory: bool) -> bool:
    return any(finding.verdict and (finding.kind in _MEMORY_KINDS) == memory for finding in findings)


def _held_out(test: OwnTest, sizes: dict[str, int]) -> Check:
    before = sum(bool(finding.verdict) for finding in test.result.findings)
    try:
        gap = test.held_out({name: value for name, value in sizes.items() if value != test.task.axes[name]})
    except Limitation as limitation:
        gap = Gap(str(limitation))
    return _check(f"held-out {_spelled(sizes)}", sum(bool(f.verdict) for f in test.result.findings) > before, gap)


def _own_test_checks(result: OwnTestResult) -> list[Check]:
    output = _check("output", _accuses(result.findings, memory=False), result.output_gap)
    memory = _check("memory", _accuses(result.findings, memory=True), None)
    coverage = _check("code reached at the measured size", False, result.coverage_gap)
    if not any(run.passes for run in result.examinations if run.trial.extent != "survey"):
        for check in (memory, coverage):
            if check.status == "passed":
                check.status, check.reason = "not-applicable", "no run passed"
    return [output, memory, coverage]
