"""Vector atomics, which are atomic element by element."""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code
from validator.ptxsim.syntax import Address, Instruction, items

_WIDTHS = ("v2", "v4", "v8")


def is_vector(instruction: Instruction) -> bool:
    return instruction.opcode in ("atom", "red") and any(width in instruction.modifiers for width in _WIDTHS)


def split(code: Code, instruction: Instruction) -> None:
    name = ".".join(part for part in instruction.name.split(".") if part not in _WIDTHS)
    returns = instruction.opcode == "atom"
    address, values = instruction.operands[returns : returns + 2]
    if not isinstance(address, Address):
        raise Unsupported("not an address")
    for place, value in enumerate(items(values)):
        element = Address(address.base, address.offset + place * instruction.types[-1].bytes)
        code.do(name, *([items(instruction.operands[0])[place]] if returns else []), element, value)
