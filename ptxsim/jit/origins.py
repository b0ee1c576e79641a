"""Guesses which parameter or shared array each address derives from, so that its region is looked up only once.

A wrong guess costs time alone: the access fails its quick check, and the slow path looks for itself.
"""

from __future__ import annotations

from collections import defaultdict

from validator.ptxsim.flow import written
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.syntax import Address, Instruction, Operand, Register, Symbol, space_of

Origin = int | str  # a pointer's offset among the parameters, or a shared array's name
_KEEPS = {
    "mov": (1,),
    "cvta": (1,),
    "sub": (1,),
    "add": (1, 2),
    "selp": (1, 2),
    "and": (1, 2),
    "or": (1, 2),
    "xor": (1, 2),
    "mad": (3,),
}
_MAKES_OFFSETS = ("mul", "shl", "shr", "div", "rem", "neg", "not", "bfe", "min", "max")
_UNKNOWN = ""


def _sources(instruction: Instruction, layout: Layout) -> list[Operand | Origin]:
    opcode, operands = instruction.opcode, instruction.operands
    if opcode in _KEEPS:
        return [operands[place] for place in _KEEPS[opcode] if place < len(operands)]
    if opcode in _MAKES_OFFSETS or not instruction.types:
        return []
    if opcode == "cvt":
        return list(operands[1:2])
    is_wide = instruction.types[-1].bits == 64
    if opcode == "ld" and space_of(instruction) == "param" and isinstance(at := operands[1], Address):
        start = layout.parameters.get(at.base.name) if isinstance(at.base, Symbol) else None
        if start is not None and len(written(instruction)) == 1 and 0 <= start + at.offset <= layout.parameter_size - 8:
            return [start + at.offset] if is_wide else []
    return [_UNKNOWN] if is_wide else []


def origins(code: list[Instruction], layout: Layout) -> dict[Register, Origin]:
    """Of the registers that have just one."""
    found: dict[Register, set[Origin]] = defaultdict(set)
    users: dict[Register, list[Register]] = defaultdict(list)
    for instruction in code:
        for target in written(instruction):
            for source in _sources(instruction, layout):
                if isinstance(source, Register):
                    users[source].append(target)
                elif isinstance(source, int | str):
                    found[target].add(source)
                elif isinstance(source, Symbol) and not source.name.startswith("%"):
                    found[target].add(source.name if source.name in layout.shared_names else _UNKNOWN)
    pending = list(found)
    while pending:
        source = pending.pop()
        for target in users[source]:
            if len(found[target]) < 2 and not found[source] <= found[target]:
                found[target] |= found[source]
                pending.append(target)
    return {register: next(iter(all)) for register, all in found.items() if len(all) == 1 and _UNKNOWN not in all}
