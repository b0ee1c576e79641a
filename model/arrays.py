"""A tensor as the judge sees it, without torch."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.model.errors import Limitation
from validator.model.folding import Folding
from validator.ptxsim.memory import Bytes

_CODES = np.arange(256, dtype=np.uint16)
_FLOAT8 = {  # each is a float16 with fewer bits of mantissa, or of exponent too
    "float8_e5m2": (_CODES << 8).view(np.float16),
    "float8_e4m3fn": np.where(
        _CODES & 0x7F == 0x7F, np.nan, ((_CODES & 0x80) << 8 | (_CODES & 0x7F) << 7).view(np.float16) * np.float32(256)
    ),
}


def describe(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype}[{'x'.join(map(str, shape))}]"


@dataclass(frozen=True)
class Array:
    dtype: str  # torch's name
    shape: tuple[int, ...]
    data: Bytes | None  # None in a survey
    folding: Folding | None = None
    full_shape: tuple[int, ...] | None = None  # of a folded or compact one, whose shape and data are its distinct rows'

    @classmethod
    def from_plain(cls, plain: dict[str, Any], blobs: list[Bytes]) -> Array:
        data = blobs[plain["blob"]] if "blob" in plain else None
        if "compact" in plain:
            return cls(plain["dtype"], (plain["compact"], plain["shape"][-1]), data, None, tuple(plain["shape"]))
        if "folding" in plain:
            folding = Folding.model_validate(plain["folding"])
            return cls(plain["dtype"], folding.folded_shape(plain["shape"]), data, folding, tuple(plain["shape"]))
        return cls(plain["dtype"], tuple(plain["shape"]), data)

    def __str__(self) -> str:
        return describe(self.dtype, self.whole_shape)

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return self.full_shape or self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return self.size * (int(bits[0]) // 8 if bits else 1)

    def part(self, start: int, end: int) -> Array:
        """Of its flat elements."""
        assert self.data is not None
        width = self.data.size // max(1, self.size)
        return Array(self.dtype, (min(end, self.size) - start,), self.data[start * width : end * width])

    def values(self) -> NDArray[Any]:
        """Flat, in row-major order."""
        assert self.data is not None
        if self.dtype == "bfloat16":
            return (self.data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        if self.dtype in _FLOAT8:
            return _FLOAT8[self.dtype][self.data]
        if self.dtype not in np.sctypeDict:
            raise Limitation(f"outputs of type {self.dtype} cannot be compared")
        return self.data.view(self.dtype)
