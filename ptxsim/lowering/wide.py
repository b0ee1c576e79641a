"""Operands wider than 64 bits and pairs of floats in one register, as their parts; half operands, as floats."""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import Instruction, items

_OF_ONE_TYPE = ("add", "sub", "mul", "mad", "fma", "div", "min", "max", "neg", "abs")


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


def _of_mixed_precision(code: Code, instruction: Instruction) -> None:
    """Blackwell's `add`, `sub` and `fma`, whose result and last operand are floats, and whose others are halves."""
    target, *halves, last = instruction.operands
    name, _, half = instruction.name.rpartition(".")
    code.do(name, target, *(code.let(f"cvt.f32.{half}", operand) for operand in halves), last)


def _unknown(code: Code, instruction: Instruction) -> None:
    raise Unsupported("this form")


def rule_for(instruction: Instruction) -> Rule | None:
    last = instruction.modifiers[-1] if instruction.modifiers else ""
    if last == "b128" and instruction.opcode != "clusterlaunchcontrol":
        return _of_128_bits if instruction.opcode in ("ld", "st", "mov") else _unknown
    if instruction.opcode in _OF_ONE_TYPE and len(instruction.types) > 1:
        is_mixed = instruction.opcode in ("add", "sub", "fma") and instruction.name.endswith((".f32.f16", ".f32.bf16"))
        return _of_mixed_precision if is_mixed else _unknown
    return _of_two_floats if last == "f32x2" else None
