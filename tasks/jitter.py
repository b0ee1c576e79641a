"""Shows how far rounding alone can move the reference, by nudging each value that it computes."""

from __future__ import annotations

from typing import Any

import torch

from validator.device.modes import DispatchMode
from validator.device.plain import tensors_in

_LAST_BITS = 4  # a nudge is about this many units in the last place
_EXACT = (
    "clone",
    "_to_copy",
    "cat",
    "stack",
    "relu",
    "abs",
    "neg",
    "max",
    "min",
    "amax",
    "amin",
    "where",
    "index",
    "sort",
    "topk",
    "kthvalue",
    "median",
    "mode",
    "gather",
    "index_select",
    "masked_fill",
    "flip",
    "scatter",
    "index_put",
    "index_copy",
    "put",
)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def is_exact(func: Any) -> bool:
    """Whether an operator only moves or selects values."""
    name = func.overloadpacket.__name__.removesuffix("_")
    return bool(name in _EXACT or name.startswith(("arg", "max_pool", "cumm", "empty")) or func.is_view)


class Jitter(DispatchMode):
    """Results of exact operators are left alone, and so are inputs to an argmax: a tie has a defined winner."""

    def __init__(self, direction: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.size = direction * torch.finfo(dtype).eps * (_LAST_BITS if dtype.itemsize > 2 else 0.25)
        self.random = torch.Generator().manual_seed(0)

    def nudged(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        return value * (1 + self.size * torch.randn(value.shape, generator=self.random, dtype=value.dtype))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        exact = is_exact(func)
        if args and not exact and not func._schema.is_mutable and name not in _COMPARISONS:
            args = (self.nudged(args[0]), *args[1:])  # what cancels inside one operator shows only so
        result = func(*args, **kwargs or {})
        for tensor in tensors_in(result) if not exact else ():
            if tensor.is_floating_point():
                tensor.copy_(self.nudged(tensor))
        return result
