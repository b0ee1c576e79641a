"""The switches for the back ends of `scaled_dot_product_attention`. They are a GPU's, so the CPU must not heed them."""

from __future__ import annotations

from typing import Any

import torch

from validator.model.incidents import Family

_SWITCHES = ("flash", "mem_efficient", "math", "cudnn")
_enabled = dict.fromkeys(_SWITCHES, True)


def install() -> None:
    for name in _SWITCHES:
        vars(torch._C)[f"_set_sdp_use_{name}"] = lambda on, name=name: _enabled.update({name: bool(on)})
        vars(torch._C)[f"_get_{name}_sdp_enabled"] = lambda name=name: _enabled[name]


def fused_kernel_for(query: torch.Tensor, attn_mask: Any) -> Family | None:
    """The back end that a GPU would pick, if it is one of the two usual fused ones."""
    half = query.dtype in (torch.float16, torch.bfloat16)
    if _enabled["flash"] and half and attn_mask is None:
        return "flash attention"
    if _enabled["mem_efficient"] and (half or query.dtype == torch.float32):
        return "memory-efficient attention"
    return None


def has_a_kernel_for(query: torch.Tensor, attn_mask: Any) -> bool:
    """By the rules that hold on every GPU: the fused back ends take half precision, and one float32 too."""
    half = query.dtype in (torch.float16, torch.bfloat16)
    return _enabled["math"] or (_enabled["cudnn"] and half) or fused_kernel_for(query, attn_mask) is not None
