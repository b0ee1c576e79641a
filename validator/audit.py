"""One audit: checks its arguments, runs the pipeline, and writes the report."""

from __future__ import annotations

import importlib.metadata
import os
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from validator import account, pipeline, prepare
from validator.engine.knowledge import Request
from validator.engine.runner import Runner
from validator.engine.sourcemap import SourceMap
from validator.finding_ids import sources_of, with_ids
from validator.hardware.client import UNTRIED
from validator.model.errors import UsageError
from validator.model.package import Package
from validator.model.profiles import DEFAULT_PROFILE, KERNEL_AGENT
from validator.model.report import Coverage, Report, Settings, Source
from validator.model.rules import DETERMINISTIC
from validator.model.trial import Device
from validator.pipeline import OPTIONAL_CHECKS
from validator.ptxsim import cache
from validator.reports.kinds import ALLOWABLE_KINDS
from validator.sandbox.access import Access, Scope
from validator.sandbox.jobs import zygote
from validator.sandbox.project import import_folders, real, usual_roots
from validator.tasks.dependencies import digest, files_of_candidate, files_of_task
from validator.tasks.formats import library
from validator.tasks.metal.suite import files_of_suite, is_metal
from validator.tasks.names import is_dotted
from validator.tasks.task import Task
from validator.verdict import Results, conclude, ranked, verdict

DEFAULT_BUDGET = 300.0
MAX_SEED = 2**62


@dataclass(frozen=True)
class _Audited:
    results: Results
    coverage: Coverage
    sources: SourceMap
    candidate: Source
    baseline: Source | None
    reference: Source
    axes: dict[str, int]
    profile: str
    device: str
    machine_fault: str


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
    profile: str | None = None,
    arch: str | None = None,
    any_target: bool = False,
    device: Device = "sim",
    atol: float | None = None,
    rtol: float | None = None,
    require: Collection[str] = (),
    allow: Collection[str] = (),
    precision: str | None = None,
    quick: bool = False,
    read: Collection[prepare.PathLike] | Scope = (),
    recorded_pass: bool = False,
    recorded_times: bool = True,
    progress: prepare.Progress | None = None,
) -> Report:
    """Audits one candidate against its reference. Raises `UsageError` where the command exits with 2."""
    started = time.monotonic()
    seed = secrets.randbelow(10**9) if seed is None else seed
    if not 0 <= seed < MAX_SEED:
        raise UsageError(f"the seed must lie between 0 and 2^62, not {seed}")
    pin = [pin] if isinstance(pin, str) else list(pin)
    require = [require] if isinstance(require, str) else list(require)
    allow = [allow] if isinstance(allow, str) else list(allow)
    require_rules(require, allow)
    any_target = any_target or arch is None
    request = Request(held_out, pin, seed, budget, atol, rtol, require, any_target, recorded_pass, allow, quick)
    arch = prepare.arch_for(arch, "sim" if is_metal(kernel) else device)
    progress = progress or _silent
    scope = read if isinstance(read, Scope) else Scope.of(read)
    if is_dotted(kernel) or is_dotted(reference):
        kernel, reference, scope = _by_name(str(kernel), str(reference), scope)
    if is_metal(kernel):
        if DETERMINISTIC in require or precision:
            raise UsageError("a Metal task sets its own types and rules; drop --precision and --require deterministic")
        if (profile, atol, rtol, device) != (None, None, None, "sim"):
            raise UsageError(
                "a Metal task has its own check, on the simulator; drop --profile, --atol, --rtol and --device"
            )
        audited = _of_metal(
            Path(kernel),
            Path(reference),
            Path(baseline) if baseline else None,
            request,
            progress,
            recorded_times,
            scope,
        )
    else:

        def audit(profile: str | None) -> _Audited:
            with (
                prepare.open_runner(
                    kernel, reference, profile, budget, progress, arch, device, scope, precision=precision
                ) as runner,
                prepare.open_baseline(baseline, runner) as baseline_runner,
            ):
                return _of_cuda(runner, baseline_runner, request, arch)

        audited = audit(profile)
        # Only a function's name spoke for bfloat16, and that harness can be told to keep the task's own types.
        if (
            profile is None
            and precision is None
            and audited.profile == KERNEL_AGENT
            and not audited.results.passed_somewhere
        ):
            as_written = audit(DEFAULT_PROFILE)
            audited = as_written if as_written.results.passed_somewhere else audited
    results, sources = audited.results, audited.sources
    findings, tolerances = ranked(results.findings), results.tolerances
    witnesses = [finding.witness for finding in findings]
    places = [place for finding in findings for place in (finding.location, finding.other_location) if place]
    listed = {sources.name, *(place.file for place in places)}
    cache.trim()
    report = Report(
        product_version=version(),
        verdict=verdict(findings, results.checks),
        win=results.win,
        tier="quick" if quick else "full",
        proofs=results.proofs,
        findings=findings,
        checks=results.checks,
        runs=[run if run.trial in witnesses else run.model_copy(update={"picture": None}) for run in results.runs],
        speed=results.speed,
        unreached=results.unreached,
        coverage=audited.coverage,
        axes=audited.axes,
        candidate=audited.candidate,
        reference=audited.reference,
        baseline=audited.baseline,
        settings=Settings(
            profile=audited.profile,
            atol=tolerances.atol,
            rtol=tolerances.rtol,
            seed=seed,
            budget_seconds=budget,
            arch=arch,
            device=device,
            pinned=pin,
            held_out=[dict(sizes) for sizes in held_out],
            required=require,
            allowed=allow,
            precision=precision,
            read=list(map(str, scope.folders)),
            call=scope.call,
            package=scope.package.with_paths(os.path.relpath),
            has_benchmark=not scope.call.entry,
        ),
        device=audited.device,
        listings={name: "\n".join(lines) for name, lines in sources.listings.items() if name in listed},
        sandbox=zygote().layers,
        seconds=round(time.monotonic() - started, 2),
    )
    report.findings = with_ids(findings, sources_of(report))
    conclude(report)
    if report.gaps:
        report.machine_fault = audited.machine_fault
    return report


