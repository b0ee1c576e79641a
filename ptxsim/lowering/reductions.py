"""Blackwell's minimum and maximum of floats over a warp."""

from __future__ import annotations

from validator.ptxsim.lowering.code import Code, Rule, Word
from validator.ptxsim.syntax import Instruction, Operand, negated

_ALL_LANES = 0xFFFFFFFF
_HIGHEST, _LOWEST = 0x7FFFFFFF, 0x80000000  # as signed integers; the first is also the canonical NaN


def rule_for(instruction: Instruction) -> Rule | None:
    return _extreme if instruction.modifiers[-1] == "f32" else None


def _extreme(code: Code, instruction: Instruction) -> None:
    """A whole warp takes shuffles, which the prover can follow."""
    target, source, mask = instruction.operands
    operation = next(name for name in ("min", "max") if name in instruction.modifiers)
    keeps_nan = "NaN" in instruction.modifiers
    value = code.let("abs.f32" if "abs" in instruction.modifiers else "mov.b32", source)
    is_whole = code.let("setp.eq.u32", mask, _ALL_LANES)
    with code.when(is_whole):
        found = value
        for distance in (16, 8, 4, 2, 1):
            other = code.let("shfl.sync.bfly.b32", found, distance, 31, _ALL_LANES)
            found = code.let(f"{operation}{'.NaN' * keeps_nan}.f32", found, other)
        code.do("mov.b32", target, found)
    with code.when(negated(is_whole)):
        code.do("mov.b32", target, _by_integers(code, code.word("mov.b32", value), mask, operation, keeps_nan))


def _by_integers(code: Code, bits: Word, mask: Operand, operation: str, keeps_nan: bool) -> Word:
    def in_order(word: Word) -> Word:
        """Floats order as these integers do. It is its own inverse."""
        return word ^ (code.word("shr.s32", word, 31) & _HIGHEST)

    of_nan = _HIGHEST if keeps_nan == (operation == "max") else _LOWEST
    key = code.word("selp.b32", of_nan, in_order(bits), code.let("setp.nan.f32", bits, bits))
    found = code.word(f"redux.sync.{operation}.s32", key, mask)
    return code.word("selp.b32", _HIGHEST, in_order(found), found.test("eq", of_nan))
