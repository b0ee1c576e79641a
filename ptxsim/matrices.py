"""Which lane of a warp holds which element of a matrix. Compiled and symbolic runs share these tables."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim.semantics.table import require_known, unknown
from validator.ptxsim.syntax import Instruction, items

OPCODES = ("mma", "exchange")
PIECES = ("along_k", "across_k")  # how the elements of a piece lie, in a plain operand and in a transposed one
Table = NDArray[np.int64]  # by lane and element
_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")
_LARGEST = 32 * 256  # elements of one operand; native/matrix.cpp has room for these


class Format(NamedTuple):
    code: int  # in native/formats.h
    bits: int  # that it takes in a register
    per_cycle: int  # the multiply-adds of one tensor core


FORMATS = {
    name: Format(code, bits, per_cycle)
    for code, (name, bits, per_cycle) in enumerate(
        (
            *(("f16", 16, 256), ("bf16", 16, 256), ("tf32", 32, 128), ("f32", 32, 128), ("e4m3", 8, 512)),
            *(("e5m2", 8, 512), ("f64", 64, 16), ("s8", 8, 512), ("u8", 8, 512), ("s32", 32, 512)),
            *(("e2m3", 8, 512), ("e3m2", 8, 512), ("e2m1", 8, 512), ("packed_e2m1", 4, 1024)),
        )
    )
}
SCALE_FORMATS = {"ue8m0": 14, "ue4m3": 15}  # by their codes
_SCALES = {"scales1": 1, "scales2": 2, "scales4": 4}


def shape_of(instruction: Instruction) -> tuple[int, int, int]:
    for found in filter(None, map(_SHAPE.fullmatch, instruction.modifiers)):
        return int(found[1]), int(found[2]), int(found[3])
    raise unknown(instruction)


@cache
def places(role: str, rows: int, columns: int, bits: int) -> Table:
    """Row-major places. Eight groups of four lanes cover a matrix in tiles, and each lane holds a run of each tile."""
    run = 2 if role in "cd" else max(1, 32 // bits)
    (group, member), (tile, element) = (
        np.divmod(np.arange(32)[:, None], 4),
        np.divmod(np.arange(rows * columns // 32), run),
    )
    along = member * run + element
    if role == "b":
        across, down = np.divmod(tile, rows // (4 * run))
        return np.asarray((4 * run * down + along) * columns + 8 * across + group)
    across, down = np.divmod(tile, rows // 8)
    return np.asarray((8 * down + group) * columns + 4 * run * across + along)


def piece_bytes(rows: int) -> int:
    """The most that each lane can load at once, of an operand in shared memory."""
    return 8 if rows % 16 else 16


@cache
def pieces(role: str, rows: int, depth: int, bits: int, way: str) -> Table:
    """Row-major places of an operand that the lanes load in pieces. Its `rows` are A's rows or B's columns."""
    size = piece_bytes(rows)
    lane, each = np.arange(32)[:, None], 8 * size // bits
    piece, element = np.divmod(np.arange(rows * depth // 32), each)
    inner, side, upper = lane & 7, lane >> 3 & 1, lane >> 4
    if way == "across_k":
        row, k = each * (2 * piece + upper) + element, 8 * side + inner
    elif size == 16:
        row, k = 16 * piece + 8 * upper + inner, side * each + element
    else:
        row, k = 8 * piece + inner, (2 * side + upper) * each + element
    return np.asarray(row * depth + k if role == "a" else k * rows + row)


@dataclass(frozen=True)
class Product:
    """D = A B + C."""

    m: int
    n: int
    k: int
    formats: tuple[str, ...]  # of D, A, B and C
    saturates: bool
    of_a_warpgroup: bool
    in_pieces: tuple[str, ...] = ()  # such as `b_along_k`
    scales: int = 0  # for each row of A and each column of B; they follow C among the operands
    scale_format: str = ""

    @property
    def tables(self) -> list[Table]:
        """Of A, B and C; D lies as C does."""
        shapes = ((self.m, self.k), (self.k, self.n), (self.m, self.n))
        bits = {role: FORMATS[name].bits for role, name in zip("abc", self.formats[1:], strict=True)}
        tables = {role: places(role, *shape, bits[role]) for role, shape in zip("abc", shapes, strict=True)}
        for role, way in (modifier.split("_", 1) for modifier in self.in_pieces):
            tables[role] = pieces(role, self.m if role == "a" else self.n, self.k, bits[role], way)
        return list(tables.values())


def product_of(instruction: Instruction) -> Product:
    (m, n, k), formats = shape_of(instruction), tuple(name for name in instruction.modifiers if name in FORMATS)
    in_pieces = tuple(name for name in instruction.modifiers if name[2:] in PIECES)
    marks = ("sync", "aligned", "row", "col", "satfinite", "rn", "warpgroup", f"m{m}n{n}k{k}", *in_pieces)
    require_known(instruction, frozenset((*FORMATS, *SCALE_FORMATS, *_SCALES, *marks)))
    sizes = (m * n, m * k, k * n, m * n)
    if (
        len(formats) != 4
        or "row.col" not in instruction.name
        or m % 8
        or n % 8
        or max(sizes) > _LARGEST
        or 8 * m * k > _LARGEST
    ):
        raise unknown(instruction)
    for operand, name, size in zip(instruction.operands[:4], formats, sizes, strict=True):
        if 32 * len(items(operand)) * max(32, FORMATS[name].bits) != size * FORMATS[name].bits:
            raise unknown(instruction)
    modifiers = instruction.modifiers
    scales = next((_SCALES[name] for name in modifiers if name in _SCALES), 0)
    scale_format = next((name for name in modifiers if name in SCALE_FORMATS), "")
    return Product(
        m, n, k, formats, "satfinite" in modifiers, "warpgroup" in modifiers, in_pieces, scales, scale_format
    )


def sources(instruction: Instruction) -> Table:
    """For `exchange`: where each half of each result comes from, as 8 times a lane plus one of its halves."""
    lane, half = np.arange(32)[:, None], np.arange(8)
    matrix, row, column = half // 2, lane // 4, lane % 4 * 2 + half % 2
    row, column = (column, row) if "trans" in instruction.modifiers else (row, column)
    table = 64 * matrix + 8 * row + column
    if "to_rows" in instruction.modifiers:
        table = table.reshape(-1).argsort().reshape(32, 8)
    elif "from_rows" not in instruction.modifiers:
        table = (4 * row + column // 2) * 8 + column % 2
    return np.asarray(table[:, : 2 * len(items(instruction.operands[0]))])


def work(instruction: Instruction) -> int:
    """How many plain instructions of a thread it takes about as long as, here."""
    if instruction.opcode != "mma" or not any(map(_SHAPE.fullmatch, instruction.modifiers)):
        return 1
    m, n, k = shape_of(instruction)
    return m * n * k // 64
