"""The tensor memory accelerator: its copies of a box, and the maps that describe a tensor to it.

A map is opaque on a device. Here it has the layout below, which `encoded` writes for the host.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering import units
from validator.ptxsim.lowering.code import Code, Rule, dotted, number
from validator.ptxsim.syntax import Address, Instruction, space_of

MAP_BYTES = 128
_FIELDS = {"global_address": 0, "rank": 8, "elemtype": 12, "swizzle_mode": 16, "fill_mode": 20}
_FIELDS |= {"global_dim": 24, "box_dim": 44, "global_stride": 64, "element_stride": 96, "interleave_layout": 116}
_FIELDS |= {"swizzle_atomicity": 120}
_ON_THE_DEVICE = {8: 9, 9: 10, 10: 8}  # the types that the driver and device code number differently
_WIDEST_SWIZZLE = 3  # the driver's further ones are this one, with wider atoms


def encoded(
    address: int,
    element: int,
    sides: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    fills_with_nan: int,
    steps: Sequence[int] = (),
) -> bytes:
    """Takes the driver's numbers, innermost side first. `strides` are in bytes, and leave that side out."""

    def padded(values: Sequence[int], count: int, rest: int = 0) -> list[int]:
        return [*values, *[rest] * (count - len(values))]

    head = (
        address,
        len(sides) - 1,
        _ON_THE_DEVICE.get(element, element),
        min(swizzle, _WIDEST_SWIZZLE),
        fills_with_nan,
    )
    axes = (*padded(sides, 5), *padded(box, 5), *padded(strides, 4), *padded(steps, 5, 1))
    return struct.pack("Q4I5I5I4Q5I4xI4x", *head, *axes, max(0, swizzle - _WIDEST_SWIZZLE))


def _copy(code: Code, instruction: Instruction) -> None:
    modifiers, operands = instruction.modifiers, instruction.operands
    if any(modifier.startswith("im2col") for modifier in modifiers):
        raise Unsupported("this form")
    loads, reduction = space_of(instruction) == "shared", units.reduction_of(instruction)
    tile, tensor = units.generic(code, operands[not loads], "shared"), operands[loads]
    if not isinstance(tensor, Address):
        raise Unsupported("not an address")
    gathers = "tile::gather4" in modifiers or "tile::scatter4" in modifiers
    units.call(
        code,
        "tensor_copy" + f".{units.OUTWARD}" * (not loads) + f".{units.REDUCES}" * bool(reduction),
        *(tile, units.generic(code, tensor, "generic"), units.generic(code, operands[2], "shared") if loads else 0),
        operands[3] if "multicast::cluster" in modifiers else 0,
        *(int("cta_group::2" in modifiers), reduction, int(gathers), 2 if gathers else len(tensor.index)),
        *tensor.index,
    )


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
    **dict.fromkeys(("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor"), _copy),
    "tensormap.replace": _replace,
    "tensormap.cp_fenceproxy": _publish,
}
