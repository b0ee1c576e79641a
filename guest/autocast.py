"""CUDA's autocast, on tensors that really lie on the CPU. Its lists of operators come from torch's own header."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device.plain import tensors_in

_LIST = re.compile(r"#define AT_FORALL_(\w+)\(_\)((?:.*\\\n)*.*)")
# Python spellings of listed operators, and Python functions that consist of them.
_ALIASES = {"__matmul__": "matmul", "__rmatmul__": "matmul", "multi_head_attention_forward": "linear"}
_ALIASES |= {"__pow__": "pow", "__rpow__": "pow", "normalize": "norm", "cross_entropy": "nll_loss"}
_ALIASES |= {"linalg_vector_norm": "norm", "interpolate": "upsample_nearest2d"}


@cache
def _policies() -> dict[str, str]:
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    lists = _LIST.findall(header)
    return {name: policy for policy, body in lists for name in re.findall(r"_\(\s*(?:ADD_NS\()?(\w+)", body)}


def cast(func: Any, arguments: Any, on_device: Callable[[torch.Tensor], bool]) -> Any:
    """The arguments, in the types that the function would run in."""
    name = getattr(func, "__name__", "").partition(".")[0]
    policy = _policies().get(_ALIASES.get(name, name))
    if policy is None or arguments[1].get("out") is not None:
        return arguments

    def eligible(tensor: torch.Tensor) -> bool:
        return on_device(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64

    dtype = torch.get_autocast_dtype("cuda") if policy == "LOWER_PRECISION_FP" else torch.float32
    if policy == "PROMOTE":
        dtypes = [tensor.dtype for tensor in tensors_in(arguments) if eligible(tensor)]
        dtype = reduce(torch.promote_types, dtypes) if dtypes else dtype
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype) if eligible(tensor) else tensor, arguments)
