"""Which of a process's tensors lie on the device, and how much they take.

Each is an ordinary CPU tensor with a mark on its storage. The simulator is told of one only when a kernel may use it.
"""

from __future__ import annotations

import gc
import weakref

import torch

from validator.device import plain
from validator.device.buffers import Buffers
from validator.model.arrays import describe
from validator.model.errors import Limitation, TooLarge
from validator.ptxsim.memory import Allocation

_ON_DEVICE, _UNCOUNT = "on_device", "uncount"  # attributes of a storage
_LEAST_COUNTED = 1 << 14  # bytes
_TENSORS_PER_LOOK = 8


class DeviceTensors:
    def __init__(self, buffers: Buffers, most_bytes: float) -> None:
        self._most_bytes = most_bytes
        self._buffers = buffers
        self._mapped: dict[int, torch.UntypedStorage] = {}  # by allocation
        self.element_bytes: dict[int, int] = {}  # by allocation
        self._bytes = 0
        self._looks_skipped = 0

    @staticmethod
    def holds(storage: torch.UntypedStorage) -> bool:
        return _ON_DEVICE in vars(storage)

    def require_room(self, size: int) -> None:
        if self._bytes + size > self._most_bytes >= size:  # an earlier test's may still hang on cycles
            gc.collect()
            self._free_unused()
        if self._bytes + size > self._most_bytes:
            raise TooLarge(f"its tensors would take over {self._most_bytes / 1e9:g} GB at once; raise --memory")

    def add(self, tensor: torch.Tensor, origin: str, *, is_written: bool = True) -> None:
        storage = tensor.untyped_storage()
        vars(storage)[_ON_DEVICE] = origin, tensor.dtype, tensor.shape
        if (size := storage.nbytes()) >= _LEAST_COUNTED:
            self.require_room(size)
            self._bytes += size
            vars(storage)[_UNCOUNT] = weakref.finalize(storage, self._uncount, size)
        if not is_written:
            self._map(tensor, is_written=False)

    def _uncount(self, size: int) -> None:
        self._bytes -= size

    def allocation_of(self, tensor: torch.Tensor) -> Allocation:
        return self._buffers.allocation_of(tensor) or self._map(tensor, is_written=True)

    def is_unwritten(self, tensor: torch.Tensor) -> bool:
        allocation = self._buffers.allocation_of(tensor)
        return allocation is not None and allocation.written is not None and not allocation.written.any()

    def _map(self, tensor: torch.Tensor, *, is_written: bool) -> Allocation:
        storage = tensor.untyped_storage()
        origin, dtype, shape = vars(storage)[_ON_DEVICE]
        allocation = self._buffers.adopt(tensor, origin, initialised=is_written)
        allocation.name = (
            f"{origin} {describe(plain.name_of(dtype), tuple(shape))}"  # as it was made, whatever view this is
        )
        self._mapped[allocation.id] = storage
        self.element_bytes[allocation.id] = dtype.itemsize
        return allocation

    def view(self, address: int, dtype: torch.dtype, shape: list[int], stride: list[int]) -> torch.Tensor:
        found = self._buffers.memory.locate(address)
        if found is None or found[0].id not in self._mapped:
            raise Limitation("an operator uses device memory that no live tensor owns")
        whole = torch.empty(0, dtype=dtype, device="cpu").set_(self._mapped[found[0].id])
        return whole.as_strided(shape, stride, found[1] // dtype.itemsize)

    @property
    def live(self) -> list[Allocation]:
        return [self._buffers.memory.allocations[id] for id in self._mapped]

    def before_allocating(self) -> None:
        """A caching allocator leaves a dead tensor's bytes alone until then. Among many it looks only now and then."""
        self._looks_skipped += 1
        if self._looks_skipped > len(self._mapped) // _TENSORS_PER_LOOK:
            self._looks_skipped = 0
            self._free_unused()

    def _free_unused(self) -> None:
        for id, storage in list(self._mapped.items()):
            if torch._C._storage_Use_Count(storage._cdata) == 1:
                del self._mapped[id], self.element_bytes[id]
                if uncount := vars(storage).get(_UNCOUNT):  # the device keeps freed memory for a while
                    uncount()
                self._buffers.free(id)
