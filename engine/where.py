"""Says which part of an output is wrong, in words and as a picture."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from validator.model.report import Picture

_ROWS, _COLUMNS = 32, 64


class Tally:
    """Counts wrong elements on a coarse grid, so that an output of any size takes little room."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.sides = shape, (math.prod(shape[:-1]), shape[-1] if shape else 1)
        self.grid = min(self.sides[0], _ROWS), min(self.sides[1], _COLUMNS)
        self.counts = np.zeros(math.prod(self.grid), np.int64)

    def add(self, indices: NDArray[np.intp]) -> None:
        row, column = (
            at * n // side for at, n, side in zip(divmod(indices, self.sides[1]), self.grid, self.sides, strict=True)
        )
        self.counts += np.bincount(row * self.grid[1] + column, minlength=self.counts.size)

    def picture(self) -> Picture:
        spans = [np.diff(-(-np.arange(n + 1) * side // n)) for n, side in zip(self.grid, self.sides, strict=True)]
        digits = -(-9 * self.counts.reshape(self.grid) // np.outer(spans[0], spans[1]))
        return Picture(shape=list(self.shape), rows=["".join(map(str, row)) for row in digits])


def region(flagged: NDArray[np.bool_]) -> str:
    """Such as "the last 5 columns"; empty unless the flagged elements lie along one edge."""
    if flagged.all() or not flagged.ndim:
        return ""
    flat = ("elements", flagged.reshape(-1))
    names = {flagged.ndim - 1: "columns", flagged.ndim - 2: "rows"} if flagged.ndim > 1 else {}
    sides = [
        (names.get(axis, f"slices of axis {axis}"), np.moveaxis(flagged, axis, 0).reshape(size, -1).max(axis=1))
        for axis, size in enumerate(flagged.shape)
        if flagged.ndim > 1
    ]
    found = []
    for name, hit in [*sides, flat]:
        count = int(hit.sum())
        for edge, part in (("last", hit[-count:]), ("first", hit[:count])):
            if 0 < count < hit.size and part.all():
                words = (
                    f"the {edge} {count} {name}"
                    if count > 1
                    else f"the {edge} {name.replace('s of', ' of').removesuffix('s')}"
                )
                found.append((count / hit.size, words))
    return min(found, key=lambda pair: pair[0])[1] if found else ""
