"""The cost model's constants. `benchmarks/cost_model.py` fits them to recorded times, and writes `constants.json`."""

from __future__ import annotations

from importlib import resources

from pydantic import BaseModel


class Family(BaseModel):
    """Of the framework's operators."""

    passes: float  # over the bytes of its operands and results
    arithmetic: float  # its time, over what its operations would take at the GPU's peak
    serial_cycles: float  # for each term of one result
    host_microseconds: float
    padding: float = 0  # columns that a narrow product wastes
    waste_power: float = 0  # 1 if it multiplies every zero, and 0 if none


class Kernels(BaseModel):
    """Each resource's real time, over the ideal one."""

    instructions: float
    memory_requests: float
    l2_bandwidth: float
    memory_bandwidth: float
    latency: float
    atomic_cycles: float  # between two updates of one address
    miss_cycles: float
    l1_kilobytes: float  # the blocks on a multiprocessor lose half their reuse once they touch this much
    l2_misses: float  # the share of the reuse between blocks that is lost, where the data do not fit in L2


class Overheads(BaseModel):
    """In microseconds."""

    call: float
    launch: float  # on the host
    gap: float  # on the device, for each launch
    allocation: float
    raw_allocation: float
    wait: float


class Errors(BaseModel):
    """Standard deviations of the logarithm of a time."""

    parts: dict[str, float]  # of each family of operators, each limit of a kernel, and the host
    floor: float
    width: float  # so many of them on each side make the interval


class Constants(BaseModel):
    families: dict[str, Family]
    kernels: Kernels
    overheads: Overheads
    graphics_arithmetic: float  # how much further a card for graphics stays below its peak
    cached_bandwidth: float  # what an operator gets of the L2's, when its data lie there
    resource_overlap: float  # the p of the p-norm that joins resources: 1 adds them, and a large one takes the longest
    host_overlap: float  # the same, for the host and the device
    errors: Errors


FITTED = Constants.model_validate_json((resources.files(__package__) / "constants.json").read_bytes())
