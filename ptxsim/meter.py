"""The cost observer's counts, for one launch."""

from __future__ import annotations

import ctypes
import math
from typing import NamedTuple

import numpy as np

from validator.ptxsim import abi, matrices, runtime
from validator.ptxsim.flow import read, written
from validator.ptxsim.gpus import WARP
from validator.ptxsim.jit.access import OPCODES
from validator.ptxsim.lowering import units
from validator.ptxsim.memory import Memory, lazy_bytes
from validator.ptxsim.results import Work
from validator.ptxsim.syntax import F64, Instruction, Register, space_of

_METERED_BLOCKS = 64
_FOLDED_AWAY = ("mov", "cvta", "exit", "exchange", "async")  # ptxas leaves nothing of these
_SPECIAL_FUNCTIONS = ("ex2", "lg2", "sin", "cos", "tanh", "rcp", "rsqrt", "sqrt", "div", "rem")
_THROUGH_SHARED_MEMORY = ("bar", "barrier", "shfl", "redux", "match")


class Timing(NamedTuple):
    """Of one pass through a basic block, by one warp."""

    issue_cycles: int
    latency_cycles: int  # with every load a cache hit
    loads_global: bool


def _cycles(instruction: Instruction) -> tuple[int, int]:
    """How long it holds the issue slot, and when its result is ready."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if opcode in _FOLDED_AWAY or "param" in modifiers:
        return 0, 0
    if opcode == "mma":
        cycles = (
            math.prod(matrices.shape_of(instruction))
            // matrices.FORMATS.get(modifiers[-2], matrices.FORMATS["f16"]).per_cycle
        )
        return cycles, cycles + 16
    if opcode in OPCODES or opcode in (*_THROUGH_SHARED_MEMORY, units.OPCODE):
        return 1, 28
    if opcode in _SPECIAL_FUNCTIONS:
        cycles = 8 if "approx" in modifiers else 60 if instruction.types[-1].bits == 64 else 20
        return cycles, 2 * cycles
    return (4, 8) if F64 in instruction.types else (1, 4)


def timing(block: list[Instruction]) -> Timing:
    issued = done = 0
    ready: dict[Register, int] = {}
    for instruction in block:
        issue, latency = _cycles(instruction)
        issued += issue
        finish = max([issued, *(ready.get(register, 0) for register in read(instruction))])
        finish += latency if written(instruction) or instruction.opcode in _THROUGH_SHARED_MEMORY else 0
        ready |= dict.fromkeys(written(instruction), finish)
        done = max(done, finish)
    loads = (i for i in block if i.opcode in OPCODES and written(i))
    return Timing(issued, done, any(space_of(load) in ("global", "generic") for load in loads))


class Meter:
    def __init__(self, code: list[list[Instruction]], sites: int, grid: int) -> None:
        """`grid` counts clusters."""
        self.code, self.grid = code, grid
        self.runs, self.touched = np.zeros((3, len(code))), lazy_bytes(abi.TABLE_SIZE)
        warp_runs, longest_runs, deepest_runs = (row.ctypes.data for row in self.runs)
        self.native = abi.Meter(
            warp_runs=warp_runs,
            longest_runs=longest_runs,
            deepest_runs=deepest_runs,
            touched=self.touched.ctypes.data,
            basic_blocks=len(code),
            sites=sites,
            stride=1,
        )

    @property
    def address(self) -> int:
        return ctypes.addressof(self.native)

    def thin_out(self) -> None:
        """For a grid that runs whole. An odd stride meets every column of a grid whose width is a power of two."""
        self.native.stride = self.grid // _METERED_BLOCKS | 1

    def release(self) -> None:
        runtime.library().ptx_meter_release(self.native)

    def work(self, memory: Memory) -> Work | None:
        native = self.native
        if not native.blocks:
            return None
        issue, latency, loads = np.array([timing(block) for block in self.code], float).T
        warp_runs, longest_runs, deepest_runs = self.runs
        instructions = np.array([sum(map(matrices.work, block)) for block in self.code], float)
        scale = self.grid / native.blocks
        touched = (memory.allocations.get(int(id)) for id in np.flatnonzero(self.touched))
        return Work(
            issue_cycles=(float(issue @ warp_runs) + native.tensor_cycles) * scale,
            wavefronts=native.wavefronts * scale,
            sectors=native.sectors * scale,
            missed_sectors=native.missed_sectors * scale,
            footprint=sum(allocation.data.size for allocation in touched if allocation),
            atomics_on_one_address=max(native.hottest_in_block, native.hottest_across_blocks * scale),
            mean_path=(float(latency @ longest_runs) / native.blocks, float(loads @ longest_runs) / native.blocks),
            longest_path=(float(latency @ deepest_runs), float(loads @ deepest_runs)),
            most_instructions=(float(instructions @ warp_runs) * WARP + native.unit_instructions) * scale,
        )
