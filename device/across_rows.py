"""Operators that combine the rows of a folded tensor. Each distinct row is weighed by how often it occurs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from validator.device.row_rules import Arguments, dims_of
from validator.model.folding import Folding

_STEP = 1 << 22  # elements that are widened to float64 at a time


def _sum(rows: torch.Tensor, dims: list[int], folding: Folding, of: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Of `of(x)`, in float64, with the sides kept. `dims` holds the first."""
    counts = torch.from_numpy(folding.counts).repeat_interleave(len(rows) // folding.distinct)
    weights = counts.view(-1, *[1] * (rows.dim() - 1))
    step = max(1, _STEP // rows[0].numel())
    parts = zip(rows.split(step), weights.split(step), strict=True)
    wide = torch.float64 if rows.is_floating_point() else torch.int64
    return sum(of(part.to(wide, copy=True)).mul_(weight).sum(dims, keepdim=True) for part, weight in parts)


def _as_it_is(values: torch.Tensor) -> torch.Tensor:
    return values


def reduced(name: str, arguments: Arguments, rows: torch.Tensor, folding: Folding) -> torch.Tensor | None:
    """In any shape and type that holds the result. None for an operator that is not known here."""
    whole = arguments["self"]
    dims = dims_of(arguments, whole.dim())
    if 0 not in dims or whole.is_complex():
        return None
    if name in ("amax", "amin", "any", "all") or (name in ("max", "min") and "dim" not in arguments):
        reduction: torch.Tensor = getattr(rows, name if name.startswith("a") else f"a{name}")(dims)
        return reduction
    if name in ("sum", "mean"):
        total: torch.Tensor = _sum(rows, dims, folding, _as_it_is)
        return total if name == "sum" else total / math.prod(whole.shape[dim] for dim in dims)
    power = arguments.get("ord", 0) if name == "linalg_vector_norm" else 0
    if 0 < power < math.inf:
        return torch.pow(_sum(rows, dims, folding, lambda values: values.abs_().pow_(power)), 1 / power)
    return None


def batch_norm(arguments: Arguments, rows: torch.Tensor, folding: Folding) -> list[torch.Tensor]:
    """In training: the distinct rows of the result, the mean and the inverse deviation. It updates the statistics."""
    dims = [0, *range(2, rows.dim())]
    count = arguments["input"].numel() // rows.shape[1]
    mean = _sum(rows, dims, folding, _as_it_is) / count
    variance = (_sum(rows, dims, folding, lambda values: values.sub_(mean).square_()) / count).flatten()
    mean = mean.flatten()
    for running, new in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
        if arguments[running] is not None:
            arguments[running].lerp_(new.to(arguments[running].dtype), arguments["momentum"])
    weight, bias, eps = arguments["weight"], arguments["bias"], arguments["eps"]
    dtype = rows.dtype if weight is None else weight.dtype
    result = torch.native_batch_norm(rows, weight, bias, mean.to(dtype), variance.to(dtype), False, 0, eps)[0]
    return [result, mean, (variance + eps).rsqrt()]
