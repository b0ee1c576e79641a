"""Asynchronous copies. Their bytes land at once, and the race check counts them as in flight until they are awaited."""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.barriers import bytes_arrived
from validator.ptxsim.lowering.code import Code, Rule, Word, number
from validator.ptxsim.syntax import PRED, Immediate, Instruction, Register

CHUNK = 16  # bytes


def vector(words: int) -> str:
    return f".v{words}.b32" if words > 1 else ".b32"


def loaded(code: Code, source: Word, size: int, available: Word) -> list[Word]:
    """The words of `size` global bytes, of which those past `available` are zeros and are not read."""
    words = [code.value(0) for _ in range(size // 4)]
    code.do(f"ld.global{vector(len(words))}", words, source.at(), guard=available.test("ge", size))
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
        code.do(f"ld.global{vector(len(words))}", words, source.at())
    elif isinstance(given, Register) and given.type == PRED:
        words = loaded(code, source, size, code.word("selp.u32", 0, size, given))
    else:
        words = loaded(code, source, size, code.value(given))
    code.do(f"st.async.shared{vector(len(words))}", target, words)


def _wait(code: Code, instruction: Instruction) -> None:
    if not instruction.operands:
        code.do("async.commit")
    code.do("async.wait", *instruction.operands or [0])


def _bulk(code: Code, instruction: Instruction) -> None:
    spaces = [name for m in instruction.modifiers if (name := m.partition("::")[0]) in ("shared", "global")]
    if any(modifier.startswith(("multicast", "cp_mask")) for modifier in instruction.modifiers):
        raise Unsupported("clusters")
    target, source = (code.pointer(*pair) for pair in zip(instruction.operands[:2], spaces, strict=True))
    with code.counting(instruction.operands[2], CHUNK) as offset:
        words = [code.register(32) for _ in range(CHUNK // 4)]
        code.do(f"ld.{spaces[1]}.v4.b32", words, (source + offset.sized(source.register.type.bits)).at())
        code.do(f"st.{spaces[0]}.v4.b32", (target + offset.sized(target.register.type.bits)).at(), words)
    if spaces[0] == "shared":
        bytes_arrived(code, instruction.operands[3], instruction.operands[2])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("cp.async.ca", "cp.async.cg"), _copy),
    **dict.fromkeys(("cp.async.wait_group", "cp.async.wait_all"), _wait),
    "cp.async.commit_group": lambda code, instruction: code.do("async.commit"),
    "cp.async.bulk": _bulk,
}
