"""`tcgen05`. Tensor memory is one more shared array, of 128 lanes by 512 words, which only these instructions name."""

from __future__ import annotations

from collections.abc import Callable

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering import units
from validator.ptxsim.lowering.code import Code, Rule, Source, Word
from validator.ptxsim.syntax import PRED, Address, Group, Instruction, Operand, Register, Symbol, items, space_of

ARRAY = "tensor$memory"
LANES, COLUMNS = 128, 512
BYTES = 4 * LANES * COLUMNS
LOAD, STORE = "tensor_load", "tensor_store"  # the agents of `tcgen05.ld` and `tcgen05.st`
KINDS = ("f16", "tf32", "f8f6f4", "i8", "mxf8f6f4", "mxf4")  # as native/descriptors.h numbers them

# For each shape: the lane and the column that a thread starts at, and how far from there each of its registers lies.
_SHAPES: dict[str, tuple[Callable[[Word], tuple[Word, Source]], Callable[[int], tuple[int, int]]]] = {
    "32x32b": (lambda t: (t, 0), lambda r: (0, r)),
    "16x64b": (lambda t: ((t >> 2) + (t & 1) * 8, t >> 1 & 1), lambda r: (0, 2 * r)),
    "16x128b": (lambda t: (t >> 2, t & 3), lambda r: (r % 2 * 8, r // 2 * 4)),
    "16x256b": (lambda t: (t >> 2, (t & 3) * 2), lambda r: (r // 2 % 2 * 8, r % 2 + r // 4 * 8)),
    "16x32bx2": (lambda t: (t & 15, 0), lambda r: (0, r)),
}
_SCALES_IN_A_ROW = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4}
# The first row of the source that each quarter of the lanes gets.
_FIRST_ROWS = {"warpx4": (0, 0, 0, 0), "warpx2::02_13": (0, 32, 0, 32), "warpx2::01_23": (0, 0, 32, 32)}


def _blocks(instruction: Instruction) -> int:
    return 2 if "cta_group::2" in instruction.modifiers else 1


def _address(code: Code, operand: Operand) -> Word:
    """In tensor memory: the lane in its upper half, and the column in its lower."""
    return code.pointer(operand, "shared") if isinstance(operand, Address) else code.value(operand)


def _allocate(code: Code, instruction: Instruction) -> None:
    target, count = instruction.operands
    code.sync_warp()
    with code.when(code.lane.test("eq", 0)):
        units.call(code, "allocate", count, result=(address := code.register(32)))
        code.do("st.b32", units.generic(code, target, space_of(instruction)), address)
    code.sync_warp()


def _free(code: Code, instruction: Instruction) -> None:
    code.sync_warp()
    with code.when(code.lane.test("eq", 0)):
        units.call(code, "deallocate", *instruction.operands)


def _move(code: Code, instruction: Instruction) -> None:
    """`ld` and `st`. A warp reaches only its own quarter of the lanes."""
    modifiers, loads = instruction.modifiers, instruction.modifiers[0] == "ld"
    if "red" in modifiers:
        raise Unsupported("this form")
    operands = list(instruction.operands)
    registers, address = items(operands.pop(0 if loads else -1)), _address(code, operands[0])
    of_thread, of_register = _SHAPES[next(name for name in modifiers if name in _SHAPES)]
    spread = 2 if "pack::16b" in modifiers or "unpack::16b" in modifiers else 1  # columns to a register
    lane, own_column = of_thread(code.lane)
    column = (address & 0xFFFF) + code.value(own_column) * spread
    if "16x32bx2" in modifiers:
        column += (code.lane >> 4) * operands[1]
    lane += (code.value(Symbol("%warpid")) & 3) * 32 + (address >> 16 & 31)
    places = [(down, across * spread) for down, across in map(of_register, range(len(registers)))]
    fits = column.test("le", COLUMNS - spread - max(across for _, across in places))
    start = code.value(Symbol(ARRAY)) + code.word("selp.u32", (lane * COLUMNS + column) * 4, BYTES, fits)
    for register, (down, across) in zip(registers, places, strict=True):
        cells = [start.at(4 * (down * COLUMNS + across + part)) for part in range(spread)]
        (_load if loads else _store)(code, register, cells)
    code.do(f"async.commit.{LOAD if loads else STORE}")
    code.sync_warp()


def _load(code: Code, register: Operand, cells: list[Address]) -> None:
    """Of two cells it takes the lower halves."""
    if len(cells) == 1:
        code.do(f"ld.{LOAD}.shared.b32", register, cells[0])
    else:
        code.do("mov.b32", register, [code.let(f"ld.{LOAD}.shared.b16", cell) for cell in cells])


def _store(code: Code, register: Operand, cells: list[Address]) -> None:
    values: list[Source] = [register]
    if len(cells) > 1:
        code.do("mov.b32", halves := [code.register(16), code.register(16)], register)
        values = [Word(code, half).sized(32) for half in halves]
    for cell, value in zip(cells, values, strict=True):
        code.do(f"st.{STORE}.shared.b32", cell, value)


def _product(code: Code, instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    if {"sp", "ws", "ashift"} & {*modifiers}:
        raise Unsupported("this form")
    kind = next(name[6:] for name in modifiers if name.startswith("kind::")).removesuffix("nvf4")
    sums, left, right, descriptor, *rest = instruction.operands
    left_out: Source = 0
    if isinstance(rest[0], Group):
        left_out = code.value(0)
        for mask in items(rest.pop(0)):
            left_out |= mask
    scales: list[Source] = [0, 0, 0]
    if "block_scale" in modifiers:
        count = next((_SCALES_IN_A_ROW[name] for name in modifiers if name in _SCALES_IN_A_ROW), 1 + (kind == "mxf4"))
        scales = [count, _address(code, rest.pop(0)), _address(code, rest.pop(0))]
    accumulates: Source = rest[0]
    if isinstance(accumulates, Register) and accumulates.type == PRED:
        accumulates = code.word("selp.u32", 1, 0, accumulates)
    is_in_tensor_memory = isinstance(left, Address)
    units.call(
        code,
        "tensor_product",
        *(_address(code, sums), _address(code, left) if is_in_tensor_memory else left, right, descriptor, accumulates),
        *(KINDS.index(kind), _blocks(instruction), int(is_in_tensor_memory), rest[1] if rest[1:] else 0, left_out),
        *scales,
    )


def _copy(code: Code, instruction: Instruction) -> None:
    modifiers, (target, descriptor) = instruction.modifiers, instruction.operands
    shape = next(name for name in modifiers if name[0].isdigit())
    rows, bits = map(int, shape.removesuffix("b").split("x"))
    if rows < 32 or "b8x16" in modifiers:
        raise Unsupported("this form")
    first_rows = next((_FIRST_ROWS[name] for name in modifiers if name in _FIRST_ROWS), (0, 32, 64, 96))
    sizes = (rows, bits // 8, _blocks(instruction))
    units.call(code, "to_tensor_memory", _address(code, target), descriptor, *sizes, *first_rows)


def _commit(code: Code, instruction: Instruction) -> None:
    barrier, *blocks = instruction.operands
    # Compilers leave the space out and still give a shared address. The low half of a generic one is the same.
    units.call(code, "tensor_commit", units.generic(code, barrier, "shared"), blocks[0] if blocks else 0)


RULES: dict[str, Rule] = {
    "tcgen05.alloc": _allocate,
    "tcgen05.dealloc": _free,
    **dict.fromkeys(("tcgen05.ld", "tcgen05.st"), _move),
    "tcgen05.wait::ld": lambda code, instruction: code.do(f"async.wait.{LOAD}", 0),
    "tcgen05.wait::st": lambda code, instruction: code.do(f"async.wait.{STORE}", 0),
    "tcgen05.mma": _product,
    "tcgen05.cp": _copy,
    "tcgen05.commit": _commit,
}
