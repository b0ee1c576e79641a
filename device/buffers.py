"""Pairs torch storages with the simulator's allocations. A tensor is on the device if its storage is here."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
import torch

from validator.device import compact, folds, plain
from validator.model.arrays import describe
from validator.model.errors import Limitation, TooLarge
from validator.ptxsim.memory import Allocation, Bytes, Memory, bytes_at

RAW_BLOCK = "the cudaMalloc block"
_MOST_BYTES = 2.5e9
_QUARANTINE_BYTES = 256 << 20  # freed memory stays readable for a while, as it does under a caching allocator


def _bytes_of(storage: torch.UntypedStorage) -> Bytes:
    return bytes_at(storage.data_ptr(), storage.nbytes())


class Buffers:
    def __init__(self, memory: Memory, *, is_limited: bool) -> None:
        """It `is_limited` where its tensors hold values."""
        self.memory = memory
        self.is_limited = is_limited
        self._held: dict[int, int] = {}  # the bytes of each live allocation that is not paged
        self._held_bytes = 0
        self._by_storage: dict[int, Allocation] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._quarantine: deque[tuple[Allocation, torch.UntypedStorage]] = deque()
        self._quarantined_bytes = 0

    def allocation_of(self, tensor: torch.Tensor) -> Allocation | None:
        if tensor.layout != torch.strided:
            return None
        return self._by_storage.get(tensor.untyped_storage()._cdata)

    def require_room(self, size: int) -> None:
        if self.is_limited and self._held_bytes + size > _MOST_BYTES:
            held = f"{(self._held_bytes + size) / 1e6:,.0f} MB"
            raise TooLarge(f"its tensors would take {held} at once, and the limit is {_MOST_BYTES / 1e6:,.0f} MB")

    def adopt(self, tensor: torch.Tensor, origin: str, *, initialised: bool, is_lazy: bool = False) -> Allocation:
        """One that `is_lazy` is zeros that take no memory."""
        storage = tensor.untyped_storage()
        name = f"{origin} {describe(plain.name_of(tensor.dtype), tuple(tensor.shape))}"
        fold = folds.fold_of(tensor)
        held = 0 if is_lazy or fold or compact.holder_of(tensor) else storage.nbytes()
        self.require_room(held)
        allocation = self.memory.map(_bytes_of(storage), name, initialised=initialised or fold is not None)
        self._held[allocation.id] = held
        self._held_bytes += held
        if fold:
            self.memory.watch_writes(allocation, fold.shadow)
            if not initialised:
                fold.distinct.fill(self.memory.fill)
        self._by_storage[storage._cdata], self._storages[allocation.id] = allocation, storage
        return allocation

    def holds_tensor(self, allocation: Allocation) -> bool:
        return allocation.id in self._storages and not allocation.name.startswith(RAW_BLOCK)

    def free(self, id: int) -> None:
        storage = self._storages.pop(id)
        allocation = self._by_storage.pop(storage._cdata)
        self.memory.free(allocation)
        self._held_bytes -= self._held.pop(id)
        self._quarantine.append((allocation, storage))
        self._quarantined_bytes += allocation.data.size
        while self._quarantined_bytes > _QUARANTINE_BYTES:
            oldest, _ = self._quarantine.popleft()
            self._quarantined_bytes -= oldest.data.size
            self.memory.discard(oldest)

    def written_by_operator(self, tensor: torch.Tensor) -> None:
        if (allocation := self.allocation_of(tensor)) and not folds.fold_of(tensor):
            data = _bytes_of(tensor.untyped_storage())
            if (data.ctypes.data, data.size) != (allocation.data.ctypes.data, allocation.data.size):
                self.memory.move(allocation, data)
            elif allocation.written is not None:
                self.elements(allocation.written, tensor)[...] = 0xFF

    @staticmethod
    def elements(whole: Bytes, tensor: torch.Tensor) -> Bytes:
        """The part of a storage-sized array that a tensor covers, with a last axis for each element's bytes."""
        width = tensor.element_size()
        strides = (*(stride * width for stride in tensor.stride()), 1)
        start = whole[int(tensor.storage_offset()) * width :]
        return np.lib.stride_tricks.as_strided(start, (*tensor.shape, width), strides)

    def place(self, tensor: torch.Tensor) -> dict[str, Any] | None:
        """A handle, with the size of its allocation. None for a tensor on the host."""
        allocation = self.allocation_of(tensor)
        return plain.encode_handle(tensor, allocation.id) | {"bytes": allocation.data.size} if allocation else None

    def places(self, result: object) -> list[dict[str, Any] | None]:
        return [self.place(tensor) for tensor in plain.tensors_in(result)]

    def view(self, reference: dict[str, Any]) -> torch.Tensor:
        storage = self._storages.get(reference["allocation"])
        if storage is None:
            raise Limitation("an operator uses device memory that no live tensor owns")
        tensor = torch.empty(0, dtype=plain.constant_named(reference["dtype"]))
        # Through as_strided, which checks bounds where set_ would grow the storage.
        tensor = tensor.set_(storage).as_strided(reference["shape"], reference["stride"], reference["offset"])
        if reference.get("negated"):
            tensor = tensor._neg_view()
        return tensor.conj() if reference.get("conjugated") else tensor
