"""Turns counted work into a modelled time on one named GPU. It finds cliffs, not percentages."""

from __future__ import annotations

import math
from dataclasses import dataclass

from validator.model.records import FrameworkWork, LaunchRecord
from validator.ptxsim.results import Work

DEVICE = "A100 40 GB"
_MULTIPROCESSORS, _SCHEDULERS, _CLOCK = 108, 4, 1.41e9
_THREADS, _BLOCKS, _REGISTERS, _SHARED_BYTES = 2048, 32, 65536, 164 << 10  # that one multiprocessor holds
_DRAM, _L2 = 1555e9, 4e12  # bytes a second
_OPERATIONS = 19.5e12  # a second, in float32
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


def roofline(operations: float, bytes: float) -> float:
    return max(operations / _OPERATIONS, bytes / _DRAM)


def _limits(launch: LaunchRecord, work: Work, registers: int, spilled_bytes: int) -> dict[str, float]:
    """The seconds that each resource alone would take."""
    blocks, warps = launch.shape.blocks, math.ceil(math.prod(launch.shape.block) / 32)
    by_resources = (_REGISTERS // (32 * warps * max(registers, 16)), _SHARED_BYTES // max(1, launch.shared_bytes))
    resident = max(1, min(_BLOCKS, _THREADS // (32 * warps), *by_resources))
    busy = min(blocks, _MULTIPROCESSORS)
    schedulers = busy * min(_SCHEDULERS, warps * min(resident, math.ceil(blocks / busy)))
    wait = _MISS_CYCLES * work.missed_sectors / max(1.0, work.sectors)
    mean, longest = (cycles + wait * loads for cycles, loads in (work.mean_path, work.longest_path))
    missed = work.missed_sectors * _SECTOR
    spills = blocks * warps * spilled_bytes / 2  # a store and a load for each word
    return {
        "instructions": work.issue_cycles / schedulers / _CLOCK,
        "memory requests": (work.wavefronts + spills) / busy / _CLOCK,
        "L2 bandwidth": missed / _L2,
        "memory bandwidth": min(missed, work.footprint) / _DRAM,
        "atomics": work.atomics_on_one_address * _ATOMIC_CYCLES / _CLOCK,
        "latency": max(longest, mean * blocks / (busy * resident)) / _CLOCK,
    }


def cost_of(
    launches: list[LaunchRecord], framework: list[FrameworkWork], resources: dict[str, tuple[int, int]]
) -> Cost | None:
    """Launches and operators run one after another. None if a launch finished no metered block."""
    library = sum(roofline(work.operations, work.bytes) for work in framework) / _LIBRARY_EFFICIENCY
    steps = [(library, "framework operators")]
    for launch in launches:
        if launch.result.work is None:
            return None
        limits = _limits(launch, launch.result.work, *resources.get(launch.kernel, _USUAL_RESOURCES))
        steps.append(max((seconds, name) for name, seconds in limits.items()))
    return Cost(sum(seconds for seconds, _ in steps), max(steps)[1], len(launches), library)
