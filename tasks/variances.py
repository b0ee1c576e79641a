"""The groups of values whose variance an operator takes."""

from __future__ import annotations

import math
from typing import Any

import torch

from validator.tasks.latitude import DEGENERATE_GROUP

# A variance that is taken in one pass, as E[x^2] - E[x]^2, is off by a few float32 roundings of the mean's square.
_CANCELS = 100  # the mean's square over the variance, from which that error passes the usual tolerance


def _grouped(name: str, given: dict[str, Any]) -> tuple[torch.Tensor, list[int]]:
    """The operator's argument, and the axes of it that make one group. There are none if it takes no variance."""
    x = next(iter(given.values()))
    if name == "native_group_norm":
        return x.reshape(given["N"], given["group"], -1), [2]
    if name == "native_layer_norm":
        return x, list(range(x.dim() - len(given["normalized_shape"]), x.dim()))
    if name == "native_batch_norm":
        return x, [0, *range(2, x.dim())] if given["training"] else []
    return x, list(given.get("dim") or range(x.dim()))


def group_size(name: str, given: dict[str, Any]) -> int | None:
    if name == "native_group_norm":
        return int(given["C"] * given["HxW"] // given["group"])
    x, axes = _grouped(name, given)
    return math.prod(x.shape[axis] for axis in axes) if axes and x.dim() else None


def with_cancelling_groups_as_nan(name: str, given: dict[str, Any]) -> torch.Tensor:
    """The operator's argument. NaN spreads, and so shows every output that such a group reaches."""
    argument: torch.Tensor = next(iter(given.values()))
    if (group_size(name, given) or DEGENERATE_GROUP) >= DEGENERATE_GROUP:
        return argument
    x, axes = _grouped(name, given)
    variance, mean = torch.var_mean(x.double(), axes, correction=0, keepdim=True)
    cancels = mean.square() > _CANCELS * (variance + given.get("eps", 0))
    return x.masked_fill(cancels, torch.nan).reshape(argument.shape)
