"""`mbarrier`, as atomics that release and loads that acquire. `semantics.atomic` has the layout of its word."""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Rule, Source, Word
from validator.ptxsim.semantics.atomic import BYTES_AT, EXPECTED_AT, PHASE_AT
from validator.ptxsim.syntax import SINK, Address, Instruction, Operand, space_of


def _space(instruction: Instruction) -> str:
    return ".shared" * (space_of(instruction) == "shared")


def _change(code: Code, space: str, barrier: Operand, change: Word, order: str = "release") -> Word:
    return code.word(f"atom.{order}.cta{space}.mbarrier.b64", barrier, change)


def bytes_arrived(code: Code, barrier: Operand, count: Source) -> None:
    _change(code, ".shared", barrier, code.value(0, 64) - (code.value(count).sized(64) << BYTES_AT))


def _init(code: Code, instruction: Instruction) -> None:
    count = code.value(instruction.operands[1]).sized(64)
    code.do(f"st{_space(instruction)}.b64", instruction.operands[0], count | count << EXPECTED_AT)


def _arrive(code: Code, instruction: Instruction) -> None:
    operands, modifiers = list(instruction.operands), instruction.modifiers
    state = SINK if isinstance(operands[0], Address) else operands.pop(0)
    given = code.value(operands[1] if operands[1:] else 1).sized(64)
    arrivals = code.value(1, 64) if "expect_tx" in modifiers else given
    change = (given << BYTES_AT if "expect_tx" in modifiers else code.value(0, 64)) - arrivals
    change -= arrivals << EXPECTED_AT if "arrive_drop" in modifiers else 0
    old = _change(code, _space(instruction), operands[0], change, "relaxed" if "relaxed" in modifiers else "release")
    if state != SINK:
        code.do("mov.b64", state, old)


def _count_bytes(code: Code, instruction: Instruction) -> None:
    change = code.value(instruction.operands[1]).sized(64) << BYTES_AT
    change = change if "expect_tx" in instruction.modifiers else code.value(0, 64) - change
    _change(code, _space(instruction), instruction.operands[0], change, "relaxed")


def _test(code: Code, instruction: Instruction) -> None:
    done, barrier, awaited = instruction.operands[:3]
    order = "relaxed" if "relaxed" in instruction.modifiers else "acquire"
    now = code.word(f"ld.{order}.cta{_space(instruction)}.b64", barrier) >> PHASE_AT
    then = code.value(awaited).sized(64) if "parity" in instruction.modifiers else code.value(awaited, 64) >> PHASE_AT
    code.do("setp.ne.u64", done, (now ^ then) & 1, 0)


def _after_copies(code: Code, instruction: Instruction) -> None:
    code.do("async.commit")
    code.do("async.wait", 0)
    _change(code, _space(instruction), instruction.operands[0], code.value(-("noinc" in instruction.modifiers), 64))


def _whole_cluster(code: Code, instruction: Instruction) -> None:
    """A launch's clusters hold one block each."""
    if "wait" in instruction.modifiers:
        code.do("barrier.sync", 0)


def _own_block(code: Code, instruction: Instruction) -> None:
    if len(instruction.operands) != 3:
        raise Unsupported("malformed")
    code.do(f"mov.{instruction.modifiers[-1]}", *instruction.operands[:2])


RULES: dict[str, Rule] = {
    "mbarrier.init": _init,
    **dict.fromkeys(("mbarrier.arrive", "mbarrier.arrive_drop"), _arrive),
    **dict.fromkeys(("mbarrier.expect_tx", "mbarrier.complete_tx"), _count_bytes),
    **dict.fromkeys(("mbarrier.test_wait", "mbarrier.try_wait"), _test),
    "cp.async.mbarrier.arrive": _after_copies,
    "barrier.cluster": _whole_cluster,
    "mapa": _own_block,
}
