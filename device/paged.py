"""Finds the paged memory behind a tensor, for folded and for compact ones alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import torch

from validator.device.modes import unintercepted

Paged = TypeVar("Paged")


def behind(tensor: torch.Tensor, by_address: Mapping[int, Paged]) -> Paged | None:
    """That of its storage, whatever part of it the tensor shows."""
    if not by_address or tensor.is_meta or tensor.layout != torch.strided:
        return None
    with unintercepted():
        return by_address.get(tensor.untyped_storage().data_ptr())
