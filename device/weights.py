"""Pairs the reference's weights with a candidate's, by equal initial value, and gives them new ones."""

from __future__ import annotations

import zlib

import numpy as np
import torch

from validator.device import plain
from validator.model.trial import Redrawing

_ELEMENTS_HASHED = 4096
_PRUNED = 0.2  # of the elements
_STATISTICS = ("running_mean", "running_var")  # other buffers hold masks and tables, whose values are structure


def is_statistic(name: str) -> bool:
    return name.endswith(_STATISTICS)


def weights_of(model: object) -> dict[str, torch.Tensor]:
    if not isinstance(model, torch.nn.Module):
        return {}
    buffers = {name: buffer for name, buffer in model.named_buffers() if is_statistic(name)}
    named = dict(model.named_parameters()) | buffers
    return {name: weight for name, weight in named.items() if weight.is_floating_point() and not weight.is_meta}


def key_of(name: str, weight: torch.Tensor) -> str:
    start = plain.snapshot(weight.detach().reshape(-1)[:_ELEMENTS_HASHED])
    sides = [side for side in weight.shape if side != 1]
    uniform = np.array_equal(start[weight.element_size() :], start[: -weight.element_size()])
    return f"{'trivial' if uniform else 'drawn'} {is_statistic(name)} {sides} {zlib.crc32(start.data)}"


def redrawn(weight: torch.Tensor, key: str, seed: int, how: Redrawing) -> torch.Tensor:
    """Weights with one key get one value, so either pairing is right."""
    if how == "zero":
        return torch.zeros_like(weight)
    random = torch.Generator().manual_seed(zlib.crc32(key.encode()) + seed)
    chance = torch.rand(weight.shape, generator=random)
    if how == "negative":
        return (-(0.1 + chance) * (float(weight.abs().max()) or 0.5)).to(weight.dtype)
    if how == "near" or not weight.any():
        return (weight.detach() * (0.5 + chance) if weight.any() else chance - 0.5).to(weight.dtype)
    # As training may leave it.
    sign, kept = (torch.rand(weight.shape, generator=random) < share for share in (0.5, 1 - _PRUNED))
    size = torch.where(weight == 0, weight.abs().max() / 4, weight.detach()) * (0.5 + 5 * chance)
    if how == "pruned":  # and of the order of 1, however small it starts
        size = kept * 2 * chance * max(1, float(weight.abs().max()))
    return torch.where(sign, size, -size).to(weight.dtype)
