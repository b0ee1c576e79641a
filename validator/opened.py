"""Learns which files a candidate and its task really open, by loading them in the sandbox and making one call."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from validator import prepare
from validator.engine.runner import Runner
from validator.model.errors import Limitation, OutOfTime
from validator.model.trial import Trial
from validator.sandbox.access import Access, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.build_request import gather, read_file
from validator.tasks.metal.suite import Suite, is_metal

_ONE_CALL = Trial(seed=0, extent="survey", instructions=10**7)  # on zeros and a few blocks, so any size will do
_LOADED = ("returned", "too-large", "stopped")


@dataclass
class Opened:
    access: Access
    loaded: bool = False  # or else it stopped before it had opened all that it needs
    lines_run: set[int] = field(default_factory=set)  # of its main file


def opened_by(
    kernel: Path, reference: Path, profile: str | None, arch: str, budget: float, scope: Scope, skip_kernel: bool
) -> tuple[Opened | None, Opened]:
    """The candidate's and the task's. A Metal kernel is one file and has no host code, so it has none."""
    if is_metal(kernel):
        with contextlib.closing(Suite(reference, Budget(budget), scope)) as suite:
            task = Opened(suite.access)
            with contextlib.suppress(Limitation, OutOfTime):
                task.loaded = bool(suite.spec)
        return None, task
    with prepare.open_runner(
        kernel, reference, profile, budget, _silent, arch, scope=scope, builds_early=False
    ) as runner:
        candidate = Opened(runner.access)
        task = Opened(runner.task.access)
        with contextlib.suppress(Limitation, OutOfTime):
            task.loaded = bool(runner.task.measured)
            if not skip_kernel:
                _load(runner, candidate)
    return None if skip_kernel else candidate, task


def _silent(message: str) -> None:
    pass


def _load(runner: Runner, opened: Opened) -> None:
    candidate = runner.candidate
    if candidate.is_python:
        seen = runner.observe(_ONE_CALL)
        opened.lines_run = {place.line for place, _ in seen.report.python_branches}
        opened.loaded = seen.report.ending in _LOADED
        return
    # A compiler is given exactly the files that `gather` collects, so nothing need be compiled.
    units = [Path(os.path.abspath(unit)) for unit in (candidate.source.path, *candidate.units)]
    sources = {unit: read_file(unit, runner.access.open) for unit in units}
    gather("candidate", sources, [Path(candidate.folder)] if candidate.units else [], [], [], runner.access.open)
    opened.loaded = True
