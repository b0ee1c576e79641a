"""Proves a Metal kernel equal to its baseline. Its task keeps the reference to itself."""

from __future__ import annotations

import contextlib
import math
import re
import time
from typing import Any

from validator.engine.check import Stage
from validator.engine.metal.lab import MetalCheck, MetalLab
from validator.engine.metal.runner import MetalRunner
from validator.equivalence.check import HARMLESS, OVER_THE_REALS, lines_of, obstacle_among, undecided
from validator.equivalence.client import Prover
from validator.model import trace
from validator.model.errors import Limitation
from validator.model.report import CheckResult, Finding, Proof
from validator.model.trial import Trial
from validator.ptxsim.abi import FIRST_ALLOCATION

_COMFORTABLE = 100_000  # instructions
_MOST_INSTRUCTIONS = 5_000_000
_MOST_IN_A_ROW = 8_000  # of one thread in each dispatch; the reduction takes all threads at once
_KERNEL = re.compile(r"(\w+)\(const kv_dispatch kv_\)")
_POINTER = re.compile(r"([^;{*&]*)\*[^;=]*= kv_buffer<decltype\(\w+\)>\(kv_, \W*(\d+)")
_SCALAR = re.compile(r"\b(?:packed_|atomic_)?u?(float|half|char|short|int|long)\d*(?:_t)?\b")
_TYPES = {"float": "float32", "half": "float16", "char": "int8", "short": "int16", "int": "int32", "long": "int64"}
_ASSUMPTION = "Every buffer that the baseline may write is compared, after the task's first command buffer."


class MetalEquivalence(MetalCheck):
    name = "equivalence"
    stage = Stage.AIMED

    def __init__(self, lab: MetalLab) -> None:
        super().__init__(lab)
        self._proof: Proof | None = None

    def run(self) -> None:
        lab = self.lab
        if lab.baseline is None or obstacle_among(lab.known.accusations):
            return
        started = time.monotonic()
        with contextlib.closing(Prover(lab.suite.budget, lab.seed, (None, None))) as prover:
            try:
                self._proof = self._decide(prover, lab.baseline)
            except Limitation as gap:
                self._proof = undecided(str(gap), gap.location).proof
        self._proof.against = "baseline"
        self._proof.seconds = round(time.monotonic() - started, 2)

    def proofs(self, findings: list[Finding]) -> list[Proof]:
        own = undecided("a Metal task keeps its reference to itself").proof
        return [own, self._proof] if self._proof and not obstacle_among(findings) else [own]

    def results(self) -> list[CheckResult]:
        return []

    def _decide(self, prover: Prover, baseline: MetalRunner) -> Proof:
        lab = self.lab
        proof = Proof(outcome="proved", assumptions=[OVER_THE_REALS, _ASSUMPTION])
        measured = [tried.seen for tried in lab.right if tried.trial.configuration in lab.suite.spec.measured]
        missing = {line: place for seen in measured for line, place in lines_of(seen).items()}
        for base in lab.bases:
            usual = lab.run(self._reduced(base))
            if not lines_of(usual.seen).keys() & missing.keys():
                continue
            trial = usual.trial.but(proof_build=True)  # the reduction follows rolled loops more cheaply
            self._require_reducible(trial, baseline)
            theirs, ours = (_recording(runner, baseline, trial) for runner in (baseline, lab.runner))
            answer = prover.decide(trial, [_declarations(theirs), theirs, ours])
            if answer.outcome != "proved":
                reason = answer.reason or "the two were not shown to leave the same values in every buffer"
                raise Limitation(reason, lab.runner.sources.locate(answer.lines))
            proof.sizes.append(lab.suite.sizes(trial))
            proof.methods = sorted({*proof.methods, *answer.methods})
            proof.assumptions = list(dict.fromkeys(proof.assumptions + answer.assumptions))
            proof.snaps |= answer.snaps
            missing = {line: place for line, place in missing.items() if line not in lines_of(usual.seen)}
        if missing or not proof.sizes:
            place = next(iter(missing.values()), None)
            raise Limitation("no size that is small enough to reduce runs this line", place)
        return proof

    def _reduced(self, base: Trial) -> Trial:
        lab = self.lab
        trial = base
        while lab.runner.run(trial).instructions > _COMFORTABLE:
            half = lab.suite.halved(trial)
            if half == trial or not lab.is_fair(half) or not lab.run(half).passes:
                break
            trial = half
        return trial

    def _require_reducible(self, trial: Trial, baseline: MetalRunner) -> None:
        lab = self.lab
        for runner in (lab.runner, baseline):
            ran = runner.run(trial)
            serial = sum(x.result.instructions / x.shape.blocks / math.prod(x.shape.block) for x in ran.launches)
            if ran.instructions > _MOST_INSTRUCTIONS or serial > _MOST_IN_A_ROW:
                raise Limitation("no size that the task accepts is small enough to reduce")
        watched = trial.but(races=True)
        if not (lab.run(watched).passes and lab.is_fair(trial)):
            raise Limitation("the build for proofs gives another output than the usual one")
        launches = [*lab.runner.run(watched).launches, *baseline.run(watched).launches]
        if any(conflict.hazard not in HARMLESS for launch in launches for conflict in launch.result.conflicts):
            raise Limitation("it has unordered accesses, so one schedule does not stand for all")


