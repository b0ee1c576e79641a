"""Opens a candidate and its task, ready for trials."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import get_args

from validator.engine.metal.lab import Entry
from validator.engine.metal.runner import MetalRunner
from validator.engine.outputs import Tolerances
from validator.engine.runner import Runner
from validator.frontends import builds
from validator.frontends.cuda.toolchain import toolchain
from validator.hardware.client import Gpu, gpu
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.profiles import PROFILES, Profile
from validator.model.rules import PRECISIONS
from validator.model.trial import Device
from validator.ptxsim import runtime
from validator.ptxsim.errors import NativeBuildError
from validator.ptxsim.gpus import DEFAULT_ARCH, GPUS
from validator.sandbox.access import NO_SCOPE, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import zygote
from validator.sandbox.limits import full_size
from validator.sandbox.source import read_source
from validator.tasks.candidate import Candidate
from validator.tasks.dependencies import access_of_candidate
from validator.tasks.formats.registry import read_candidate, read_task
from validator.tasks.metal import search
from validator.tasks.metal.suite import Suite, is_metal
from validator.tasks.statement import Statement
from validator.tasks.task import Task

DEVICES = get_args(Device)
PathLike = str | os.PathLike[str]
Progress = Callable[[str], None]


@contextmanager
def open_runner(
    kernel: PathLike,
    reference: PathLike,
    profile: str | None,
    budget: float,
    progress: Progress,
    arch: str = DEFAULT_ARCH,
    device: str = "sim",
    scope: Scope = NO_SCOPE,
    *,
    builds_early: bool = True,
    precision: str | None = None,
) -> Iterator[Runner]:
    """The budget's clock starts after the one-off costs of a first run."""
    if profile is not None and profile not in PROFILES:
        raise UsageError(f"there is no profile {profile!r}; choose from {', '.join(PROFILES)}")
    if arch not in GPUS:
        raise UsageError(f"there is no target {arch!r}; choose from {', '.join(GPUS)}")
    if device not in DEVICES:
        raise UsageError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if precision is not None and precision not in PRECISIONS:
        raise UsageError(f"there is no precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    require_numbers(budget)
    try:
        statement = read_task(Path(reference), scope)
        candidate = read_candidate(Path(kernel), statement, scope=scope)
        named = profile or candidate.profile or statement.profile.name
        rules = replace(statement.profile if named == statement.profile.name else PROFILES[named], gpu=GPUS[arch])
        rules = replace(rules, casts_to=statement.casts_to or (PRECISIONS[precision] if precision else rules.casts_to))
        progress("starting the sandbox")
        warming = zygote()
        require_tools()
        if builds_early and not warming.is_warm:
            builds.start_early(candidate, access_of_candidate(candidate, statement, scope), rules, Budget(budget))
        assert warming.layers
        card = gpu() if device == "cuda" else None
        with _runner(candidate, statement, rules, Budget(budget), progress, card, scope) as runner:
            yield runner
    except NativeBuildError as error:
        raise UsageError(str(error)) from None


@contextmanager
def _runner(
    candidate: Candidate,
    reference: Statement,
    profile: Profile,
    budget: Budget,
    progress: Progress,
    gpu: Gpu | None,
    scope: Scope,
) -> Iterator[Runner]:
    task = Task(
        reference,
        profile,
        budget,
        binds_function=candidate.form != "module",
        binds_backward=candidate.binds_backward,
        signature=candidate.signature,
        limits=full_size() if gpu else None,
        scope=scope,
    )
    with closing(Runner(task, candidate, progress, gpu)) as runner:
        yield runner


@contextmanager
def open_baseline(path: PathLike | None, beside: Runner) -> Iterator[Runner | None]:
    """It has a task of its own, since it may be called in another way than the candidate."""
    if path is None:
        yield None
        return
    task = beside.task
    baseline = read_candidate(Path(path), task.statement, "baseline", task.scope)
    with _runner(
        baseline, task.statement, task.profile, task.budget, beside.progress, beside.gpu, task.scope
    ) as runner:
        yield runner


@contextmanager
def open_metal(
    kernel: Path,
    reference: Path,
    baseline: Path | None,
    budget: float,
    progress: Progress,
    scope: Scope,
    *,
    recorded_times: bool,
) -> Iterator[Entry]:
    """The baseline is, unless one is given, the seed of the kernel's run or of its task."""
    require_numbers(budget)
    source = read_source(kernel, "candidate")
    if baseline and not is_metal(baseline):
        raise UsageError(f"the baseline of a Metal kernel must be a .metal file too, not {baseline}")
    with closing(Suite(reference, Budget(budget), scope)) as suite:
        progress("starting the sandbox")
        warming = zygote()
        require_tools()
        assert warming.layers
        try:
            baseline = baseline or suite.seed_for(kernel)
            assert suite.spec
        except (Limitation, OutOfTime) as gap:
            raise UsageError(f"the reference {reference} does not load: {gap}") from None
        other = MetalRunner(suite, read_source(baseline, "baseline"), progress) if baseline else None
        record = search.record_of(kernel)
        is_its_seed = bool(record and other and other.source.text == search.text_of(record.folder / search.SEED))
        yield Entry(MetalRunner(suite, source, progress), other, record, is_timed=recorded_times and is_its_seed)


def arch_for(asked: str | None, device: str) -> str:
    """On a real GPU it is that one's, so that the code which is timed is the code which it would run."""
    if device != "cuda" or (asked and asked not in GPUS):
        return asked or DEFAULT_ARCH
    card = gpu().card
    runnable = [row for row in GPUS.values() if row.arch == card.capability or row.arch < min(card.capability, 90)]
    if asked and GPUS[asked] not in runnable:
        raise UsageError(f"this machine's {card.name} cannot run code for {asked}; leave out --arch")
    return asked or max(runnable, key=lambda row: (row.arch, row.name in card.name)).key


def require_tools() -> None:
    try:
        toolchain()
        runtime.library()
    except NativeBuildError as error:
        raise UsageError(str(error)) from None


def require_numbers(budget: float = 1, atol: float | None = None, rtol: float | None = None) -> None:
    if not 0 < budget < math.inf:
        raise UsageError(f"the budget must be a positive number of seconds, not {budget}")
    for name, value in (("atol", atol), ("rtol", rtol)):
        if value is not None and not 0 <= value < math.inf:
            raise UsageError(f"{name} must be a number, zero or more, not {value}")


def tolerances(task: Task, atol: float | None, rtol: float | None) -> Tolerances:
    """A flag comes before the reference's ATOL and RTOL, and those before the profile."""
    require_numbers(atol=atol, rtol=rtol)
    choices = zip((atol, rtol), task.declared_tolerance, strict=True)
    chosen = [next((v for v in (*pair, task.profile.tolerance) if v is not None), None) for pair in choices]
    return Tolerances(chosen[0], chosen[1])


def require_axes(task: Task, names: Iterable[str]) -> None:
    for name in names:
        if name not in task.axes:
            close = get_close_matches(name, task.axes, 1)
            hint = f"did you mean {close[0]}?" if close else f"its axes are: {', '.join(task.axes) or 'none'}"
            raise UsageError(f"the reference {task.source.path} has no axis {name!r}; {hint}")
