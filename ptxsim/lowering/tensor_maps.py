"""The tensor memory accelerator: its copies of a box, and the maps that describe a tensor to it.

A map is opaque on a device. Here it has the layout below, which `encoded` writes for the host.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.barriers import bytes_arrived
from validator.ptxsim.lowering.code import Code, Rule, Word, dotted, number
from validator.ptxsim.lowering.copies import CHUNK, loaded
from validator.ptxsim.syntax import Address, Instruction, space_of

MAP_BYTES = 128
_FIELDS = {"global_address": 0, "rank": 8, "elemtype": 12, "swizzle_mode": 16, "fill_mode": 20}
_FIELDS |= {"global_dim": 24, "box_dim": 44, "global_stride": 64, "element_stride": 96, "interleave_layout": 116}
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)  # by the number that device code gives each type
_ELEMENT_SHIFTS = sum((size.bit_length() - 1) << 2 * place for place, size in enumerate(_ELEMENT_BYTES))


def encoded(
    address: int, element_bytes: int, sides: Sequence[int], strides: Sequence[int], box: Sequence[int], swizzle: int
) -> bytes:
    """Innermost side first. `strides` are in bytes, and leave that side out."""

    def padded(values: Sequence[int], count: int) -> list[int]:
        return [*values, *[0] * (count - len(values))]

    head = (address, len(sides) - 1, _ELEMENT_BYTES.index(element_bytes), swizzle, 0)
    return struct.pack("Q4I5I5I4Q5I12x", *head, *padded(sides, 5), *padded(box, 5), *padded(strides, 4), *[1] * 5)


def swizzled(address: Word, rows: Word) -> Word:
    """`rows` is 0, 1, 3 or 7: the bits of a row's number that permute its chunks."""
    return address ^ (address >> 7 & rows) << 4


def _copy(code: Code, instruction: Instruction) -> None:
    modifiers, operands = instruction.modifiers, instruction.operands
    if any(modifier.startswith(("multicast", "im2col", "tile::", "cta_group")) for modifier in modifiers):
        raise Unsupported("this form")
    loads = space_of(instruction) == "shared"
    tile, tensor = code.pointer(operands[not loads], "shared"), operands[loads]
    assert isinstance(tensor, Address)
    map_ = code.pointer(tensor, "generic")

    def field(name: str, place: int = 0, bits: int = 32) -> Word:
        return code.word(f"ld.u{bits}", map_.at(_FIELDS[name] + place * bits // 8))

    with code.when((field("fill_mode") | field("interleave_layout") | field("element_stride") >> 1).test("ne", 0)):
        code.refuse("a tensor map that interleaves, skips elements or fills with NaN")
    shift, rows = code.value(_ELEMENT_SHIFTS) >> field("elemtype") * 2 & 3, (code.value(1) << field("swizzle_mode")) - 1
    box, sides = ([field(name, n) for n in range(len(tensor.index))] for name in ("box_dim", "global_dim"))
    strides = [field("global_stride", n, 64) for n in range(len(box) - 1)]
    base, row_bytes, starts = field("global_address", 0, 64), box[0] << shift, [*map(code.value, tensor.index)]
    total = row_bytes
    for side in box[1:]:
        total *= side
    with code.counting(total, CHUNK) as offset:
        byte, rest = ((starts[0] << shift) + offset % row_bytes).sized(64, "s"), offset // row_bytes
        address, room = base + byte, (sides[0].sized(64) << shift) - byte
        inside = code.let("and.pred", byte.test("ge", 0, "s"), room.test("gt", 0, "s"))
        for start, extent, side, stride in zip(starts[1:], box[1:], sides[1:], strides, strict=True):
            index, rest = start + rest % extent, rest // extent
            address, inside = address + index.sized(64) * stride, code.let("and.pred", inside, index.test("lt", side))
        available = code.word("selp.u32", code.word("min.u64", room, CHUNK).sized(32), 0, inside)
        cell = swizzled(tile + offset, rows).at()
        if loads:
            code.do("st.shared.v4.b32", cell, loaded(code, address, CHUNK, available))
        else:
            _store(code, address, cell, available)
    if loads:
        bytes_arrived(code, operands[2], total)


def _store(code: Code, address: Word, cell: Address, available: Word) -> None:
    words = [code.register(32) for _ in range(CHUNK // 4)]
    with code.when(available.test("eq", CHUNK)):
        code.do("ld.shared.v4.b32", words, cell)
        code.do("st.global.v4.b32", address.at(), words)
    with code.when(available.test("lt", CHUNK)), code.counting(available, 1) as byte:
        value = code.word("ld.shared.u8", (code.pointer(cell, "shared") + byte).at())
        code.do("st.global.u8", (address + byte.sized(64)).at(), value)


def _replace(code: Code, instruction: Instruction) -> None:
    name, type = next(m for m in instruction.modifiers if m in _FIELDS), instruction.types[-1]
    target, *place, value = instruction.operands
    space = space_of(instruction)
    at = code.pointer(target, space).at(_FIELDS[name] + type.bytes * (number(place[0]) if place else 0))
    code.do(f"st{dotted(space)}.b{type.bits}", at, value)


def _publish(code: Code, instruction: Instruction) -> None:
    target, source = code.pointer(instruction.operands[0], "global"), code.pointer(instruction.operands[1], "shared")
    code.sync_warp()
    offset = code.lane * 4
    code.do("st.global.b32", (target + offset.sized(64)).at(), code.word("ld.shared.b32", (source + offset).at()))
    code.sync_warp()


RULES: dict[str, Rule] = {
    "cp.async.bulk.tensor": _copy,
    "tensormap.replace": _replace,
    "tensormap.cp_fenceproxy": _publish,
}
