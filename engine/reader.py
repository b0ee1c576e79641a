"""Fills an observation from the device's record, in terms of the user's own source lines."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from validator.engine.folding import as_wanted
from validator.engine.observation import Call, Observation, Output, Place
from validator.engine.requests import requests_of
from validator.engine.sourcemap import SourceMap
from validator.model import effort
from validator.model.arrays import Array
from validator.model.cost.work import cost_of
from validator.model.records import OutputRecord
from validator.model.report import Location
from validator.ptxsim.memory import Bytes
from validator.ptxsim.results import Lines
from validator.tasks.task import Outline, Task


def read(seen: Observation, blobs: list[Bytes], task: Task, sources: SourceMap) -> None:
    """`blobs` are those of `seen.device`."""
    _read_coverage(seen, sources)
    _read_calls(seen, task)
    for call, wanted in zip(seen.device.outputs, seen.solution.outputs, strict=False):
        outputs = [_output(record, blobs) for record in call]
        if (folding := seen.trial.folding) and len(outputs) == len(wanted):
            pairs = zip(outputs, wanted, strict=True)
            outputs = [as_wanted(output, _highest(output, blobs), array, folding) for output, array in pairs]
        for output, array in zip(outputs, wanted, strict=True) if len(outputs) == len(wanted) else ():
            compared = task.profile.as_compared(output.array, array)
            if compared.size != output.array.size:
                output.stored = None
            output.array = compared
        seen.outputs.append(outputs)
    draws_its_own = seen.trial.is_compact and not (task.profile.copies_weights or task.binds_function)
    seen.draws_weights_otherwise = draws_its_own and seen.report.compact_draws != seen.solution.compact_draws
    theirs = Counter(seen.device.weight_keys)
    ours = Counter(seen.solution.weight_keys.values())
    seen.paired_weights = [
        name for name, key in seen.solution.weight_keys.items() if task.binds_function or theirs[key] == ours[key]
    ]


def effort_of(seen: Observation, outline: Outline | None) -> float:
    computed = [] if seen.trial.extent == "survey" else seen.device.framework
    moved = sum(blob.size for blob in seen.solution.problem.blobs) + sum(work.bytes for work in computed) / 4
    operations = sum(work.operations for work in computed)
    share = outline.share_run(seen.trial) if outline else 1
    return effort.of_candidate(seen.instructions, share * operations, share * moved, len(seen.events))


def _output(record: OutputRecord, blobs: list[Bytes]) -> Output:
    stored = None if record.written_blob is None else blobs[record.written_blob].view(bool)
    return Output(Array.from_plain(record.tensor, blobs), record, stored)


def _highest(output: Output, blobs: list[Bytes]) -> Array | None:
    blob = output.record.highest_blob
    return None if blob is None else replace(output.array, data=blobs[blob])


def _read_coverage(seen: Observation, sources: SourceMap) -> None:
    device = seen.device

    def located(chains: list[Lines] | set[Lines]) -> list[Location]:
        return [place for lines in chains if (place := sources.locate(lines))]

    def by_kernel(reached: dict[str, set[Lines]]) -> dict[Place, Location]:
        return {(kernel, at.file, at.line): at for kernel, chains in reached.items() for at in located(sorted(chains))}

    seen.kernels = located(device.kernels)
    seen.reached = {("", at.file, at.line): at for at in seen.host.branches.values()} | by_kernel(device.reached)
    seen.not_ruled_out = by_kernel(device.not_ruled_out)
    seen.unreached = {(at.file, at.line): at for at in located(device.unreached)}
    seen.narrow = located(sorted(device.narrow_lines))


def _read_calls(seen: Observation, task: Task) -> None:
    device = seen.device
    instructions: Counter[int] = Counter()
    launches = Counter(launch.call for launch in device.launches if not launch.refusal)
    for launch in device.launches:
        instructions[launch.call] += launch.result.instructions
    made = zip(seen.solution.problem.body["calls"], device.framework[1:], device.outputs, strict=False)
    if seen.trial.steps and seen.recording:
        seen.requests = tuple(requests_of(seen.recording))
    place = 0  # among the requests
    for number, (call, work, outputs) in enumerate(made, 1):
        digests = tuple(output.digest for output in outputs)
        allocations = tuple(output.allocation for output in outputs)
        request = seen.requests[place] if place < len(seen.requests) else 0
        seen.calls.append(
            Call(call["step"], instructions[number], work, digests, allocations, launches[number], request)
        )
        place += 1 + call["repeats"]
    if seen.trial.metered and seen.calls and seen.report.ending == "returned":
        first = 1 + sum(call.step < seen.calls[-1].step for call in seen.calls)  # a pass may make several calls
        timed = [launch for launch in device.launches if launch.call >= first and not launch.refusal]
        seen.cost = cost_of(task.profile.gpu_for(seen.trial), timed, device.framework[first:], device.resources)
