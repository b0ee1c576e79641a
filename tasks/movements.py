"""Finds where the reference only moves data. A kernel that does no more than copy may be doing that work."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from validator.device import operators, plain
from validator.tasks.latitude import plain_name

# These move or fill, whatever the values. Any other operator does so if its result was there before.
_MOVING = {
    *("clone", "copy", "cat", "stack", "repeat", "roll", "flip", "constant_pad_nd", "embedding", "gather", "index"),
    *("index_select", "index_put", "index_put_impl", "index_copy", "scatter", "slice_scatter", "select_scatter"),
    *("zero", "zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "fill", "full", "full_like"),
    "new_full",
}
_A_VIEW = "view"  # stands for an output that no operator has made, or that is part of a larger tensor


def _digest(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(plain.snapshot(tensor).data).digest()


class Movements:
    def __init__(self, *, by_value: bool) -> None:
        """Without `by_value` it finds nothing, and costs nothing."""
        self.found: list[str] = []  # the operators' names
        self._by_value = by_value
        self._values: set[bytes] = set()
        self._made: set[int] = set()  # the storages of operators' results

    def before(self, operands: object) -> None:
        if self._by_value:
            self._values.update(map(_digest, plain.tensors_in(operands)))

    def after(self, func: Any, result: object) -> None:
        name = plain_name(func.overloadpacket.__name__)
        if not self._by_value or name in operators.LEAVE_UNWRITTEN:
            return
        tensors = plain.tensors_in(result)
        self._made.update(tensor.untyped_storage()._cdata for tensor in tensors)
        digests = [_digest(tensor) for tensor in tensors if tensor.numel()]
        if name in _MOVING or self._values.intersection(digests[:1]):
            self.found.append(name)
        self._values.update(digests)

    def returned(self, outputs: list[torch.Tensor]) -> None:
        for output in outputs if self._by_value else ():
            storage = output.untyped_storage()
            if storage._cdata not in self._made or storage.nbytes() != output.nbytes:
                self.found.append(_A_VIEW)