def _pointers(cuda: str) -> dict[tuple[str, int], tuple[str, bool]]:
    """By kernel and index: the type of a buffer's elements, and whether the kernel may write them."""
    _, *parts = _KERNEL.split(cuda)
    found = {}
    for kernel, body in zip(parts[::2], parts[1::2], strict=True):
        for declaration, index in _POINTER.findall(body):
            scalar = _SCALAR.search(declaration)
            if scalar is None:
                raise Limitation(f"the type of the baseline's buffer({index}) is not a plain number or vector")
            found[kernel, int(index)] = _TYPES[scalar[1]], "const" not in declaration.split()
    return found


def _recording(runner: MetalRunner, baseline: MetalRunner, trial: Trial) -> trace.Recording:
    """The task's buffers are the inputs, with the types that the baseline gives them."""
    ptx = runner.ptx(rolled=True)
    plan, buffers = runner.suite.plan(ptx, trial)
    pointers = _pointers(baseline.built["cuda"])
    bound = [
        (number, *pointers[kernel, index]) for kernel, index, number in plan.bindings if (kernel, index) in pointers
    ]
    types = {number: dtype for number, dtype, _ in bound}
    inputs = []
    for number, data in enumerate(buffers):
        dtype = types.get(number, "uint8")
        elements = data.size * 8 // int(re.sub(r"\D", "", dtype))
        tensor = {"$": "tensor", "dtype": dtype, "shape": [elements], "stride": [1], "blob": number}
        inputs.append(trace.Input(name=f"buffer {number}", tensor=tensor))
    written = sorted({number for number, _, is_written in bound if is_written})
    outputs = [_handle(number, inputs[number].tensor) for number in written]
    events = [*inputs, trace.LoadModule(ptx=ptx), trace.Call(), *plan.launches, trace.Return(outputs=outputs)]
    return trace.Recording([event.model_dump(mode="json") for event in events], buffers, [])


def _handle(number: int, tensor: dict[str, Any]) -> dict[str, Any]:
    layout = {key: tensor[key] for key in ("dtype", "shape", "stride")}
    return {"$": "buffer", "allocation": FIRST_ALLOCATION + number, "offset": 0, **layout}


def _declarations(recording: trace.Recording) -> trace.Recording:
    """In a reference's place. A buffer that no kernel takes as an array is a parameter, and keeps its value."""
    inputs = [event for event in recording.events if event["kind"] == "input"]
    declared = [
        trace.Declare(name=event["name"], tensor=_handle(number, event["tensor"]), is_input=True).model_dump()
        for number, event in enumerate(inputs)
        if event["tensor"]["dtype"] != "uint8"
    ]
    return trace.Recording([*inputs, *declared, trace.Call().model_dump()], recording.task_blobs, [])
