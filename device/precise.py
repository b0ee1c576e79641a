"""Runs framework operators in float64, for a run in higher precision. `ptxsim.precise` does so for kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from validator.device import operators, plain
from validator.ptxsim import runtime
from validator.ptxsim.semantics.residuals import FORMATS, MOST_HALF_ULPS

_FORMATS = {torch.float32: FORMATS["f32"], torch.float16: FORMATS["f16"], torch.bfloat16: FORMATS["bf16"]}


def forget_residuals() -> None:
    runtime.library().ptx_residual_clear()


def _copy_residuals(tensor: torch.Tensor, twin: torch.Tensor, *, store: bool) -> None:
    storage = tensor.untyped_storage()
    runtime.library().ptx_residual_copy(storage.data_ptr(), storage.nbytes(), twin.untyped_storage().data_ptr(), store)


def _twin(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of its residuals, in its own layout."""
    storage = torch.UntypedStorage(tensor.untyped_storage().nbytes())
    twin = torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    _copy_residuals(tensor, twin, store=False)
    return twin


def _half_ulp(value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return value.abs() * _FORMATS[dtype].half_ulp + _FORMATS[dtype].smallest / 2


def joined(tensor: torch.Tensor) -> torch.Tensor:
    value = tensor.double()
    residual = _twin(tensor).double() / _FORMATS[tensor.dtype].scale
    return torch.where(residual.abs() <= MOST_HALF_ULPS * _half_ulp(value, tensor.dtype), value + residual, value)


def nearest(tensor: torch.Tensor) -> torch.Tensor:
    """An output, rounded once."""
    return joined(tensor).to(tensor.dtype) if tensor.dtype in _FORMATS else tensor


def _store(target: torch.Tensor, precise: torch.Tensor, bias: int) -> None:
    if target.dtype not in _FORMATS:
        target.copy_(precise)
        return
    is_exact = precise.to(target.dtype).double() == precise
    target.copy_(torch.where(is_exact, precise, precise + bias * _half_ulp(precise, target.dtype)))
    twin = _twin(target).copy_((precise - target.double()) * _FORMATS[target.dtype].scale)
    _copy_residuals(target, twin, store=True)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return joined(value) if value.dtype in _FORMATS else value.clone()
    return torch.float64 if isinstance(value, torch.dtype) and value in _FORMATS else value


def compute(func: Any, args: Any, kwargs: dict[str, Any], bias: int, usual: Callable[..., Any]) -> Any:
    """The usual run gives the results their types and layouts. It stands where the operator has no float64 form."""
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    if is_random or func.overloadpacket.__name__ in operators.LEAVE_UNWRITTEN:
        return usual(func, args, kwargs)
    wide_args, wide_kwargs = tree_map(_widened, (args, kwargs))
    result = usual(func, args, kwargs)
    try:
        wide = func(*wide_args, **wide_kwargs)
    except (RuntimeError, IndexError):
        return result
    targets = plain.tensors_in(result) + operators.mutated(func, args, kwargs)
    sources = plain.tensors_in(wide) + operators.mutated(func, wide_args, wide_kwargs)
    for target, source in zip(targets, sources, strict=False):
        if target.shape == source.shape and target.numel() and 0 not in target.stride():
            _store(target, source.double() if target.dtype in _FORMATS else source, bias)
    return result
