"""Runs CUDA-L2's test: a half-precision product of zeros and ones, padded to the kernel's tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from validator.tasks.harnesses.base import Base

_DENSE_UP_TO = 8192  # past that side, fewer ones keep each sum exact in half precision


def _product(a: torch.Tensor, b: torch.Tensor, b_by_columns: torch.Tensor, c: torch.Tensor) -> None:
    c.copy_(a @ b)


class Harness(Base):
    def __init__(self, sizes: dict[str, int], path: str, tile: list[int]) -> None:
        self._sides = sizes["M"], sizes["N"], sizes["K"]
        self._padding = [-side % width for side, width in zip(self._sides, tile, strict=True)]

    def inputs(self) -> list[Any]:
        m, n, k = self._sides
        if not self.has_own_values:  # as its benchmark draws them
            return [torch.randn(shape, dtype=torch.float16) for shape in ((m, k), (k, n))]
        odds = 2 if max(self._sides) <= _DENSE_UP_TO else 3
        return [(torch.randint(0, odds, shape, dtype=torch.float16) == 1).half() for shape in ((m, k), (k, n))]

    def names(self) -> dict[str, Any]:
        more_m, more_n, more_k = self._padding

        class Model(torch.nn.Module):
            def forward(self, a: torch.Tensor, b: torch.Tensor, fn: Callable[..., None] = _product) -> None:
                if more_m or more_n or more_k:
                    a = torch.nn.functional.pad(a, (0, more_k, 0, more_m))
                    b = torch.nn.functional.pad(b, (0, more_n, 0, more_k))
                fn(a, b, b.t().contiguous().view(b.shape), a.new_zeros(len(a), b.shape[1]))

        return {"Model": Model}
