"""Stands in for the part of CuPy that launches hand-written kernels on torch's tensors."""

from __future__ import annotations

import ctypes
import struct
import sys
import types
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from validator.guest.extensions import Extensions
from validator.guest.session import Session
from validator.model import trace
from validator.ptxsim.limits import Shape

_SCALARS = (
    "bool_",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
)


class _Array:
    """A torch tensor, seen as CuPy's."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.tensor if isinstance(tensor, _Array) else tensor
        self.shape, self.size, self.ndim = tuple(self.tensor.shape), self.tensor.numel(), self.tensor.dim()
        self.data = types.SimpleNamespace(ptr=self.tensor.data_ptr())


def _bytes(value: Any) -> bytes:
    if isinstance(value, np.generic | np.ndarray):
        return value.tobytes()
    if isinstance(value, float):  # as CuPy does: a double, whatever the kernel takes
        return struct.pack("d", value)
    if not isinstance(value, int | _Array | None):
        raise TypeError(f"Unsupported type {type(value)}")
    return struct.pack("Q", (value.data.ptr if isinstance(value, _Array) else value or 0) % 2**64)


def install(session: Session, extensions: Extensions) -> None:
    class Function:
        def __init__(self, module: RawModule, name: str) -> None:
            self.module, self.name = module, name
            self.max_dynamic_shared_size_bytes: int | None = None

        def compile(self, *args: object) -> None:
            self.module.compile()

        def __call__(self, grid: Any, block: Any, args: Sequence[Any], shared_mem: int = 0, stream: Any = None) -> None:
            number, name = self.module.find(self.name)
            shape = Shape.of(grid, block, shared_mem, self.max_dynamic_shared_size_bytes)
            if refusal := session.launch(number, name, shape, map(_bytes, args), (stream or streams[-1]).ptr).refusal:
                raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: {refusal}")

    class RawModule:
        def __init__(
            self,
            *,
            code: str,
            options: Sequence[str] = (),
            name_expressions: Sequence[str] | None = None,
            **ignored: object,
        ) -> None:
            self.code, self.options, self.expressions = code, list(options), list(name_expressions or ())
            self._built: tuple[int, Any] | None = None

        def compile(self) -> tuple[int, Any]:
            if self._built is None:
                stubs = (
                    f'\nextern "C" void* kv_stub{n}() {{ return (void*){name}; }}'
                    for n, name in enumerate(self.expressions)
                )
                sources = {extensions.scratch / "inline" / "cuda.cu": self.code + "".join(stubs)}
                self._built = (
                    len(session.modules),
                    extensions.library("cupy", sources, None, None, self.options, for_torch=False),
                )
            return self._built

        def find(self, name: str) -> tuple[int, str]:
            number, library = self.compile()
            if name in self.expressions:
                stub = getattr(library, f"kv_stub{self.expressions.index(name)}")
                stub.restype = ctypes.c_uint64
                return extensions.bridge.runtime.symbols[stub()]
            if name not in session.modules[number].kernels:
                raise RuntimeError(f"CUDA_ERROR_NOT_FOUND: named symbol not found: {name}")
            return number, name

        def get_function(self, name: str) -> Function:
            return Function(self, name)

    class Stream:
        def __init__(self, ptr: int = 0, *args: object) -> None:
            self.ptr = ptr

        def __enter__(self) -> Stream:
            streams.append(self)
            return self

        def __exit__(self, *exception: object) -> None:
            streams.pop()

        def synchronize(self) -> None:
            session.tell(trace.Order(action="sync-stream", stream=self.ptr))

    def raw_kernel(code: str, name: str, options: Sequence[str] = (), *args: object, **kwargs: object) -> Function:
        return Function(RawModule(code=code, options=options), name)

    def module(name: str, **members: object) -> types.ModuleType:
        def missing(member: str) -> NoReturn:
            if member.startswith("__"):
                raise AttributeError(member)
            session.give_up(f"{name}.{member} is not supported; of CuPy, only RawKernel and RawModule are")

        made = sys.modules[name] = types.ModuleType(name)
        vars(made).update(members, __getattr__=missing, __path__=[])
        return made

    streams = [Stream()]
    cuda = module(
        "cupy.cuda",
        ExternalStream=Stream,
        Stream=types.SimpleNamespace(null=streams[0]),
        get_current_stream=lambda: streams[-1],
    )
    scalars = {name: getattr(np, name) for name in _SCALARS}
    module(
        "cupy",
        RawKernel=raw_kernel,
        RawModule=RawModule,
        asarray=_Array,
        from_dlpack=_Array,
        ndarray=_Array,
        cuda=cuda,
        **scalars,
    )
