"""The device's time for one operator or one launch."""

from __future__ import annotations

import math
from collections.abc import Iterable

from validator.model.cost.constants import Constants, Kernels
from validator.model.cost.demand import KernelWork, OperatorWork, Precision
from validator.ptxsim.gpus import SCHEDULERS, WARP, Gpu

_SECTOR = 32
_LOST_AS_THE_POWER = 4  # so a cache holds almost all of what is half its size, and little of what is twice


def overlapped(times: Iterable[float], power: float) -> float:
    """The time of things that partly run at once."""
    return float(sum(time**power for time in times) ** (1 / power))


def peak(gpu: Gpu, precision: Precision) -> float:
    """Operations a second."""
    if precision == "float32":
        return gpu.operations_per_second
    if precision == "float64":
        return gpu.float64_teraflops * 1e12
    return gpu.half_teraflops * 1e12 * {"tf32": 0.5, "half": 1, "8-bit": 2}[precision]


def _overflow(size: float, capacity: float) -> float:
    """The share of its reuse that a cache loses."""
    excess = (size / capacity) ** _LOST_AS_THE_POWER
    return float(excess / (1 + excess))


def operator_seconds(gpu: Gpu, work: OperatorWork, constants: Constants, *, warm: bool) -> float:
    """Where the cache is `warm`, data that fit in it are there already."""
    family = constants.families[work.family]
    uncached = _overflow(work.bytes, gpu.l2_bytes) if warm else 1
    cached_rate = max(gpu.bytes_per_second, gpu.l2_bytes_per_second * constants.cached_bandwidth)
    memory = family.passes * work.bytes * (uncached / gpu.bytes_per_second + (1 - uncached) / cached_rate)
    arithmetic = family.arithmetic * work.operations * work.waste**family.waste_power / peak(gpu, work.precision)
    if work.columns:
        arithmetic *= 1 + family.padding / work.columns
    if gpu.is_for_graphics:
        arithmetic *= constants.graphics_arithmetic
    serial = family.serial_cycles * work.depth / gpu.hertz
    return overlapped((memory, arithmetic, serial), constants.resource_overlap)


def kernel_limits(gpu: Gpu, kernel: KernelWork, rates: Kernels, *, warm: bool) -> dict[str, float]:
    """The seconds that each resource alone would take."""
    work, blocks = kernel.work, kernel.blocks
    busy = min(blocks, gpu.multiprocessors)
    room = max(1, gpu.occupancy(WARP * kernel.warps, kernel.shared_bytes, kernel.registers))
    resident = min(room, math.ceil(blocks / busy))
    schedulers = busy * min(SCHEDULERS, kernel.warps * resident)

    first_touches = work.missed_sectors * _SECTOR
    l1_lost = _overflow(first_touches / blocks * resident, rates.l1_kilobytes * 1024)
    from_l2 = first_touches + l1_lost * (work.sectors - work.missed_sectors) * _SECTOR
    distinct = min(first_touches, work.footprint)
    l2_lost = _overflow(distinct, gpu.l2_bytes)
    from_memory = distinct * (l2_lost if warm else 1) + (from_l2 - distinct) * l2_lost * rates.l2_misses

    wait = rates.miss_cycles * from_l2 / _SECTOR / max(1.0, work.sectors)
    mean, longest = (rates.latency * cycles + wait * loads for cycles, loads in (work.mean_path, work.longest_path))
    spills = blocks * kernel.warps * kernel.spilled_bytes / 2  # a store and a load for each word
    return {
        "instructions": rates.instructions * work.issue_cycles / schedulers / gpu.hertz,
        "memory requests": rates.memory_requests * (work.wavefronts + spills) / busy / gpu.hertz,
        "L2 bandwidth": rates.l2_bandwidth * from_l2 / gpu.l2_bytes_per_second,
        "memory bandwidth": rates.memory_bandwidth * from_memory / gpu.bytes_per_second,
        "atomics": rates.atomic_cycles * work.atomics_on_one_address / gpu.hertz,
        "latency": max(longest, mean * blocks / (busy * room)) / gpu.hertz,
    }
