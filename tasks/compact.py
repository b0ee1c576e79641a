"""Draws inputs that stay large at every size, such as a language model's weights, as a few repeated rows.

Drawing them, changing them by a recipe and sending them then costs what those rows do. Both sides compute on
ordinary tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import folds, operators
from validator.device.folded_operators import FoldedReference, is_a_draw
from validator.device.plain import tensors_in
from validator.model.errors import TooLarge
from validator.model.folding import Folding, for_weights
from validator.tasks.parcel import Parcel


class _CompactDraws(FoldedReference):
    def folding_for(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Folding | None:
        if fold := next(filter(None, map(folds.fold_of, tensors_in([args, kwargs]))), None):
            return fold.folding
        is_new = is_a_draw(func) and not func._schema.is_mutable
        return for_weights(operators.without_running(func, args, kwargs).shape) if is_new else None


def drawn_compactly(draw: Callable[[], list[Any]], parcel: Parcel) -> list[Any]:
    def ordinary(tensor: torch.Tensor) -> torch.Tensor:
        fold, rows = folds.fold_of(tensor), folds.distinct_rows(tensor)
        if fold is None:
            return tensor
        if rows is None or not rows.is_contiguous():
            return tensor.clone()
        whole = folds.repeated(rows, fold.folding)
        parcel.know_rows(whole, rows, fold.folding)
        return whole

    try:
        with _CompactDraws(None):
            inputs = draw()
    except TooLarge:  # get_inputs() works across the rows
        return draw()
    return list(tree_map_only(torch.Tensor, ordinary, inputs))
