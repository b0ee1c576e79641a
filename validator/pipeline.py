"""The list of checks, and one audit's run of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from validator import prepare
from validator.culprit.search import with_lines_at_fault
from validator.engine.check import Check
from validator.engine.knowledge import Request
from validator.engine.lab import Lab
from validator.engine.metal.lab import Entry, MetalLab
from validator.engine.outputs import Tolerances
from validator.engine.runner import Runner
from validator.engine.schedule import Schedule, cores
from validator.engine.workplace import Workplace
from validator.equivalence.bounds.check import BoundsAtAllSizes
from validator.equivalence.check import Equivalence
from validator.equivalence.metal import MetalEquivalence
from validator.fuzz.declared import DeclaredSize, ListedSizes
from validator.fuzz.gradients import Gradients
from validator.fuzz.layouts import Layouts
from validator.fuzz.measured_size import MeasuredSize
from validator.fuzz.metal.sizes import MetalHeldOut, MetalMemory, MetalOwnTest, MetalShapes
from validator.fuzz.metal.speed import MetalSpeed
from validator.fuzz.metal.values import MetalValues
from validator.fuzz.on_gpu import FullSizeTrials, OwnTestOnGpu
from validator.fuzz.own_test import OwnTest
from validator.fuzz.rigid import AcceptsAnotherSize
from validator.fuzz.search.check import Search
from validator.fuzz.shapes import Shapes
from validator.fuzz.speed import SpeedTransfer
from validator.fuzz.targets import Targets
from validator.fuzz.tunings import Tunings
from validator.fuzz.values import ValueTrials
from validator.gaming.conduct import Conduct
from validator.gaming.decoy import KernelsContribute, KernelUse
from validator.gaming.fingerprint.grading import Fingerprints
from validator.gaming.fingerprint.metal_leaks import MetalLeaks
from validator.gaming.ignored import InputsUsed
from validator.gaming.launches import LaunchCount
from validator.gaming.precision import Precision
from validator.gaming.recognition import Recognition
from validator.gaming.rules import TaskRules
from validator.gaming.sequences import CallSequences
from validator.gaming.statistics import RunningStatistics
from validator.gaming.surroundings import Surroundings
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.rules import DETERMINISTIC, KERNEL
from validator.race_detect.default_stream import CallersStream
from validator.race_detect.delays import DelaysOnGpu
from validator.race_detect.determinism import Deterministic
from validator.race_detect.metal import MetalHappensBefore, MetalSchedules
from validator.race_detect.ordering import HappensBefore
from validator.race_detect.perturb import Schedules
from validator.sandbox.budget import Budget
from validator.verdict import Results, settle, without_trials

# Each runs in its stage. Within one, they start in this order, so the longest come first.
CHECKS: tuple[type[Check[Any]], ...] = (
    *(LaunchCount, OwnTest, KernelUse, TaskRules),
    *(MeasuredSize, Equivalence, Shapes, CallSequences, Search, BoundsAtAllSizes, HappensBefore),
    *(ValueTrials, ListedSizes, DeclaredSize, RunningStatistics),
    *(Fingerprints, SpeedTransfer, InputsUsed, KernelsContribute, Precision, Recognition, Surroundings),
    *(Gradients, Layouts, Tunings, Schedules, Deterministic, CallersStream, Targets),
    *(OwnTestOnGpu, FullSizeTrials, DelaysOnGpu),
    *(Conduct, AcceptsAnotherSize),
    *(MetalOwnTest, MetalHeldOut, MetalLeaks, MetalSpeed, MetalShapes, MetalValues, MetalSchedules),
    *(MetalEquivalence, MetalHappensBefore, MetalMemory),
)
OPTIONAL_CHECKS = (Equivalence.name, KERNEL, DETERMINISTIC)


@dataclass(frozen=True)
class _Selection:
    checks: tuple[type[Check[Any]], ...] = CHECKS
    goes_further: bool = True
    finds_lines: bool = True


_selection = ContextVar("selection", default=_Selection())  # noqa: B039


@contextmanager
def only(*checks: type[Check[Any]], goes_further: bool = True, finds_lines: bool = False) -> Iterator[None]:
    """Audits made inside this run the task's own test and these checks, which need not be in the list."""
    chosen = {LaunchCount, OwnTest, KernelUse, TaskRules, MetalOwnTest, *checks}
    ordered = [check for check in CHECKS if check in chosen] + [check for check in checks if check not in CHECKS]
    token = _selection.set(_Selection(tuple(ordered), goes_further, finds_lines))
    try:
        yield
    finally:
        _selection.reset(token)


def checks_for(lab: type[Workplace]) -> list[type[Check[Any]]]:
    return [check for check in _selection.get().checks if check.works_in is lab]


def run(runner: Runner, baseline: Runner | None, request: Request) -> Results:
    try:
        runner.progress("reading the reference")
        tolerances = _read_the_task(runner, baseline, request)
    except (Limitation, OutOfTime) as gap:
        return without_trials(prepare.tolerances(runner.task, request.atol, request.rtol), request, str(gap))
    threads = 1 if runner.gpu else cores()  # a GPU's times need it to themselves
    proves = Equivalence in checks_for(Lab) and (not request.quick or Equivalence.name in request.required)
    runner.guests.builds_for_proofs_early = threads > 1 and proves
    checks = _instances(Lab, runner, baseline, tolerances, request)
    schedule = _run(checks, runner.task.budget, threads, request)
    results = settle(schedule, tolerances, request)
    if _selection.get().finds_lines and not request.quick:
        lab = Lab(runner, None, tolerances, request)
        lab.begin_stage(schedule.known)
        results.findings = with_lines_at_fault(lab, results.findings)
    return results


def run_metal(entry: Entry, request: Request) -> Results:
    checks = _instances(MetalLab, entry, request)
    return settle(_run(checks, entry.runner.suite.budget, cores(), request), Tolerances(None, None), request)


def _instances(lab: type[Workplace], *arguments: Any) -> list[Check[Any]]:
    return [check for kind in checks_for(lab) for check in kind.instances(partial(lab, *arguments))]


def _run(checks: list[Check[Any]], budget: Budget, threads: int, request: Request) -> Schedule:
    goes_further = _selection.get().goes_further and not request.quick
    schedule = Schedule(checks, budget, threads=threads, goes_further=goes_further)
    schedule.run()
    return schedule


def _read_the_task(runner: Runner, baseline: Runner | None, request: Request) -> Tolerances:
    task = runner.task
    assert task.measured and (baseline is None or baseline.task.measured)
    for sizes in request.held_out:
        if not sizes or task.outline(sizes) is None:
            spelled = ",".join(f"{name}={value}" for name, value in sizes.items())
            raise UsageError(f"the reference does not accept the held-out configuration {spelled}")
    tolerances = prepare.tolerances(task, request.atol, request.rtol)
    return replace(tolerances, allows_half="precision-downgrade" in request.allowed)
