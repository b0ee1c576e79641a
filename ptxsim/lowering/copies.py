"""Asynchronous copies. A `cp.async` lands at once, and the race check counts it as in flight until it is awaited."""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering import units
from validator.ptxsim.lowering.code import Code, Rule, Word, number
from validator.ptxsim.syntax import PRED, Immediate, Instruction, Register, space_of


def _vector(words: int) -> str:
    return f".v{words}.b32" if words > 1 else ".b32"


def _loaded(code: Code, source: Word, size: int, available: Word) -> list[Word]:
    """The words of `size` global bytes, of which those past `available` are zeros and are not read."""
    words = [code.value(0) for _ in range(size // 4)]
    code.do(f"ld.global{_vector(len(words))}", words, source.at(), guard=available.test("ge", size))
    with code.when((available - 1).test("lt", size - 1)):
        rest, tail, byte = available & 3, code.value(0), code.value(0)
        end = source + (available - rest).sized(64)
        code.do("ld.global.u16", tail, end.at(), guard=rest.test("ge", 2))
        code.do("ld.global.u8", byte, (end + (rest & 2).sized(64)).at(), guard=(rest & 1).test("ne", 0))
        tail |= byte << (rest & 2) * 8
        for place, word in enumerate(words):
            code.do("mov.b32", word, tail, guard=(available >> 2).test("eq", place))
            code.do("ld.global.b32", word, source.at(4 * place), guard=(available >> 2).test("gt", place))
    return words


def _copy(code: Code, instruction: Instruction) -> None:
    operands = instruction.operands[: -1 if "L2::cache_hint" in instruction.modifiers else None]
    target, source, size = operands[0], code.pointer(operands[1], "global"), number(operands[2])
    given = operands[3] if operands[3:] else Immediate(size)
    if given == Immediate(size):
        words = [Word(code, code.register(32)) for _ in range(size // 4)]
        code.do(f"ld.global{_vector(len(words))}", words, source.at())
    elif isinstance(given, Register) and given.type == PRED:
        words = _loaded(code, source, size, code.word("selp.u32", 0, size, given))
    else:
        words = _loaded(code, source, size, code.value(given))
    code.do(f"st.async.shared{_vector(len(words))}", target, words)


def _wait(code: Code, instruction: Instruction) -> None:
    if not instruction.operands:
        code.do("async.commit")
    code.do("async.wait", *instruction.operands or [0])


def _bulk(code: Code, instruction: Instruction) -> None:
    modifiers, operands = instruction.modifiers, instruction.operands
    spaces = [name for m in modifiers if (name := m.partition("::")[0]) in ("shared", "global")]
    if "cp_mask" in modifiers or "ignore_oob" in modifiers:
        raise Unsupported("this form")
    addresses = [units.generic(code, *pair) for pair in zip(operands[:2], spaces, strict=True)]
    is_outward, reduction = spaces[0] == "global", units.reduction_of(instruction)
    barrier = 0 if is_outward else units.generic(code, operands[3], "shared")
    blocks = operands[4] if "multicast::cluster" in modifiers else 0
    name = "bulk_copy" + f".{units.OUTWARD}" * is_outward + f".{units.REDUCES}" * bool(reduction)
    units.call(code, name, *addresses, operands[2], barrier, blocks, reduction, units.element_of(instruction))


def _wait_for_bulk(code: Code, instruction: Instruction) -> None:
    units.call(code, "bulk_wait", instruction.operands[0], int("read" in instruction.modifiers))


def _fill_with_zeros(code: Code, instruction: Instruction) -> None:
    start = code.pointer(units.generic(code, instruction.operands[0], space_of(instruction)), "generic")
    with code.counting(code.value(instruction.operands[1]), 8) as offset:
        code.do("st.b64", (start + offset.sized(64)).at(), 0)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("cp.async.ca", "cp.async.cg"), _copy),
    **dict.fromkeys(("cp.async.wait_group", "cp.async.wait_all"), _wait),
    "cp.async.commit_group": lambda code, instruction: code.do("async.commit"),
    **dict.fromkeys(("cp.async.bulk", "cp.reduce.async.bulk"), _bulk),
    "cp.async.bulk.commit_group": lambda code, instruction: units.call(code, "bulk_commit"),
    "cp.async.bulk.wait_group": _wait_for_bulk,
    "st.bulk": _fill_with_zeros,
}
