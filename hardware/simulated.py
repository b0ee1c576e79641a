"""The simulator behind the GPU's interface, with the cost model for a clock, so the back end can be tested anywhere."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from validator.hardware.messages import Card
from validator.model.cost.work import cost_of
from validator.model.records import LaunchRecord
from validator.ptxsim.gpus import DEFAULT_GPU
from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Allocation, Memory, bytes_at
from validator.ptxsim.program import Program
from validator.ptxsim.syntax import Variable, pack

_INSTRUCTIONS = 10**9


class SimulatedPort:
    device = torch.device("cpu")
    card = Card(
        name=f"simulated {DEFAULT_GPU.name}",
        driver="none",
        capability=DEFAULT_GPU.arch,
        memory_bytes=1 << 30,
        cache_bytes=1 << 16,
        bytes_per_second=DEFAULT_GPU.bytes_per_second,
    )

    def __init__(self) -> None:
        self._memory = Memory(0)
        self._memory.map(bytes_at(0, 0), "nothing")  # so that no address is the one that the guest saw
        self._mapped: dict[tuple[int, int], Allocation] = {}
        self._programs: dict[int, Program] = {}
        self._handles = itertools.count()
        self._clocks, self._stream = {0: 0.0}, 0

    def address(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        if (key := (storage.data_ptr(), storage.nbytes())) not in self._mapped:
            self._mapped[key] = self._memory.map(bytes_at(*key), "a tensor")
        return self._mapped[key].address + tensor.data_ptr() - key[0]

    def staged(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def load(self, ptx: str, kernels: Sequence[str]) -> int:
        self._programs[handle := next(self._handles)] = Program(ptx, self._memory)
        return handle

    def unload(self, module: int) -> None:
        del self._programs[module]

    def variable(self, module: int, name: str, size: int) -> torch.Tensor:
        allocation = self._programs[module].variables[name]
        self._mapped[allocation.data.ctypes.data, size] = allocation
        return torch.from_numpy(allocation.data)

    def launch(self, module: int, kernel: str, shape: Shape, arguments: Sequence[bytes], *, cooperative: bool) -> None:
        program, parameters = self._programs[module], b""
        formals = [p for p in program.module.functions[kernel].parameters if isinstance(p, Variable)]
        for offset, value in zip(pack(formals)[0].values(), arguments, strict=True):
            parameters = parameters.ljust(offset, b"\0") + value
        # Lockstep is how a GPU usually runs. Code with delays in it gets a schedule as uneven as they are.
        delayed = any(getattr(item, "opcode", "") == "nanosleep" for item in program.kernel(kernel).flat.body)
        options = Options(
            _INSTRUCTIONS, lockstep=True, metered=not delayed, order="preempted" if delayed else "in-turn"
        )
        result = launch(program, kernel, shape, parameters, options)
        if result.ending != "finished" or any(fault.kind != "uninitialized-read" for fault in result.faults):
            raise RuntimeError(f"CUDA error: {result.faults[0].kind if result.faults else result.ending}")
        cost = cost_of(DEFAULT_GPU, [LaunchRecord(kernel=kernel, defined_at=(), shape=shape, result=result)], [], {})
        self._clocks[self._stream] += cost.seconds if cost else 0

    @contextmanager
    def on_stream(self, stream: int, after: Sequence[Any]) -> Iterator[None]:
        self._clocks[stream] = max([self._clocks.get(stream, 0.0), *after])
        previous, self._stream = self._stream, stream
        try:
            yield
        finally:
            self._stream = previous

    def mark(self) -> float:
        return self._clocks[self._stream]

    def start_clock(self, hold_seconds: float) -> float:
        self.synchronise()
        return self.mark()

    def is_held(self, started: Any) -> bool:
        """This clock never counts the host."""
        return True

    def stop_clock(self, started: Any, after: Sequence[Any]) -> float:
        return float(max([self._clocks[0], *after]) - started)

    def synchronise(self) -> None:
        self._clocks = dict.fromkeys(self._clocks, max(self._clocks.values()))
