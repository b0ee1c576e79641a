"""Sums up the numbers that the candidate's host code keeps between calls. A change is only a reason to call it more."""

from __future__ import annotations

import ctypes
import gc
import itertools
import struct
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from validator.guest.ownership import is_own_module

_MOST_OBJECTS = 20_000
_MOST_BYTES = 1 << 20
_HOLDERS = (dict, list, tuple, set, frozenset, types.CellType, types.MethodType, types.GeneratorType)
_LOAD, _WRITABLE = 1, 2  # of an ELF segment


def digest_of_state(model: object, libraries: Iterable[ctypes.CDLL]) -> int:
    digest = zlib.crc32(ascii(list(_python_state(model))).encode())
    for library in libraries:
        for data in _static_data(library):
            digest = zlib.crc32(data, digest)
    return digest


def _is_own_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_own_module(vars(module))


def _python_state(model: object) -> Iterator[object]:
    pending: list[Any] = [model]
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        item = pending.pop()
        kind = type(item)
        if kind in (int, float, bool):
            yield item
        elif kind is itertools.count:
            yield repr(item)
        elif kind is np.ndarray:
            yield item.reshape(-1)[:16].tobytes()
        elif id(item) not in seen:
            seen.add(id(item))
            if issubclass(kind, torch.Tensor):
                yield 0 if item.is_cuda or item.is_inference() else item._version
            elif kind is types.FunctionType:
                if is_own_module(item.__globals__):
                    own_names = [value for name, value in item.__globals__.items() if not name.startswith("__")]
                    pending += [*own_names, item.__closure__, item.__defaults__, vars(item)]
            elif kind is types.ModuleType:
                pending += [vars(item)] if is_own_module(vars(item)) else []
            elif issubclass(kind, _HOLDERS) or _is_own_class(item if issubclass(kind, type) else kind):
                held = gc.get_referents(item)
                yield len(held)
                pending += held


def _static_data(library: ctypes.CDLL) -> Iterator[bytes]:
    """Its writable segments, which hold its static variables."""
    base = ctypes.c_size_t.from_address(library._handle).value  # a handle is a link_map, which starts so
    table, size, count = struct.unpack_from("<32xQ14xHH", ctypes.string_at(base, 64))
    for number in range(count):
        kind, flags, start, length = struct.unpack("<II8xQ16xQ", ctypes.string_at(base + table + number * size, 48))
        if kind == _LOAD and flags & _WRITABLE:
            yield ctypes.string_at(base + start, min(length, _MOST_BYTES))
