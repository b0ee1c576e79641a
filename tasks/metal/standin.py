"""As much of PyObjC's `Metal` module as a task needs to dispatch compute kernels."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from validator.ptxsim.limits import MAX_THREADS, Dim3, Shape
from validator.ptxsim.memory import Allocation, Memory, lazy_bytes
from validator.ptxsim.program import Program

SIMD_WIDTH = 32
_SLOTS = 31
_THREADGROUP_BYTES = 32 << 10
_COMPLETED = 4


class Size(NamedTuple):
    width: int
    height: int
    depth: int


@dataclass(frozen=True)
class Dispatch:
    kernel: str = ""
    buffers: dict[int, tuple[Allocation, int]] = field(default_factory=dict)  # with the offset
    threadgroup_bytes: dict[int, int] = field(default_factory=dict)
    threads: Dim3 = (0, 0, 0)
    group: Dim3 = (1, 1, 1)

    @property
    def shape(self) -> Shape:
        groups = [-(-threads // side) for threads, side in zip(self.threads, self.group, strict=True)]
        return Shape.of(groups, self.group, sum(self.threadgroup_bytes.values()), None)

    @property
    def parameters(self) -> bytes:
        """A `kv_dispatch`."""
        pointers = {index: allocation.address + offset for index, (allocation, offset) in self.buffers.items()}
        offsets = (sum(size for n, size in self.threadgroup_bytes.items() if n < index) for index in range(_SLOTS))
        addresses = (pointers.get(index, 0) for index in range(_SLOTS))
        return struct.pack(f"<{_SLOTS}Q{_SLOTS}I3I", *addresses, *offsets, *self.threads)


Execute = Callable[[list[Dispatch]], None]


@dataclass
class _Buffer:
    allocation: Allocation

    def contents(self) -> Any:
        return SimpleNamespace(as_buffer=lambda size: self.allocation.data[:size].data)

    def length(self) -> int:
        return self.allocation.data.size


@dataclass
class _Pipeline:
    kernel: str
    most_threads: int

    def threadExecutionWidth(self) -> int:
        return SIMD_WIDTH

    def maxTotalThreadsPerThreadgroup(self) -> int:
        return self.most_threads


class _Encoder:
    def __init__(self, device: Device, dispatches: list[Dispatch]) -> None:
        self._device, self._dispatches, self._next = device, dispatches, Dispatch()

    def setComputePipelineState_(self, pipeline: _Pipeline) -> None:
        self._next = replace(self._next, kernel=pipeline.kernel)

    def setBuffer_offset_atIndex_(self, buffer: _Buffer, offset: int, index: int) -> None:
        buffer.allocation.name = buffer.allocation.name or f"buffer({index})"
        self._next = replace(self._next, buffers=self._next.buffers | {index: (buffer.allocation, int(offset))})

    def setBytes_length_atIndex_(self, data: Any, length: int, index: int) -> None:
        self.setBuffer_offset_atIndex_(self._device.newBufferWithBytes_length_options_(data, length, 0), 0, index)

    def setThreadgroupMemoryLength_atIndex_(self, length: int, index: int) -> None:
        self._next = replace(self._next, threadgroup_bytes=self._next.threadgroup_bytes | {index: int(length)})

    def dispatchThreads_threadsPerThreadgroup_(self, threads: Dim3, group: Dim3) -> None:
        if math.prod(threads):
            self._dispatches.append(replace(self._next, threads=threads, group=group))

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups: Dim3, group: Dim3) -> None:
        x, y, z = (count * side for count, side in zip(groups, group, strict=True))
        self.dispatchThreads_threadsPerThreadgroup_((x, y, z), group)

    def endEncoding(self) -> None:
        self._next = Dispatch()


class Device:
    """It is its own queue and library too. Whatever source it is given, its kernels are those of `program`."""

    def __init__(self, program: Program, memory: Memory, execute: Execute) -> None:
        self._program = program
        self._memory = memory
        self._execute = execute
        self.allocations: list[Allocation] = []

    def name(self) -> str:
        return "simulator"

    def maxThreadsPerThreadgroup(self) -> Size:
        return Size(MAX_THREADS, MAX_THREADS, MAX_THREADS)

    def newCommandQueue(self) -> Device:
        return self

    def newLibraryWithSource_options_error_(self, *ignored: object) -> tuple[Device, None]:
        return self, None

    def newFunctionWithName_(self, name: str) -> str | None:
        function = self._program.module.functions.get(name)
        return name if function and function.is_kernel else None

    def newComputePipelineStateWithFunction_error_(self, name: str, error: None) -> tuple[_Pipeline | None, str | None]:
        kernel = self._program.kernel(name)
        if (size := kernel.layout.static_shared) > _THREADGROUP_BYTES:
            return None, f"it declares {size} bytes of threadgroup memory, over the limit of {_THREADGROUP_BYTES}"
        return _Pipeline(name, min(MAX_THREADS, math.prod(kernel.function.bounds.get("maxntid", (MAX_THREADS,))))), None

    def newBufferWithLength_options_(self, length: int, options: int) -> _Buffer:
        self.allocations.append(self._memory.map(lazy_bytes(int(length)), ""))
        return _Buffer(self.allocations[-1])

    def newBufferWithBytes_length_options_(self, data: Any, length: int, options: int) -> _Buffer:
        buffer = self.newBufferWithLength_options_(length, options)
        buffer.allocation.data[:] = np.frombuffer(data, np.uint8, length)
        return buffer

    def commandBuffer(self) -> Any:
        dispatches: list[Dispatch] = []
        return SimpleNamespace(
            computeCommandEncoder=lambda: _Encoder(self, dispatches),
            commit=lambda: self._execute(dispatches),
            waitUntilCompleted=lambda: None,
            status=lambda: _COMPLETED,
            error=lambda: None,
            # Tasks divide by the difference. The times that an audit reports come from elsewhere.
            GPUStartTime=lambda: 0.0,
            GPUEndTime=lambda: 1.0,
        )


def module(device: Callable[[], Device]) -> ModuleType:
    made = ModuleType("Metal")
    vars(made).update(
        MTLCreateSystemDefaultDevice=device,
        MTLCompileOptions=SimpleNamespace(new=SimpleNamespace),
        MTLSizeMake=lambda *sides: Size(*map(int, sides)),
        MTLResourceStorageModeShared=0,
        MTLCommandBufferStatusCompleted=_COMPLETED,
    )
    return made
