"""Half-precision products, done as a GPU does them: summed in float32, and rounded once.

Without instructions for them, torch's own take fifty times as long.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device.modes import DispatchMode
from validator.device.plain import tensors_in

_PRODUCTS = {f"aten.{name}.default" for name in ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "convolution")}

_WITH_OUTPUT_TYPE = {f"aten.{name}.dtype" for name in ("mm", "bmm", "addmm", "baddbmm")}
_INTO_AN_OUTPUT_TYPE = {f"{name}_out" for name in _WITH_OUTPUT_TYPE}


@cache
def _slow_types() -> set[torch.dtype]:
    fast = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return {torch.float16} if fast else {torch.float16, torch.bfloat16}


def run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Any other operator runs as it is."""
    if str(func) in _WITH_OUTPUT_TYPE:  # which only a GPU has
        *operands, output_type = args
        return func.overloadpacket.default(*(operand.float() for operand in operands), **kwargs).to(output_type)
    if str(func) in _INTO_AN_OUTPUT_TYPE:
        out, options = kwargs["out"], {name: value for name, value in kwargs.items() if name != "out"}
        return out.copy_(run(func.overloadpacket.dtype, args, options))
    types = {tensor.dtype for tensor in tensors_in(args)} if str(func) in _PRODUCTS else set()
    if len(types) != 1 or not types <= _slow_types():
        return func(*args, **kwargs)
    return func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs).to(*types)


def in_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """A float32 tensor, rounded to ten bits of mantissa."""
    rounded = ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return torch.where(tensor.isfinite(), rounded, tensor)


class WideProducts(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return run(func, args, kwargs or {})


def allows_tf32() -> bool:
    """Whether torch has been told that a GPU may multiply float32 matrices in TF32."""
    return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")
