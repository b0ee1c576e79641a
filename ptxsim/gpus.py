"""The GPUs that an audit can stand in for. Every property, limit and cost comes from this table."""

from __future__ import annotations

import math
from dataclasses import dataclass

WARP = 32
REGISTERS = 65536  # of a multiprocessor
SCHEDULERS = 4  # of a multiprocessor; each has its own quarter of the registers
DEFAULT_SHARED = 48 << 10  # for a block that has not opted in to more
_RESERVED_SHARED = 1 << 10  # for each block
_REGISTER_GRANULE = 8  # for each thread
_L2_BYTES_PER_CYCLE = 26  # for each multiprocessor, as measured on an A100


@dataclass(frozen=True)
class Gpu:
    key: str  # as `--arch` takes it
    name: str
    arch: int
    multiprocessors: int
    # What one multiprocessor holds.
    threads: int
    blocks: int
    shared_kilobytes: int
    float_lanes: int
    # The whole device.
    gigahertz: float
    l2_megabytes: int
    memory_gigabytes: int
    memory_bus_bits: int
    gigabytes_per_second: int
    half_teraflops: float  # on tensor cores, dense, summing in float32
    float64_teraflops: float

    @property
    def is_for_graphics(self) -> bool:
        return self.arch % 10 != 0 or self.arch == 120

    @property
    def has_clusters(self) -> bool:
        return self.arch >= 90

    @property
    def l2_bytes(self) -> int:
        return self.l2_megabytes << 20

    @property
    def shared_bytes(self) -> int:
        return self.shared_kilobytes << 10

    @property
    def most_shared(self) -> int:
        """For a block that opts in."""
        return self.shared_bytes - _RESERVED_SHARED

    @property
    def hertz(self) -> float:
        return self.gigahertz * 1e9

    @property
    def kilohertz(self) -> int:
        return round(self.gigahertz * 1e6)

    @property
    def memory_kilohertz(self) -> int:
        """As the driver states it: the bus moves data twice in a cycle."""
        return round(self.bytes_per_second * 8 / self.memory_bus_bits / 2 / 1000)

    @property
    def operations_per_second(self) -> float:
        """In float32, without tensor cores."""
        return 2 * self.multiprocessors * self.float_lanes * self.hertz

    @property
    def bytes_per_second(self) -> float:
        return self.gigabytes_per_second * 1e9

    @property
    def l2_bytes_per_second(self) -> float:
        return _L2_BYTES_PER_CYCLE * self.multiprocessors * self.hertz

    def occupancy(self, threads: int, shared_bytes: int = 0, registers: int = 0) -> int:
        """How many such blocks one multiprocessor holds. `registers` are each thread's; 0 if unknown."""
        warps = max(1, math.ceil(threads / WARP))
        by_shared = self.shared_bytes // (shared_bytes + _RESERVED_SHARED)
        return min(self.blocks, self.threads // WARP // warps, by_shared, warps_that_fit(registers) // warps)


def warps_that_fit(registers: int) -> int:
    """In one multiprocessor's registers."""
    allocated = math.ceil(max(1, registers) / _REGISTER_GRANULE) * _REGISTER_GRANULE
    return REGISTERS // SCHEDULERS // (WARP * allocated) * SCHEDULERS


_TABLE = (
    Gpu("sm_80", "A100", 80, 108, 2048, 32, 164, 64, 1.41, 40, 40, 5120, 1555, 312, 19.5),
    Gpu("sm_86", "A40", 86, 84, 1536, 16, 100, 128, 1.74, 6, 48, 384, 696, 150, 0.58),
    Gpu("sm_89", "L40S", 89, 142, 1536, 24, 100, 128, 2.52, 96, 48, 384, 864, 362, 1.4),
    Gpu("rtx4090", "GeForce RTX 4090", 89, 128, 1536, 24, 100, 128, 2.52, 72, 24, 384, 1008, 165, 1.3),
    Gpu("sm_90", "H100", 90, 132, 2048, 32, 228, 128, 1.98, 50, 80, 5120, 3350, 989, 67),
    Gpu("sm_100", "B200", 100, 148, 2048, 32, 228, 128, 1.965, 126, 180, 8192, 8000, 2250, 37),
    Gpu("sm_120", "GeForce RTX 5090", 120, 170, 1536, 24, 100, 128, 2.41, 96, 32, 512, 1792, 210, 1.6),
    Gpu("rtxpro6000", "RTX PRO 6000 Blackwell", 120, 188, 1536, 24, 100, 128, 2.617, 128, 96, 512, 1792, 504, 2.0),
)
GPUS = {gpu.key: gpu for gpu in _TABLE}
DEFAULT_ARCH = "sm_80"
DEFAULT_GPU = GPUS[DEFAULT_ARCH]


def gpu_for(target: int) -> Gpu:
    """The usual one for a PTX module's target."""
    return GPUS.get(f"sm_{target}", DEFAULT_GPU)
