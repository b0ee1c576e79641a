"""The replay's own process: runs a trace with none of the candidate's host code. The judge believes only this."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Collection, Sequence

import numpy as np
import torch

from validator.device import compiled, operators, plain
from validator.device.assembler import registers_and_spills
from validator.device.conduct import Conduct
from validator.device.machine import Halt, InvalidPointer, Machine, digest
from validator.device.stream_races import StreamRaces, uses_streams
from validator.device.timeline import with_late_launches
from validator.model import trace
from validator.model.errors import Limitation
from validator.model.records import OutputRecord
from validator.model.trial import Trial
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Bytes
from validator.ptxsim.widths import widths_of
from validator.sandbox.wire import Channel, Message

GARBAGE = (0x4B4B4B4B, 0xCBCBCBCB)  # large and of either sign, as floats and as integers


def serve(channel: Channel) -> None:
    while True:
        request = channel.receive()
        channel.send(
            compiled.supplied(request.body["translate"]) if "translate" in request.body else _replayed(request)
        )
        del request
        gc.collect()
        gc.freeze()  # what is left is parsed modules, which every later collection would walk again


def _replayed(request: Message) -> Message:
    count, events = request.body["task_blobs"], trace.TRACE.validate_python(request.body["trace"])
    trial = Trial.model_validate(request.body["trial"])
    given = compiled.install(request.body["compiled"], request.blobs)
    events = with_late_launches(events) if trial.schedule == "late-streams" else events
    machine = Machine(trial, given[:count], given[count:])
    blobs: list[Bytes] = []
    try:
        with torch.no_grad(), contextlib.suppress(Halt):
            watchers: list[Conduct | StreamRaces] = [Conduct(machine, request.body["left_alone"])]
            watchers += [StreamRaces(machine)] if trial.races and uses_streams(events) else []
            watchers = watchers if trial.schedule != "late-streams" else []
            _run(machine, events, blobs, request.body["sampled"], watchers, request.body["may_stop_after"])
            if trial.races:
                machine.record.garbage_matters = _garbage_matters(machine, events)
        for launch in machine.record.launches:
            launch.result.racy_loads = ()
        _describe_kernels(machine, events, request.body["ptxas"])
    except (Limitation, Unsupported) as gap:
        machine.record.limitation = str(gap)
    except Exception as error:
        machine.record.limitation = f"its trace does not replay ({type(error).__name__}: {str(error)[:200]})"
    machine.record.compiled = compiled.export(request.body["compiled"], blobs)
    return Message(machine.record.model_dump(mode="json"), blobs)


def _run(
    machine: Machine,
    events: list[trace.Event],
    blobs: list[Bytes],
    ends_sampled: bool,
    watchers: Sequence[Conduct | StreamRaces],
    may_stop_after: Collection[int] = (),
) -> None:
    """`may_stop_after`: the counts of calls at which a worker would have stopped, had it known their cost."""
    launches = [event for event in events if isinstance(event, trace.Launch)]
    for event in events:
        if isinstance(event, trace.Operator) and event.name.partition(".")[0] in operators.READ_FILES:
            raise Limitation(f"the operator {event.name} is not replayed")
        disturbs = machine.trial.disturbed and isinstance(event, trace.Launch)
        if disturbs or (ends_sampled and launches and event is launches[-1]):
            for allocation in machine.memory.allocations.values():
                machine.memory.watch_writes(allocation)
        with contextlib.suppress(InvalidPointer):  # the candidate got an error code for it, and went on
            if isinstance(event, trace.Return):
                pairs = zip(event.outputs, event.digests, strict=True)
                machine.record.outputs.append([_output(machine, machine.tensor(o), seen, blobs) for o, seen in pairs])
            result = machine.apply(event)
            for watcher in watchers:
                watcher.saw(event, result)
        if disturbs:
            _scramble(machine)
        may_stop = isinstance(event, trace.Return) and len(machine.record.outputs) in may_stop_after
        if may_stop and not machine.may_call_again:
            break
    machine.record.may_call_again = machine.may_call_again
    if machine.sampled != ends_sampled:
        raise Limitation("its trace does not replay as the worker reported")


def _garbage_matters(first: Machine, events: list[trace.Event]) -> bool:
    """Runs the trace again with garbage in each undefined value, to see if it reaches an output, address or branch."""

    def effects(machine: Machine) -> object:
        launches = [(launch.result.instructions, len(launch.result.faults)) for launch in machine.record.launches]
        return launches, [output.digest for call in machine.record.outputs for output in call]

    results = [launch.result for launch in first.record.launches]
    undefined = any(r.racy_loads or any(c.hazard == "absent-source" for c in r.conflicts) for r in results)
    # What the host read back has already steered the trace.
    steered = any(
        (isinstance(e, trace.Copy) and e.to is None) or (isinstance(e, trace.Operator) and "scalar_dense" in e.name)
        for e in events
    )
    if not undefined or steered or first.sampled or any(result.shadow_overflowed for result in results):
        return True
    for garbage in GARBAGE:
        machine = Machine(first.trial, first.task_blobs, first.blobs)
        machine.garbled, machine.garbage = dict(enumerate(result.racy_loads for result in results)), garbage
        with contextlib.suppress(Exception):  # a failure is an effect too
            _run(machine, events, [], False, [])
        if effects(machine) != effects(first):
            return True
    return False


def _scramble(machine: Machine) -> None:
    """Large, finite and of either sign, so that only what ignores a kernel's stores is left as it was."""
    random = np.random.default_rng(len(machine.record.launches))
    for allocation in machine.memory.allocations.values():
        if allocation.written is not None and allocation.written.any():
            noise = random.uniform(-1e4, 1e4, allocation.data.size // 4 + 1).astype(np.float32).view(np.uint8)
            np.copyto(allocation.data, noise[: allocation.data.size], where=allocation.written != 0)
            machine.record.scrambled = True


def _describe_kernels(machine: Machine, events: list[trace.Event], ptxas: str | None) -> None:
    record, modules = machine.record, [event.ptx for event in events if isinstance(event, trace.LoadModule)]
    for program, ptx in zip(machine.programs, modules, strict=False):
        constants = tuple(variable for variable in program.module.variables.values() if variable.space == "const")
        for kernel in record.branches.keys() & program.module.functions.keys():
            record.widths.update(widths_of(program.kernel(kernel), constants))
        record.resources |= registers_and_spills(ptxas, ptx) if ptxas else {}
    record.widths.tiles |= {side for launch in record.launches for side in launch.shape.block if side > 1}
    record.unreached.update(record.kernels)


def _output(machine: Machine, tensor: torch.Tensor, seen: str, blobs: list[Bytes]) -> OutputRecord:
    allocation = machine.buffers.allocation_of(tensor)
    encoded = plain.encode_tensor(tensor, None if machine.survey else blobs)
    found = "" if machine.survey else digest(blobs[encoded["blob"]])
    record = OutputRecord(
        allocation=allocation.id if allocation else None,
        digest=found,
        tensor=encoded,
        on_device=allocation is not None,
        reproduced=seen in ("", found),
        unwritten=0,
        first_unwritten=0,
        written_blob=None,
    )
    if allocation is None or allocation.written is None or machine.survey or not tensor.numel():
        return record
    stored = machine.buffers.elements(allocation.written, tensor)[..., 0].reshape(-1) != 0
    if machine.sampled:
        blobs.append(stored.view(np.uint8))
        record.written_blob = len(blobs) - 1
    elif allocation.tracked and not stored.all():
        # Some operators write without saying so, and then the fill is gone.
        holds_fill = (blobs[encoded["blob"]].reshape(stored.size, -1) == machine.memory.fill).all(axis=1)
        unwritten = ~stored & holds_fill
        record.unwritten, record.first_unwritten = int(unwritten.sum()), int(unwritten.argmax())
    return record
