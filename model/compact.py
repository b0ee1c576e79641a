"""Which tensors a compact trial draws as a few repeated rows, and in which order those repeat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from validator.model.folding import LARGE_ELEMENTS, MOST_DISTINCT

MOST_EXPANDED = 1 << 25  # elements of a compact input that a trial may make ordinary, to change single ones
_DRAWN = 1 << 18  # elements
_FEWEST_DISTINCT = 16
_SHORTEST_SIDE = 64  # of a row, and of all rows


def distinct_rows_for(shape: Sequence[int]) -> int:
    """0 for a tensor that is small, or has too few rows or too short ones."""
    rows = math.prod(shape[:-1])
    if math.prod(shape) < LARGE_ELEMENTS or min(rows, shape[-1]) < _SHORTEST_SIDE:
        return 0
    return min(max(_DRAWN // shape[-1], _FEWEST_DISTINCT), MOST_DISTINCT)


@lru_cache(16)
def order_for(rows: int, distinct: int) -> NDArray[np.uint8]:
    """For each row, the distinct one that it equals. It is the same in every trial, so that a trace serves many."""
    order = np.random.default_rng(0).integers(distinct, size=rows, dtype=np.uint8)
    order[:distinct] = np.arange(distinct)
    return order
