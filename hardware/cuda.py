"""An NVIDIA GPU: torch for memory, operators and streams, and CuPy's driver bindings for PTX."""

from __future__ import annotations

import ctypes
import importlib
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from validator.hardware.messages import Card
from validator.model.errors import UsageError
from validator.ptxsim.limits import Shape

HOLD = """.version 8.0
.target sm_80
.address_size 64
.visible .entry hold(.param .u64 nanoseconds) {
    .reg .u64 %end, %now;
    .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""


class CudaPort:
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            fix = (
                "no GPU or driver was found; see nvidia-smi"
                if torch.version.cuda
                else "this torch is a CPU build; install a CUDA 13 one"
            )
            raise UsageError(f"--device cuda needs an NVIDIA GPU and pip install 'kernel-validator[gpu]': {fix}")
        try:
            self._cupy: Any = importlib.import_module("cupy")
        except ImportError:
            raise UsageError("--device cuda needs CuPy; run: pip install 'kernel-validator[gpu]'") from None
        self._driver, self.device = self._cupy.cuda.driver, torch.device("cuda", 0)
        # The reference runs on the host in full precision, and both sides are timed at that precision too.
        torch.backends.cudnn.allow_tf32 = False
        properties = torch.cuda.get_device_properties(self.device)
        major, minor = divmod(self._cupy.cuda.runtime.driverGetVersion(), 1000)
        self.card = Card(
            name=properties.name,
            driver=f"CUDA {major}.{minor // 10}",
            capability=10 * properties.major + properties.minor,
            memory_bytes=properties.total_memory,
            cache_bytes=properties.L2_cache_size,
            bytes_per_second=2 * properties.memory_clock_rate * 1e3 * properties.memory_bus_width / 8,
        )
        if major < 13 or self.card.capability < 80:
            raise UsageError(
                f"--device cuda needs sm_80 or later and a CUDA 13 driver, not {self.card.name} with {self.card.driver}"
            )
        # This first allocation also makes the primary context current, which the driver's calls need.
        self._eviction = torch.zeros(2 * self.card.cache_bytes, dtype=torch.uint8, device=self.device)
        self._streams = {0: torch.cuda.current_stream(self.device)}
        self._functions: dict[int, dict[str, int]] = {}
        self._hold = self.load(HOLD, ["hold"])

    def address(self, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    def load(self, ptx: str, kernels: Sequence[str]) -> int:
        module = int(self._driver.moduleLoadData(ptx.encode()))
        self._functions[module] = {name: self._driver.moduleGetFunction(module, name) for name in kernels}
        return module

    def staged(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous().pin_memory()

    def unload(self, module: int) -> None:
        del self._functions[module]
        self._driver.moduleUnload(module)

    def variable(self, module: int, name: str, size: int) -> torch.Tensor:
        cuda = self._cupy.cuda
        memory = cuda.UnownedMemory(self._driver.moduleGetGlobal(module, name), size, self, 0)
        return torch.as_tensor(self._cupy.ndarray((size,), "uint8", cuda.MemoryPointer(memory, 0)), device=self.device)

    def launch(self, module: int, kernel: str, shape: Shape, arguments: Sequence[bytes], *, cooperative: bool) -> None:
        driver, values = self._driver, [ctypes.create_string_buffer(value, len(value)) for value in arguments]
        function = self._functions[module][kernel]
        if shape.dynamic_shared_limit:
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function, limit, shape.dynamic_shared_limit)
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        stream = torch.cuda.current_stream(self.device).cuda_stream
        common = (function, *shape.grid, *shape.block, shape.dynamic_shared, stream, ctypes.addressof(pointers))
        if cooperative:
            driver.launchCooperativeKernel(*common)
        else:
            driver.launchKernel(*common, 0)

    @contextmanager
    def on_stream(self, stream: int, after: Sequence[Any]) -> Iterator[None]:
        if stream not in self._streams:
            self._streams[stream] = torch.cuda.Stream(self.device)
        for event in after:
            self._streams[stream].wait_event(event)
        with torch.cuda.stream(self._streams[stream]):
            yield

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def start_clock(self, hold_seconds: float) -> Any:
        self.synchronise()
        self._eviction.add_(1)
        nanoseconds = struct.pack("Q", int(hold_seconds * 1e9))
        self.launch(self._hold, "hold", Shape.of(1, 1, 0, None), [nanoseconds], cooperative=False)
        return self.mark()

    def is_held(self, started: Any) -> bool:
        return not started.query()

    def stop_clock(self, started: Any, after: Sequence[Any]) -> float:
        with self.on_stream(0, after):
            stopped = self.mark()
        self.synchronise()
        return float(started.elapsed_time(stopped)) / 1e3

    def synchronise(self) -> None:
        torch.cuda.synchronize(self.device)
