"""`wmma`, `ldmatrix` and their kin: a warp's loads and stores of matrix fragments.

Which lane touches which element is the hardware's affair, so each of these also orders the warp's lanes.
"""

from __future__ import annotations

from validator.ptxsim import matrices
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Rule, Word, dotted
from validator.ptxsim.syntax import Group, Instruction, items, space_of

_PADDED = {"b4x16_p64": 4, "b6x16_p32": 6}  # bits of a value


def _rows(code: Code, instruction: Instruction) -> None:
    """Each of the first lanes names one row of an 8 by 8 matrix."""
    loads, modifiers = instruction.opcode == "ldmatrix", instruction.modifiers
    if "m8n8" not in modifiers or "b16" not in modifiers:
        _rows_of_bytes(code, instruction)
        return
    address, fragments = instruction.operands[loads], items(instruction.operands[not loads])
    row, space = [code.value(0) for _ in range(4)], dotted(space_of(instruction))
    names_a_row = code.lane.test("lt", 8 * len(fragments)) if len(fragments) < 4 else None
    exchange = f"exchange.{'from' if loads else 'to'}_rows{'.trans' * ('trans' in modifiers)}"
    if loads:
        code.sync_warp()
        code.do(f"ld{space}.v4.b32", row, address, guard=names_a_row)
        code.do(exchange, fragments, row)
    else:
        code.do(exchange, row, [*fragments, *[0] * (4 - len(fragments))])
        code.do(f"st{space}.v4.b32", address, row, guard=names_a_row)
        code.sync_warp()


