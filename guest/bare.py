"""Calls CUDA that has no torch in it: a C function on device pointers, or a kernel that the task launches."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import torch

from validator.guest.bridge import ArgumentMismatch
from validator.guest.session import Session
from validator.model.answers import Parameter
from validator.model.names import plain_name
from validator.ptxsim.limits import Shape

_REALS = {"float": ctypes.c_float, "double": ctypes.c_double}


def _word(value: Any) -> int:
    if not isinstance(value, torch.Tensor | int | None):
        raise ArgumentMismatch(f"it takes an integer or a pointer where it is given a {type(value).__name__}")
    return (value.data_ptr() if isinstance(value, torch.Tensor) else int(value or 0)) % 2**64


class CFunction:
    def __init__(self, library: ctypes.CDLL, name: str, types: list[str]) -> None:
        if not hasattr(library, name):
            raise ImportError(f'it exports no {name}; declare it extern "C"')
        # The interpreter's lock stays held, since the stand-in runtime calls back into Python.
        self.function, self.name, self.types = ctypes.PYFUNCTYPE(None)((name, library)), name, types

    def __call__(self, *values: Any) -> None:
        if len(values) != len(self.types):
            raise ArgumentMismatch(f"{self.name}() takes {len(self.types)} arguments, and was given {len(values)}")
        passed = [
            _REALS[kind](float(value)) if kind in _REALS else ctypes.c_uint64(_word(value))
            for kind, value in zip(self.types, values, strict=True)
        ]
        self.function.argtypes = [type(value) for value in passed]
        self.function(*passed)


class Kernels:
    """`kernel[grid, block, shared](...)` launches a file's only kernel, and `kernel.name[...]` one of several."""

    def __init__(self, session: Session, module: int, name: str | None = None) -> None:
        self._session, self._module, self._name = session, module, name

    def __getattr__(self, name: str) -> Kernels:
        return Kernels(self._session, self._module, name)

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        session, (grid, block, shared) = self._session, (*configuration, 0)[:3]
        kernels = session.modules[self._module].kernels
        names = [name for name in kernels if self._name in (None, plain_name(name))]
        if len(names) != 1:
            raise ArgumentMismatch(f"it has {len(names)} kernels" + (f" named {self._name}" if self._name else ""))

        def launch(*values: Any) -> None:
            formals = kernels[names[0]]
            if len(values) != len(formals):
                raise ArgumentMismatch(f"its kernel takes {len(formals)} arguments, and was given {len(values)}")
            shape = Shape.of(grid, block, shared, shared)
            if refusal := session.launch(self._module, names[0], shape, map(_packed, formals, values)).refusal:
                raise RuntimeError(f"CUDA error: invalid configuration argument ({refusal})")

        return launch


def _packed(formal: Parameter, value: Any) -> bytes:
    if formal.is_float:
        return struct.pack("f" if formal.size == 4 else "d", value)
    return struct.pack("Q", _word(value))
