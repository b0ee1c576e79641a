"""Finds the arguments that get_inputs() allocates and never fills: the buffers that a candidate is to write."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from validator.device import plain

_ALLOCATE = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_MARK = 0xA5


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


class Blanks(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._allocated: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _ALLOCATE and not result.is_meta:
            _bytes(result).fill_(_MARK)
            self._allocated.add(result.untyped_storage()._cdata)
        return result

    def among(self, inputs: object) -> set[int]:
        """Their storages, which it zeroes for the reference."""
        found = set()
        for tensor in plain.tensors_in(inputs):
            storage = tensor.untyped_storage()._cdata
            if storage in self._allocated and bool((_bytes(tensor) == _MARK).all()):
                _bytes(tensor).zero_()
                found.add(storage)
        return found
