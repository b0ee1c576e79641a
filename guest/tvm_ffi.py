"""Calls a function that a library exports through TVM's FFI, by that interface's C ABI.

Its Python package would take the tensors for the CPU's, so each is described here, with its address on the device.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path
from typing import Any

import torch

from validator.guest.bridge import ArgumentMismatch
from validator.guest.session import Session

_NONE, _INT, _BOOL, _FLOAT, _TENSOR = 0, 1, 2, 3, 70  # the FFI's indices of types
_CUDA = 2
_OBJECT_HEADER_BYTES = 24
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_TYPE_CODES |= {"float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0fnu": 14}


class _Tensor(ctypes.Structure):
    """DLPack's `DLManagedTensor`, with no deleter."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager", ctypes.c_void_p * 2),
    )


class _Value(ctypes.Union):
    _fields_ = (("integer", ctypes.c_int64), ("real", ctypes.c_double), ("pointer", ctypes.c_void_p))


class _Any(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("padding", ctypes.c_int32), ("value", _Value))


class _Text(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))


@functools.cache
def load(session: Session) -> ctypes.PyDLL:
    """Before the candidate's library, which takes its symbols from this one."""
    if not ((spec := importlib.util.find_spec("tvm_ffi")) and spec.origin):
        session.give_up("it is bound through tvm-ffi; run: pip install 'kernel-validator[tvm-ffi]'")
    return ctypes.PyDLL(str(Path(spec.origin).parent / "lib/libtvm_ffi.so"), ctypes.RTLD_GLOBAL)


class Function:
    def __init__(self, session: Session, library: ctypes.CDLL, name: str) -> None:
        if not hasattr(library, symbol := f"__tvm_ffi_{name}"):
            raise ImportError(f"it exports no {name}; add TVM_FFI_DLL_EXPORT_TYPED_FUNC({name}, ...)")
        pointer = ctypes.c_void_p
        # The interpreter's lock stays held, since the stand-in runtime calls back into Python.
        self._function = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, pointer, ctypes.c_int32, pointer)((symbol, library))
        self._session = session
        self._ffi = load(session)
        self._described: list[_Tensor] = []  # which the candidate may go on pointing to

    def __call__(self, *values: Any) -> None:
        arguments, result = (_Any * len(values))(*map(self._argument, values)), _Any()
        self._ffi.TVMFFIEnvSetStream(_CUDA, 0, ctypes.c_void_p(self._session.thread.stream), None)
        if self._function(None, arguments, len(values), ctypes.byref(result)):
            self._raise()
        if result.type != _NONE:
            self._session.give_up("a function that returns its results through tvm-ffi is not supported")

    def _argument(self, value: Any) -> _Any:
        if isinstance(value, torch.Tensor):
            return _Any(_TENSOR, 0, _Value(pointer=self._handle(value)))
        if isinstance(value, float):
            return _Any(_FLOAT, 0, _Value(real=value))
        if isinstance(value, int):
            return _Any(_BOOL if isinstance(value, bool) else _INT, 0, _Value(integer=value))
        if value is not None:
            raise ArgumentMismatch(f"tvm-ffi is given a {type(value).__name__}")
        return _Any()

    def _handle(self, tensor: torch.Tensor) -> ctypes.c_void_p:
        name = str(tensor.dtype).removeprefix("torch.")
        if (code := _TYPE_CODES.get(name, _TYPE_CODES.get(name.rstrip("0123456789")))) is None:
            self._session.give_up(f"passing {name} through tvm-ffi is not supported")
        sides = ctypes.c_int64 * tensor.dim()
        bits, shape, strides = 8 * tensor.element_size(), sides(*tensor.shape), sides(*tensor.stride())
        self._described.append(_Tensor(tensor.data_ptr(), (_CUDA, 0), tensor.dim(), code, bits, 1, shape, strides))
        handle = ctypes.c_void_p()
        self._ffi.TVMFFITensorFromDLPack(ctypes.byref(self._described[-1]), 0, 0, ctypes.byref(handle))
        return handle

    def _raise(self) -> None:
        error = ctypes.c_void_p()
        self._ffi.TVMFFIErrorMoveFromRaised(ctypes.byref(error))
        texts = (_Text * 2).from_address((error.value or 0) + _OBJECT_HEADER_BYTES)
        kind, message = (ctypes.string_at(text.data, text.size).decode(errors="replace") for text in texts)
        if "allocator" in message.lower():
            self._session.give_up("allocating tensors through tvm-ffi is not supported")
        raise RuntimeError(f"{kind}: {message}")