def _rows_of_bytes(code: Code, instruction: Instruction) -> None:
    """Blackwell's loads of rows of 16 bytes, which may hold sixteen FP4 or FP6 values and then padding."""
    modifiers, (fragments, address) = instruction.modifiers, instruction.operands
    if instruction.opcode != "ldmatrix":
        raise Unsupported("this shape")
    bits, space = next((_PADDED[name] for name in modifiers if name in _PADDED), 8), dotted(space_of(instruction))
    row, count = [code.value(0) for _ in range(4)], len(items(fragments))
    code.sync_warp()
    with code.when(code.lane.test("lt", 8 * count) if count < 4 else None):
        code.do(f"ld{space}.v2.b32", row[:2], address)
        for place in range(2, bits // 2):
            code.do(f"ld{space}.b32", row[place], code.pointer(address, space_of(instruction)).at(4 * place))
    if bits < 8:
        row = [_spread(code, row, 4 * bits * place, bits) for place in range(4)]
    if "m8n16" in modifiers:
        code.do("exchange.from_rows", fragments, row)
        return
    # A lane gets bytes g and g + 8 of four neighbouring rows, where g is its group's number.
    group, first_row = code.lane >> 2, (code.lane & 3) * 4
    for place, target in enumerate(items(fragments)):
        result = code.value(0)
        for byte in range(4):
            source = first_row + (place // 2 * 16 + byte)
            words = [code.let("shfl.sync.idx.b32", word, source, 31, -1) for word in row[place % 2 * 2 :][:2]]
            result = code.word("bfi.b32", code.word("prmt.b32", *words, group), result, 8 * byte, 8)
        code.do("mov.b32", target, result)


def _spread(code: Code, words: list[Word], first: int, bits: int) -> Word:
    """Four values, from this bit on, each in the low bits of a byte."""
    place, shift = divmod(first, 32)
    packed, result = code.word("shf.r.wrap.b32", words[place], words[place + 1], shift), code.value(0)
    for byte in range(4):
        result |= (packed >> bits * byte & (1 << bits) - 1) << 8 * byte
    return result


def _tile(code: Code, instruction: Instruction) -> None:
    loads, role, modifiers = instruction.modifiers[0] == "load", instruction.modifiers[1], instruction.modifiers
    (m, n, k), format_ = matrices.shape_of(instruction), matrices.FORMATS[modifiers[-1]]
    rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
    places, space = matrices.places(role, rows, columns, format_.bits), space_of(instruction)
    address, registers = instruction.operands[loads], items(instruction.operands[not loads])
    base, lane = code.pointer(address, space), code.lane
    stride = code.value(
        instruction.operands[2] if instruction.operands[2:] else columns if "row" in modifiers else rows
    )

    def steps(place: int) -> tuple[int, int]:
        """Across the stride, and along it."""
        row, column = divmod(int(place), columns)
        return (row, column) if "row" in modifiers else (column, row)

    # An element's place is linear in the two parts of its lane's number.
    (group_across, group_along), (across, along) = steps(places[4, 0]), steps(places[1, 0])
    first = (lane >> 2) * (stride * group_across + group_along) + (lane & 3) * (stride * across + along)
    size, width = format_.bits // 8, base.register.type.bits
    cells = [(base + ((first + stride * a) * size).sized(width)).at(b * size) for a, b in map(steps, places[0])]
    each = max(1, 32 // format_.bits)
    code.sync_warp()
    if role in "ab" and format_.bits == 16:
        # ptxas reads these from shared memory with ldmatrix, and else by pairs where those lie side by side.
        lines = rows if "row" in modifiers else columns
        line = (base + (((lane & lines - 1) * stride) * size).sized(width)).at()
        if space == "shared":
            code.do("ld.shared.v4.b32", [code.register(32) for _ in range(4)], line)
        elif ("row" in modifiers) == (role == "a"):
            code.do(f"ld{dotted(space)}.b32", code.register(32), line)
    for number, register in enumerate(registers):
        mine = cells[number * each % len(cells) :][:each]
        if number * each >= len(cells):  # a fragment may hold each element twice
            code.do("mov.b32", register, registers[number % (len(cells) // each)])
            continue
        parts = [code.register(format_.bits) for _ in mine] if each > 1 else [register]
        if not loads and each > 1:
            code.do("mov.b32", parts, register)
        for part, cell in zip(parts, mine, strict=True):
            name = f"{dotted(space)}.b{format_.bits}"
            code.do(*((f"ld{name}", part, cell) if loads else (f"st{name}", cell, part)))
        if loads and each > 1:
            code.do("mov.b32", register, parts)
    code.sync_warp()


def _product(code: Code, instruction: Instruction) -> None:
    """A fragment is laid out the same way whichever way its tile lay in memory."""
    (m, n, k), formats = matrices.shape_of(instruction), [x for x in instruction.modifiers if x in matrices.FORMATS]
    d, a, b, c = formats if len(formats) == 4 else (formats[0], "f16", "f16", formats[1])
    result, left, right, addend = map(items, instruction.operands)
    each = 32 * max(1, 32 // matrices.FORMATS[a].bits)
    name = (
        f"mma.sync.aligned.m{m}n{n}k{k}.row.col{'.satfinite' * ('satfinite' in instruction.modifiers)}.{d}.{a}.{b}.{c}"
    )
    code.do(name, result, left[: m * k // each], right[: k * n // each], addend)


def _of_small_floats(code: Code, instruction: Instruction) -> None:
    """Names the formats as `ptxsim.matrices` does, and passes a block scale's six operands as one."""
    modifiers = instruction.modifiers
    kind = next(name for name in modifiers if name.startswith("kind::"))
    if any(name.startswith("sp") for name in modifiers):
        raise Unsupported("this form")
    m, n, k = matrices.shape_of(instruction)
    d, a, b, c = (name for name in modifiers if name in matrices.FORMATS)
    if kind.startswith("kind::mxf4"):
        a = b = "packed_e2m1"
    operands, scaling = [*instruction.operands[:4]], ""
    if "block_scale" in modifiers:
        count = next((name[-2] for name in modifiers if name.startswith("scale_vec::")), k // 32)
        scaling = f".scales{count}.{modifiers[-1]}"
        operands.append(Group(tuple(item for operand in instruction.operands[4:] for item in items(operand))))
    code.do(f"mma.sync.aligned.m{m}n{n}k{k}.row.col{scaling}.{d}.{a}.{b}.{c}", *operands)


def rule_for_product(instruction: Instruction) -> Rule | None:
    return _of_small_floats if any(name.startswith("kind::") for name in instruction.modifiers) else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(("ldmatrix", "stmatrix"), _rows),
    **dict.fromkeys(("wmma.load", "wmma.store"), _tile),
    "wmma.mma": _product,
    "movmatrix": lambda code, instruction: code.do("exchange.trans", *([x] for x in instruction.operands)),
}
