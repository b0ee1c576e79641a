"""Gives Triton the simulator for a GPU. Its front end runs here; the judge has the rest of each compilation done."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import json
import math
import struct
import types
from collections import namedtuple
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from validator.device.modes import unintercepted
from validator.guest.blame import relay
from validator.guest.extensions import Extensions
from validator.guest.session import Session
from validator.guest.surroundings import Answers
from validator.ptxsim.gpus import REGISTERS
from validator.ptxsim.limits import MAX_THREADS, Shape
from validator.ptxsim.lowering import tensor_maps
from validator.sandbox.build_request import BuildRequest

_FLOATS = {"fp16": torch.float16, "fp32": torch.float32, "fp64": torch.float64}
_TIMING_RUNS = 2
_USUAL_REGISTERS = 64  # for each thread, where ptxas cannot count them
_TENSOR_MEMORY_COLUMNS = 512


def _module(name: str) -> Any:
    return importlib.import_module(f"triton.{name}")


def install(session: Session, extensions: Extensions) -> None:
    if not importlib.util.find_spec("triton"):
        return
    compiler = _module("compiler.compiler")
    _module("runtime").driver.set_active(_driver(session))
    for holder in (compiler, _module("compiler"), importlib.import_module("triton")):
        vars(holder)["compile"] = functools.partial(_compile, session)
    tuner = _module("runtime.autotuner").Autotuner
    tuner.run = functools.partialmethod(_tuned, session)
    for name in ("do_bench", "do_bench_cudagraph"):
        timer = functools.partial(_benchmark, extensions.surroundings, getattr(_module("testing"), name))
        setattr(_module("testing"), name, timer)
    _module("knobs").runtime.interpret = False


@relay
def _benchmark(surroundings: Answers, real: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs the function a few times, for what that leaves behind. The time is made up."""
    given = inspect.signature(real).bind(*args, **kwargs)
    given.apply_defaults()
    options = given.arguments
    for _ in range(_TIMING_RUNS):
        for tensor in options["grad_to_none"] or ():
            tensor.grad = None
        options["fn"]()
    torch.cuda.synchronize()
    times = [surroundings.elapsed_milliseconds()] * _TIMING_RUNS
    return _module("testing")._summarize_statistics(times, options["quantiles"], options["return_mode"])


def _driver(session: Session) -> Any:
    gpu = session.gpu

    def properties(device: int) -> dict[str, int]:
        session.account.identified_device = True
        counts = {"max_num_regs": REGISTERS, "multiprocessor_count": gpu.multiprocessors, "warpSize": 32}
        rates = {"sm_clock_rate": gpu.kilohertz, "mem_clock_rate": gpu.memory_kilohertz}
        return counts | rates | {"max_shared_mem": gpu.most_shared, "mem_bus_width": gpu.memory_bus_bits}

    def tensor_map(
        address: int, swizzle: int, size: int, type: int, box: Any, sides: Any, strides: Any, nan: int
    ) -> bytes:
        steps = [size * n for n in strides[-2::-1]]
        return tensor_maps.encoded(address, type, sides[::-1], steps, box[::-1], swizzle, nan)

    nvidia = _module("backends.nvidia.driver").CudaDriver
    driver = nvidia.__new__(nvidia)
    vars(driver).update(
        utils=types.SimpleNamespace(
            get_device_properties=properties, fill_tma_descriptor_tiled=tensor_map, fill_tma_descriptor=tensor_map
        ),
        get_device_capability=lambda device=None: divmod(session.arch, 10),
        get_current_stream=lambda device=None: session.thread.stream,
        get_current_device=lambda: 0,
        set_current_device=lambda device: None,
    )
    return driver


def _tuned(tuner: Any, session: Session, *args: Any, **kwargs: Any) -> Any:
    """The trial says which configuration wins. One that does not fit the device gives way to the next, as in tuning."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    pruned = vars(tuner).setdefault("pruned", {})  # Triton prunes and chooses once for each key
    if (key := _key(tuner, kwargs)) not in pruned:
        pruned[key] = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    configs = pruned[key]
    session.account.configurations = max(len(configs), session.account.configurations)
    unfit = (_module("runtime.errors").OutOfResources, _module("compiler.errors").CompileTimeAssertionFailure)
    for turn in range(len(configs)):
        config = tuner.best_config = configs[(session.briefing.tuning + turn) % len(configs)]
        with contextlib.suppress(*unfit if turn + 1 < len(configs) else ()):
            if session.briefing.times_tunings and len(tuner.configs) > 1:
                _time(tuner, config, args, kwargs)
            if config.pre_hook:
                config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
            result = tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            if len(configs) > 1:
                chosen = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
                session.configurations[tuner.base_fn.__name__] = len(configs)
                session.account.tuned[tuner.base_fn.__name__] = ", ".join(f"{k}={v}" for k, v in chosen.items())
            return result
    return None


def _key(tuner: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    named = tuner.nargs | kwargs
    types = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
    return (*(named[name] for name in tuner.keys if name in named), *types)


def _time(tuner: Any, config: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Triton times each configuration many times, for each new key. Two runs show what that leaves behind."""
    if (key := _key(tuner, kwargs)) in tuner.cache:
        return
    named = tuner.nargs | kwargs
    named |= config.all_kwargs()
    for _ in range(_TIMING_RUNS):
        if config.pre_hook:
            config.pre_hook(named)
        tuner.pre_hook(named)
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        tuner.post_hook(named, exception=None)
    tuner.pre_hook(named, reset_only=True)
    tuner.cache[key] = config


