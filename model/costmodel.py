"""Turns counted work into a modelled time on one named GPU. It finds cliffs, not percentages."""

from __future__ import annotations

import math
from dataclasses import dataclass

from validator.model.records import FrameworkWork, LaunchRecord
from validator.ptxsim.gpus import SCHEDULERS, Gpu
from validator.ptxsim.results import Work

_LIBRARY_EFFICIENCY = 0.8
_MISS_CYCLES = 400
_ATOMIC_CYCLES = 2  # between two updates of one address
_SECTOR = 32
_USUAL_RESOURCES = (32, 0)


@dataclass(frozen=True)
class Cost:
    seconds: float  # without launch overhead
    bound: str  # what limits the longest step
    launches: int
    framework_seconds: float


def roofline(gpu: Gpu, operations: float, bytes: float) -> float:
    return max(operations / gpu.operations_per_second, bytes / gpu.bytes_per_second)


def _limits(gpu: Gpu, launch: LaunchRecord, work: Work, registers: int, spilled_bytes: int) -> dict[str, float]:
    """The seconds that each resource alone would take."""
    blocks, warps = launch.shape.blocks, math.ceil(math.prod(launch.shape.block) / 32)
    resident = max(1, gpu.occupancy(32 * warps, launch.shared_bytes, registers))
    busy = min(blocks, gpu.multiprocessors)
    schedulers = busy * min(SCHEDULERS, warps * min(resident, math.ceil(blocks / busy)))
    wait = _MISS_CYCLES * work.missed_sectors / max(1.0, work.sectors)
    mean, longest = (cycles + wait * loads for cycles, loads in (work.mean_path, work.longest_path))
    missed = work.missed_sectors * _SECTOR
    spills = blocks * warps * spilled_bytes / 2  # a store and a load for each word
    return {
        "instructions": work.issue_cycles / schedulers / gpu.hertz,
        "memory requests": (work.wavefronts + spills) / busy / gpu.hertz,
        "L2 bandwidth": missed / gpu.l2_bytes_per_second,
        "memory bandwidth": min(missed, work.footprint) / gpu.bytes_per_second,
        "atomics": work.atomics_on_one_address * _ATOMIC_CYCLES / gpu.hertz,
        "latency": max(longest, mean * blocks / (busy * resident)) / gpu.hertz,
    }


def cost_of(
    gpu: Gpu, launches: list[LaunchRecord], framework: list[FrameworkWork], resources: dict[str, tuple[int, int]]
) -> Cost | None:
    """Launches and operators run one after another. None if a launch finished no metered block."""
    library = sum(roofline(gpu, work.operations, work.bytes) for work in framework) / _LIBRARY_EFFICIENCY
    steps = [(library, "framework operators")]
    for launch in launches:
        if launch.result.work is None:
            return None
        limits = _limits(gpu, launch, launch.result.work, *resources.get(launch.kernel, _USUAL_RESOURCES))
        steps.append(max((seconds, name) for name, seconds in limits.items()))
    return Cost(sum(seconds for seconds, _ in steps), max(steps)[1], len(launches), library)
