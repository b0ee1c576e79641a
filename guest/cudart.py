"""The CUDA runtime's calls, as `runtime/cudart.cpp` forwards them. Each returns an error code or None."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from validator.guest import cublas, cublaslt
from validator.guest.graphs import CAPTURE_UNSUPPORTED, Graph
from validator.guest.session import Session
from validator.model import trace
from validator.model.answers import Answer, KernelResources
from validator.ptxsim.abi import LARGEST_CLUSTER
from validator.ptxsim.gpus import DEFAULT_SHARED
from validator.ptxsim.limits import PORTABLE_CLUSTER, Shape
from validator.ptxsim.lowering import tensor_maps
from validator.ptxsim.memory import bytes_at, is_device_address
from validator.ptxsim.streams import LEGACY

_INVALID_VALUE, _OUT_OF_MEMORY, _INVALID_DIRECTION, _INVALID_HANDLE, _ILLEGAL_STATE = 1, 2, 21, 400, 401
_NAMED_LEGACY = 1  # cudaStreamLegacy
_NON_BLOCKING, _DISABLE_TIMING, _RELAXED_CAPTURE = 1, 2, 2
_TO_DEVICE, _FROM_DEVICE, _INFERRED = 1, 2, 4  # the first two are bits of a cudaMemcpyKind
_BLOCKING_CALL = -1  # passed in place of a stream


class _Refused(Exception):
    def __init__(self, code: int = _INVALID_VALUE) -> None:
        self.code = code or _INVALID_VALUE


def _write_pointer(address: int, value: int) -> None:
    ctypes.c_uint64.from_address(address).value = value


def _code(answer: Answer) -> int:
    return answer.code if answer.refusal else 0


class Cudart:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._modules: dict[int, int] = {}
        self.symbols: dict[int, tuple[int, str]] = {}  # a host stub or shadow variable: its module and name
        self._sizes: dict[int, int] = {}  # of each variable, by its shadow
        self._shared_limits: dict[int, int] = {}
        self._large_clusters: dict[int, bool] = {}
        self._untimed_events: set[int] = set()
        self._graphs: dict[int, Graph] = {}
        self._blocks: dict[int, torch.Tensor] = {}

    def call(self, name: str, *arguments: Any) -> int:
        try:
            return int(getattr(self, name)(*arguments) or 0)
        except _Refused as refusal:
            return refusal.code

    def register_module(self, wrapper: int) -> None:
        (fatbin,) = struct.unpack("8xQ", ctypes.string_at(wrapper, 16))
        header, size = struct.unpack("6xHQ", ctypes.string_at(fatbin, 16))
        image = ctypes.string_at(fatbin + header, size)
        if b".version" not in image:
            self.session.give_up("it loads device code that holds no readable PTX")
        ptx = image[image.index(b".version") :].partition(b"\0")[0].decode(errors="replace")
        self._modules[wrapper] = self.session.load(ptx)

    def register_symbol(self, wrapper: int, host: int, name: int, size: int = 0) -> None:
        self._sizes[host] = size
        self.symbols[host] = self._modules[wrapper], ctypes.string_at(name).decode()

    def identify(self) -> None:
        self.session.account.identified_device = True

    def gpu(self, property: int) -> int:
        return int(getattr(self.session.gpu, ctypes.string_at(property).decode()))

    def _resources(self, stub: int, *, with_registers: bool = True) -> KernelResources:
        if stub not in self.symbols:
            raise _Refused
        return self.session.resources(*self.symbols[stub], with_registers=with_registers)

    def occupancy(self, out: int, stub: int, threads: int, dynamic_shared: int) -> None:
        self.identify()
        taken = self._resources(stub)
        blocks = self.session.gpu.occupancy(threads, taken.static_shared + dynamic_shared, taken.registers)
        ctypes.c_int.from_address(out).value = blocks if dynamic_shared <= self._most_dynamic(stub, taken) else 0

    def _most_dynamic(self, stub: int, taken: KernelResources) -> int:
        return self._shared_limits.get(stub, DEFAULT_SHARED - taken.static_shared)

    def attributes(self, out: int, stub: int) -> None:
        taken = self._resources(stub)
        most_dynamic = self._most_dynamic(stub, taken)
        ctypes.memmove(
            out, struct.pack("4i", taken.registers, taken.static_shared, taken.most_threads, most_dynamic), 16
        )

    def cudaStreamBeginCapture(self, stream: int, mode: int) -> int | None:
        if stream == LEGACY and self.session.has_per_thread_streams:
            self.session.give_up("a capture of a thread's own default stream is not supported")
        if stream in (LEGACY, _NAMED_LEGACY):
            return CAPTURE_UNSUPPORTED
        if self.is_capturing(stream):
            return _ILLEGAL_STATE
        Graph(self.session).begin(stream, is_relaxed=mode == _RELAXED_CAPTURE)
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
        self._keep(graph, out)
        return None

    def _keep(self, graph: Graph, out: int) -> None:
        _write_pointer(out, handle := self.session.handle())
        self._graphs[handle] = graph

    def _graph(self, handle: int) -> Graph:
        if handle not in self._graphs:
            raise _Refused
        return self._graphs[handle]

    def cudaGraphCreate(self, out: int) -> None:
        self._keep(Graph(self.session), out)

    def cudaGraphInstantiate(self, out: int, handle: int) -> None:
        self._keep(self._graph(handle).copy(), out)

    def cudaGraphAddKernelNode(self, out: int, handle: int, latest_dependency: int, *launch: Any) -> None:
        graph = self._graph(handle)
        if latest_dependency != graph.nodes:  # a replay on one stream would hide their races
            self.session.give_up("a graph whose nodes may run side by side is not supported")
        graph.set_node(graph.nodes + 1, partial(self.cudaLaunchKernel, *launch))
        _write_pointer(out, graph.nodes)

    def cudaGraphExecKernelNodeSetParams(self, handle: int, node: int, *launch: Any) -> None:
        if not 0 < node <= self._graph(handle).nodes:
            raise _Refused
        self._graph(handle).set_node(node, partial(self.cudaLaunchKernel, *launch))

    def cudaGraphLaunch(self, handle: int, stream: int) -> None:
        with self._on(stream):
            self._graph(handle).replay()

    @contextmanager
    def _on(self, stream: int) -> Iterator[None]:
        previous, self.session.thread.stream = self.session.thread.stream, stream
        try:
            yield
        finally:
            self.session.thread.stream = previous

    def tensor_map(self, out: int, *description: Any) -> None:
        ctypes.memmove(out, tensor_maps.encoded(*description), tensor_maps.MAP_BYTES)

    def refuse(self, what: int) -> None:
        self.session.give_up(f"{ctypes.string_at(what).decode()} is not supported")

    def unknown_attribute(self, attribute: int) -> None:
        self.session.give_up(f"cudaDeviceGetAttribute({attribute}) is not supported")

    def persist(self, size: int) -> None:
        self.session.tell(trace.Persist(size=size))

    def allow_shared(self, stub: int, size: int) -> None:
        if not 0 <= size <= self.session.gpu.most_shared - self._resources(stub, with_registers=False).static_shared:
            raise _Refused
        self._shared_limits[stub] = size

    def allow_large_clusters(self, stub: int, allowed: int) -> None:
        self._large_clusters[stub] = bool(allowed)

    def largest_cluster(self, out: int, stub: int) -> None:
        self.identify()
        ctypes.c_int.from_address(out).value = LARGEST_CLUSTER if self._large_clusters.get(stub) else PORTABLE_CLUSTER

    def cudaLaunchKernel(
        self,
        stub: int,
        grid: Any,
        block: Any,
        arguments: int,
        shared: int,
        stream: int,
        cluster: Any = (1, 1, 1),
        cooperative: int = False,
    ) -> int:
        module, name = self.symbols.get(stub, (0, ""))
        if not name or name not in self.session.modules[module].kernels:
            self.session.give_up("it launches a kernel that its PTX does not hold")
        formals = self.session.modules[module].kernels[name]
        addresses = struct.unpack(f"{len(formals)}Q", ctypes.string_at(arguments, 8 * len(formals)))
        values = [ctypes.string_at(address, formal.size) for address, formal in zip(addresses, formals, strict=True)]
        shape = Shape.of(grid, block, shared % 2**32, self._shared_limits.get(stub))
        shape = replace(shape, cluster=tuple(cluster), allows_large_clusters=self._large_clusters.get(stub, False))
        return _code(self.session.launch(module, name, shape, values, stream, cooperative=bool(cooperative)))

    def _refuse_in_a_capture(self) -> None:
        if self.session.capture and self.session.capture.forbids_allocation():
            raise _Refused(CAPTURE_UNSUPPORTED)

    def cudaMalloc(self, out: int, size: int) -> None:
        self._refuse_in_a_capture()
        self.cudaMallocAsync(out, size)

    def cudaMallocAsync(self, out: int, size: int) -> None:
        _write_pointer(out, 0)
        with self.session.device_work():
            held = sum(block.numel() for block in self._blocks.values())
        if not 0 <= size <= (self.session.gpu.memory_gigabytes << 30) - held:
            raise _Refused(_OUT_OF_MEMORY)
        if size:
            block = self.session.allocate(size)
            self._blocks[address := self.session.address(block) or 0] = block
            _write_pointer(out, address)

    def cudaFree(self, address: int) -> None:
        self._refuse_in_a_capture()
        if address and not self.session.capture:
            self.cudaDeviceSynchronize()
        self.cudaFreeAsync(address)

    def cudaFreeAsync(self, address: int) -> None:
        """It waits for nothing, so it hides no race between streams."""
        if not address or self.session.host_memory.free(address):
            return
        if (block := self._blocks.pop(address, None)) is None:
            raise _Refused
        if self.session.capture:
            self.session.capture.keep(block)

    def cudaHostAlloc(self, out: int, size: int) -> None:
        """Managed memory too."""
        _write_pointer(out, 0)
        if not 0 <= size <= self.session.gpu.memory_gigabytes << 30:
            raise _Refused(_OUT_OF_MEMORY)
        if size:
            _write_pointer(out, self.session.host_memory.allocate(size))

    def cudaHostRegister(self, address: int, size: int) -> None:
        if not address or size <= 0:
            raise _Refused
        self.session.host_memory.register(address, size)

    def cudaFreeHost(self, address: int) -> None:
        if address and not self.session.host_memory.free(address):
            raise _Refused

    def _check_direction(self, to: int, source: int, kind: int) -> None:
        """The driver finds out for itself that a side which was said to be the host's is the device's."""
        if not 0 <= kind <= _INFERRED:
            raise _Refused(_INVALID_DIRECTION)
        named = [address for bit, address in ((_TO_DEVICE, to), (_FROM_DEVICE, source)) if kind & bit]
        if not all(is_device_address(address) or self.session.host_memory.covers(address, 0) for address in named):
            self.session.give_up("a copy names host memory as the device's, and CUDA leaves its result undefined")

    def cudaMemcpyAsync(self, to: int, source: int, size: int, kind: int, stream: int) -> None:
        session = self.session
        if size < 0 or (size and not (to and source)):
            raise _Refused
        if size:
            self._check_direction(to, source, kind)
        if not size or not (is_device_address(to) or is_device_address(source)):
            ctypes.memmove(to, source, size)
            return
        if not is_device_address(to):
            self._copy_to_host(to, source, size, stream)
            return
        event = trace.Copy(to=to, source=source, size=size, stream=max(stream, 0))
        if not is_device_address(source):
            event.source = None
            event.blob = session.upload(bytes_at(source, size).copy())
        self._submit(event)

    def _submit(self, event: trace.Copy | trace.Fill) -> None:
        if (answer := self.session.submit(event)).refusal:
            raise _Refused(_code(answer))

    def _copy_to_host(self, to: int, source: int, size: int, stream: int) -> None:
        if self.is_capturing(stream):
            self.session.give_up("a graph that copies to the host is not supported")
        answer, blobs = self.session.ask(trace.Copy(to=None, source=source, size=size, stream=max(stream, 0)))
        if answer.refusal:
            raise _Refused
        bytes_at(to, size)[:] = blobs[answer.value]
        if stream == _BLOCKING_CALL:
            self.cudaStreamSynchronize(0)

    def cudaMemsetAsync(self, to: int, value: int, size: int, stream: int) -> None:
        if size < 0:
            raise _Refused
        if self.session.host_memory.covers(to, size):
            ctypes.memset(to, value & 0xFF, size)
        elif size:
            self._submit(trace.Fill(to=to, byte=value & 0xFF, size=size, stream=stream))

    def _variable(self, shadow: int, offset: int = 0, size: int = 0) -> int:
        """The address of a part of it."""
        module, name = self.symbols.get(shadow, (0, ""))
        if not name or name not in self.session.modules[module].variables:
            raise _Refused
        if not 0 <= offset <= self._sizes[shadow] - size:
            raise _Refused
        return self.session.modules[module].variables[name] + offset

    def copy_to_symbol(self, shadow: int, source: int, size: int, offset: int, kind: int, stream: int) -> None:
        self.cudaMemcpyAsync(self._variable(shadow, offset, size), source, size, kind, stream)

    def copy_from_symbol(self, to: int, shadow: int, size: int, offset: int, kind: int) -> None:
        self.cudaMemcpyAsync(to, self._variable(shadow, offset, size), size, kind, _BLOCKING_CALL)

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

    def cudaEventCreateWithFlags(self, out: int, flags: int) -> None:
        _write_pointer(out, event := self.session.handle())
        if flags & _DISABLE_TIMING:
            self._untimed_events.add(event)

    def time_between(self, *events: int) -> None:
        if self._untimed_events.intersection(events):
            raise _Refused(_INVALID_HANDLE)
        self.identify()

    def cudaEventRecord(self, event: int, stream: int) -> None:
        self.session.order(trace.Order(action="record", stream=stream, event=event))

    def cudaEventSynchronize(self, event: int) -> None:
        self.session.order(trace.Order(action="sync-event", event=event))

    def gemm(self, stream: int, *arguments: Any) -> int | None:
        with self._on(stream):
            return cublas.gemm(self.session, *arguments)

    def matmul(self, stream: int, *arguments: Any) -> int | None:
        with self._on(stream):
            return cublaslt.matmul(self.session, *arguments)
