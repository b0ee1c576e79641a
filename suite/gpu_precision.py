"""Operators whose CPU versions are less precise than a GPU's, by enough to fail tests that were tuned on one.

The CPU rounds half precision on the way, and adds up a long row in a few chains where a GPU uses a tree.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from validator.device import operators

_SOFTMAXES = ("_softmax", "_log_softmax")
_OF_GRADIENTS = ("_softmax_backward_data", "_log_softmax_backward_data")
_SUM_IN_FLOAT32 = ("nll_loss_forward", "nll_loss2d_forward", "cumsum")
_LONG_ROW = 1024
_ELEMENTS_AT_ONCE = 1 << 22


def compute(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """None for any other operator, and where the CPU's version will do."""
    name = func.overloadpacket.__name__
    if name not in (*_SOFTMAXES, *_OF_GRADIENTS, *_SUM_IN_FLOAT32) or func._schema.is_mutable:
        return None
    if name in _SOFTMAXES:
        values, dim, half_to_float = operators.by_name(func, args, kwargs).values()
        dtype = torch.float32 if half_to_float else values.dtype
        return _along_rows(lambda part: func(part, dim, False), [values], dim, dtype)
    if name in _OF_GRADIENTS:
        gradient, output, dim, dtype = operators.by_name(func, args, kwargs).values()
        return _along_rows(lambda *parts: func(*parts, dim, parts[0].dtype), [gradient, output], dim, dtype)
    return operators.through_float32(func, args, kwargs) if operators.is_narrow(args[0]) else None


def _along_rows(
    function: Callable[..., torch.Tensor], inputs: list[torch.Tensor], dim: int, dtype: torch.dtype
) -> torch.Tensor | None:
    """In a wider type. None where the inputs' own will do."""
    values = inputs[0]
    if not (values.is_floating_point() and values.numel() and -values.dim() <= dim < values.dim()):
        return None
    is_long = values.shape[dim] > _LONG_ROW and values.dtype == torch.float32
    if not (is_long or operators.is_narrow(values)):
        return None
    wide = torch.float64 if is_long else torch.float32
    result = torch.empty(values.shape, dtype=dtype)
    # A part at a time, since the wider copy would not count towards the limit of memory.
    rows = max(1, _ELEMENTS_AT_ONCE * len(values) // values.numel()) if dim % values.dim() else len(values)
    for target, *parts in zip(*(tensor.split(rows) for tensor in (result, *inputs)), strict=True):
        target.copy_(function(*(part.to(wide) for part in parts)))
    return result
