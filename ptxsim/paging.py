"""Memory of any size whose rows repeat a few distinct ones. Only the pages in use are held.

To a kernel or an operator it is ordinary memory. What a kernel stores there is merged, row by row, with what it stores
in that row's twins: the lowest and the highest value of each element are kept. If both are right, all are.
"""

from __future__ import annotations

import ctypes
import weakref
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim import runtime
from validator.ptxsim.memory import Bytes, lazy_bytes, lazy_pages

PAGE = 1 << 16
_TOUCHED, _WRITTEN = 4, 8


class Pages(IntEnum):
    FULL = 0  # those of which every byte has been stored
    STORED = 1  # each element that has been stored
    ALL = 2  # and those that have not, with what they held before


class _Paged(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("data", "shadow", "distinct", "states", "order", "highest", "lowest")),
        *((name, ctypes.c_uint64) for name in ("size", "row_bytes", "width", "stored")),
    )


class Pager(ctypes.Structure):
    """Of the whole process. Once it `has_lost_pages`, nothing that was read or stored since counts."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("dirty", "faults_left", "has_lost_pages"))

    def begin_trial(self) -> None:
        self.has_lost_pages = 0
        self.faults_left = -1  # no limit


@cache
def pager() -> Pager:
    find = runtime.library().ptx_pager
    find.restype = ctypes.c_void_p
    return Pager.from_address(find())


@dataclass(frozen=True)
class Stores:
    """What a launch has left, for each distinct element. The lowest values are the distinct rows themselves."""

    stored: NDArray[np.bool_]
    highest: Bytes | None  # None where all twins agree
    count: int  # of the elements that were merged, twins included


def _close(native: _Paged, *in_use: object) -> None:
    runtime.library().ptx_paged_close(ctypes.byref(native))


class PagedBytes:
    def __init__(self, distinct: Bytes, rows: int, order: NDArray[np.uint8], width: int) -> None:
        """`distinct` holds `rows`, and `order` says which each row equals. `width` is the bytes of an element."""
        self.distinct = distinct
        self.width = width
        self.row_bytes = distinct.size // rows
        self.size = self.row_bytes * order.size
        pages = -(-self.size // PAGE)
        self._shadow = lazy_pages(pages * PAGE)
        self._states = np.zeros(pages, np.uint8)
        self._keys: tuple[Bytes, Bytes] | None = None
        arrays = {"shadow": self._shadow, "distinct": distinct, "states": self._states, "order": order}
        addresses = {name: array.ctypes.data for name, array in arrays.items()}
        self._native = _Paged(size=self.size, row_bytes=self.row_bytes, width=width, **addresses)
        if not runtime.library().ptx_paged_open(ctypes.byref(self._native)):
            raise MemoryError(f"no address space is left for {self.size:,} bytes")
        weakref.finalize(self, _close, self._native, arrays)

    @property
    def address(self) -> int:
        return int(self._native.data)

    @property
    def shadow(self) -> Bytes:
        """For the simulator to mark its stores in."""
        return self._shadow[: self.size]

    def whole(self) -> Bytes:
        """It keeps this object alive."""
        memory = (ctypes.c_uint8 * self.size).from_address(self.address)
        vars(memory)["owner"] = self
        return np.frombuffer(memoryview(memory), np.uint8)

    @property
    def was_written(self) -> bool:
        return bool((self._states & _WRITTEN).any())

    @property
    def touched_pages(self) -> NDArray[np.bool_]:
        return np.asarray(self._states & _TOUCHED != 0)

    def forget_pages(self) -> None:
        """After the distinct rows have changed."""
        runtime.library().ptx_paged_forget(ctypes.byref(self._native))

    def merge(self, which: Pages) -> None:
        """Those pages are then dropped, and would show their old content again."""
        if self._keys is None:
            self._keys = lazy_bytes(self.distinct.size), lazy_bytes(self.distinct.size)
            self._native.highest, self._native.lowest = (keys.ctypes.data for keys in self._keys)
        runtime.library().ptx_paged_merge(ctypes.byref(self._native), which)

    def resolve(self) -> Stores:
        """Ends a launch: the distinct rows take what has been merged."""
        assert self._keys
        stored = np.empty(self.distinct.size // self.width, bool)
        flags, count = ctypes.c_void_p(stored.ctypes.data), ctypes.c_uint64(stored.size)
        differ = runtime.library().ptx_paged_resolve(ctypes.byref(self._native), flags, count)
        highest = self._keys[0] if differ else None
        if highest is not None:
            np.copyto(highest.view(f"u{self.width}"), self.distinct.view(f"u{self.width}"), where=~stored)
        stores = Stores(stored, highest, self._native.stored)
        self._keys = None
        self._native.stored = 0
        self.forget_pages()
        return stores
