"""Runs a reference for its shapes where it reads values, such as lengths and offsets, which meta tensors lack.

Small tensors are computed. Large ones are zeros that take no memory, and all that comes of those counts as made up.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from validator.device import operators, plain, row_rules
from validator.device.modes import DispatchMode, unintercepted
from validator.model.errors import Limitation

ANY_REAL = 0.5  # for `.item()`, where a real number is a scale or a threshold, and no size
_MOST_REALS, _MOST_INTEGERS = 1 << 16, 1 << 20  # elements
_MOST_MULTIPLY_ADDS = 1 << 24
_READ_PAST_DISPATCH = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


class NoOutline(BaseException):
    """It reads a value that is made up, or loops for too long. No `except` of the reference's may hide that."""


def _is_small(tensor: torch.Tensor) -> bool:
    return tensor.numel() <= (_MOST_REALS if tensor.is_floating_point() else _MOST_INTEGERS)


class SmallValues(DispatchMode):
    def __init__(self, most_operators: int) -> None:
        """A reference may loop over an axis, and an outline must stay cheap at any size."""
        super().__init__()
        self._operators_left = most_operators
        self._made_up: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()

    def is_known(self, tensor: torch.Tensor) -> bool:
        return not tensor.is_meta and tensor.untyped_storage()._cdata not in self._made_up

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if row_rules.only_views(func, args, kwargs):
            return func(*args, **kwargs)
        self._operators_left -= 1
        if self._operators_left < 0:
            raise NoOutline("it loops over too many operators")
        with unintercepted():
            return self._run(func, args, kwargs)

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, operands = row_rules.name_of(func), plain.tensors_in([args, kwargs])
        are_known = name in row_rules.IGNORE_VALUES or all(map(self.is_known, operands))
        try:
            like = operators.without_running(func, args, kwargs)
        except Limitation as gap:
            if are_known:  # it needs values, or else it raises what the real run would
                return func(*args, **kwargs)
            if name == "local_scalar_dense" and operands[0].is_floating_point():
                return ANY_REAL
            if not _needs_values(func, operands):
                raise RuntimeError(str(gap)) from None
            raise NoOutline(f"{func} needs values that come of large tensors") from None
        results = plain.tensors_in(like)
        is_cheap = not results or operators.multiply_adds(name, operands, results, args) <= _MOST_MULTIPLY_ADDS
        if are_known and is_cheap and all(map(_is_small, results)):
            return operators.compute(func, args, kwargs)
        made_up = operators.lazily(func, args, kwargs)
        for tensor in (*plain.tensors_in(made_up), *operators.mutated(func, args, kwargs)):
            self._made_up[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return made_up


def _needs_values(func: Any, operands: list[torch.Tensor]) -> bool:
    by_tag = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    return bool(by_tag) or any(tensor.dtype == torch.bool for tensor in operands)


class DirectReads(TorchFunctionMode):
    """Some ways to read a value pass no dispatch mode."""

    def __init__(self, values: SmallValues) -> None:
        super().__init__()
        self._values = values

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _READ_PAST_DISPATCH and not self._values.is_known(args[0]):
            raise NoOutline("it reads values that come of large tensors")
        return func(*args, **kwargs or {})
