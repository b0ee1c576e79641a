"""What the stand-ins for CUDA need of a device. An audit's lies behind the judge, and a test suite's in its process."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NoReturn

import torch

from validator.guest.coverage import HostCoverage
from validator.guest.graphs import Graph
from validator.guest.host_memory import HostMemory
from validator.model import trace
from validator.model.answers import Answer, KernelResources, Module
from validator.model.briefing import Setup
from validator.model.host import HostReport
from validator.ptxsim.gpus import GPUS
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Bytes
from validator.sandbox.build_request import BuildRequest, BuildResult


class _ThreadState(threading.local):
    stream = 0


class Session(ABC):
    def __init__(self, briefing: Setup) -> None:
        self.briefing = briefing
        self.path = briefing.path
        gpu = GPUS[briefing.gpu]
        self.gpu = replace(gpu, multiprocessors=briefing.multiprocessors or gpu.multiprocessors)
        self.arch = self.gpu.arch
        self.build_flags = ""  # of the library that is being loaded
        self.has_per_thread_streams = False
        self.modules: list[Module] = []
        self.capture: Graph | None = None
        self.blocking_streams: set[int] = set()  # those that the default stream waits for
        self.host_memory = HostMemory(self)
        self.coverage = HostCoverage(self.path)
        self.thread = _ThreadState()
        self.lock = threading.RLock()
        self.account = HostReport(ending="returned")
        self.configurations: dict[str, int] = {}  # that each autotuned kernel has
        self.is_loading = True
        self.is_building = False  # inside its model's constructor
        self._refusals: dict[tuple[int, str, Shape], Answer] = {}
        self._last_handle = 16  # the CUDA runtime gives small stream handles meanings of their own

    @abstractmethod
    def holds(self, storage: torch.UntypedStorage) -> bool:
        """Whether it lies on the device."""

    @abstractmethod
    def address(self, tensor: torch.Tensor) -> int | None:
        """None for a tensor on the host."""

    @abstractmethod
    def view(self, address: int, dtype: torch.dtype, shape: list[int], stride: list[int]) -> torch.Tensor:
        """Of the memory at a device pointer. Raises `RuntimeError` if it reaches past the end of that."""

    @abstractmethod
    def allocate(self, size: int) -> torch.Tensor:
        """Bytes on the device, for as long as the tensor lives."""

    @abstractmethod
    def upload(self, data: Bytes) -> int:
        """Gives the number by which a copy names these bytes."""

    @abstractmethod
    def device_work(self) -> AbstractContextManager[None]:
        """Turns the stand-ins off, and gives up at a `Limitation`."""

    @abstractmethod
    def build(self, request: BuildRequest, origins: dict[str, str]) -> tuple[BuildResult, list[Bytes]]: ...

    @abstractmethod
    def tell(self, event: trace.Event) -> None: ...

    @abstractmethod
    def ask(self, event: trace.Event) -> tuple[Answer, list[Bytes]]: ...

    @abstractmethod
    def run_operator(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any: ...

    @abstractmethod
    def give_up(self, reason: str) -> NoReturn:
        """At what the product cannot do. No `except` in the user's code may turn that into a pass."""

    def blame_machine(self, reason: str) -> NoReturn:
        """Gives up for want of something that this machine may have another time."""
        self.account.machine_fault = True
        self.give_up(reason)

    def handle(self) -> int:
        """A new number for a stream, an event or a graph."""
        self._last_handle += 1
        return self._last_handle

    def on_device(self, tensor: torch.Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            return tensor.layout == torch.strided and self.holds(tensor.untyped_storage())

    def load(self, ptx: str) -> int:
        """Gives the module's number."""
        with self.device_work():
            limit = re.search(r"maxrregcount[= ](\d+)", self.build_flags)
            event = trace.LoadModule(ptx=ptx, most_registers=int(limit[1]) if limit else 0)
            self.modules.append(Module.model_validate(self.ask(event)[0].value))
            return len(self.modules) - 1

    def launch(
        self,
        module: int,
        kernel: str,
        shape: Shape,
        arguments: Iterable[bytes],
        stream: int | None = None,
        *,
        cooperative: bool = False,
    ) -> Answer:
        parameters = self.modules[module].kernels[kernel]
        packed = bytearray(max((offset + size for offset, size, _ in parameters), default=0))
        for (offset, size, _), value in zip(parameters, arguments, strict=False):
            packed[offset : offset + min(size, len(value))] = value[:size]
        stream = self.thread.stream if stream is None else stream
        with self.host_memory.lent(packed, stream):
            event = trace.Launch(
                module=module,
                kernel=kernel,
                shape=shape,
                parameters=packed.hex(),
                numbers=sorted({offset // 8 for offset, size, _ in parameters if size < 8}),
                stream=stream,
                cooperative=cooperative,
            )
            return self.submit(event)

    def submit(self, event: trace.Launch | trace.Copy | trace.Fill) -> Answer:
        """A graph that is being captured on its stream takes it for later."""
        if self.capture and self.capture.takes(event.stream):
            self.capture.defer(event)
            return Answer()
        if self.capture and (refusal := self.capture.refusal_of_work_on(event.stream)):
            return refusal
        if not isinstance(event, trace.Launch) or event.cooperative:
            return self.ask(event)[0]
        if (key := (event.module, event.kernel, event.shape)) in self._refusals:
            self.tell(event)
        else:
            self._refusals[key] = self.ask(event)[0]
        return self._refusals[key]

    def order(self, event: trace.Order) -> Answer:
        if self.capture and (answer := self.capture.order(event)):
            return answer
        if event.action == "create":
            self.blocking_streams.add(event.stream)
        self.tell(event)
        return Answer()

    def resources(self, module: int, kernel: str, *, with_registers: bool) -> KernelResources:
        event = trace.Resources(module=module, kernel=kernel, with_registers=with_registers)
        return KernelResources.model_validate(self.ask(event)[0].value)

    def operate(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        capture = self.capture
        run = capture.defer_operator if capture and capture.takes(self.thread.stream) else self.run_operator
        return run(func, args, kwargs, to_device=to_device)
