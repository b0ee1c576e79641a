"""Runs operators in a compact trial, for the reference and for the candidate alike.

Draws, casts and products of compact tensors cost what their distinct rows do. Any other operator reads them whole.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from validator.device import compact, folds, operators, row_rules
from validator.device.compact import Rows
from validator.device.operators import Run
from validator.device.plain import tensors_in
from validator.device.row_rules import Arguments
from validator.model.compact import distinct_rows_for
from validator.model.errors import Limitation, TooLarge
from validator.ptxsim.paging import pager

_PRODUCTS = {"mm": ("self", "mat2"), "addmm": ("mat1", "mat2")}
_OF_ALL_VALUES = ("max", "min", "any", "all")
_READ_A_PART = ("index", "embedding", "index_select", "gather", "local_scalar_dense")
_EXACT = ("clone", "copy", "to_copy")
_BAND = 1 << 22  # elements


def is_compact_draw(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if not row_rules.is_a_draw(func):
        return False
    arguments = operators.by_name(func, args, kwargs)
    target = arguments.get("self")
    if len(tensors_in(arguments)) != (target is not None) or "out" in kwargs:
        return False
    if target is None:
        return bool(distinct_rows_for(arguments.get("size", ())))
    fills_its_memory = target.is_contiguous() and target.nbytes == target.untyped_storage().nbytes()
    return fills_its_memory and not folds.fold_of(target) and bool(distinct_rows_for(target.shape))


class CompactOperators:
    def __init__(self, usual: Run, *, draws: bool, is_precise: bool = False) -> None:
        """Only if it `draws` are new tensors compact. In a precise run, all arithmetic is left to `usual`."""
        self.usual = usual
        self.draws = draws
        self.is_precise = is_precise

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if row_rules.only_views(func, args, kwargs):
            return self.usual(func, args, kwargs)
        if (result := self.kept_compact(func, args, kwargs)) is not None:
            return result
        held = [tensor for tensor in tensors_in([args, kwargs]) if compact.holder_of(tensor)]
        if not held:
            return self.usual(func, args, kwargs)
        if not self.is_precise and (result := self._on_distinct_rows(func, args, kwargs)) is not None:
            return result
        name = row_rules.name_of(func)
        reads_all = self.is_precise or name not in _READ_A_PART
        if reads_all and any(tensor.nbytes > folds.MOST_PLAIN_BYTES for tensor in held):
            raise TooLarge(f"the operator {func} needs all of a weight of over {folds.MOST_PLAIN_BYTES >> 20} MB")
        if name == "index" and (like := _like(func, args, kwargs)) is not None:
            folds.require_room(like)
        result = self.usual(func, args, kwargs)
        if pager().has_lost_pages:
            raise TooLarge(f"the operator {func} writes more of a large weight than can be held")
        return result

    def kept_compact(self, func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor | None:
        """The result, where that is compact too."""
        if self.draws and is_compact_draw(func, args, kwargs):
            return self._drawn(func, operators.by_name(func, args, kwargs))
        is_exact = row_rules.name_of(func) in _EXACT
        if not row_rules.is_pointwise(func) or "out" in kwargs or (self.is_precise and not is_exact):
            return None
        operands = tensors_in([args, kwargs])
        first = next(filter(None, map(compact.rows_of, operands)), None)
        like = _like(func, args, kwargs) if first else None
        if first is None or not isinstance(like, torch.Tensor):
            return None
        fewer = {id(tensor): _beside(first, tensor, like) for tensor in operands}
        if any(rows is None for rows in fewer.values()) or (self.is_precise and like.dtype != first.distinct.dtype):
            return None
        target = compact.rows_of(like)
        is_upright = (like.mT if first.is_transposed else like).is_contiguous()
        if not (target and target.is_whole if func._schema.is_mutable else is_upright):
            return None
        distinct = self.usual(func, *tree_map_only(torch.Tensor, lambda x: fewer[id(x)], (args, kwargs)))
        if func._schema.is_mutable:
            compact.changed(like)
            return like
        return first.with_distinct(distinct)

    def _drawn(self, func: Any, arguments: Arguments) -> torch.Tensor:
        target = arguments.get("self")
        shape = tuple(arguments["size"] if target is None else target.shape)
        fewer = (distinct_rows_for(shape), shape[-1])
        changes = {"size": fewer} if target is None else {"self": torch.empty(fewer, dtype=target.dtype)}
        drawn = compact.as_drawn(self.usual(func, *operators.by_place(func, arguments | changes)), shape)
        if target is None or not func._schema.is_mutable:
            return drawn
        target.untyped_storage()._swap_data_ptr_(drawn.untyped_storage())  # so that every view of it follows
        return target  # type: ignore[no-any-return]

    def _on_distinct_rows(self, func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor | None:
        name, arguments = row_rules.name_of(func), operators.by_name(func, args, kwargs)
        if name in _OF_ALL_VALUES and len(arguments) == 1 and (rows := compact.rows_of(args[0])):
            return self.usual(func, [rows.distinct[np.unique(rows.order).tolist()]], {})  # type: ignore[no-any-return]
        if name not in _PRODUCTS or func._schema.is_mutable or (like := _like(func, args, kwargs)) is None:
            return None
        left, right = (arguments[formal] for formal in _PRODUCTS[name])
        if left.dtype != right.dtype or not left.is_floating_point():
            return None
        folds.require_room(like)
        result = torch.empty(like.shape, dtype=like.dtype)
        addend = arguments["self"].expand(like.shape) if name == "addmm" and arguments["beta"] else None
        if rows := compact.rows_of(right):
            _multiply(result, left, rows, addend, arguments)
        elif rows := compact.rows_of(left.T):
            _multiply(result.T, right.T, rows, None if addend is None else addend.T, arguments)
        else:
            return None
        return result


def _multiply(
    result: torch.Tensor, left: torch.Tensor, right: Rows, addend: torch.Tensor | None, arguments: Arguments
) -> None:
    """A band of rows at a time, since the sums are wider than the result."""
    step = max(1, _BAND // max(result.shape[1], left.shape[1]))
    for band in (slice(start, start + step) for start in range(0, len(left), step)):
        product = _times(left[band], right) * arguments.get("alpha", 1)
        result[band] = product if addend is None else product + arguments["beta"] * addend[band].to(product.dtype)


def _like(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return operators.without_running(func, args, kwargs)
    except Limitation:
        return None


def _beside(first: Rows, operand: torch.Tensor, result: torch.Tensor) -> torch.Tensor | None:
    """What an operand gives the distinct rows of a result that repeats as `first` does. None if twins differ."""
    if rows := compact.rows_of(operand):
        return rows.distinct if operand.shape == result.shape and rows.repeats_like(first) else None
    if operand.numel() == 1:
        return operand.reshape(operand.shape[:1])
    is_one_row = not first.is_transposed and operand.numel() == operand.shape[-1] == first.distinct.shape[1]
    return operand.reshape(-1) if is_one_row else None


def _times(left: torch.Tensor, right: Rows) -> torch.Tensor:
    """Summed in float32 or wider, as a GPU does, and not yet rounded."""
    wide = torch.promote_types(left.dtype if left.element_size() > 1 else torch.float32, torch.float32)
    order, distinct = torch.from_numpy(right.order.astype(np.int64)), right.distinct.to(wide)
    if right.is_transposed:  # twins give equal columns
        return (left.to(wide) @ distinct.T)[:, order]
    # Twins are multiplied alike, so the columns that meet them are added up first.
    present, order = order.unique(return_inverse=True)
    sums = torch.zeros(len(left), len(present), dtype=wide).index_add_(1, order, left.to(wide))
    return sums @ distinct[present]
