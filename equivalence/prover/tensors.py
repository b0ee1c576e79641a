"""A tensor whose elements are terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.reals import BOOLEAN, INTEGER, REAL
from validator.ptxsim.symbolic.tape import Ids, Undecidable

_PRECISIONS = {torch.float64: 53, torch.float32: 24, torch.float16: 11, torch.bfloat16: 8}


class HostRead(Undecidable):
    def __init__(self) -> None:
        super().__init__("host code reads a value")


def sort_of(dtype: torch.dtype) -> int:
    if dtype.is_complex or (dtype.is_floating_point and dtype not in _PRECISIONS):
        raise Undecidable(f"it has tensors of type {dtype}")
    return REAL if dtype.is_floating_point else BOOLEAN if dtype == torch.bool else INTEGER


class Symbolic(torch.Tensor):
    """`numbers` holds each term's number as a double, so that torch's own operators can move them about."""

    numbers: torch.Tensor
    dispatch: ClassVar[Callable[..., Any]]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type[Symbolic], numbers: torch.Tensor, dtype: torch.dtype) -> Symbolic:
        tensor: Symbolic = torch.Tensor._make_wrapper_subclass(
            cls, numbers.shape, numbers.stride(), numbers.storage_offset(), dtype=dtype
        )
        tensor.numbers = numbers
        return tensor

    @classmethod
    def of(cls, ids: Ids, dtype: torch.dtype) -> Symbolic:
        return cls(torch.from_numpy(np.array(ids, np.float64, order="C")), dtype)

    @property
    def ids(self) -> Ids:
        return self.numbers.numpy().astype(np.int32)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return cls.dispatch(func, args, kwargs or {})


def terms_of(integers: Integers, value: Any, dtype: torch.dtype) -> Ids:
    """Of a number, a known tensor or a symbolic one, cast to `dtype`."""
    r, sort = integers.reals, sort_of(dtype)
    if not isinstance(value, Symbolic):
        known = value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=_type_of(value))
        if sort == REAL:
            return r.rounded(known.double().numpy(), _PRECISIONS.get(known.dtype, 53))
        return integers.constants(known.to(dtype).long().numpy(), sort)
    ids, source = value.ids, sort_of(value.dtype)
    if sort == BOOLEAN:
        return (
            r.not_(r.compare("eq", ids, r.zero)) if source == REAL else ids if source == sort else integers.to_flag(ids)
        )
    ids = integers.of_flag(ids) if source == BOOLEAN else ids
    if sort == REAL:
        return ids if source == REAL else integers.to_real(ids)
    ids = r.node("to_integer", INTEGER, ids) if source == REAL else ids
    return ids if value.dtype == dtype else wrapped(integers, ids, dtype)


def wrapped(integers: Integers, ids: Ids, dtype: torch.dtype) -> Ids:
    return integers.wrapped(ids, 8 * dtype.itemsize, signed=dtype.is_signed)


def _type_of(number: object) -> torch.dtype:
    return torch.float64 if isinstance(number, float) else torch.int64
