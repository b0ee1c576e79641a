"""Runs a trace's events on a port."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from validator.device import operators as on_host
from validator.device import plain, products
from validator.device.buffers import RAW_BLOCK
from validator.device.modes import DeviceRandom
from validator.device.timeline import DeviceWork, Timeline
from validator.hardware import operators
from validator.hardware.memory import DeviceMemory, bytes_of
from validator.hardware.port import Port
from validator.model import trace
from validator.model.arrays import describe
from validator.model.errors import Limitation
from validator.ptxsim.delays import with_delays
from validator.ptxsim.memory import Bytes
from validator.ptxsim.parser import parse
from validator.ptxsim.streams import Stamp
from validator.ptxsim.syntax import Module, Variable, pack

_LONGEST_HOLD = 1.0  # seconds
_READ_VALUES = ("_local_scalar_dense", "equal")


class Executor:
    def __init__(
        self, port: Port, task_blobs: list[Bytes], blobs: list[Bytes], fill: int | None, delays: int = 0
    ) -> None:
        """Without a `fill` it is timed: it poisons and guards nothing. `delays` is a seed, or 0 for none."""
        self.port, self.task_blobs, self.blobs, self.delays = port, task_blobs, blobs, delays
        self.memory, self.timeline = DeviceMemory(port, fill), Timeline()
        self.hold_seconds = 0.0
        self.seconds: list[float | None] = []  # of each call on the device; None if that waited for the host
        self.host_seconds = 0.0  # the most that queueing one call took
        self._modules: list[tuple[int, Module]] = []
        self._marks: dict[Stamp, object] = {}
        self._started: tuple[object, float] | None = None  # of the call under way
        self._several_streams = False
        self._random = DeviceRandom()

    def run(self, events: list[trace.Event], returned: Callable[[list[torch.Tensor]], None]) -> None:
        streams = {event.stream for event in events if isinstance(event, DeviceWork)}
        self._several_streams = bool(streams - {0})
        for event in events:
            if isinstance(event, trace.Call):
                self.timeline.add(event)
                self._marks.clear()
                self._started = self.port.start_clock(min(self.hold_seconds, _LONGEST_HOLD)), time.monotonic()
            elif isinstance(event, trace.Return):
                self._stop()
                returned([self._tensor(output) for output in event.outputs])
            else:
                with self._in_order(event):
                    self._apply(event)
        self.port.synchronise()
        self.memory.check_guards()
        for handle, _ in self._modules:
            self.port.unload(handle)

    def _stop(self) -> None:
        """The clock waits for every stream, whether or not the candidate did."""
        if self._started is None:
            raise Limitation("its trace returns from a call that it never began")
        (started, queueing), self._started = self._started, None
        self.host_seconds = max(self.host_seconds, time.monotonic() - queueing)
        was_held = self.port.is_held(started)
        seconds = self.port.stop_clock(started, list(self._marks.values()))
        self.seconds.append(seconds if was_held else None)

    @contextlib.contextmanager
    def _in_order(self, event: trace.Event) -> Iterator[None]:
        """Each piece of work waits for just what the candidate's streams, events and host waits put before it."""
        placed = self.timeline.add(event)
        if not self._several_streams or not self._started:
            yield
        elif placed is None:
            yield
            if self.memory.fill is not None:  # its poison must land before another stream uses the block
                self.port.synchronise()
        else:
            stamp, before = placed
            latest = {s.stream: mark for s, mark in self._marks.items() if s.tick <= before.get(s.stream, 0)}
            with self.port.on_stream(stamp.stream, [self._started[0], *latest.values()]):
                yield
                self._marks[stamp] = self.port.mark()

    def _tensor(self, encoded: dict[str, Any]) -> torch.Tensor:
        return self.memory.view(encoded) if encoded["$"] == "buffer" else plain.decode_tensor(encoded, self.blobs)

    def _apply(self, event: trace.Event) -> None:
        memory = self.memory
        match event:
            case trace.Input():
                given = bytes_of(tensor := plain.decode_tensor(event.tensor, self.task_blobs))
                block = memory.allocate(
                    given.numel(), f"{event.name} {describe(event.tensor['dtype'], tuple(tensor.shape))}"
                )
                if not event.tensor.get("blank"):
                    block.copy_(given)
            case trace.Overwrite():
                memory.view(event.target).copy_(plain.decode_tensor(event.tensor, self.task_blobs))
            case trace.Allocate():
                memory.allocate(event.size, RAW_BLOCK)
            case trace.Free() if not (self._several_streams and self._started):  # another stream may still use it
                memory.free(event.allocation)
            case trace.Operator():
                self._operate(event)
            case trace.LoadModule():
                self._load(event.ptx)
            case trace.Launch():
                self._launch(event)
            case trace.Copy() if event.to is not None:
                memory.span(event.to, event.size).copy_(self._copied(event), non_blocking=True)
            case trace.Fill():
                memory.span(event.to, event.size).fill_(event.byte)
            case trace.Seed():
                torch.manual_seed(event.seed)
                self._random.seed(event.seed)

    def _copied(self, event: trace.Copy) -> torch.Tensor:
        if event.source is not None:
            return self.memory.span(event.source, event.size)
        uploaded = self.memory.relocated(self.blobs[event.blob or 0].tobytes())  # it may be a table of pointers
        return self.port.staged(torch.frombuffer(bytearray(uploaded), dtype=torch.uint8))

    def _load(self, ptx: str) -> None:
        module = parse(ptx)
        kernels = [name for name, function in module.functions.items() if function.is_kernel]
        handle = self.port.load(with_delays(ptx, self.delays) if self.delays else ptx, kernels)
        self._modules.append((handle, module))
        for name, variable in module.variables.items():
            if variable.space in ("global", "const"):
                try:
                    self.memory.adopt(self.port.variable(handle, name, variable.size), f"device variable {name}")
                except RuntimeError:  # the assembler drops one that no kernel uses
                    self.memory.allocate(variable.size, f"device variable {name}")

    def _launch(self, event: trace.Launch) -> None:
        handle, module = self._modules[event.module]
        formals = [p for p in module.functions[event.kernel].parameters if isinstance(p, Variable)]
        if any(formal.align >= 64 for formal in formals):
            raise Limitation("it passes a tensor map, which is encoded for the simulator alone")
        if event.shape.cluster_size > 1:
            raise Limitation("its launch asks for clusters, which only the simulator runs")
        offsets, packed = pack(formals)[0], bytes.fromhex(event.parameters)
        arguments = [self.memory.relocated(packed[offsets[f.name] : offsets[f.name] + f.size]) for f in formals]
        if event.cooperative:  # the trace gave a number to the grid's barrier, which the driver supplies here
            self.memory.next_id += 1
        self.port.launch(handle, event.kernel, event.shape, arguments, cooperative=event.cooperative)

    def _operate(self, event: trace.Operator) -> None:
        name = event.name.partition(".")[0]
        results: list[torch.Tensor] = []
        # The trace already holds what host code made of a value that it read, and a read would make the host wait.
        only_reads = not any(event.results) and (not event.to_device or name in _READ_VALUES)
        if name not in on_host.LEAVE_UNWRITTEN and not only_reads:
            args, kwargs = plain.decode([event.args, event.kwargs], self._tensor)
            if event.in_tf32:
                args = [*args[:-2], *map(products.in_tf32, args[-2:])]
            func = operators.find(event.name)
            if torch.Tag.nondeterministic_seeded in func.tags and not self._started:
                with self._random.drawing():
                    results = plain.tensors_in(operators.draw_on_host(func, args, kwargs))
            else:
                results = plain.tensors_in(operators.run(func, args, kwargs, self.port))
        for place, expected in enumerate(event.results):
            if expected is None or expected["allocation"] in self.memory:
                continue
            result = results[place] if place < len(results) else None
            label = f"the {name} result {describe(expected['dtype'], tuple(expected['shape']))}"
            on_device = result is not None and result.device == self.port.device
            if self.memory.fill is None and result is not None and on_device and _laid_out_as(result, expected):
                self.memory.adopt(bytes_of(result), label, expected["allocation"])
                continue
            self.memory.allocate(expected["bytes"], label, expected["allocation"])
            # The guest saw the host's layout, which its kernels were told. A side result may not exist here.
            if result is not None and list(result.shape) == expected["shape"]:
                self.memory.view(expected).copy_(result)


def _laid_out_as(tensor: torch.Tensor, expected: dict[str, Any]) -> bool:
    found = [list(tensor.shape), list(tensor.stride()), tensor.storage_offset(), plain.name_of(tensor.dtype)]
    return found == [expected[key] for key in ("shape", "stride", "offset", "dtype")]
