"""Gives the reference the other form of GELU: tanh for erf, or erf for tanh. Either is a standard approximation."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CUBIC = 0.044715
_SLOPE = math.sqrt(2 / math.pi)


class OtherGelu(TorchFunctionMode):
    def __init__(self, source: str) -> None:
        """A tanh is taken for a GELU's only if the source has that formula's constant."""
        super().__init__()
        self._spells_out_tanh = str(_CUBIC) in source

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.gelu:
            return func(args[0], approximate="none" if kwargs.get("approximate") == "tanh" else "tanh")
        if func in (torch.erf, torch.Tensor.erf, torch.special.erf):
            x = args[0] * math.sqrt(2)
            return torch.tanh(_SLOPE * (x + _CUBIC * x**3))
        if func in (torch.tanh, torch.Tensor.tanh) and self._spells_out_tanh:
            # The one real root of the cubic that the formula has just evaluated.
            bend = math.sqrt(3 * _CUBIC)
            x = 2 / bend * torch.sinh(torch.asinh(1.5 * bend * args[0] / _SLOPE) / 3)
            return torch.erf(x / math.sqrt(2))
        return func(*args, **kwargs)
