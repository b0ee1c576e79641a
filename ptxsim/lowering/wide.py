"""Operands wider than 64 bits, and pairs of floats in one register, as their parts."""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import Instruction, items


def _of_128_bits(code: Code, instruction: Instruction) -> None:
    """The parser makes such a register a pair of 64-bit ones."""
    if instruction.opcode != "mov":
        code.do(instruction.name.replace("b128", "v2.b64"), *instruction.operands)
        return
    for target, source in zip(*map(items, instruction.operands), strict=True):
        code.do("mov.b64", target, source)


def _of_two_floats(code: Code, instruction: Instruction) -> None:
    target, *sources = instruction.operands
    pairs = [[code.register(32), code.register(32)] for _ in sources]
    for pair, source in zip(pairs, sources, strict=True):
        code.do("mov.b64", pair, source)
    name = instruction.name.replace("f32x2", "f32")
    code.do("mov.b64", target, [code.let(name, *lane) for lane in zip(*pairs, strict=True)])


def _unknown(code: Code, instruction: Instruction) -> None:
    raise Unsupported("this form")


def rule_for(instruction: Instruction) -> Rule | None:
    last = instruction.modifiers[-1] if instruction.modifiers else ""
    if last == "b128" and instruction.opcode != "clusterlaunchcontrol":
        return _of_128_bits if instruction.opcode in ("ld", "st", "mov") else _unknown
    return _of_two_floats if last == "f32x2" else None
