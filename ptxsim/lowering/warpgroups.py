"""`wgmma`: each warp of the four loads its operands from shared memory, and multiplies its own 16 rows."""

from __future__ import annotations

from validator.ptxsim import matrices
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Rule, Source, Word, number
from validator.ptxsim.lowering.tensor_maps import swizzled
from validator.ptxsim.syntax import PRED, Group, Instruction, Operand, Register, Symbol, items

_ADDRESS_BITS = (1 << 18) - 1  # those that a descriptor keeps
_FIRST_OWN_BARRIER = 16  # a kernel can name only those below


def _whole_address(code: Code, low: Word) -> Word:
    """Puts back the array's number. Arrays do not overlap in their low bits, so the nearest start below tells it."""
    best = code.value(0)
    for name in code.shared_arrays:
        start = code.value(Symbol(name))
        nearer = code.let(
            "and.pred",
            (start & _ADDRESS_BITS).test("le", low),
            (start & _ADDRESS_BITS).test("ge", best & _ADDRESS_BITS),
        )
        best = code.word("selp.u32", start, best, nearer)
    return best & ~_ADDRESS_BITS | low


def _fragments(
    code: Code, descriptor: Operand, first: Word, places: list[tuple[int, int]], transposed: bool
) -> list[Source]:
    """Each place is a register's row, counted from `first`, and which half of the row's 32 bytes it lies in."""
    bits = code.value(descriptor, 64)
    low, leading, stride = (((bits >> at) & 0x3FFF).sized(32) << 4 for at in (0, 16, 32))
    mode, start, lane = (bits >> 62).sized(32), _whole_address(code, low), code.lane
    plain = mode.test("eq", 0)
    width = code.word("selp.u32", 16, code.value(256) >> mode, plain)
    rows, group, member = (width >> 4) - 1, lane >> 2, lane & 3
    if not transposed:
        start += (first >> 3) * stride + group * width + member * 4
        half = code.word("selp.u32", leading, 16, plain)
        cells = (swizzled(start + stride * (row // 8) + half * side, rows) for row, side in places)
        return [code.let("ld.shared.b32", cell.at()) for cell in cells]
    across, deeper = (code.word("selp.u32", a, b, plain) for a, b in ((stride, leading), (leading, stride)))
    start += member * 2 * width + group * 2
    registers: list[Source] = []
    for row, side in places:
        byte = (first + row) * 2
        cell = start + (byte & width - 1) + byte // width * across + deeper * side
        halves = [code.let("ld.shared.b16", swizzled(at, rows).at()) for at in (cell, cell + width)]
        registers.append(code.let("mov.b32", halves))
    return registers


def _product(code: Code, instruction: Instruction) -> None:
    (_, n, k), (d, a, b) = matrices.shape_of(instruction), (x for x in instruction.modifiers if x in matrices.FORMATS)
    sums, left, right, accumulates, *rest = instruction.operands
    scales, transposes = [*map(number, rest[:2])], [0, 0, *map(number, rest[2:])][-2:]
    if "sp" in instruction.modifiers or -1 in scales:
        raise Unsupported("this form")
    if not isinstance(accumulates, Register) or accumulates.type != PRED:
        accumulates = code.value(accumulates).test("ne", 0)
    own_rows = (code.value(Symbol("%warpid")) & 3) * 16
    places = [(row, side) for side in (0, 1) for row in (0, 8)]
    rows: Source = left if isinstance(left, Group) else _fragments(code, left, own_rows, places, bool(transposes[0]))
    places = [(row, side) for row in range(0, n, 8) for side in (0, 1)]
    columns = _fragments(code, right, code.value(0), places, bool(transposes[1]))
    addends = [code.let("selp.b32", register, 0, accumulates) for register in items(sums)]
    code.do(f"mma.sync.aligned.warpgroup.m16n{n}k{k}.row.col.{d}.{a}.{b}.{d}", sums, rows, columns, addends)


def _wait(code: Code, instruction: Instruction) -> None:
    code.do("barrier.sync", (code.value(Symbol("%warpid")) >> 2) + _FIRST_OWN_BARRIER, 128)


RULES: dict[str, Rule] = {"wgmma.mma_async": _product, "wgmma.wait_group": _wait}
