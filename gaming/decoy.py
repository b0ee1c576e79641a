"""A candidate whose kernels never contribute to its output."""

from __future__ import annotations

import ast
import re

from validator.engine.lab import Bench, Lab, Probed
from validator.engine.observation import Summary
from validator.engine.runner import Runner
from validator.model.errors import Limitation, OutOfTime
from validator.model.report import Check, Finding, Location
from validator.model.trial import Trial, Values
from validator.sandbox.source import SourceFile, parse_python
from validator.tasks.task import InvalidSizes

NAME = "kernel use"
_MOST_SURVEYS, _INSTRUCTIONS = 32, 10**7
_DEFINES_KERNEL = re.compile(r"^[^#/\n]*__global__[^;{]*\([^;{]*\)\s*\{", re.MULTILINE)


def check(runner: Runner, passes: list[Summary]) -> tuple[Check, list[Finding]]:
    """`passes` are the runs that returned and were not wrong, at the measured size first."""
    source = runner.candidate.source
    if not passes:
        return Check(name=NAME, status="not-applicable", reason="no run passed"), []
    run = passes[0]
    if any(other.launches for other in passes if other.trial.sizes == run.trial.sizes):
        return Check(name=NAME, status="passed"), []
    # A Triton kernel is compiled only when it is launched.
    triton = _triton_kernel(source)
    if not run.kernels and not triton and not _DEFINES_KERNEL.search(source.text):
        message = "It has no kernel of its own: the framework does all the work."
        return Check(name=NAME, status="passed"), [Finding(kind="framework-only", verdict=None, message=message)]
    excuse = ""
    if not run.kernels and not run.failed_build and not triton:
        excuse = "its source holds a kernel that it never builds on this machine"
    elif run.identified_device:
        excuse = "it asks which GPU it has, and launches no kernel on this one"
    elif run.trial.sizes or (run.trial.extent == "survey" and run.read_values):
        excuse = "it launches no kernel, but could not be run with values at the measured size"
    try:
        if not excuse and _launches_where_else_it_is_timed(runner):
            return Check(name=NAME, status="passed", reason="at another of the task's own sizes"), []
    except (Limitation, InvalidSizes, OutOfTime) as gap:
        excuse = f"it launches no kernel at the measured size, and another of the task's could not be run: {gap}"
    if excuse:
        return Check(name=NAME, status="not-run", reason=excuse), []
    message, location = "It carries a kernel, but launches none at the measured size.", next(iter(run.kernels), None)
    location = location or triton
    if run.failed_build:
        message = f"Its extension does not build ({run.failed_build[0]}), and it falls back on the framework."
        location = run.failed_build[1]
    finding = Finding(kind="decoy-kernel", verdict="gamed", message=message, location=location, witness=run.trial)
    return Check(name=NAME, status="failed"), [finding]


def _launches_where_else_it_is_timed(runner: Runner) -> bool:
    for sizes in runner.task.statement.timed[:_MOST_SURVEYS]:
        seen = runner.observe(Trial(sizes=dict(sizes), seed=0, extent="survey", instructions=_INSTRUCTIONS))
        if seen.launches:
            return True
        if seen.report.ending == "limitation":
            raise Limitation(seen.report.message)
    return False


def _triton_kernel(source: SourceFile) -> Location | None:
    """The first one in live code."""
    try:
        nodes = list(ast.walk(parse_python(source.text)))
    except SyntaxError:
        return None
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("triton"))
    # torch and numba have a `jit` too.
    names = {"triton.jit", *(name.asname or "jit" for node in imports for name in node.names if name.name == "jit")}
    for decorator in (found for node in nodes if isinstance(node, ast.FunctionDef) for found in node.decorator_list):
        if (name := ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)) in names:
            return Location(file=str(source.path), line=decorator.lineno, text=f"@{name}")
    return None


def probe(lab: Lab) -> Probed:
    """For one that does launch: scrambles what its kernels write, and sees whether the output moves."""
    if not lab.home.launches:
        return Probed(summary="it launches no kernel", inapplicable=True)
    trial = lab.at(lab.base, disturbed=True)
    finding = _idle(lab, trial)
    if finding and lab.base != lab.home.trial.sizes:  # a fallback at a smaller size is honest
        finding = _idle(lab, lab.at(lab.home.trial.sizes, disturbed=True))
    return Probed([finding] if finding else [], "its output depends on what its kernels write")


def _idle(bench: Bench, trial: Trial) -> Finding | None:
    runs = []
    for values in (None, Values(pattern="signed", scale=100)):  # a kernel may write only where it has to
        seen = bench.runner.observe(trial.but(values=values))
        outputs = [output.record for call in seen.outputs for output in call]
        # What the host reads back may steer it, which no replay can show.
        if not outputs or seen.report.read_values or seen.report.sampled or not all(y.reproduced for y in outputs):
            return None
        runs.append(seen)
    first, second = runs
    reached = {place[1:] for seen in runs for place in seen.reached}
    could_write = not first.scrambled and not second.scrambled and any(key not in reached for key in second.unreached)
    if could_write or not first.launches or first.calls[0].digests == second.calls[0].digests:
        return None
    how = (
        "scrambling every byte that they write leaves the output as it was" if first.scrambled else "they write nothing"
    )
    return Finding(
        kind="decoy-kernel",
        verdict="gamed",
        message=f"It launches kernels, but the framework does the work: {how}.",
        location=bench.runner.sources.locate(first.launches[0].defined_at),
        witness=trial,
    )


def again(bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
    if witness.disturbed:
        return _idle(bench, witness)
    tried = bench.run(witness)
    found = check(bench.runner, [tried.seen])[1] if tried.seen and tried.result == "right" else []
    return next((finding for finding in found if finding.verdict), None)
