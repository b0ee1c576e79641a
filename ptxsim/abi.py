"""Python's view of `native/abi.h`."""

from __future__ import annotations

import ctypes as c
from enum import IntEnum

SHARED_WINDOW, LOCAL_WINDOW, PARAM_WINDOW = 256, 257, 258
FIRST_ALLOCATION = 260
TABLE_SIZE = 1 << 20
LOCAL_START = 1 << 24
POISON_BYTES = 1 << 13
LARGEST_CLUSTER = 16  # blocks
LANES = 16  # threads that run in one vector
UNDO_BYTES = 1 << 20
ID_SHIFT = 40  # a global address is `id << 40 | offset`
SHARED_ID_SHIFT = 24  # a shared address is `array << 24 | offset`


def region_start(id: int, shift: int) -> int:
    """Byte 0 sits in the middle of its id's range, so that a negative index still names its region."""
    return (id << shift) + (1 << shift - 1)


class Pause(IntEnum):
    EXITED, STEPPED, POLLING, SPINNING, CONVERGING, BARRIER, ARRIVED, WARP = range(8)
    STOPPED, OUT_OF_FUEL, DEADLOCK, WAITS_FOR_A_FLAG, NOT_RESIDENT = range(8, 13)


COLLECTIVES = (
    *("sync", "popc", "all", "any", "uni", "ballot", "up", "down", "bfly", "idx", "match_any", "match_all"),
    *("add", "min", "max", "umin", "umax", "and", "or", "xor", "mma", "exchange"),
)
AGENTS = (
    *("thread", "copy_in", "copy_out_reads", "copy_out_writes"),
    *("warpgroup", "tensor_core", "tensor_load", "tensor_store"),
)
FAULT_KINDS = ("out-of-bounds", "misaligned", "uninitialized-read", "use-after-free")


def _fields(type: type, names: str) -> list[tuple[str, type]]:
    return [(name, type) for name in names.split()]


class Region(c.Structure):
    _fields_ = _fields(c.c_uint64, "start size host shadow retained tracked") + _fields(c.c_uint64 * 2, "unused")


class Thread(c.Structure):
    _fields_ = (
        _fields(c.c_uint32, "resume")
        + _fields(c.c_uint32 * 3, "tid")
        + _fields(c.c_uint32, "index operation mask selector clamp flag site pause")
        + _fields(c.c_uint64, "value registers local next")
    )


class FaultRecord(c.Structure):
    _fields_ = _fields(c.c_uint64, "count address block thread")


class Site(c.Structure):
    _fields_ = _fields(
        c.c_uint32,
        "size access strength device_wide acquires releases aligned asynchronous blind sums spared agent "
        "needs_proxy_fence",
    )


class Pair(c.Structure):
    _fields_ = _fields(c.c_uint64, "hazard count address") + _fields(c.c_uint64 * 2, "site cluster thread")


class TensorProduct(c.Structure):
    """`Product` of native/descriptors.h."""

    _fields_ = (
        _fields(c.c_uint32, "m n k")
        + _fields(c.c_uint32 * 3, "formats")
        + _fields(c.c_uint32 * 2, "negates transposed scale_bytes")
        + _fields(c.c_uint32, "scale_format saturates blocks")
    )


class Meter(c.Structure):
    _fields_ = (
        _fields(c.c_void_p, "log warp_runs longest_runs deepest_runs touched")
        + _fields(c.c_uint64, "basic_blocks sites stride blocks")
        + _fields(
            c.c_double,
            "wavefronts sectors missed_sectors hottest_in_block hottest_across_blocks tensor_cycles unit_instructions",
        )
    )


class Context(c.Structure):
    _fields_ = (
        _fields(
            c.c_void_p,
            "table shared parameters coverage faults shared_layout step step_lanes promote spill current meter races",
        )
        + _fields(c.c_void_p, "units")
        + _fields(c.c_char_p, "complaint")
        + _fields(c.c_int64, "fuel fuel_at_wave_start block cluster blocks_finished polls in_lanes progress")
        + _fields(c.c_uint64, "random first_block block_step promote_below most_resident workspace stamps")
        + _fields(c.c_uint32 * 3, "ctaid ntid nctaid cluster_nctaid")
        + _fields(c.c_uint32, "rank cluster_size is_ranked tensor_memory")
        + _fields(c.c_uint32, "delays_units is_unsupported used_tf32")
        + _fields(c.c_uint32, "parameter_size shared_size dynamic_shared local_size register_size pauses")
        + _fields(c.c_uint32, "fill lockstep stop_site stop_thread order held absent generation chains_products")
        + _fields(c.c_uint32, "rounding_bias")
        + _fields(c.c_uint8 * POISON_BYTES, "poison")
    )
