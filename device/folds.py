"""Folded tensors: of full size to whoever looks, and held as their distinct rows."""

from __future__ import annotations

import weakref
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from validator.device import paged
from validator.device.modes import unintercepted
from validator.model.errors import TooLarge
from validator.model.folding import LARGE_ELEMENTS, Folding
from validator.model.records import Unread
from validator.ptxsim.memory import lazy_bytes
from validator.ptxsim.paging import PAGE, PagedBytes

MOST_PLAIN_BYTES = 600 << 20  # of one tensor that is not folded
_MOST_LIVE_BYTES = 1536 << 20  # of all, in one process
_COUNTED_BYTES = 1 << 20
_WIDEST_ELEMENT = 8  # bytes


class Fold(PagedBytes):
    def __init__(self, folding: Folding, row_bytes: int, dtype: torch.dtype) -> None:
        width = min(dtype.itemsize, _WIDEST_ELEMENT)
        super().__init__(lazy_bytes(row_bytes * folding.distinct), folding.distinct, folding.order, width)
        self.folding = folding
        self.dtype = dtype
        self.is_operand = False  # an operator has read it, which need not touch its pages

    def unread(self) -> list[Unread]:
        """A page that no kernel has touched, if some have been."""
        touched = self.touched_pages
        if self.is_operand or touched.all() or not touched.any():
            return []
        untouched = np.flatnonzero(~touched)
        row, byte = divmod(int(untouched[untouched.size // 2]) * PAGE, self.row_bytes)
        count = min(PAGE, self.row_bytes - byte) // self.width
        return [Unread(row=row, place=(byte + self.width / 2) / self.row_bytes, count=count)]


_folds: weakref.WeakValueDictionary[int, Fold] = weakref.WeakValueDictionary()  # by address
_plain: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()


def aside() -> AbstractContextManager[None]:
    """For the product's own work on distinct rows, whose tensors must not be folded in turn."""
    return unintercepted() if _folds else nullcontext()


def fold_at(address: int) -> Fold | None:
    return _folds.get(address)


def fold_of(tensor: torch.Tensor) -> Fold | None:
    return paged.behind(tensor, _folds)


def has_rows(tensor: torch.Tensor, folding: Folding) -> bool:
    """Whether its first side walks through its whole storage, so that each of its rows lies in one row of that."""
    if not folding.has_rows(tensor.shape):
        return False
    (length, step), *others = zip(tensor.shape, tensor.stride(), strict=True)
    if folding.joins(tensor.shape):
        (second, by), *others = others
        if length > 1 and step != second * by:
            return False
        length, step = length * second, by
    last = tensor.storage_offset() + sum((side - 1) * by for side, by in others)
    return last < step and step * length * tensor.element_size() == tensor.untyped_storage().nbytes()


def _view(storage: torch.Tensor, like: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    empty = torch.empty(0, dtype=like.dtype, device="cpu")
    return empty.set_(storage.untyped_storage(), like.storage_offset(), shape, like.stride())


def blank(like: torch.Tensor, folding: Folding) -> torch.Tensor:
    """Zeros, in the layout of a meta tensor."""
    with unintercepted():
        if not has_rows(like, folding):
            raise TooLarge(f"a large tensor of shape {list(like.shape)} does not lie row by row")
        row_bytes = like.untyped_storage().nbytes() // folding.rows
        _require_free(row_bytes * folding.distinct)
        fold = Fold(folding, row_bytes, like.dtype)
        _folds[fold.address] = fold
        return _view(torch.from_numpy(fold.whole()), like, like.shape)


def distinct_rows(tensor: torch.Tensor) -> torch.Tensor | None:
    """A view of them, for a folded tensor that still has its rows. Whoever writes there then calls `changed`."""
    fold = fold_of(tensor)
    with unintercepted():
        if fold is None or not has_rows(tensor, fold.folding) or tensor.is_conj() or tensor.is_neg():
            return None
        return _view(torch.from_numpy(fold.distinct), tensor, fold.folding.folded_shape(tensor.shape))


def held(tensor: torch.Tensor) -> torch.Tensor:
    """Its distinct rows if it is folded, and else itself."""
    rows = distinct_rows(tensor)
    return tensor if rows is None else rows


def changed(tensor: torch.Tensor) -> None:
    if fold := fold_of(tensor):
        fold.forget_pages()


def by_row(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    return torch.unflatten(tensor, 0, (rows, -1))


def repeated(rows: torch.Tensor, folding: Folding) -> torch.Tensor:
    """An ordinary tensor of full size."""
    return by_row(rows, folding.distinct).index_select(0, torch.from_numpy(folding.order).long()).flatten(0, 1)


def unfolded(rows: torch.Tensor, like: torch.Tensor, folding: Folding) -> torch.Tensor:
    """With the layout of a meta tensor. Only a large one stays folded."""
    if like.numel() < LARGE_ELEMENTS or not has_rows(like, folding):
        require_room(like)
        whole = torch.empty_strided(like.shape, like.stride(), dtype=rows.dtype)
        keep_count(whole)
        return whole.copy_(repeated(rows, folding))
    whole = blank(like, folding)
    held(whole).copy_(rows)
    return whole


def as_rows(tensor: torch.Tensor, folding: Folding) -> torch.Tensor | None:
    """Its distinct rows, also for an ordinary tensor whose twins happen to be equal. None if it has none."""
    if not folding.fits(tensor.shape):
        return None
    if fold := fold_of(tensor):
        return distinct_rows(tensor) if fold.folding == folding else None
    order = folding.order.tolist()
    parts = by_row(tensor, folding.rows)
    firsts = [order.index(row) for row in range(folding.distinct)]
    if not _equal(parts[-1], parts[firsts[order[-1]]]):  # which tells most weights at once
        return None
    rows = parts[firsts].flatten(0, 1)
    return rows if _equal(repeated(rows, folding), tensor) else None


def _equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(((one == other) | ((one != one) & (other != other))).all())


def keep_count(tensor: torch.Tensor) -> None:
    """Of a large ordinary tensor, for as long as it lives."""
    if tensor.layout == torch.strided and tensor.nbytes >= _COUNTED_BYTES and not fold_of(tensor):
        _plain[tensor.untyped_storage()._cdata] = tensor.untyped_storage()


def _require_free(size: int) -> None:
    live = sum(fold.distinct.size for fold in _folds.values()) + sum(storage.nbytes() for storage in _plain.values())
    if live + size > _MOST_LIVE_BYTES:
        raise TooLarge(f"even folded, its tensors take over {_MOST_LIVE_BYTES >> 20:,} MB at once")


def require_room(like: torch.Tensor) -> None:
    if like.nbytes > MOST_PLAIN_BYTES:
        size = f"{like.nbytes >> 20:,} MB, and the limit is {MOST_PLAIN_BYTES >> 20} MB"
        raise TooLarge(f"a tensor of shape {list(like.shape)} cannot be folded: it takes {size}")
    if like.nbytes >= _COUNTED_BYTES:
        _require_free(like.nbytes)
