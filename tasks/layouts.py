"""The same values in another memory layout."""

from __future__ import annotations

import torch

from validator.device import compact
from validator.model.compact import MOST_EXPANDED
from validator.model.trial import GradientLayout, Layout

_ROW_PADDING = 3


def laid_out(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    if layout == "as-drawn" or not tensor.dim() or (compact.holder_of(tensor) and tensor.numel() > MOST_EXPANDED):
        return tensor
    if layout == "offset":
        view = tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape)
    elif tensor.dim() == 1:
        view = tensor.new_zeros(2 * len(tensor))[::2]
    elif layout == "transposed":
        view = tensor.new_zeros(tensor.mT.shape).mT
    else:
        view = tensor.new_zeros((*tensor.shape[:-1], tensor.shape[-1] + _ROW_PADDING))[..., :-_ROW_PADDING]
    return view.copy_(tensor)


def gradient_laid_out(gradient: torch.Tensor, layout: GradientLayout) -> torch.Tensor:
    """As autograd hands it over after a sum, a transpose or a concatenation."""
    if layout == "broadcast":
        return gradient.reshape(-1)[0].clone().expand(gradient.shape)
    return laid_out(gradient, layout)
