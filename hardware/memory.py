"""A trace's allocations on a real device, each between two guard zones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from validator.device import plain
from validator.hardware.port import Port
from validator.model.errors import Limitation
from validator.ptxsim import abi

GUARD_BYTES = 4096  # a multiple of any alignment
_GUARD = 0xFE  # huge and negative as a float, so that reading it shows too


@dataclass
class _Block:
    name: str
    data: torch.Tensor  # its bytes
    whole: torch.Tensor | None = None  # with its guards


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Of its whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class DeviceMemory:
    def __init__(self, port: Port, fill: int | None) -> None:
        """Without a `fill`, a new block is left as it is and has no guards, so that making it takes no device time."""
        self.port, self.fill = port, fill
        self.overrun = ""
        self._blocks: dict[int, _Block] = {}
        self.next_id = abi.FIRST_ALLOCATION

    def __contains__(self, id: int) -> bool:
        return id in self._blocks

    def adopt(self, data: torch.Tensor, name: str, id: int | None = None) -> int:
        id = self.next_id if id is None else id
        self._blocks[id], self.next_id = _Block(name, data), max(self.next_id, id + 1)
        return id

    def allocate(self, size: int, name: str, id: int | None = None) -> torch.Tensor:
        guard = 0 if self.fill is None else GUARD_BYTES
        whole = torch.empty(size + 2 * guard, dtype=torch.uint8, device=self.port.device)
        block = self._blocks[self.adopt(whole[guard : guard + size], name, id)]
        if self.fill is not None:
            block.whole = whole.fill_(_GUARD)
            block.data.fill_(self.fill)
        return block.data

    def free(self, id: int) -> None:
        self._check(self._blocks.pop(id))

    def check_guards(self) -> None:
        for block in self._blocks.values():
            self._check(block)

    def _check(self, block: _Block) -> None:
        zones = (
            {"before": block.whole[:GUARD_BYTES], "after": block.whole[-GUARD_BYTES:]}
            if block.whole is not None
            else {}
        )
        for side, zone in zones.items():
            if not self.overrun and (changed := int((zone != _GUARD).sum())):
                self.overrun = f"On the GPU, it changes {changed} bytes just {side} {block.name}."

    def view(self, reference: dict[str, Any]) -> torch.Tensor:
        data, dtype = self._blocks[reference["allocation"]].data, plain.constant_named(reference["dtype"])
        typed = data[: data.numel() - data.numel() % dtype.itemsize].view(dtype)
        return typed.as_strided(reference["shape"], reference["stride"], typed.storage_offset() + reference["offset"])

    def _locate(self, address: int) -> tuple[_Block, int] | None:
        block = self._blocks.get(id := address >> abi.ID_SHIFT)
        return (block, address - abi.region_start(id, abi.ID_SHIFT)) if block else None

    def span(self, address: int, size: int) -> torch.Tensor:
        found = self._locate(address)
        if not found or not 0 <= found[1] <= found[0].data.numel() - size:
            raise Limitation("a copy or fill reaches outside its allocation")
        return found[0].data[found[1] : found[1] + size]

    def relocated(self, data: bytes) -> bytes:
        """Each aligned word that points near one of the guest's allocations gets the device's address for it."""
        words = np.frombuffer(data, np.uint64, len(data) // 8).copy()
        ids = words >> np.uint64(abi.ID_SHIFT)
        for place in np.flatnonzero((ids >= abi.FIRST_ALLOCATION) & (ids < self.next_id)):
            found = self._locate(int(words[place]))
            if found and abs(found[1]) <= found[0].data.numel() + GUARD_BYTES:
                words[place] = (self.port.address(found[0].data) + found[1]) % 2**64
        return words.tobytes() + data[words.nbytes :]
