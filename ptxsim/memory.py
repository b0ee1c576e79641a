"""Device memory: a pointer carries its allocation, so that every bounds check is exact."""

from __future__ import annotations

import ctypes
import mmap
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim import abi
from validator.ptxsim.errors import Unsupported

Bytes = NDArray[np.uint8]
POISON = 0xFF  # NaN in every float format, and -1 in every integer
_MAP_NORESERVE = 0x4000


def lazy_bytes(size: int) -> Bytes:
    """Zeros that take no memory until they are written."""
    return np.zeros(size, np.uint8) if size < 1 << 20 else lazy_pages(size)


def lazy_pages(size: int) -> Bytes:
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE), np.uint8)


def bytes_at(address: int, size: int) -> Bytes:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)) if size else np.zeros(0, np.uint8)


def is_device_address(address: int) -> bool:
    return address >> abi.ID_SHIFT >= abi.FIRST_ALLOCATION


@dataclass
class Allocation:
    id: int
    name: str
    data: Bytes
    written: Bytes | None  # non-zero for each byte stored; None where nobody is watching
    tracked: bool  # whether reading an unwritten byte is a fault
    freed: bool = False

    @property
    def address(self) -> int:
        return abi.region_start(self.id, abi.ID_SHIFT)


class Memory:
    def __init__(self, fill: int = POISON) -> None:
        """`fill` is the byte that fresh memory holds. Zero turns the initialisation check off."""
        self.fill = fill
        self.allocations: dict[int, Allocation] = {}
        self._discarded: deque[int] = deque()
        table = abi.Region * abi.TABLE_SIZE
        self.table = table.from_buffer(lazy_bytes(ctypes.sizeof(table)).data)

    @property
    def next_id(self) -> int:
        return abi.FIRST_ALLOCATION + len(self.allocations)

    def map(self, data: Bytes, name: str, *, initialised: bool = True) -> Allocation:
        """Makes host bytes visible to kernels. Unless `initialised`, they are poisoned first."""
        id = self.next_id
        if id >= abi.TABLE_SIZE and self._discarded:  # only now, so that a stale pointer names what it pointed to
            id = self._discarded.popleft()
        if id >= abi.TABLE_SIZE:
            raise Unsupported(f"more than {abi.TABLE_SIZE} allocations")
        if not initialised:
            data.fill(self.fill)
        written = None if initialised else lazy_bytes(data.size)
        allocation = self.allocations[id] = Allocation(id, name, data, written, tracked=not initialised)
        self._publish(allocation)
        return allocation

    def move(self, allocation: Allocation, data: Bytes) -> None:
        """Follows bytes that their owner has reallocated."""
        allocation.data, allocation.written, allocation.tracked = data, None, False
        self._publish(allocation)

    def watch_writes(self, allocation: Allocation, written: Bytes | None = None) -> None:
        """From now on `written` shows only new stores."""
        allocation.written = lazy_bytes(allocation.data.size) if written is None else written
        allocation.tracked = False
        self._publish(allocation)

    def track(self, allocation: Allocation) -> None:
        """From now on, reading a byte that is marked as unwritten is a fault. All begin as written."""
        allocation.written = np.full(allocation.data.size, 0xFF, np.uint8)
        allocation.tracked = True
        self._publish(allocation)

    def free(self, allocation: Allocation) -> None:
        """Later accesses are faults, but still see the old bytes until `discard`."""
        allocation.freed = True
        self._publish(allocation)

    def discard(self, allocation: Allocation) -> None:
        self.move(allocation, np.zeros(0, np.uint8))
        self._discarded.append(allocation.id)

    def locate(self, address: int) -> tuple[Allocation, int] | None:
        """The allocation that an address was derived from and the offset into it, in bounds or not."""
        allocation = self.allocations.get(address >> abi.ID_SHIFT)
        return (allocation, address - allocation.address) if allocation else None

    def _publish(self, allocation: Allocation) -> None:
        size, host = allocation.data.size, allocation.data.ctypes.data
        # A store marks the shadow and then writes the data, so pointing both at the data costs no branch.
        shadow = host if allocation.written is None else allocation.written.ctypes.data
        live, retained = (0, size) if allocation.freed else (size, 0)
        self.table[allocation.id] = abi.Region(allocation.address, live, host, shadow, retained, allocation.tracked)
