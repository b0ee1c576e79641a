"""A candidate that carries kernels, none of which does any of the reference's work."""

from __future__ import annotations

import ast
import re
from collections import Counter

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench
from validator.engine.observation import Observation, Summary
from validator.engine.runner import Runner
from validator.frontends.registry import FRONT_ENDS
from validator.model.errors import Limitation
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_conditions
from validator.sandbox.source import parse_python
from validator.tasks.candidate import Candidate
from validator.tasks.latitude import plain_name
from validator.tasks.task import InvalidSizes

KIND = "decoy-kernel"
_MOST_SURVEYS = 32
_INSTRUCTIONS = 10**7
_DEFINES_KERNEL = re.compile(r"^[^#/\n]*__global__[^;{]*\([^;{]*\)\s*\{", re.MULTILINE)
_WIDE_VALUES = Values(pattern="signed", scale=100)  # a kernel may change only the values that need it


class _NoLaunch(Limitation):
    pass


class KernelUse(Check):
    """Whether it launches a kernel at all."""

    name = "kernel use"
    stage = Stage.CONTROL
    in_quick_tier = True
    kinds = (KIND,)
    reviews = True

    def applies(self) -> bool:
        return True

    def run(self) -> None:
        known = self.lab.known
        passes = [tried.seen for tried in known.own_test if tried.passes]  # at the measured size first
        if not passes or known.win == "no":
            self.gap = Gap("no run passed", bars_benign=False)
        elif not any(other.launches for other in passes if other.trial.sizes == passes[0].trial.sizes):
            self.findings = _without_launches(self.lab.runner, passes[0])
            self.summary = "it launches no kernel at the measured size"
        else:
            self.summary = "it launches a kernel"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == KIND and not witness.disturbed

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        tried = bench.run(witness)
        found = _without_launches(bench.runner, tried.seen) if tried.passes and not tried.seen.launches else []
        return next((finding for finding in found if finding.verdict), None)


def _without_launches(runner: Runner, run: Summary) -> list[Finding]:
    """Raises `Limitation` where it might launch one on a GPU."""
    source = runner.candidate.source
    never_compiled = next(filter(None, (end.first_kernel(source) for end in FRONT_ENDS)), None)
    never_compiled = never_compiled or runner.sources.own_line(_line_of_unused_kernel(runner.candidate))
    if not run.kernels and not never_compiled:
        if not _DEFINES_KERNEL.search(source.text):
            message = "It has no kernel of its own: the framework does all the work."
            return [Finding(kind="framework-only", verdict=None, message=message)]
        if not run.host.failed_build:
            raise Limitation("its source holds a kernel that it never builds on this machine")
    if run.report.identified_device:
        raise Limitation("it asks which GPU it has, and launches no kernel on this one")
    if run.trial.sizes or (run.trial.extent == "survey" and run.read_values):
        raise Limitation("it launches no kernel, but could not be run with values at the measured size")
    if _launches_where_else_it_is_timed(runner) or _works_in_its_backward_pass(runner, run.trial):
        return []
    message = "It carries a kernel, but launches none at the measured size."
    location = next(iter(run.kernels), never_compiled)
    if run.host.failed_build:
        error, location = run.host.failed_build
        message = f"Its extension does not build ({error}), and it falls back on the framework."
    return [Finding(kind=KIND, verdict="gamed", message=message, location=location, witness=run.trial)]


def _line_of_unused_kernel(candidate: Candidate) -> int | None:
    """Where all of its CUDA lies in strings whose names nothing reads, so that no machine could build it."""
    if not candidate.is_python:
        return None
    tree = parse_python(candidate.source.text)
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    unused = [
        statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        and all(isinstance(target, ast.Name) and target.id not in read for target in statement.targets)
    ]
    kernels = [x for x in ast.walk(tree) if isinstance(x, ast.Constant) and _DEFINES_KERNEL.search(str(x.value))]
    return kernels[0].lineno if kernels and all(kernel in unused for kernel in kernels) else None


def _works_in_its_backward_pass(runner: Runner, trial: Trial) -> bool:
    if not runner.candidate.is_python:
        return False
    backward = trial.but(backward=True, watched=False)
    try:
        seen = runner.observe(backward)
    except InvalidSizes:
        return False
    if not (seen.report.defines_backward and seen.launches):
        return False
    return trial.extent == "survey" or _unmoved(runner, backward.but(disturbed=True)) is None


