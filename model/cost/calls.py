"""The time of a whole call as a harness sees it, and the speedup over the reference with its interval."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from validator.model.cost.constants import FITTED, Constants
from validator.model.cost.demand import Demand, OperatorWork
from validator.model.cost.steps import kernel_limits, operator_seconds, overlapped, peak
from validator.ptxsim.gpus import GPUS, Gpu

HOST = "host"
_MICROSECOND = 1e-6
_SHORTEST_CALL = 2e-6  # seconds between two events with one empty kernel in between
_PRODUCTS = ("product", "convolution", "3-D convolution", "transposed convolution", "3-D transposed convolution")


@dataclass(frozen=True)
class CallTime:
    seconds: float
    shares: dict[OperatorWork | str, float]  # how far it moves with each operator, each limit of a kernel, and the host


def call_time(gpu: Gpu, demand: Demand, constants: Constants = FITTED, host_slowness: float = 1) -> CallTime:
    """Between two events on an idle GPU with a warm cache. The device works while the host is still queueing."""
    overheads, calls = constants.overheads, demand.host
    parts: dict[OperatorWork | str, float] = defaultdict(float)
    gap = overheads.gap * _MICROSECOND
    for work, times in demand.operators:
        parts[work] += times * (operator_seconds(gpu, work, constants, warm=True) + work.launches * gap)
    for kernel in demand.kernels:
        limits = kernel_limits(gpu, kernel, constants.kernels, warm=True)
        parts[max(limits, key=limits.__getitem__)] += overlapped(limits.values(), constants.resource_overlap) + gap

    queued = len(demand.kernels) + sum(times for _, times in demand.operators)
    queueing = overheads.launch * len(demand.kernels) + sum(
        times * (constants.families[work.family].host_microseconds + (work.launches - 1) * overheads.launch)
        for work, times in demand.operators
    )
    queueing *= max(0.0, 1 - calls.in_graphs / max(1, queued))  # a graph is queued as one launch
    queueing += overheads.launch * calls.graphs + overheads.allocation * calls.allocations
    # The device has nothing to do until the first of these is queued.
    first = queueing / max(1, queued - calls.in_graphs + calls.graphs + calls.allocations)
    queueing -= first
    alone = first + overheads.call + overheads.wait * calls.waits + overheads.raw_allocation * calls.raw_allocations

    host, device = host_slowness * queueing * _MICROSECOND, sum(parts.values())
    together = overlapped((host, device), constants.host_overlap)
    seconds = together + host_slowness * alone * _MICROSECOND
    weight = (device / together) ** (constants.host_overlap - 1) / seconds if device else 0
    shares = {part: time * weight for part, time in parts.items()}
    return CallTime(seconds, shares | {HOST: 1 - sum(shares.values())})


def exposure(ours: CallTime, theirs: CallTime | None = None) -> dict[str, float]:
    """How much of each part's variance reaches a time, or the ratio of two. What both sides do alike cancels."""
    other = theirs.shares if theirs else {}
    unshared: dict[tuple[str, bool], float] = defaultdict(float)
    for part in dict.fromkeys([*ours.shares, *other]):
        difference = ours.shares.get(part, 0) - other.get(part, 0)
        unshared[part if isinstance(part, str) else part.family, difference > 0] += difference
    found: dict[str, float] = defaultdict(float)
    for (name, _), share in unshared.items():
        found[name] += share**2
    return found


def uncertainty(ours: CallTime, theirs: CallTime | None = None, constants: Constants = FITTED) -> float:
    """The factor on each side of a time, or of the ratio of two, that makes its interval."""
    errors = constants.errors
    variance = sum(errors.parts[name] ** 2 * weight for name, weight in exposure(ours, theirs).items())
    return math.exp(errors.width * math.sqrt(errors.floor**2 + variance))


def least_time(gpu: Gpu, unavoidable_bytes: int) -> float:
    """Of a call that moves these bytes, with as many as fit already in the cache."""
    return max(_SHORTEST_CALL, (unavoidable_bytes - gpu.l2_bytes) / gpu.bytes_per_second)


def roofline_speedup(reference: Demand, unavoidable_bytes: int) -> float:
    """The most that any kernel could gain on any of our GPUs, if it moved those bytes and did those products."""

    def on(gpu: Gpu) -> float:
        products = sum(
            times * work.operations / peak(gpu, "8-bit" if work.precision == "8-bit" else "half")
            for work, times in reference.operators
            if work.family in _PRODUCTS
        )
        time = call_time(gpu, reference)
        return time.seconds * uncertainty(time) / max(products, least_time(gpu, unavoidable_bytes))

    return max(map(on, GPUS.values()))
