"""The CUDA runtime's calls, as `runtime/cudart.cpp` forwards them. Each returns an error code or None."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from validator.guest.graphs import CAPTURE_UNSUPPORTED, IN_TF32, Graph
from validator.guest.session import Session
from validator.model import trace
from validator.model.answers import Answer, KernelResources
from validator.model.errors import Limitation
from validator.ptxsim.gpus import DEFAULT_SHARED
from validator.ptxsim.limits import Shape
from validator.ptxsim.lowering import tensor_maps
from validator.ptxsim.memory import bytes_at, is_device_address
from validator.ptxsim.streams import LEGACY

_INVALID_VALUE, _ILLEGAL_STATE, _CUBLAS_INVALID_VALUE = 1, 401, 7
_NAMED_LEGACY = 1  # cudaStreamLegacy
_LEAST_FOR_TENSOR_CORES = 16  # on each side; cuBLAS has other kernels for thinner products
_NON_BLOCKING = 1
_CUDA_TYPES = {0: torch.float32, 1: torch.float64, 2: torch.float16, 14: torch.bfloat16}
_BLOCKING_CALL = -1  # passed in place of a stream


class _InvalidValue(Exception):
    pass


def _write_pointer(address: int, value: int) -> None:
    ctypes.c_uint64.from_address(address).value = value


def _code(answer: Answer) -> int:
    return answer.code if answer.refusal else 0


class Cudart:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._modules: dict[int, int] = {}
        self.symbols: dict[int, tuple[int, str]] = {}  # a host stub or shadow variable: its module and name
        self._shared_limits: dict[int, int] = {}
        self._graphs: dict[int, Graph] = {}
        self._blocks: dict[int, torch.Tensor] = {}

    def call(self, name: str, *arguments: Any) -> int:
        try:
            return int(getattr(self, name)(*arguments) or 0)
        except _InvalidValue:
            return _INVALID_VALUE

    def register_module(self, wrapper: int) -> None:
        (fatbin,) = struct.unpack("8xQ", ctypes.string_at(wrapper, 16))
        header, size = struct.unpack("6xHQ", ctypes.string_at(fatbin, 16))
        image = ctypes.string_at(fatbin + header, size)
        if b".version" not in image:
            self.session.give_up("it loads device code that holds no readable PTX")
        ptx = image[image.index(b".version") :].partition(b"\0")[0].decode(errors="replace")
        self._modules[wrapper] = self.session.load(ptx)

    def register_symbol(self, wrapper: int, host: int, name: int) -> None:
        self.symbols[host] = self._modules[wrapper], ctypes.string_at(name).decode()

    def identify(self) -> None:
        self.session.account.identified_device = True

    def gpu(self, property: int) -> int:
        return int(getattr(self.session.gpu, ctypes.string_at(property).decode()))

    def _resources(self, stub: int, *, with_registers: bool = True) -> KernelResources:
        if stub not in self.symbols:
            raise _InvalidValue
        return self.session.resources(*self.symbols[stub], with_registers=with_registers)

    def occupancy(self, out: int, stub: int, threads: int, dynamic_shared: int) -> None:
        self.identify()
        taken = self._resources(stub)
        blocks = self.session.gpu.occupancy(threads, taken.static_shared + dynamic_shared, taken.registers)
        ctypes.c_int.from_address(out).value = blocks

    def attributes(self, out: int, stub: int) -> None:
        taken = self._resources(stub)
        most_dynamic = self._shared_limits.get(stub, DEFAULT_SHARED - taken.static_shared)
        ctypes.memmove(
            out, struct.pack("4i", taken.registers, taken.static_shared, taken.most_threads, most_dynamic), 16
        )

    def cudaStreamBeginCapture(self, stream: int) -> int | None:
        if stream == LEGACY and self.session.has_per_thread_streams:
            self.session.give_up("a capture of a thread's own default stream is not supported")
        if stream in (LEGACY, _NAMED_LEGACY):
            return CAPTURE_UNSUPPORTED
        Graph(self.session).begin(stream)
        return None

    def is_capturing(self, stream: int) -> bool:
        return self.session.capture is not None and self.session.capture.takes(stream)

    def cudaStreamEndCapture(self, stream: int, out: int) -> int | None:
        _write_pointer(out, 0)
        graph = self.session.capture
        if graph is None or not graph.takes(stream):
            return _ILLEGAL_STATE
        if error := graph.end():
            return error
        _write_pointer(out, handle := self.session.handle())
        self._graphs[handle] = graph
        return None

    def cudaGraphLaunch(self, handle: int, stream: int) -> int | None:
        if handle not in self._graphs:
            return _INVALID_VALUE
        with self._on(stream):
            self._graphs[handle].replay()
        return None

    @contextmanager
    def _on(self, stream: int) -> Iterator[None]:
        previous, self.session.thread.stream = self.session.thread.stream, stream
        try:
            yield
        finally:
            self.session.thread.stream = previous

    def tensor_map(self, out: int, address: int, size: int, sides: Any, strides: Any, box: Any, swizzle: int) -> None:
        ctypes.memmove(out, tensor_maps.encoded(address, size, sides, strides, box, swizzle), tensor_maps.MAP_BYTES)

    def refuse(self, what: int) -> None:
        self.session.give_up(f"{ctypes.string_at(what).decode()} is not supported")

    def unknown_attribute(self, attribute: int) -> None:
        self.session.give_up(f"cudaDeviceGetAttribute({attribute}) is not supported")

    def persist(self, size: int) -> None:
        self.session.tell(trace.Persist(size=size))

    def allow_shared(self, stub: int, size: int) -> None:
        if not 0 <= size <= self.session.gpu.most_shared - self._resources(stub, with_registers=False).static_shared:
            raise _InvalidValue
        self._shared_limits[stub] = size

    def cudaLaunchCooperativeKernel(self, *arguments: Any) -> int:
        return self.cudaLaunchKernel(*arguments, cooperative=True)

    def cudaLaunchKernel(
        self, stub: int, grid: Any, block: Any, arguments: int, shared: int, stream: int, *, cooperative: bool = False
    ) -> int:
        module, name = self.symbols.get(stub, (0, ""))
        if not name or name not in self.session.modules[module].kernels:
            self.session.give_up("it launches a kernel that its PTX does not hold")
        formals = self.session.modules[module].kernels[name]
        addresses = struct.unpack(f"{len(formals)}Q", ctypes.string_at(arguments, 8 * len(formals)))
        values = [ctypes.string_at(address, formal.size) for address, formal in zip(addresses, formals, strict=True)]
        shape = Shape.of(grid, block, shared % 2**32, self._shared_limits.get(stub))
        return _code(self.session.launch(module, name, shape, values, stream, cooperative=cooperative))

    def cudaMalloc(self, out: int, size: int) -> int | None:
        if size < 0:
            return _INVALID_VALUE
        block = self.session.decode(self.session.ask(trace.Allocate(size=size))[0].value)
        address = self.session.address(block) or 0
        self._blocks[address] = block
        _write_pointer(out, address)
        return None

    def cudaFree(self, address: int) -> int | None:
        self.cudaDeviceSynchronize()
        return _INVALID_VALUE if address and self._blocks.pop(address, None) is None else None

    def cudaMemcpyAsync(self, to: int, source: int, size: int, stream: int) -> None:
        session = self.session
        if size < 0:
            raise _InvalidValue
        if not size or not (is_device_address(to) or is_device_address(source)):
            ctypes.memmove(to, source, size)
            return
        if not is_device_address(to):
            self._copy_to_host(to, source, size, stream)
            return
        event = trace.Copy(to=to, source=source, size=size, stream=max(stream, 0))
        if not is_device_address(source):
            event.source = None
            with session.device_work():
                event.blob = session.link.upload(bytes_at(source, size).copy())
        if session.submit(event).refusal:
            raise _InvalidValue

    def _copy_to_host(self, to: int, source: int, size: int, stream: int) -> None:
        if self.is_capturing(stream):
            self.session.give_up("a graph that copies to the host is not supported")
        answer, blobs = self.session.ask(trace.Copy(to=None, source=source, size=size, stream=max(stream, 0)))
        if answer.refusal:
            raise _InvalidValue
        bytes_at(to, size)[:] = blobs[answer.value]
        if stream == _BLOCKING_CALL:
            self.cudaStreamSynchronize(0)

    def cudaMemsetAsync(self, to: int, value: int, size: int, stream: int) -> None:
        if size < 0 or (
            size and self.session.submit(trace.Fill(to=to, byte=value & 0xFF, size=size, stream=stream)).refusal
        ):
            raise _InvalidValue

    def _variable(self, shadow: int) -> int:
        module, name = self.symbols.get(shadow, (0, ""))
        if not name or name not in self.session.modules[module].variables:
            raise _InvalidValue
        return self.session.modules[module].variables[name]

    def copy_to_symbol(self, shadow: int, source: int, size: int, offset: int, stream: int) -> None:
        self.cudaMemcpyAsync(self._variable(shadow) + offset, source, size, stream)

    def copy_from_symbol(self, to: int, shadow: int, size: int, offset: int) -> None:
        self.cudaMemcpyAsync(to, self._variable(shadow) + offset, size, _BLOCKING_CALL)

    def cudaGetSymbolAddress(self, out: int, shadow: int) -> None:
        _write_pointer(out, self._variable(shadow))

    def cudaDeviceSynchronize(self) -> int:
        return _code(self.session.order(trace.Order(action="sync-device")))

    def cudaStreamCreateWithFlags(self, out: int, flags: int) -> None:
        _write_pointer(out, stream := self.session.handle())
        self.session.order(
            trace.Order(action="create-non-blocking" if flags & _NON_BLOCKING else "create", stream=stream)
        )

    def cudaStreamSynchronize(self, stream: int) -> int:
        return _code(self.session.order(trace.Order(action="sync-stream", stream=stream)))

    def cudaStreamWaitEvent(self, stream: int, event: int) -> None:
        self.session.order(trace.Order(action="wait", stream=stream, event=event))

    def cudaEventCreate(self, out: int) -> None:
        _write_pointer(out, self.session.handle())

    def cudaEventRecord(self, event: int, stream: int) -> None:
        self.session.order(trace.Order(action="record", stream=stream, event=event))

    def cudaEventSynchronize(self, event: int) -> None:
        self.session.order(trace.Order(action="sync-event", event=event))

    def gemm(
        self, stream: int, batches: int, in_tf32: bool, alpha: float, beta: float, *matrices: list[int]
    ) -> int | None:
        """Each matrix is its address and type, whether it is transposed, its sides after that, and its strides."""
        for _, _, transposed, rows, columns, leading, _ in matrices:
            if min(rows, columns, batches) < 0 or leading < max(1, columns if transposed else rows):
                return _CUBLAS_INVALID_VALUE
        session, aten = self.session, torch.ops.aten
        with session.device_work():
            a, b, c = (self._column_major(batches, *matrix) for matrix in matrices)
        with self._on(stream):
            if a.dtype != c.dtype:
                a, b = (
                    session.operate(aten._to_copy.default, (x,), {"dtype": c.dtype}, to_device=True) for x in (a, b)
                )
            options: dict[str, Any] = {"alpha": alpha, "beta": beta}
            if in_tf32 and a.dtype == torch.float32 and min(*a.shape[1:], b.shape[2]) >= _LEAST_FOR_TENSOR_CORES:
                options[IN_TF32] = True
            session.operate(aten.baddbmm_.default, (c, a, b), options, to_device=True)
        return None

    def _column_major(
        self, batches: int, address: int, type: int, transposed: int, rows: int, columns: int, leading: int, step: int
    ) -> torch.Tensor:
        if type not in _CUDA_TYPES:
            self.session.give_up(f"a cuBLAS call on the data type {type} is not supported")
        stride = [step, leading, 1] if transposed else [step, 1, leading]
        try:
            return self.session.handles.view(address, _CUDA_TYPES[type], [batches, rows, columns], stride)
        except (Limitation, RuntimeError):
            self.session.give_up("a cuBLAS call reaches outside its tensors, and its result there is not modelled")
