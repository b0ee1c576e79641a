"""`wgmma`: each warp of the four loads its operands from shared memory, and multiplies its own 16 rows."""

from __future__ import annotations

from validator.ptxsim import matrices
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Rule, Source, Word, number
from validator.ptxsim.syntax import PRED, Group, Instruction, Operand, Register, Symbol, items

AGENT = "warpgroup"  # marks its loads, which last until it is awaited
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


def _pieces(code: Code, descriptor: Operand, first: Word, count: int, transposed: bool) -> list[Source]:
    """Loads `count` rows from `first` on. Each lane takes whole pieces, as in `matrices.pieces`."""
    bits = code.value(descriptor, 64)
    low, leading, stride = (((bits >> at) & 0x3FFF).sized(32) << 4 for at in (0, 16, 32))
    mode, start, lane = (bits >> 62).sized(32), _whole_address(code, low), code.lane
    plain = mode.test("eq", 0)
    width = code.word("selp.u32", 16, code.value(256) >> mode, plain)
    rows, size = (width >> 4) - 1, matrices.piece_bytes(count)
    side, upper = (lane >> 3) & 1, lane >> 4
    start += (lane & 7) * width
    if transposed:
        across, deeper = (code.word("selp.u32", a, b, plain) for a, b in ((stride, leading), (leading, stride)))
        start += deeper * side
        own, inside = first * 2 + upper * size, width - 1
        offsets = (own + 2 * row for row in range(0, count, size))
        cells = [start + (byte & inside) + byte // width * across for byte in offsets]
    else:
        start += (first >> 3) * stride + code.word("selp.u32", leading, 16, plain) * side
        start += upper * (stride if size == 16 else size)
        cells = [start + stride * (row // 8) if row else start for row in range(0, count, size)]
    registers: list[Source] = []
    for cell in cells:
        piece = [code.register(32) for _ in range(size // 4)]
        swizzled = cell ^ (cell >> 7 & rows) << 4
        code.do(f"ld.{AGENT}.shared.v{len(piece)}.b32", piece, swizzled.at())
        registers += piece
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
    rows: Source = left if isinstance(left, Group) else _pieces(code, left, own_rows, 16, bool(transposes[0]))
    columns = _pieces(code, right, code.value(0), n, bool(transposes[1]))
    addends = [code.let("selp.b32", register, 0, accumulates) for register in items(sums)]
    held = f"b_{matrices.PIECES[transposes[1]]}" + ("" if rows is left else f".a_{matrices.PIECES[transposes[0]]}")
    code.do(f"mma.sync.aligned.warpgroup.m16n{n}k{k}.row.col.{d}.{a}.{b}.{d}.{held}", sums, rows, columns, addends)


def _wait(code: Code, instruction: Instruction) -> None:
    code.do("barrier.sync", (code.value(Symbol("%warpid")) >> 2) + _FIRST_OWN_BARRIER, 128)
    code.do(f"async.wait.{AGENT}", instruction.operands[0])


RULES: dict[str, Rule] = {
    "wgmma.mma_async": _product,
    "wgmma.commit_group": lambda code, instruction: code.do(f"async.commit.{AGENT}"),
    "wgmma.wait_group": _wait,
}
