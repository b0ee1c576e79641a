"""Loads at constant offsets from one base, as unrolled loops make them, need one bounds check between them."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from validator.ptxsim import abi
from validator.ptxsim.flow import written
from validator.ptxsim.syntax import Address, Instruction, Register, access_size, space_of


class Span(NamedTuple):
    """The least and the greatest offset of a group."""

    first: int
    last: int


def spans(code: list[Instruction]) -> dict[int, Span]:
    """By the id of each load of a basic block that shares its check. They all run if one does."""
    groups: dict[object, list[tuple[int, int]]] = defaultdict(list)
    versions: Counter[Register] = Counter()
    for instruction in code:
        is_load = instruction.opcode == "ld" and instruction.types and not instruction.guard
        if is_load and isinstance(address := instruction.operands[1], Address):
            base, offset = address.base, address.offset
            version = versions[base] if isinstance(base, Register) else 0
            alike = (space_of(instruction), size := access_size(instruction), offset % size)
            groups[base, version, alike, offset // (abi.POISON_BYTES - size)].append((id(instruction), offset))
        versions.update(written(instruction))
    found: dict[int, Span] = {}
    for group in groups.values():
        loads, offsets = zip(*group, strict=True)
        found |= dict.fromkeys(loads, Span(min(offsets), max(offsets)))
    return found
