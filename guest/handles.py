"""The guest's tensors on the device. Each has its layout and its device address, and no data in this process."""

from __future__ import annotations

from typing import Any

import torch

from validator.device import plain
from validator.model.errors import Limitation
from validator.ptxsim import abi

_TENSORS_PER_LOOK = 500


def address_of(allocation: int) -> int:
    return abi.region_start(allocation, abi.ID_SHIFT)


class Handles:
    def __init__(self) -> None:
        self._allocations: dict[int, int] = {}  # by the identity of a storage
        self._storages: dict[int, list[torch.UntypedStorage]] = {}  # by allocation; one that grew has several
        self._looks_skipped = 0

    def allocation_of(self, tensor: torch.Tensor) -> int | None:
        if tensor.layout != torch.strided:
            return None
        return self.allocation_of_storage(tensor.untyped_storage())

    def allocation_of_storage(self, storage: torch.UntypedStorage) -> int | None:
        return self._allocations.get(storage._cdata)

    def storage(self, place: dict[str, Any]) -> torch.UntypedStorage:
        """No memory lies at its address, so code that follows the pointer crashes, as it does beside a GPU."""
        allocation = place["allocation"]
        storages = self._storages.setdefault(allocation, [])
        if not storages or storages[-1].nbytes() < place["bytes"]:
            construct: Any = vars(torch._C)["_construct_storage_from_data_pointer"]
            storages.append(construct(address_of(allocation), torch.device("cpu"), place["bytes"]))
            self._allocations[storages[-1]._cdata] = allocation
        return storages[-1]

    def tensor(self, place: dict[str, Any]) -> torch.Tensor:
        tensor = torch.empty(0, dtype=plain.constant_named(place["dtype"]), device="cpu")
        return tensor.set_(self.storage(place), place["offset"], place["shape"], place["stride"])

    def view(self, address: int, dtype: torch.dtype, shape: list[int], stride: list[int]) -> torch.Tensor:
        """Of the memory at a device pointer. Raises `RuntimeError` if it reaches past the end of that."""
        allocation = address >> abi.ID_SHIFT
        if allocation not in self._storages:
            raise Limitation("an operator uses device memory that no live tensor owns")
        whole = torch.empty(0, dtype=dtype, device="cpu").set_(self._storages[allocation][-1])
        return whole.as_strided(shape, stride, (address - address_of(allocation)) // dtype.itemsize)

    def release_unused(self) -> list[int]:
        """Among very many tensors it looks only now and then, or a loop that keeps its results would be quadratic."""
        self._looks_skipped += 1
        if self._looks_skipped < len(self._storages) // _TENSORS_PER_LOOK:
            return []
        self._looks_skipped = 0
        unused = [
            allocation
            for allocation, storages in self._storages.items()
            if all(torch._C._storage_Use_Count(storage._cdata) == 1 for storage in storages)
        ]
        for allocation in unused:
            for storage in self._storages.pop(allocation):
                del self._allocations[storage._cdata]
        return unused
