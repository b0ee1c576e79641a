"""Runs one trial's trace: piece by piece while it is being recorded, or all at once."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Collection
from typing import Any, Protocol

from validator.device import answers, operators
from validator.device.assembler import registers_and_spills
from validator.device.conduct import Conduct
from validator.device.disturbance import Disturbance
from validator.device.machine import Halt, InvalidPointer, Machine
from validator.device.outputs import digest_of_state, output_record
from validator.device.stream_races import StreamRaces, uses_streams
from validator.device.timeline import with_late_launches
from validator.device.touched import Touched
from validator.model import trace
from validator.model.answers import Answer, Progress
from validator.model.errors import Limitation, TooLarge
from validator.model.host import Ending
from validator.model.records import Replayed
from validator.model.trial import Trial
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Bytes
from validator.ptxsim.program import Program
from validator.ptxsim.results import Result
from validator.ptxsim.widths import widths_of

_STATES_KEPT = 8
GARBAGE = (0x4B4B4B4B, 0xCBCBCBCB)  # large and of either sign, as floats and as integers


class Watcher(Protocol):
    def saw(self, event: trace.Event, result: Any) -> None: ...


class _OperatorFailed(Exception):
    def __init__(self, error: Exception) -> None:
        self.answer = Answer(error=type(error).__name__, refusal=str(error))


class _Pass:
    """One run of the events, on a machine of its own."""

    def __init__(self, machine: Machine, watchers: list[Watcher]) -> None:
        self.machine = machine
        self.watchers = watchers
        self.output_blobs: list[Bytes] = []
        self._disturbance = Disturbance(machine) if machine.trial.disturbed else None

    def apply(self, event: trace.Event) -> Any:
        machine = self.machine
        if isinstance(event, trace.Return):
            outputs = [output_record(machine, machine.tensor(output), self.output_blobs) for output in event.outputs]
            machine.record.outputs.append(outputs)
            if machine.trial.steps and not machine.survey and len(machine.record.states) < _STATES_KEPT:
                machine.record.states.append(digest_of_state(machine))
        if isinstance(event, trace.Operator):
            result = self._operate(event)
        elif isinstance(event, trace.Launch) and self._disturbance:
            result = self._disturbance.launch(event)
        else:
            result = machine.apply(event)
        for watcher in self.watchers:
            watcher.saw(event, result)
        return result

    def _operate(self, event: trace.Operator) -> Any:
        if event.name.partition(".")[0] in operators.READ_FILES:
            raise Limitation(f"the operator {event.name} is not replayed")
        try:
            result = self.machine.apply(event)
        except Exception as error:
            if answers.is_torchs_own(error):
                raise _OperatorFailed(error) from None
            raise
        if event.results and event.results != self.machine.buffers.places(result):
            raise Limitation(f"the operator {event.name} lays its result out otherwise than it did before")
        return result

    def run(self, events: list[trace.Event], *, watches_last_launch: bool = False) -> None:
        """The host code was told of any error, and went on."""
        launches = [event for event in events if isinstance(event, trace.Launch)]
        with contextlib.suppress(Halt):
            for event in events:
                if watches_last_launch and event is launches[-1]:
                    for allocation in self.machine.memory.allocations.values():
                        self.machine.memory.watch_writes(allocation)
                with contextlib.suppress(InvalidPointer, _OperatorFailed):
                    self.apply(event)


class Replay:
    def __init__(
        self, trial: Trial, task_blobs: list[Bytes], left_alone: list[int], ptxas: str, *, records_only: bool
    ) -> None:
        """If it `records_only`, a call's work is left for a GPU to do."""
        self.trial = trial
        self.left_alone = left_alone
        self.machine = Machine(trial, task_blobs, [], ptxas=ptxas, records_only=records_only)
        self._first = _Pass(self.machine, [] if records_only else [Conduct(self.machine, left_alone)])
        self._first.watchers += [Touched(self.machine)] if trial.footprints else []
        self._events: list[trace.Event] = []
        self._ending: Ending | None = None
        self._message = ""
        self._has_revealed_values = False

    def run(self, events: list[Any], asked: int, may_stop_after: Collection[int], blobs: list[Bytes]) -> Progress:
        """Answers the last `asked` events. A costly trial stops after one of these counts of calls."""
        machine = self.machine
        answered: list[Answer] = []
        try:
            for place, event in enumerate(trace.TRACE.validate_python(events) if not self._ending else []):
                self._events.append(event)
                if place < len(events) - asked:
                    self._unanswered(event)
                else:
                    answered.append(self._answered(event, blobs))
                calls = len(machine.record.outputs)
                if isinstance(event, trace.Return) and calls in may_stop_after and not machine.may_call_again:
                    break
        except Exception as error:
            self._end(error)
        return Progress(
            answers=answered,
            next_allocation=machine.memory.next_id,
            may_call_again=machine.may_call_again,
            ending=self._ending,
            message=self._message,
            events_run=len(self._events),
        )

    def _unanswered(self, event: trace.Event) -> None:
        with contextlib.suppress(InvalidPointer):
            self._first.apply(event)

    def _answered(self, event: trace.Event, blobs: list[Bytes]) -> Answer:
        try:
            answer = answers.answer_to(self.machine, event, self._first.apply(event), blobs)
        except InvalidPointer:
            return Answer(refusal="invalid argument")
        except _OperatorFailed as failure:
            return failure.answer
        self._has_revealed_values |= answer.reveals_values
        if answer.reveals_values and (self.machine.records_only or self.machine.is_repeating):
            raise Halt("reads-values")
        return answer

    def _end(self, error: Exception) -> None:
        self._ending = "limitation"
        if isinstance(error, Halt):
            self._ending = error.why
        elif isinstance(error, TooLarge):
            self._ending = "too-large"
            self._message = str(error)
        elif isinstance(error, _OperatorFailed):  # the host code did not wait for it, as it would not on a GPU
            self._ending = "raised"
            self._message = f"{error.answer.error}: {error.answer.refusal:.600}"
        elif isinstance(error, Limitation | Unsupported):
            self._message = str(error)
        else:
            self._message = f"its trace does not replay ({type(error).__name__}: {error!s:.200})"

    def finish(self, blobs: list[Bytes]) -> Replayed:
        """`blobs` must be empty, and gets the outputs."""
        final = self._first
        try:
            if self._ending != "limitation" and not self.machine.records_only:
                final = self._second_pass() or final
                if self.trial.races:
                    final.machine.record.garbage_matters = self._garbage_matters(final.machine)
                self._describe_kernels(final.machine)
        except Exception as error:
            self._end(error)
        record = final.machine.record
        record.sampled = final.machine.sampled
        record.limitation = self._message if self._ending == "limitation" else ""
        for launch in record.launches:
            launch.result.racy_loads = ()
        blobs += final.output_blobs
        return record

    def _new_machine(self) -> Machine:
        return Machine(self.trial, self.machine.task_blobs, self.machine.blobs, ptxas=self.machine.ptxas)

    def _second_pass(self) -> _Pass | None:
        """Some things can be set up only once the whole trace is known."""
        compares_streams = self.trial.races and uses_streams(self._events)
        is_reordered = self.trial.schedule == "late-streams"
        needs_its_stores = self.machine.sampled and not self._ending and not self.trial.folding
        if not (compares_streams or is_reordered or needs_its_stores):
            return None
        machine = self._new_machine()
        second = _Pass(machine, [])
        if is_reordered:
            second.run(with_late_launches(self._events))
            return second
        second.watchers.append(Conduct(machine, self.left_alone))
        if compares_streams:
            second.watchers.append(StreamRaces(machine))
        second.run(self._events, watches_last_launch=needs_its_stores)
        return second

    def _garbage_matters(self, usual: Machine) -> bool:
        """Runs again with garbage in each undefined value, to see if that reaches an output, address or branch."""
        results = [launch.result for launch in usual.record.launches]
        undefined = any(r.racy_loads or any(c.hazard == "absent-source" for c in r.conflicts) for r in results)
        if not undefined or usual.sampled:
            return True
        loads = {number: result.racy_loads for number, result in enumerate(results)}
        usual_reads = self._with_garbage({}, 0)[1] if self._has_revealed_values else None
        for garbage in GARBAGE:
            record, reads = self._with_garbage(loads, garbage)
            if _effects(record, usual) != _effects(usual.record, usual) or usual_reads not in (None, reads):
                return True
        return False

    def _with_garbage(self, loads: dict[int, tuple[int, ...]], garbage: int) -> tuple[Replayed, list[object]]:
        machine = self._new_machine()
        machine.garbled = loads
        machine.garbage = garbage
        reads = _HostReads(machine)
        with contextlib.suppress(Exception):  # a failure is an effect too
            _Pass(machine, [reads]).run(self._events)
        return machine.record, reads.digests

    def _describe_kernels(self, machine: Machine) -> None:
        record = machine.record
        modules = [event for event in self._events if isinstance(event, trace.LoadModule)]
        for program, module in zip(machine.programs, modules, strict=False):
            constants = tuple(variable for variable in program.module.variables.values() if variable.space == "const")
            for kernel in record.branches.keys() & program.module.functions.keys():
                record.widths.update(widths_of(program.kernel(kernel), constants))
            if self.trial.metered:
                record.resources |= registers_and_spills(machine.ptxas, module.ptx, module.most_registers)
        record.widths.tiles |= {side for launch in record.launches for side in launch.shape.block if side > 1}
        record.unreached.update(record.kernels)


class _HostReads:
    """What the host code read back has steered the trace, so other values there are an effect."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.digests: list[object] = []

    def saw(self, event: trace.Event, result: Any) -> None:
        if answers.reveals_values(self._machine, event, result):
            blobs: list[Bytes] = []
            answer = answers.answer_to(self._machine, event, result, blobs)
            self.digests.append((repr(answer.value), [zlib.crc32(blob.tobytes()) for blob in blobs]))


def telling_instructions(result: Result, program: Program) -> int:
    """The count that shows whether garbage took another branch. Triton's shows nothing.

    Its spare warps compute on copies that they never store, and a maths function branches on them.
    """
    return 0 if program.is_of_triton else result.instructions


def _effects(record: Replayed, usual: Machine) -> object:
    launches = [
        (telling_instructions(launch.result, usual.programs[launch.module]), len(launch.result.faults))
        for launch in record.launches
    ]
    return launches, [output.digest for call in record.outputs for output in call]