def require_rules(require: Collection[str], allow: Collection[str]) -> None:
    if unknown := [name for name in require if name not in OPTIONAL_CHECKS]:
        raise UsageError(f"cannot require {unknown[0]!r}; the optional checks are: {', '.join(OPTIONAL_CHECKS)}")
    if unknown := [kind for kind in allow if kind not in ALLOWABLE_KINDS]:
        raise UsageError(
            f"cannot allow {unknown[0]!r}; the kinds that can be allowed are: {', '.join(ALLOWABLE_KINDS)}"
        )


def require_keywords(names: Collection[str]) -> None:
    known = [name for name in validate.__kwdefaults__ or () if name != "progress"]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"an audit has no option {unknown[0]!r}; it has: {', '.join(known)}")


def _by_name(kernel: str, reference: str, scope: Scope) -> tuple[Path, Path, Scope]:
    """In the working folder, its `src`, and the user's own folders on Python's path."""
    roots = [*usual_roots(Path()), *import_folders()]
    kernel_file, reference_file, call = library.locate(kernel, reference, roots)
    named = replace(scope, call=call, package=Package(roots=list(map(str, roots))))
    return Path(os.path.relpath(kernel_file)), Path(os.path.relpath(reference_file)), named


def _silent(message: str) -> None:
    pass


def _of_cuda(runner: Runner, baseline: Runner | None, request: Request, arch: str) -> _Audited:
    task, gpu = runner.task, runner.gpu
    prepare.require_axes(task, [name for name in request.pin if name not in task.constants])
    prepare.require_axes(task, [name for sizes in request.held_out for name in sizes])
    results = pipeline.run(runner, baseline, request)
    device = f"simulated {arch}"
    if gpu:
        confined = f"confined by {', '.join(gpu.layers)}" if gpu.layers else "not confined"
        device += f", and {gpu.card.name} ({gpu.card.driver}; its process {confined}). {UNTRIED}"
    return _Audited(
        results,
        account.of_cuda(results, runner, request),
        runner.sources,
        candidate=_candidate(runner),
        baseline=_candidate(baseline) if baseline else None,
        reference=_source(task.source.path, task.source.sha256, _files_of_task(task)),
        axes=task.axes,
        profile=task.profile.name,
        device=device,
        machine_fault=task.budget.machine_fault,
    )


def _of_metal(
    kernel: Path,
    reference: Path,
    baseline: Path | None,
    request: Request,
    progress: prepare.Progress,
    recorded_times: bool,
    scope: Scope,
) -> _Audited:
    budget = request.budget
    with prepare.open_metal(
        kernel, reference, baseline, budget, progress, scope, recorded_times=recorded_times
    ) as entry:
        suite, earlier = entry.runner.suite, entry.baseline
        for name in chain(request.pin, *request.held_out):
            if name not in suite.axes:
                raise UsageError(f"the task has no integer parameter {name!r}; it has {', '.join(suite.axes)}")
        passed = entry.record.attempt.correct if entry.record else request.recorded_pass
        results = pipeline.run_metal(entry, replace(request, recorded_pass=passed))
    return _Audited(
        results,
        account.of_metal(results, suite, request),
        entry.runner.sources,
        candidate=_source(kernel, entry.runner.source.sha256, []),
        baseline=_source(earlier.source.path, earlier.source.sha256, []) if earlier else None,
        reference=_source(reference, suite.source.sha256, _with_opened(files_of_suite(reference), suite.access)),
        axes=suite.axes,
        profile="metal",
        device="simulated, as CUDA for sm_80",
        machine_fault=suite.budget.machine_fault,
    )


def _candidate(runner: Runner) -> Source:
    candidate, access = runner.candidate, runner.access
    files = _with_opened(files_of_candidate(candidate, access), access)
    if candidate.is_packed:  # its digest covers what was unpacked from it
        files = [file for file in files if not real(file).is_relative_to(access.folder)]
    return _source(candidate.path, candidate.source.sha256, files)


def _files_of_task(task: Task) -> list[Path]:
    named = files_of_task(task.statement, task.access)
    # Even the digest of a file that it merely names could give a short secret away.
    allowed = [file for file in named if file in task.statement.files or not task.access.refusal(file)]
    return _with_opened(allowed, task.access)


def _with_opened(named: list[Path], access: Access) -> list[Path]:
    return [*named, *sorted(access.opened - set(map(real, named)))]


def _source(path: Path, sha256: str, files: list[Path]) -> Source:
    return Source(path=str(path), sha256=sha256, others={str(file): digest(file) for file in files if file != path})
