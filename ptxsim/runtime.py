"""Loads the simulator's native half: the scheduler and the slow paths."""

from __future__ import annotations

import ctypes
from functools import cache
from pathlib import Path

from validator.ptxsim import abi
from validator.ptxsim.errors import NativeBuildError
from validator.ptxsim.hostbuild import shared_library

_FLAGS = ["-O2", "-ftree-vectorize", "-frounding-math", "-ffp-contract=off"]


@cache
def library() -> ctypes.CDLL:
    inputs = sorted((Path(__file__).parent / "native").iterdir())
    native = ctypes.CDLL(str(shared_library("ptxsim", inputs, _FLAGS)))
    if native.ptx_abi_size() != sum(
        map(ctypes.sizeof, (abi.Context, abi.Thread, abi.Region, abi.FaultRecord, abi.Meter))
    ):
        raise NativeBuildError("ptxsim/abi.py and ptxsim/native/abi.h disagree")
    native.ptx_run.argtypes = [ctypes.POINTER(abi.Context), *[ctypes.c_uint64] * 4]
    native.ptx_release.argtypes = [ctypes.POINTER(abi.Context)]
    native.ptx_meter_release.argtypes = [ctypes.POINTER(abi.Meter)]
    pointer, number = ctypes.c_void_p, ctypes.c_uint64
    native.ptx_race_open.restype = pointer
    native.ptx_race_open.argtypes = [
        pointer,
        number,
        ctypes.c_uint32,
        pointer,
        number,
        ctypes.c_uint32,
        ctypes.c_uint32,
    ]
    native.ptx_race_close.argtypes, native.ptx_race_counts.argtypes = [pointer], [pointer] * 2
    native.ptx_race_results.argtypes, native.ptx_race_footprint.argtypes = (
        [pointer] * 3,
        [pointer, number, number, pointer],
    )
    native.ptx_residual_copy.argtypes = [pointer, number, pointer, ctypes.c_uint32]
    word = ctypes.c_uint32
    native.ptx_box_pieces.argtypes = [pointer, number, pointer, word, word, pointer]
    native.ptx_describe_product.argtypes = [word, word, word, pointer]
    native.ptx_operand_chunks.argtypes = [pointer, word, number, word, word, word, pointer]
    return native
