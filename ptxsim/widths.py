"""The numbers at which a kernel's behaviour may change: its capacities, tiles and vector widths."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from functools import lru_cache

from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.flow import read
from validator.ptxsim.jit.access import OPCODES
from validator.ptxsim.program import Kernel
from validator.ptxsim.syntax import F32, FloatBits, Immediate, Instruction, Variable, access_size, space_of

_LARGEST = 1 << 24
_KERNELS_KEPT = 32
_WORD = 4  # nvcc declares most arrays as bytes


@dataclass
class Widths:
    capacities: set[int] = field(default_factory=set)  # lengths of shared and local arrays
    tiles: set[int] = field(default_factory=set)  # block sides, divisors, masks and vector widths
    bounds: set[int] = field(default_factory=set)  # whatever an integer is compared with or capped at
    thresholds: set[float] = field(default_factory=set)  # the same for a float that comes from memory

    def update(self, other: Widths) -> None:
        self.capacities |= other.capacities
        self.tiles |= other.tiles
        self.bounds |= other.bounds
        self.thresholds |= other.thresholds


@lru_cache(_KERNELS_KEPT)
def widths_of(kernel: Kernel, constants: tuple[Variable, ...]) -> Widths:
    local = [variable for variable in kernel.flat.variables.values() if variable.space == "local"]
    found = Widths({array.size // _WORD for array in (*kernel.layout.shared.values(), *local, *constants)})
    for instruction in kernel.flat.body:
        if not isinstance(instruction, Instruction) or not instruction.types:
            continue
        opcode, type = instruction.opcode, instruction.types[-1]
        if opcode in OPCODES and space_of(instruction) != "param":
            found.tiles.add(access_size(instruction) // type.bytes)
        for operand in instruction.operands if not type.is_float else ():
            if isinstance(operand, Immediate) and abs(value := int(operand.value)) < _LARGEST:
                if opcode in ("setp", "min", "max"):
                    found.bounds.add(value)
                elif opcode in ("div", "rem"):
                    found.tiles.add(value)
                elif opcode == "and":
                    found.tiles.add(-value if value < 0 else value + 1)
                elif opcode == "shr" and 0 < value <= 12:
                    found.tiles.add(1 << value)
    capacities, tiles, bounds = ({n for n in group if n > 1} for group in (found.capacities, found.tiles, found.bounds))
    return Widths(capacities, tiles, bounds, _thresholds(kernel))


def _thresholds(kernel: Kernel) -> set[float]:
    dataflow = DataFlow(kernel.flat.body)
    held = {move.operands[0]: move.operands[1] for move in dataflow.instructions if move.opcode == "mov"}
    found = set()
    for test in dataflow.instructions:
        if test.opcode in ("setp", "min", "max") and dataflow.data.intersection(read(test)):
            for operand in (held.get(operand, operand) for operand in test.operands[1:]):
                if isinstance(operand, FloatBits):
                    raw = operand.bits.to_bytes(operand.type.bytes, "little")
                    found.add(struct.unpack("<f" if operand.type == F32 else "<d", raw)[0])
    return set(filter(math.isfinite, found))
