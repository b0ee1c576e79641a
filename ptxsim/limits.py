"""A launch's shape, and the limits of a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from validator.ptxsim.abi import LARGEST_CLUSTER
from validator.ptxsim.errors import InvalidKernel, InvalidLaunch, LaunchError, Unsupported
from validator.ptxsim.gpus import DEFAULT_SHARED, REGISTERS, WARP, Gpu, gpu_for, warps_that_fit
from validator.ptxsim.inline import MOST_RANKED_ARRAYS

if TYPE_CHECKING:
    from validator.ptxsim.program import Kernel
    from validator.ptxsim.syntax import Function

Dim3 = tuple[int, int, int]
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
PORTABLE_CLUSTER = 8  # blocks; a kernel must opt in to more


@dataclass(frozen=True)
class Shape:
    grid: Dim3
    block: Dim3
    dynamic_shared: int = 0
    dynamic_shared_limit: int | None = None  # the kernel's opt-in, if it made one
    cluster: Dim3 = (1, 1, 1)  # as the launch asks; a kernel may state its own
    allows_large_clusters: bool = False

    @classmethod
    def of(cls, grid: int | Sequence[int], block: int | Sequence[int], shared: int, limit: int | None) -> Shape:
        """Sides that are left out are 1."""
        return cls(_sides(grid), _sides(block), shared, limit)

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def cluster_grid(self) -> Dim3:
        return _sides([blocks // side for blocks, side in zip(self.grid, self.cluster, strict=True)])

    def for_kernel(self, kernel: Function) -> Shape:
        """With the cluster that the kernel states, if it does."""
        stated = kernel.bounds.get("reqnctapercluster")
        return replace(self, cluster=_sides(stated)) if stated else self

    def block_at(self, cluster: int, rank: int) -> Dim3:
        places = zip(
            coordinates(cluster, self.cluster_grid), self.cluster, coordinates(rank, self.cluster), strict=True
        )
        return _sides([outer * side + inner for outer, side, inner in places])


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
    _check_cluster(kernel, shape, gpu or gpu_for(kernel.layout.target))
    static = kernel.layout.static_shared
    if static > DEFAULT_SHARED:
        raise InvalidKernel(f"the kernel declares {static} bytes of shared memory, over the limit of {DEFAULT_SHARED}")
    most = (gpu or gpu_for(kernel.layout.target)).most_shared
    allowed = min(most, static + shape.dynamic_shared_limit) if shape.dynamic_shared_limit else DEFAULT_SHARED
    if (asked := static + shape.dynamic_shared) > allowed:
        raise InvalidLaunch(f"it asks for {asked} bytes of shared memory, over {allowed}", LaunchError.INVALID_VALUE)


def _check_cluster(kernel: Kernel, asked: Shape, gpu: Gpu) -> None:
    shape, code = asked.for_kernel(kernel.function), LaunchError.INVALID_CLUSTER_SIZE
    if asked.cluster not in (shape.cluster, (1, 1, 1)):
        raise InvalidLaunch(f"the cluster is {asked.cluster}, but the kernel requires {shape.cluster}", code)
    if shape.cluster == (1, 1, 1):
        return
    if not gpu.has_clusters:
        raise InvalidLaunch(f"an NVIDIA {gpu.name} has no clusters", code)
    most = LARGEST_CLUSTER if shape.allows_large_clusters else PORTABLE_CLUSTER
    if min(shape.cluster) < 1 or shape.cluster_size > most:
        raise InvalidLaunch(f"the cluster is {shape.cluster}, and may have 1 to {most} blocks", code)
    if any(blocks % side for blocks, side in zip(shape.grid, shape.cluster, strict=True)):
        raise InvalidLaunch(f"the grid {shape.grid} is not a multiple of the cluster {shape.cluster}", code)
    if kernel.flat.names_other_blocks and not kernel.flat.is_ranked:
        raise Unsupported(f"a cluster whose blocks share more than {MOST_RANKED_ARRAYS} shared arrays")


def _fewest(registers: int) -> int:
    """`registers` are what our ptxas gives each thread. Another version's may differ, so a near miss is let pass."""
    return registers * 7 // 8


def resident_blocks(kernel: Kernel, shape: Shape, gpu: Gpu, registers: int) -> int:
    """How many the device holds at once."""
    shared = kernel.layout.static_shared + shape.dynamic_shared
    return gpu.multiprocessors * gpu.occupancy(math.prod(shape.block), shared, _fewest(registers))


def check_resources(kernel: Kernel, shape: Shape, gpu: Gpu, registers: int, *, cooperative: bool) -> None:
    threads = math.prod(shape.block)
    if threads > WARP * warps_that_fit(_fewest(registers)):
        reason = f"each of its {threads} threads takes {registers} registers, and a block has {REGISTERS} in all"
        raise InvalidLaunch(reason, LaunchError.OUT_OF_RESOURCES)
    resident = resident_blocks(kernel, shape, gpu, registers)
    if cooperative and shape.blocks > resident:
        reason = f"its {shape.blocks} cooperating blocks cannot all be resident: an NVIDIA {gpu.name} holds {resident}"
        raise InvalidLaunch(reason, LaunchError.TOO_MANY_COOPERATE)


def coordinates(index: int, sizes: Dim3) -> Dim3:
    return index % sizes[0], index // sizes[0] % sizes[1], index // sizes[0] // sizes[1]
