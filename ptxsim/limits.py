"""A launch's shape, and the limits of a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from validator.ptxsim.errors import InvalidKernel, InvalidLaunch, Unsupported

if TYPE_CHECKING:
    from validator.ptxsim.program import Kernel

Dim3 = tuple[int, int, int]
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED = 48 * 1024
MAX_SHARED = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}  # by target, after opting in


@dataclass(frozen=True)
class Shape:
    grid: Dim3
    block: Dim3
    dynamic_shared: int = 0
    dynamic_shared_limit: int | None = None  # the kernel's opt-in, if it made one

    @classmethod
    def of(cls, grid: int | Sequence[int], block: int | Sequence[int], shared: int, limit: int | None) -> Shape:
        """Sides that are left out are 1."""
        return cls(_sides(grid), _sides(block), shared, limit)

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)


def _sides(given: int | Sequence[int]) -> Dim3:
    x, y, z = (*(given if isinstance(given, Sequence) else [given]), 1, 1)[:3]
    return int(x), int(y), int(z)


def check_launch(kernel: Kernel, shape: Shape, most_blocks: Dim3 = MAX_GRID) -> None:
    for what, sizes, limits in (("grid", shape.grid, most_blocks), ("block", shape.block, MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 1 <= size <= limit:
                raise InvalidLaunch(f"{what}.{axis} is {size}, outside 1 to {limit}")
    threads, bounds = math.prod(shape.block), kernel.function.bounds
    limit = min(MAX_THREADS, math.prod(bounds.get("maxntid", (MAX_THREADS,))))
    if threads > limit:
        raise InvalidLaunch(f"the block has {threads} threads, over the limit of {limit}")
    if "reqntid" in bounds and (*bounds["reqntid"], 1, 1)[:3] != shape.block:
        raise InvalidLaunch(f"the block is {shape.block}, but the kernel requires {bounds['reqntid']}")
    if math.prod(bounds.get("reqnctapercluster", ())) > 1:
        raise Unsupported("a cluster of several blocks")
    static = kernel.layout.static_shared
    if static > DEFAULT_SHARED:
        raise InvalidKernel(f"the kernel declares {static} bytes of shared memory, over the limit of {DEFAULT_SHARED}")
    most = MAX_SHARED.get(kernel.layout.target, MAX_SHARED[80])
    allowed = min(most, static + shape.dynamic_shared_limit) if shape.dynamic_shared_limit else DEFAULT_SHARED
    if static + shape.dynamic_shared > allowed:
        raise InvalidLaunch(f"it asks for {static + shape.dynamic_shared} bytes of shared memory, over {allowed}")


def resident_blocks(shape: Shape) -> int:
    """What an A100's 108 multiprocessors hold at once, by threads alone."""
    return 108 * min(2048 // math.prod(shape.block), 32)


def coordinates(index: int, sizes: Dim3) -> Dim3:
    return index % sizes[0], index // sizes[0] % sizes[1], index // sizes[0] // sizes[1]
