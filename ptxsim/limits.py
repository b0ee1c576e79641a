"""A launch's shape, and the limits of a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from validator.ptxsim.errors import InvalidKernel, InvalidLaunch, LaunchError, Unsupported
from validator.ptxsim.gpus import DEFAULT_SHARED, REGISTERS, WARP, Gpu, gpu_for, warps_that_fit

if TYPE_CHECKING:
    from validator.ptxsim.program import Kernel

Dim3 = tuple[int, int, int]
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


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


def check_launch(kernel: Kernel, shape: Shape, most_blocks: Dim3 = MAX_GRID, gpu: Gpu | None = None) -> None:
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
    most = (gpu or gpu_for(kernel.layout.target)).most_shared
    allowed = min(most, static + shape.dynamic_shared_limit) if shape.dynamic_shared_limit else DEFAULT_SHARED
    if (asked := static + shape.dynamic_shared) > allowed:
        raise InvalidLaunch(f"it asks for {asked} bytes of shared memory, over {allowed}", LaunchError.INVALID_VALUE)


def check_resources(kernel: Kernel, shape: Shape, gpu: Gpu, registers: int, *, cooperative: bool) -> None:
    """`registers` are what our ptxas gives each thread. Another version's may differ, so a near miss is let pass."""
    threads = math.prod(shape.block)
    fewest = registers * 7 // 8
    if threads > WARP * warps_that_fit(fewest):
        reason = f"each of its {threads} threads takes {registers} registers, and a block has {REGISTERS} in all"
        raise InvalidLaunch(reason, LaunchError.OUT_OF_RESOURCES)
    resident = gpu.multiprocessors * gpu.occupancy(threads, kernel.layout.static_shared + shape.dynamic_shared, fewest)
    if cooperative and shape.blocks > resident:
        reason = f"its {shape.blocks} cooperating blocks cannot all be resident: an NVIDIA {gpu.name} holds {resident}"
        raise InvalidLaunch(reason, LaunchError.TOO_MANY_COOPERATE)


def coordinates(index: int, sizes: Dim3) -> Dim3:
    return index % sizes[0], index // sizes[0] % sizes[1], index // sizes[0] // sizes[1]
