"""Counts the work of a reference as it runs on meta tensors."""

from __future__ import annotations

import math
from typing import Any

import torch

from kernelrun.device.modes import DispatchMode
from kernelrun.device.operators import on_meta
from kernelrun.plain import tensors_in


def _multiply_adds(name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor], args: tuple[Any, ...]) -> int:
    if name in ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv"):
        return outputs[0].numel() * inputs[-2].shape[-1]
    if name == "convolution":
        transposed = args[6]
        return (inputs[0] if transposed else outputs[0]).numel() * math.prod(inputs[1].shape[1:])
    if "scaled_dot_product" in name:
        return 2 * inputs[0].numel() * inputs[1].shape[-2]
    return 0


class CostCounter(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations = 0
        self.largest_result = 0  # bytes

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = on_meta(func, args, kwargs or {})
        if not func.is_view and (outputs := tensors_in(result)):
            inputs = tensors_in(args)
            self.operations += 2 * _multiply_adds(func.overloadpacket.__name__, inputs, outputs, args)
            self.operations += max(tensor.numel() for tensor in inputs + outputs)
            self.largest_result = max(self.largest_result, *(tensor.nbytes for tensor in outputs))
        return result
