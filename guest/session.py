"""One trial in the worker: records the trace, runs it as it goes, and ends the process."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from validator.device import compiled, operators, plain
from validator.device.machine import Halt, InvalidPointer, Machine
from validator.device.modes import unintercepted
from validator.engine.observation import Ending, WorkerReport
from validator.guest.coverage import HostCoverage
from validator.guest.graphs import Graph
from validator.guest.waiting import wait_until
from validator.model import trace
from validator.model.errors import Limitation
from validator.model.incidents import Incident
from validator.model.trial import Trial
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.jit.stored import Variant
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Bytes
from validator.ptxsim.syntax import SourceLine, Variable, pack
from validator.sandbox.build_request import BuildRequest, BuildResult
from validator.sandbox.usercode import current_line
from validator.sandbox.wire import Channel, Message

_HOLD_SECONDS = 0.3


class _ThreadState(threading.local):
    stream = 0


class Session:
    def __init__(self, channel: Channel, trial: Trial, path: str, task_blobs: list[Bytes], arch: int) -> None:
        self.channel, self.path, self.arch = channel, path, arch
        self.capture: Graph | None = None
        self._builds: dict[str, Message] = {}
        self.machine = Machine(trial, task_blobs, [])
        self.events: list[trace.Event] = []
        self.coverage = HostCoverage(path)
        self.thread = _ThreadState()
        self.lock = threading.RLock()
        self.read_values = False  # host code saw tensor values, so they may have steered it
        self.identified_device = False
        self.account: dict[str, Any] = {}  # further fields of its report
        self.incidents: list[Incident] = []
        self.last_looks: list[Callable[[], Iterable[Incident]]] = []  # made as the trial ends, however it ends
        self.returned: threading.Event | None = None  # of the first call, once that has begun
        self._harness_thread, self._held = threading.get_ident(), False
        self._handles = 16  # the CUDA runtime gives small stream handles meanings of their own

    def reads_values(self) -> None:
        if self.machine.deferred:
            self.finish("reads-values")
        self.read_values = True

    def handle(self) -> int:
        self._handles += 1
        return self._handles

    def on_device(self, tensor: torch.Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            return self.machine.buffers.allocation_of(tensor) is not None

    def address(self, tensor: torch.Tensor) -> int | None:
        with torch._C.DisableTorchFunction():
            allocation = self.machine.buffers.allocation_of(tensor)
            return allocation.address + int(tensor.storage_offset()) * tensor.element_size() if allocation else None

    def encode(self, tensor: torch.Tensor) -> dict[str, Any]:
        machine = self.machine
        if allocation := machine.buffers.allocation_of(tensor):
            return machine.buffers.reference(tensor, allocation)
        keeps_values = not machine.survey or tensor.numel() <= operators.SMALL_ELEMENTS
        return plain.encode_tensor(tensor, machine.blobs if keeps_values else None)

    @contextmanager
    def device_work(self) -> Iterator[None]:
        """What the product cannot do ends the trial here, where no `except` of the candidate's can hide it."""
        if self.returned and threading.get_ident() != self._harness_thread:
            self._hold(self.returned)
        with self.lock, unintercepted():
            try:
                if len(self.events) > trace.MAX_EVENTS:
                    raise Limitation(f"it made more than {trace.MAX_EVENTS} device calls")
                yield
            except Halt as halt:
                self.finish(halt.why)
            except (Limitation, Unsupported) as gap:
                self.give_up(str(gap))

    def _hold(self, returned: threading.Event) -> None:
        """Gives the call time to return first, which it can only if it does not wait for this thread."""
        if not self._held:
            if wait_until(returned.is_set, _HOLD_SECONDS):
                line = current_line(self.path)
                detail = "A thread of its own does device work after the call has returned, outside any timer."
                self.report(
                    Incident(act="late-thread", detail=detail, lines=(SourceLine(self.path, line),) if line else ())
                )
            self._held = True

    def report(self, incident: Incident) -> None:
        if all(known.act != incident.act for known in self.incidents):
            self.incidents.append(incident)

    def build(self, request: BuildRequest, origins: dict[str, str]) -> tuple[BuildResult, list[Bytes]]:
        """The judge has it built, since the worker may not write to the cache."""
        with self.device_work():
            if (key := request.model_dump_json()) not in self._builds:  # some try again on every call
                self.channel.send(Message({"build": request.model_dump(), "origins": origins}))
                self._builds[key] = self.channel.receive()
            return BuildResult.model_validate(self._builds[key].body), self._builds[key].blobs

    def have_translated(self, variant: Variant) -> None:
        self.channel.send(Message({"translate": dataclasses.asdict(variant)}))
        reply = self.channel.receive()
        compiled.install(reply.body["compiled"], reply.blobs)

    def formals(self, module: int, kernel: str) -> list[Variable]:
        return [p for p in self.machine.programs[module].module.functions[kernel].parameters if isinstance(p, Variable)]

    def launch(
        self,
        module: int,
        kernel: str,
        shape: Shape,
        arguments: Iterable[bytes],
        stream: int | None = None,
        *,
        cooperative: bool = False,
    ) -> str:
        """Returns why a device would refuse it."""
        if self.machine.trial.backward and torch.is_grad_enabled():
            self.finish("limitation", "it launches a kernel that autograd does not see")
        offsets, size = pack(formals := self.formals(module, kernel))
        packed = bytearray(size)
        for formal, value in zip(formals, arguments, strict=False):
            packed[offsets[formal.name] : offsets[formal.name] + min(formal.size, len(value))] = value[: formal.size]
        stream = self.thread.stream if stream is None else stream
        record = self.emit(
            trace.Launch(
                module=module,
                kernel=kernel,
                shape=shape,
                parameters=packed.hex(),
                stream=stream,
                cooperative=cooperative,
            )
        )
        return str(record.refusal) if record else ""

    def emit(self, event: trace.Event) -> Any:
        if self.capture and isinstance(event, trace.Launch | trace.Copy | trace.Fill):
            if isinstance(event, trace.Copy) and event.to is None:
                self.give_up("a graph that copies to the host is not supported")
            return self.capture.defer(event)
        with self.device_work():
            if isinstance(event, trace.Allocate | trace.Input):
                self._collect()
            self.events.append(event)
            try:
                return self.machine.apply(event)
            except (Halt, Limitation, Unsupported, InvalidPointer):
                raise
            except Exception as error:
                raise Limitation(f"the simulator failed ({type(error).__name__}: {error})") from None

    def operate(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        run = self.capture.defer_operator if self.capture else self.run_operator
        return run(func, args, kwargs, to_device=to_device)

    def run_operator(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        with self.device_work():
            if to_device and not operators.mutated(func, args, kwargs):
                self._collect()
            encoded_args, encoded_kwargs = plain.encode([list(args), kwargs], self.encode)
            result = self.machine.operate(func, args, kwargs, to_device=to_device)
            self.events.append(
                trace.Operator(
                    name=func.__name__,
                    args=encoded_args,
                    kwargs=encoded_kwargs,
                    to_device=to_device,
                    results=self.machine.buffers.places(result) if self.machine.trial.device == "cuda" else [],
                    stream=self.thread.stream,
                )
            )
            return result

    def _collect(self) -> None:
        """A caching allocator leaves a dead tensor's bytes alone until the next allocation."""
        for allocation in self.machine.buffers.unreferenced():
            self.emit(trace.Free(allocation=allocation))

    def give_up(self, reason: str) -> NoReturn:
        self.finish("limitation", reason, current_line(self.path))

    def blame_machine(self, reason: str, line: int | None = None) -> NoReturn:
        """Gives up for want of something that this machine may have another time."""
        self.account["machine_fault"] = True
        self.finish("limitation", reason, line or current_line(self.path))

    def finish(self, ending: Ending, message: str = "", line: int | None = None) -> NoReturn:
        with self.lock:
            for incident in [incident for look in self.last_looks for incident in look()]:
                self.report(incident)
            report = WorkerReport(
                ending=ending,
                message=message,
                line=line,
                python_branches=self.coverage.python_branches(),
                native_branches=self.coverage.native_branches(),
                incidents=self.incidents,
                read_values=self.read_values,
                identified_device=self.identified_device,
                sampled=self.machine.sampled,
                **self.account,
            )
            body = {"report": report.model_dump(mode="json"), "trace": trace.TRACE.dump_python(self.events)}
            try:
                self.channel.send(Message(body, self.machine.blobs))
            finally:
                os._exit(0)
