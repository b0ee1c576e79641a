"""Inputs of a real size that take little memory: a few distinct rows, repeated in a secret order."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

MOST_ROWS = 1 << 20
MOST_DISTINCT = 255
LARGE_ELEMENTS = 1 << 22  # a result is folded from this size on, if it has the rows


class Folding(BaseModel):
    """Each draw whose first side is `length` is cut into `rows` equal parts. Parts with equal values are *twins*."""

    model_config = ConfigDict(frozen=True)

    length: int = Field(ge=2)
    rows: int = Field(ge=2, le=MOST_ROWS, description="It divides `length`.")
    distinct: int = Field(ge=2, le=MOST_DISTINCT, description="So many rows are drawn.")
    seed: int = Field(ge=0, description="Of their order.")
    alone: int | None = Field(default=None, ge=0, description="This row is the last distinct one, and has no twin.")
    batch: int = Field(
        default=0, ge=0, description="A first side of this size is too short to fold, and counts as one with the next."
    )

    @property
    def order(self) -> NDArray[np.uint8]:
        """For each row, the distinct one that it equals. The first rows are the distinct ones, in turn."""
        return _order(self)

    @property
    def counts(self) -> NDArray[np.int64]:
        """How often each distinct row occurs."""
        return np.bincount(self.order, minlength=self.distinct)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return bool(shape) and 0 not in shape and shape[0] % self.rows == 0

    def joins(self, shape: tuple[int, ...]) -> bool:
        """Whether its first two sides together have the rows."""
        return len(shape) > 1 and shape[0] == self.batch and self.fits((shape[0] * shape[1], *shape[2:]))

    def has_rows(self, shape: tuple[int, ...]) -> bool:
        return self.fits(shape) or self.joins(shape)

    def folded_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.joins(shape):
            return (1, shape[0] * shape[1] // self.rows * self.distinct, *shape[2:])
        return (shape[0] // self.rows * self.distinct, *shape[1:])


@lru_cache(8)
def _order(folding: Folding) -> NDArray[np.uint8]:
    is_one_alone = folding.alone is not None
    repeated = folding.distinct - is_one_alone
    order = np.random.default_rng(folding.seed).integers(repeated, size=folding.rows - is_one_alone, dtype=np.uint8)
    order[:repeated] = np.arange(repeated)
    return order if folding.alone is None else np.insert(order, folding.alone, repeated)
