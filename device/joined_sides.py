"""Restates an operator on tensors of shape `[batch, n, ...]` as one on `[batch * n, 1, ...]`.

A batch of under four has too few rows to fold, but most operators treat the second side as they do the first.
"""

from __future__ import annotations

import torch

from validator.device import operators, row_rules
from validator.device.plain import tensors_in
from validator.device.row_rules import Arguments
from validator.model.folding import Folding

_IN_ANY_ORDER = ("sum", "mean", "amax", "amin", "any", "all", "linalg_vector_norm", "max", "min")
_FILL = ("zeros", "ones", "full", "new_zeros", "new_ones", "new_full")
_ATTENTION = "scaled_dot_product_flash_attention_for_cpu"


class _KeptApart(Exception):
    pass


def joined(func: object, arguments: Arguments, result: torch.Tensor, folding: Folding) -> Arguments | None:
    """None where the operator has no such sides, or tells them apart. `result` is its first one, on meta."""
    name = row_rules.name_of(func)
    if name in _FILL or (row_rules.is_a_draw(func) and "size" in arguments):
        return arguments | {"size": _joined_shape(result.shape)} if folding.joins(result.shape) else None
    operands = tensors_in(arguments)
    broadcasts = row_rules.is_pointwise(func) or row_rules.is_a_draw(func)
    lead = result if broadcasts or not operands else operands[0]
    if name == "embedding":
        lead = arguments["indices"]
    if not folding.joins(lead.shape):
        return None
    try:
        if broadcasts or name in row_rules.LOSSES or name == _ATTENTION:
            return dict(operators.map_tensors(lambda operand: _join(operand, lead), arguments))
        first = "indices" if name == "embedding" else next(iter(arguments))
        changed = [first, *(formal for formal in ("index", "src") if formal in arguments and name != "index_select")]
        restated = {formal: operators.map_tensors(lambda x: _join(x, lead), arguments[formal]) for formal in changed}
        return arguments | _restated_axes(name, arguments, lead) | restated
    except _KeptApart:
        return None


def apart(result: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A result of the restated operator, in the shape of the original's."""
    if like.dim() > 1 and result.shape == _joined_shape(like.shape):
        return torch.unflatten(result.squeeze(1), 0, like.shape[:2])
    return result.reshape(like.shape)


def _joined_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0] * shape[1], 1, *shape[2:])


def _join(operand: torch.Tensor, lead: torch.Tensor) -> torch.Tensor:
    """A view. One that is broadcast along both sides stays as it is."""
    padded = operand[(None,) * (lead.dim() - operand.dim())]
    if padded.shape[:2] == (1, 1):
        return operand
    is_evenly_spaced = len(padded) == 1 or padded.stride(0) == padded.shape[1] * padded.stride(1)
    if padded.dim() != lead.dim() or padded.shape[:2] != lead.shape[:2] or not is_evenly_spaced:
        raise _KeptApart
    return padded.flatten(0, 1).unsqueeze(1)


def _restated_axes(name: str, arguments: Arguments, lead: torch.Tensor) -> Arguments:
    """Raises unless it works along later sides only, or reduces both of the first two."""
    rank = lead.dim()
    if name in row_rules.ALONG or name in ("cat", "gather", "scatter", "scatter_add", "scatter_reduce"):
        dims = set(row_rules.dims_of(arguments, rank))
        if min(dims) > 1:
            return {}
        gives_places = name in ("max", "min") and "dim" in arguments
        if name in _IN_ANY_ORDER and not gives_places and 1 in dims and (0 in dims or len(lead) == 1):
            if isinstance(arguments.get("dim"), int):  # `any` and `all` may take only one
                raise _KeptApart
            return {"dim": sorted(dims | {0})} if "dim" in arguments else {}
    elif (
        name == "embedding"
        or (name == "native_layer_norm" and len(arguments["normalized_shape"]) <= rank - 2)
        or (name == "constant_pad_nd" and not any(arguments["pad"][2 * rank - 4 :]))
    ):
        return {}
    raise _KeptApart
