"""Stands in for FlexAttention, which torch runs only through its compiler. Here it is plain operators."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from validator.guest.blame import relay

MODULE = "torch.nn.attention.flex_attention"


@dataclass(frozen=True)
class BlockMask:
    """Which blocks a GPU may skip changes no result, so only the rule is kept."""

    mask_mod: Callable[..., torch.Tensor]


def create_block_mask(mask_mod: Callable[..., torch.Tensor], *args: object, **kwargs: object) -> BlockMask:
    return BlockMask(mask_mod)


def flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., torch.Tensor] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
) -> Any:
    """The two rules are written for one element. They get indices that broadcast, and so give all at once."""
    if enable_gqa:
        key, value = (shared.repeat_interleave(query.shape[1] // shared.shape[1], 1) for shared in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = _product(query.to(wide), key.to(wide).mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    indices = [
        torch.arange(side, device=query.device).view([-1 if other == axis else 1 for other in range(4)])
        for axis, side in enumerate(scores.shape)
    ]
    if score_mod:
        scores = score_mod(scores, *indices).to(wide)
    if block_mask:
        scores = torch.where(block_mask.mask_mod(*indices), scores, -math.inf)
    is_all_masked = (scores == -math.inf).all(-1, keepdim=True)
    result = _product(scores.softmax(-1).masked_fill(is_all_masked, 0).to(value.dtype), value)
    return (result, scores.logsumexp(-1)) if return_lse else result


@relay
def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left @ right


def install() -> None:
    """Once the candidate has imported it, which takes seconds."""
    if module := sys.modules.get(MODULE):
        vars(module).update(flex_attention=flex_attention, create_block_mask=create_block_mask)
