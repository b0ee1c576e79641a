"""The device's work for one call, with a cold cache and no overhead. Cliffs are judged by it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from validator.model.cost.constants import FITTED, Kernels
from validator.model.cost.demand import Demand, HostWork, KernelWork
from validator.model.cost.steps import kernel_limits, operator_seconds
from validator.model.records import FrameworkWork, LaunchRecord
from validator.ptxsim.gpus import WARP, Gpu

_USUAL_RESOURCES = (32, 0)
# These times can accuse, so a launch gets the GPU's nominal rates: a new fit must not change a verdict on two kernels.
_NOMINAL = Kernels(
    instructions=1,
    memory_requests=1,
    l2_bandwidth=1,
    memory_bandwidth=1,
    latency=1,
    atomic_cycles=2,
    miss_cycles=400,
    l1_kilobytes=math.inf,
    l2_misses=0,
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    bound: str  # what limits the longest step
    framework_seconds: float
    demand: Demand

    @property
    def launches(self) -> int:
        return len(self.demand.kernels)


def roofline(gpu: Gpu, operations: float, bytes: float) -> float:
    """In float32, without tensor cores."""
    return max(operations / gpu.operations_per_second, bytes / gpu.bytes_per_second)


def cost_of(
    gpu: Gpu,
    launches: Sequence[LaunchRecord],
    framework: Sequence[FrameworkWork],
    resources: dict[str, tuple[int, int]],
) -> Cost | None:
    """Launches and operators run one after another. None if a launch finished no metered block."""
    kernels = []
    for launch in launches:
        if launch.result.work is None:
            return None
        warps = math.ceil(math.prod(launch.shape.block) / WARP)
        registers, spilled = resources.get(launch.kernel, _USUAL_RESOURCES)
        kernels.append(
            KernelWork(launch.result.work, launch.shape.blocks, warps, launch.shared_bytes, registers, spilled)
        )
    operators = Counter(work for call in framework for work in call.metered)
    host = HostWork(**{name: sum(vars(call.host)[name] for call in framework) for name in vars(HostWork())})

    library = sum(times * operator_seconds(gpu, work, FITTED, warm=False) for work, times in operators.items())
    steps = [(library, "framework operators")]
    for kernel in kernels:
        limits = kernel_limits(gpu, kernel, _NOMINAL, warm=False)
        steps.append(max((seconds, name) for name, seconds in limits.items()))
    demand = Demand(tuple(operators.items()), tuple(kernels), host)
    return Cost(sum(seconds for seconds, _ in steps), max(steps)[1], library, demand)
