"""`mbarrier`."""

from __future__ import annotations

from validator.ptxsim.lowering import units
from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import SINK, Address, Instruction, Operand, space_of

PHASE_AT, PENDING = 63, (1 << 20) - 1  # in a barrier's state


def _barrier(code: Code, instruction: Instruction, operand: Operand) -> Address:
    return units.generic(code, operand, space_of(instruction))


def _init(code: Code, instruction: Instruction) -> None:
    barrier, count = instruction.operands
    units.call(code, "barrier_init", _barrier(code, instruction, barrier), count)


def _arrive(code: Code, instruction: Instruction) -> None:
    operands, modifiers = list(instruction.operands), instruction.modifiers
    state = SINK if isinstance(operands[0], Address) else operands.pop(0)
    given = operands[1] if operands[1:] else 1
    counts = (1, given) if "expect_tx" in modifiers else (given, 0)
    barrier = _barrier(code, instruction, operands[0])
    units.call(code, "barrier_arrive", barrier, *counts, int("arrive_drop" in modifiers), result=state)


def _count_bytes(code: Code, instruction: Instruction) -> None:
    barrier, count = instruction.operands
    change = count if "expect_tx" in instruction.modifiers else code.value(0) - count
    units.call(code, "barrier_arrive", _barrier(code, instruction, barrier), 0, change, 0)


def _test(code: Code, instruction: Instruction) -> None:
    done, barrier, awaited = instruction.operands[:3]
    parity = awaited if "parity" in instruction.modifiers else code.value(awaited, 64) >> PHASE_AT
    units.call(code, "barrier_test", _barrier(code, instruction, barrier), parity, result=done)


def _after_copies(code: Code, instruction: Instruction) -> None:
    code.do("async.commit")
    code.do("async.wait", 0)
    barrier = _barrier(code, instruction, instruction.operands[0])
    units.call(code, "barrier_arrive", barrier, int("noinc" in instruction.modifiers), 0, 0)


def _pending(code: Code, instruction: Instruction) -> None:
    count, state = instruction.operands
    code.do("and.b32", count, code.value(state, 64).sized(32), PENDING)


RULES: dict[str, Rule] = {
    "mbarrier.init": _init,
    **dict.fromkeys(("mbarrier.arrive", "mbarrier.arrive_drop"), _arrive),
    **dict.fromkeys(("mbarrier.expect_tx", "mbarrier.complete_tx"), _count_bytes),
    **dict.fromkeys(("mbarrier.test_wait", "mbarrier.try_wait"), _test),
    "mbarrier.pending_count": _pending,
    "cp.async.mbarrier.arrive": _after_copies,
}
