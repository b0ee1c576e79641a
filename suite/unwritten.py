"""Memory that nothing has written, as PyTorch's operators meet it: they may read what a kernel has left out."""

from __future__ import annotations

import cmath
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from validator.device import operators, plain
from validator.device.buffers import Buffers
from validator.model.records import LaunchRecord
from validator.ptxsim.results import Lines

# These take only a shape from their first argument, or overwrite it.
_IGNORE_THE_FIRST = ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "resize_", "masked_fill_")
_MAY_READ_A_PART = ("index", "gather", "scatter", "where", "masked", "embedding", "_index", "take")


@dataclass(frozen=True)
class Read:
    operator: str
    memory: str
    unwritten: int  # elements
    kernel: str  # the last that was given that memory
    defined_at: Lines


class UnwrittenOutputs:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._last_kernel: dict[int, tuple[str, Lines]] = {}  # by allocation, until all of it is written

    def saw_launch(self, record: LaunchRecord) -> None:
        allocations = self._buffers.memory.allocations
        self._last_kernel = {id: last for id, last in self._last_kernel.items() if id in allocations}
        self._last_kernel |= {
            id: (record.kernel, record.defined_at) for id in record.extents if allocations[id].tracked
        }

    def reads(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Read]:
        """Call it before the operator runs."""
        name = func.overloadpacket.__name__
        if not self._last_kernel or name.endswith("_like") or name.startswith(("new_", *_MAY_READ_A_PART)):
            return
        given = [args[name in _IGNORE_THE_FIRST :], {key: kwargs[key] for key in kwargs if key != "out"}]
        for tensor in plain.tensors_in(given):
            allocation = self._buffers.allocation_of(tensor)
            if allocation is None or allocation.id not in self._last_kernel:
                continue
            if allocation.written is None or allocation.written.all():
                del self._last_kernel[allocation.id]
            elif count := _count_unwritten(allocation.written, tensor):
                yield Read(name, allocation.name, count, *self._last_kernel.pop(allocation.id))


def is_poisoning(func: Any, args: Any) -> bool:
    """Some suites patch `torch.empty` to fill its result with NaN. Ours holds NaN already, and must stay unwritten."""
    if func is not torch.ops.aten.fill_.Scalar or not cmath.isnan(args[1]):
        return False
    owners = (torch, torch.Tensor)
    patched = {getattr(getattr(x, name, None), "__code__", None) for x in owners for name in operators.LEAVE_UNWRITTEN}
    return any(frame.f_code in patched for frame, _ in traceback.walk_stack(None))


def _count_unwritten(written: Any, tensor: torch.Tensor) -> int:
    return tensor.numel() - int(Buffers.elements(written, tensor)[..., 0].astype(bool).sum())