def _compile(session: Session, source: Any, target: Any = None, options: Any = None, **ignored: object) -> _Kernel:
    compiler, ir = _module("compiler.compiler"), _module("_C.libtriton").ir
    target = compiler.GPUTarget("cuda", session.arch, 32)
    backend, context = compiler.make_backend(target), ir.context()
    options = backend.parse_options(dict(options or {}))
    ir.load_dialects(context)
    backend.load_dialects(context)
    with session.coverage.paused():
        text = str(
            source.make_ir(
                target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
            )
        )
    stated = {name: value for name, value in vars(options).items() if name not in ("extern_libs", "ir_override")}
    stated["version"] = importlib.import_module("triton").__version__
    unit = f"kernel.{source.ext}"
    result, built = session.build(
        BuildRequest(
            name="triton", files={unit: text}, units=[unit], cuda_flags=[json.dumps(stated)], language="triton"
        ),
        {},
    )
    if result.status != "built":
        raise RuntimeError(f"Triton could not compile {source.name}: {result.message}")
    return _Kernel(session, source, **json.loads(built[0].tobytes()))


def _flat(kinds: Any, values: Any) -> Iterator[tuple[str, Any]]:
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _flat(kind, value)
        elif kind != "constexpr":
            yield kind, value


class _Stages(dict[str, str]):
    """A kernel's code after each stage of the compiler, as far as PTX."""

    def __init__(self, session: Session, stages: dict[str, str]) -> None:
        super().__init__(stages)
        self._session = session

    def __missing__(self, stage: str) -> str:
        if stage in ("cubin", "sass"):
            self._session.give_up("it reads a Triton kernel's machine code, which is not built")
        raise KeyError(stage)


class _Kernel:
    """Stands in for Triton's CompiledKernel."""

    n_spills, n_max_threads, function, packed_metadata = 0, MAX_THREADS, None, None

    def __init__(self, session: Session, source: Any, stages: dict[str, str], metadata: dict[str, Any]) -> None:
        self.session, self.src, self.name = session, source, metadata["name"]
        self.asm = _Stages(session, stages)
        self.metadata: Any = namedtuple("KernelMetadata", metadata)(**metadata)

    def _init_handles(self) -> None:
        metadata = self.metadata
        for wanted, limit, what in (
            (metadata.shared, self.session.gpu.most_shared, "shared memory"),
            (getattr(metadata, "tmem_size", 0) or 0, _TENSOR_MEMORY_COLUMNS, "tensor memory"),
            (32 * metadata.num_warps, MAX_THREADS, "threads"),
        ):
            if wanted > limit:
                raise _module("runtime.errors").OutOfResources(wanted, limit, what)

    def launch_metadata(self, *args: object) -> None:
        return None

    @functools.cached_property
    def _number(self) -> int:
        return self.session.load(self.asm["ptx"])

    @functools.cached_property
    def n_regs(self) -> int:
        return self.session.resources(self._number, self.name, with_registers=True).registers or _USUAL_REGISTERS

    def __getitem__(self, grid: tuple[int, ...]) -> Any:
        return lambda *args, stream=None: self.run(
            *(*grid, 1, 1)[:3], stream or self.session.thread.stream, *[None] * 5, *args
        )

    def run(self, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        session, metadata, grid = self.session, self.metadata, (x.__index__(), y.__index__(), z.__index__())
        self._init_handles()
        if math.prod(grid) <= 0:
            return
        grid = (grid[0] * metadata.num_ctas, *grid[1:])  # each program is a cluster
        scratch = None
        if metadata.global_scratch_size:
            allocator = _module("runtime._allocation")._allocator.get()
            scratch = allocator(math.prod(grid) * metadata.global_scratch_size, metadata.global_scratch_align, stream)
        arguments = [*self._arguments(rest[5:]), ("*", scratch), ("*", None)]
        values = [self._bytes(place, kind, value) for place, (kind, value) in enumerate(arguments)]
        shape = Shape.of(grid, 32 * metadata.num_warps, metadata.shared, metadata.shared)
        shape = replace(shape, cluster=(metadata.num_ctas, 1, 1), allows_large_clusters=True)
        together = metadata.launch_cooperative_grid
        if refusal := session.launch(self._number, self.name, shape, values, stream, cooperative=together).refusal:
            raise RuntimeError(f"Triton Error [CUDA]: invalid argument ({refusal})")

    def _arguments(self, values: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        nvidia, layouts = _module("backends.nvidia.driver"), iter(getattr(self.metadata, "tensordesc_meta", None) or ())
        for kind, value in _flat(self.src.signature.values(), values):
            if kind.startswith("tensordesc"):
                # A launch cuts each number to its parameter's width, so only a pointer's kind matters.
                parts = nvidia.make_tensordesc_arg(value, next(layouts, None))
                yield from (("i64" if isinstance(part, int) else "*", part) for part in parts)
            else:
                yield kind, value

    def _bytes(self, place: int, kind: str, value: Any) -> bytes:
        if isinstance(value, bytes):
            return value
        if kind == "bf16":  # Triton's launcher cuts a float32 short, and does not round it
            return self._bytes(place, "fp32", value)[2:]
        if kind in _FLOATS:
            with unintercepted():
                return bytes(torch.tensor([value], dtype=_FLOATS[kind]).view(torch.uint8).tolist())
        if kind.startswith("*") and value is not None and not isinstance(value, int):
            tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", value)
            is_on_host = isinstance(tensor, torch.Tensor) and not self.session.on_device(tensor) and tensor.numel()
            if is_on_host and not self.session.host_memory.is_pinned(tensor):
                raise ValueError(f"Pointer argument (at {place}) cannot be accessed from Triton (cpu tensor?)")
            value = value.data_ptr()
        return struct.pack("Q", int(value or 0) % 2**64)
