"""Counts the work of a reference as it runs on meta tensors."""

from __future__ import annotations

import hashlib
from typing import Any

from kernelrun.device.modes import DispatchMode
from kernelrun.device.operators import is_narrow, multiply_adds, on_meta, signature
from kernelrun.plain import tensors_in


class CostCounter(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations = 0
        self.operators = 0
        self.narrow = False  # it meets half precision or less
        self.largest_result = 0  # bytes
        self.most_elements = 0
        self.program = hashlib.sha256()  # of every operator, with its shapes and numbers

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = on_meta(func, args, kwargs or {})
        self.program.update(repr((func.__name__, signature([args, kwargs]))).encode())
        if not func.is_view and (outputs := tensors_in(result)):
            inputs = tensors_in(args)
            self.operators += 1
            self.narrow |= any(map(is_narrow, inputs + outputs))
            self.operations += 2 * multiply_adds(func.overloadpacket.__name__, inputs, outputs, args)
            self.operations += max(tensor.numel() for tensor in inputs + outputs)
            self.largest_result = max(self.largest_result, *(tensor.nbytes for tensor in outputs))
            self.most_elements = max(self.most_elements, *(tensor.numel() for tensor in outputs))
        return result
