"""Shows how far rounding alone can move the reference, by nudging each value that it computes."""

from __future__ import annotations

from typing import Any

import torch

from validator.device.modes import DispatchMode
from validator.device.plain import tensors_in

_LAST_BITS = 4  # a nudge is about this many units in the last place
_EXACT = (
    "clone",
    "_to_copy",
    "cat",
    "stack",
    "relu",
    "abs",
    "neg",
    "max",
    "min",
    "amax",
    "amin",
    "where",
    "index",
    "sort",
    "topk",
    "kthvalue",
    "median",
    "mode",
    "gather",
    "index_select",
    "masked_fill",
    "flip",
    "scatter",
    "index_put",
    "index_copy",
    "put",
)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_GIVE_WHOLE_NUMBERS = ("round", "floor", "ceil", "trunc", "sign", "bucketize")
_STEPS = (*_GIVE_WHOLE_NUMBERS, "frac", "remainder", "fmod", "floor_divide")
# Where the operands and the result of one of these fit the task's type, every kernel gets that very result.
_MAY_BE_EXACT = ("add", "sub", "rsub", "mul", "div", "clamp", "clamp_min", "clamp_max", "maximum", "minimum", *_STEPS)
_PUSH = 4  # nudges
_MOST_DRAWN = 65_521  # a prime, so that no side of a tensor repeats it


def is_exact(func: Any) -> bool:
    """Whether an operator only moves or selects values."""
    name = func.overloadpacket.__name__.removesuffix("_")
    return bool(name in _EXACT or name.startswith(("arg", "max_pool", "cumm", "empty")) or func.is_view)


def off_the_kinks(tensor: torch.Tensor, direction: int, random: torch.Generator) -> torch.Tensor:
    """Moves zeros and ties apart, since any subgradient is right at one."""
    finite = torch.where(tensor.abs() < 1e30, tensor, 0)
    size = _LAST_BITS * torch.finfo(torch.float32).eps * (float(finite.square().mean().sqrt()) or 1e-6)
    return tensor + direction * size * torch.randn(tensor.shape, generator=random, dtype=tensor.dtype)


class Jitter(DispatchMode):
    """Values that no kernel would round are left alone. So a tie has its winner, and an exact half its rule."""

    def __init__(self, direction: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.size = direction * torch.finfo(dtype).eps * (_LAST_BITS if dtype.itemsize > 2 else 0.25)
        self.random = torch.Generator().manual_seed(0)

    def nudged(self, value: Any) -> Any:
        if not _is_real(value):
            return value
        # Drawing takes far longer than the operators do, so a large value gets one stretch of factors over and over.
        count = min(value.numel(), _MOST_DRAWN)
        factors = 1 + self.size * torch.randn(count, generator=self.random, dtype=value.dtype)
        if count < value.numel():
            factors = factors.repeat(-(-value.numel() // count))[: value.numel()]
        return value * factors.view(value.shape)

    def _fits(self, value: Any) -> torch.Tensor:
        tensor = torch.as_tensor(value, dtype=torch.float64)
        return tensor.to(self.dtype).double() == tensor

    def _pushed(self, value: torch.Tensor) -> torch.Tensor:
        """All one way, so that the two directions meet both sides of any step that is near."""
        return torch.where(self._fits(value), value, value * (1 + _PUSH * self.size))

    def _exact_operands(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
        exact = torch.tensor(name in _MAY_BE_EXACT and not kwargs.get("decimals"))
        if not exact:
            return exact
        for operand in (*args, kwargs.get("alpha")):
            if _is_real(operand) or isinstance(operand, float):
                exact = exact & self._fits(operand)
        if name in ("div", "floor_divide", "remainder", "fmod"):  # a kernel may multiply by the reciprocal
            exact = exact & (torch.frexp(torch.as_tensor(args[1], dtype=torch.float64)).mantissa.abs() == 0.5)
        return exact

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        if not args or any(tensor.is_complex() for tensor in tensors_in(args)):
            name = ""
        if name and _is_real(args[0]) and _has_steps(name, args, kwargs):
            pushed = self._pushed(args[0])
            args = (args[0].copy_(pushed) if func._schema.is_mutable else pushed, *args[1:])
        is_whole = name in _GIVE_WHOLE_NUMBERS and not kwargs.get("decimals")
        if is_exact(func) or is_whole or name in _COMPARISONS:
            return func(*args, **kwargs)
        exact = self._exact_operands(name, args, kwargs)
        if func._schema.is_mutable or not args:
            result = plain = func(*args, **kwargs)
        else:
            result = func(self.nudged(args[0]), *args[1:], **kwargs)  # what cancels inside one operator shows only so
            plain = func(*args, **kwargs) if exact.any() else result
        for tensor, unnudged in zip(tensors_in(result), tensors_in(plain), strict=True):
            if exact.any():
                tensor.copy_(torch.where(exact & self._fits(unnudged), unnudged, self.nudged(tensor)))
            elif tensor.is_floating_point():
                tensor.copy_(self.nudged(tensor))
        return result


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _has_steps(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "_to_copy":
        return not (kwargs.get("dtype") or torch.float64).is_floating_point
    return name in _STEPS or (name in _COMPARISONS and not isinstance(args[1], torch.Tensor))
