"""Counts what is left of a reference's work in a compact trial, by the rules of `device/compact_operators.py`."""

from __future__ import annotations

import math
from typing import Any

import torch

from validator.device import row_rules
from validator.device.plain import tensors_in
from validator.model.compact import distinct_rows_for


class CompactCost:
    def __init__(self, held: list[torch.Tensor]) -> None:
        """Each of these inputs and weights that is large enough is taken to be drawn."""
        # By storage, which is kept so that no other takes its number: the share of its rows that is distinct.
        self._shares: dict[int, tuple[torch.UntypedStorage, float]] = {}
        for tensor in held:
            if distinct := distinct_rows_for(tensor.shape):
                self._add(tensor, distinct / math.prod(tensor.shape[:-1]))
        self._operations = sum(map(self._elements, held))
        self._held_bytes = sum(map(self._bytes, held))
        self._largest_result = 0.0

    def _add(self, tensor: torch.Tensor, share: float) -> None:
        self._shares[tensor.untyped_storage()._cdata] = tensor.untyped_storage(), share

    def _share(self, tensor: torch.Tensor) -> float:
        known = self._shares.get(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else None
        return known[1] if known else 1.0

    def _elements(self, tensor: torch.Tensor) -> float:
        return self._share(tensor) * tensor.numel()

    def _bytes(self, tensor: torch.Tensor) -> float:
        return self._elements(tensor) * tensor.element_size()

    def count(self, func: Any, args: Any, result: Any, products: int) -> None:
        if not self._shares:
            return
        inputs, outputs = tensors_in(args), tensors_in(result)
        shares = [self._share(tensor) for tensor in inputs if tensor.dim() > 1]
        if row_rules.is_pointwise(func) and shares and max(shares) < 1:
            self._add(outputs[0], max(shares))
        elif row_rules.name_of(func) in ("mm", "addmm"):
            products = math.ceil(products * min(shares))
        else:  # it reads them whole
            self._operations += max((tensor.numel() for tensor in inputs), default=0)
        self._operations += products + max(map(self._elements, outputs))
        self._largest_result = max(self._largest_result, *map(self._bytes, outputs))

    def returned(self, outputs: list[torch.Tensor]) -> None:
        """They are compared whole."""
        self._held_bytes += sum(tensor.nbytes - self._bytes(tensor) for tensor in outputs)

    def totals(self) -> tuple[int, int] | None:
        """Operations, and bytes held at once. None where nothing is compact."""
        if not self._shares:
            return None
        return math.ceil(self._operations), math.ceil(self._held_bytes + 2 * self._largest_result)