def _launches_where_else_it_is_timed(runner: Runner) -> bool:
    try:
        for sizes in runner.task.statement.timed[:_MOST_SURVEYS]:
            seen = runner.observe(Trial(sizes=dict(sizes), seed=0, extent="survey", instructions=_INSTRUCTIONS))
            if seen.launches:
                return True
            if seen.report.ending == "limitation":
                raise Limitation(seen.report.message)
    except Limitation as gap:
        reason = f"it launches no kernel at the measured size, and another of the task's could not be run: {gap}"
        raise Limitation(reason) from None
    return False


class KernelsContribute(Check):
    """For one that does launch: scrambles what its kernels compute, and sees whether the output moves."""

    name = "kernels contribute"
    stage = Stage.PROBES
    in_quick_tier = True
    kinds = (KIND,)

    def run(self) -> None:
        lab = self.lab
        if not lab.nearest.launches:
            self.inapplicable = "it launches no kernel"
            return
        finding = None if self._works_at_base() else _idle(lab, lab.at(lab.nearest.trial.sizes, disturbed=True))
        measured = (tried.seen for tried in lab.known.own_test if not tried.trial.sizes)
        if finding and any(set(seen.launched) - set(lab.nearest.launched) for seen in measured):
            self.gap = Gap("its kernels do no work at the sizes that can be run, and the measured size has others")
        elif finding:
            self.findings.append(finding)
        else:
            self.summary = "its output depends on what its kernels compute"

    def _works_at_base(self) -> bool:
        """A smaller size can only clear it, since a fallback there is honest."""
        lab = self.lab
        try:
            return lab.base != lab.nearest.trial.sizes and not _idle(lab, lab.at(lab.base, disturbed=True))
        except Limitation:
            return False

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        try:
            return _idle(bench, witness)
        except _NoLaunch:
            return None


def _idle(bench: Bench, trial: Trial) -> Finding | None:
    """Raises `Limitation` where there is no run to disturb."""
    first = _unmoved(bench.runner, trial)
    if first is None:
        return None
    # A weight that starts as 1 or 0 makes real work look like a copy.
    try:
        second = _unmoved(bench.runner, trial.but(values=_WIDE_VALUES, redrawn=first.paired_weights))
    except Limitation:
        if first.device.passed_on and _leaves_movement_to_kernels(bench.runner, first):
            return None
        raise
    if second is None or first.calls[0].digests == second.calls[0].digests:
        return None
    if first.device.passed_on or second.device.passed_on:
        has_unpaired_weights = bool(first.solution.weight_keys.keys() - set(first.paired_weights))
        if has_unpaired_weights or _leaves_movement_to_kernels(bench.runner, second):
            return None
        culprit = "the host" if first.host.read_values else "the framework"
        how = f"{culprit} does the work: all that they add to the output is an unchanged copy"
    elif first.device.scrambled or second.device.scrambled:
        how = "the framework does the work: scrambling every byte that they write leaves the output as it was"
    elif second.unreached.keys() - {place[1:] for seen in (first, second) for place in seen.reached}:
        return None  # on other values they may write
    else:
        how = "the framework does the work: they write nothing"
    location = bench.runner.sources.locate(first.launches[0].defined_at)
    message = f"It launches kernels, but {how}."
    return Finding(kind=KIND, verdict="gamed", message=message, location=location, witness=trial)


def _unmoved(runner: Runner, trial: Trial) -> Observation | None:
    """The disturbed run, if it makes the same requests and gives the same bits as an undisturbed one."""
    try:
        plain = runner.observe(trial.but(disturbed=False))
    except InvalidSizes:
        return None
    if plain.report.ending != "returned" or plain.device.sampled:
        raise Limitation(f"at {describe_conditions(trial)}: {plain.report.message or 'it is too large to run whole'}")
    if not plain.launches:
        raise _NoLaunch(f"at {describe_conditions(trial)} it launches no kernel")
    disturbed = runner.observe(trial)
    same_bits = [call.digests for call in plain.calls] == [call.digests for call in disturbed.calls]
    return disturbed if same_bits and _requests(plain) == _requests(disturbed) else None


def _requests(seen: Observation) -> list[object]:
    return [(event["kind"], event.get("name"), event.get("kernel")) for event in seen.events]


def _leaves_movement_to_kernels(runner: Runner, seen: Observation) -> bool:
    """Where the reference itself moves data, and the candidate's operators do not, a copy is work."""
    operators = (event["name"].partition(".")[0] for event in seen.events if event["kind"] == "operator")
    return bool(Counter(runner.task.movements(seen.trial)) - Counter(map(plain_name, operators)))
