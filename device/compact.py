"""Compact tensors: weights of any size that repeat a few rows, and are held as those rows.

A row is the last side. Unlike a folded tensor, a compact one is ordinary memory to whoever writes it: what is stored
stays where it is, and the tensor is then no longer known by its rows.
"""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from validator.device import paged
from validator.device.modes import unintercepted
from validator.model.compact import MOST_EXPANDED, distinct_rows_for, order_for
from validator.ptxsim.memory import Allocation, lazy_bytes
from validator.ptxsim.paging import PagedBytes

Order = NDArray[np.uint8]


class Compact(PagedBytes):
    def __init__(self, distinct: torch.Tensor, order: Order) -> None:
        super().__init__(lazy_bytes(distinct.nbytes), len(distinct), order, distinct.element_size())
        self.order = order
        self.matrix = torch.from_numpy(self.distinct).view(distinct.dtype).view(distinct.shape).copy_(distinct)


@dataclass(frozen=True)
class Rows:
    """A view of a compact tensor. It equals `distinct[order]`, with its last two sides swapped if it is transposed."""

    distinct: torch.Tensor
    order: Order
    is_transposed: bool
    holder: Compact

    @property
    def is_whole(self) -> bool:
        """Whether it shows each element of its memory once. Only then can its distinct rows be changed for it."""
        in_turn = self.order.size == self.holder.order.size and self.order.flags.c_contiguous
        return in_turn and self.distinct.shape == self.holder.matrix.shape

    def with_distinct(self, distinct: torch.Tensor) -> torch.Tensor:
        """A new compact tensor that repeats other rows in the same way."""
        whole = repeated(distinct, self.order)
        return whole.mT if self.is_transposed else whole

    def repeats_like(self, other: Rows) -> bool:
        same_form = (self.is_transposed, self.distinct.shape) == (other.is_transposed, other.distinct.shape)
        return same_form and np.array_equal(self.order, other.order)


_holders: weakref.WeakValueDictionary[int, Compact] = weakref.WeakValueDictionary()  # by address


def holder_at(address: int) -> Compact | None:
    return _holders.get(address)


def holder_of(tensor: torch.Tensor) -> Compact | None:
    return paged.behind(tensor, _holders)


def was_written(allocation: Allocation) -> bool:
    """Where its stores are watched. A compact one knows without a look at each byte."""
    holder = holder_at(allocation.data.ctypes.data)
    return holder.was_written if holder else allocation.written is not None and bool(allocation.written.any())


def rows_of(tensor: torch.Tensor) -> Rows | None:
    """None unless it is compact, unwritten, and a view that cuts across no row."""
    holder = holder_of(tensor)
    if holder is None or holder.was_written or tensor.dim() < 2 or not tensor.numel():
        return None
    with unintercepted():
        if tensor.dtype != holder.matrix.dtype or tensor.is_conj() or tensor.is_neg():
            return None
        is_transposed = tensor.stride(-1) != 1
        upright = tensor.mT if is_transposed else tensor
        width = holder.matrix.shape[1]
        first_row, first_column = divmod(int(upright.storage_offset()), width)
        *steps, step = upright.stride()
        end = first_column + upright.shape[-1]
        if step != 1 or end > width or any(by % width for by in steps):
            return None
        strides = [by // width for by in steps]
        order = np.lib.stride_tricks.as_strided(holder.order[first_row:], upright.shape[:-1], strides, writeable=False)
        return Rows(holder.matrix[:, first_column:end], order, is_transposed, holder)


def held(tensor: torch.Tensor) -> torch.Tensor:
    """Its distinct rows if it is a whole compact tensor, and else itself. Whoever writes there calls `changed`."""
    rows = rows_of(tensor)
    return rows.distinct if rows and rows.is_whole else tensor


def expanded(tensor: torch.Tensor) -> torch.Tensor:
    """An ordinary copy of a compact tensor, unless it is too large. Any other tensor itself."""
    if not holder_of(tensor) or tensor.numel() > MOST_EXPANDED:
        return tensor
    with unintercepted():
        return tensor.clone()


def changed(tensor: torch.Tensor) -> None:
    if (holder := holder_of(tensor)) and not holder.was_written:
        holder.forget_pages()


def repeated(distinct: torch.Tensor, order: Order) -> torch.Tensor:
    """A new compact tensor that equals `distinct[order]`."""
    with unintercepted():
        holder = Compact(distinct, np.ascontiguousarray(order).reshape(-1))
        _holders[holder.address] = holder
        return torch.from_numpy(holder.whole()).view(distinct.dtype).view(*order.shape, -1).detach()


def as_drawn(distinct: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """In the order that every draw of this shape has."""
    return repeated(distinct, order_for(math.prod(shape[:-1]), len(distinct)).reshape(shape[:-1]))


def drawn_rows(tensor: torch.Tensor) -> torch.Tensor | None:
    """Those from which `as_drawn` makes it again, if there are any."""
    rows = rows_of(tensor)
    if rows is None or rows.is_transposed or not rows.is_whole or len(rows.distinct) != distinct_rows_for(tensor.shape):
        return None
    is_as_drawn = np.array_equal(rows.holder.order, order_for(rows.order.size, len(rows.distinct)))
    return rows.distinct if is_as_drawn else None
