"""Fills an observation from what the worker and the replay report, in terms of the user's own source lines."""

from __future__ import annotations

from collections import Counter

from validator.engine.observation import Call, Observation, Output, Place, WorkerReport
from validator.engine.sourcemap import SourceMap
from validator.frontends.cuda.hostlines import HostLines
from validator.model import effort
from validator.model.arrays import Array
from validator.model.costmodel import cost_of
from validator.model.records import Replayed
from validator.model.report import Location
from validator.ptxsim.memory import Bytes
from validator.ptxsim.results import Lines
from validator.tasks.task import Task

_SMALL_UPLOAD = 512  # bytes


class Reader:
    def __init__(self, task: Task, sources: SourceMap) -> None:
        self.task, self.sources = task, sources
        self.host_lines = HostLines(task.budget)
        self.resources: dict[str, tuple[int, int]] = {}  # by kernel: registers, and spilled bytes

    def read_worker(self, seen: Observation, report: WorkerReport) -> None:
        seen.report = report
        seen.location = self.sources.own_line(seen.report.line)
        branches = {*report.python_branches, *self.host_lines.branches(report.native_branches)}
        places = {line: self.sources.locate([line]) for line in {line for line, _ in branches}}
        seen.reached = {("", place.file, place.line): place for place in places.values() if place}
        located = ((places.get(line), offset) for line, offset in branches)
        seen.host_branches = {(place.file, place.line, offset): place for place, offset in located if place}
        seen.incidents = list(seen.report.incidents)
        theirs, ours = Counter(seen.report.weight_keys), Counter(seen.solution.weight_keys.values())
        seen.paired_weights = [
            name
            for name, key in seen.solution.weight_keys.items()
            if self.task.binds_function or theirs[key] == ours[key]
        ]

    def read_replay(self, seen: Observation, replayed: Replayed, blobs: list[Bytes]) -> None:
        trace = seen.recording
        assert trace
        self.resources |= replayed.resources
        seen.launches, seen.operators, seen.overrun = replayed.launches, replayed.operators, replayed.overrun
        seen.kernels = [place for lines in replayed.kernels if (place := self.sources.locate(lines))]
        seen.reached |= self._places(replayed.reached)
        seen.not_ruled_out = self._places(replayed.not_ruled_out)
        seen.incidents += replayed.incidents
        seen.stream_races, seen.garbage_matters = replayed.stream_races, replayed.garbage_matters
        seen.streams = len({event["stream"] for event in trace.events if event["kind"] in ("launch", "operator")})
        seen.uploads = [blob.tobytes() for blob in trace.blobs if blob.size <= _SMALL_UPLOAD]
        seen.modules = [event["ptx"] for event in trace.events if event["kind"] == "module"]
        self._account(seen, replayed, len(trace.events))
        self._outputs(seen, replayed, blobs)

    def _outputs(self, seen: Observation, replayed: Replayed, blobs: list[Bytes]) -> None:
        for call, wanted in zip(replayed.outputs, seen.solution.outputs, strict=False):
            stored = [None if out.written_blob is None else blobs[out.written_blob].view(bool) for out in call]
            arrays = [Array.from_plain(out.tensor, blobs) for out in call]
            if len(arrays) == len(wanted):
                shaped = [self.task.profile.as_compared(*pair) for pair in zip(arrays, wanted, strict=True)]
                stored = [
                    mask if new.size == old.size else None
                    for mask, new, old in zip(stored, shaped, arrays, strict=True)
                ]
                arrays = shaped
            seen.outputs.append(list(map(Output, arrays, call, stored)))

    def _account(self, seen: Observation, replayed: Replayed, events: int) -> None:
        """Coverage, the modelled cost on a GPU, and the effort here."""
        unreached = (self.sources.locate(lines) for lines in replayed.unreached)
        seen.unreached = {(place.file, place.line): place for place in unreached if place}
        seen.branches = {(kernel, number) for kernel, numbers in replayed.branches.items() for number in numbers}
        seen.widths, seen.scrambled = replayed.widths, replayed.scrambled
        seen.narrow_operator = replayed.narrow_operator
        seen.narrow = [place for lines in sorted(replayed.narrow_lines) if (place := self.sources.locate(lines))]
        instructions: Counter[int] = Counter()
        for launch in replayed.launches:
            instructions[launch.call] += launch.result.instructions
        made = zip(seen.solution.problem.body["calls"], replayed.framework[1:], replayed.outputs, strict=False)
        seen.calls = [
            Call(
                call["step"],
                instructions[number],
                work,
                tuple(y.digest for y in outputs),
                tuple(y.allocation for y in outputs),
            )
            for number, (call, work, outputs) in enumerate(made, 1)
        ]
        if seen.trial.metered and seen.report.ending == "returned":
            launches = [launch for launch in replayed.launches if launch.call and not launch.refusal]
            seen.cost = cost_of(launches, replayed.framework[1:], self.resources)
        computed = [] if seen.trial.extent == "survey" else replayed.framework
        moved = sum(blob.size for blob in seen.solution.problem.blobs) + sum(work.bytes for work in computed) / 4
        self.task.effort += effort.of_candidate(seen.instructions, sum(w.operations for w in computed), moved, events)

    def _places(self, by_kernel: dict[str, set[Lines]]) -> dict[Place, Location]:
        located = ((kernel, self.sources.locate(lines)) for kernel, reached in by_kernel.items() for lines in reached)
        return {(kernel, place.file, place.line): place for kernel, place in located if place}
