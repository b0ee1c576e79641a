"""Instructions that change no result here, and small ones that others spell out."""

from __future__ import annotations

from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import SINK, Instruction, items

_IGNORED = (
    *("setmaxnreg", "griddepcontrol", "applypriority", "discard", "cp.async.bulk.prefetch", "prefetch"),
    *("wgmma.fence", "wgmma.commit_group", "mbarrier.inval", "cp.async.bulk.commit_group", "cp.async.bulk.wait_group"),
)


def _elect(code: Code, instruction: Instruction) -> None:
    (leader, chosen), mask = items(instruction.operands[0]), code.value(instruction.operands[1])
    lowest = code.word("clz.b32", code.word("brev.b32", mask))
    code.do("setp.eq.u32", chosen, code.lane, lowest)
    if leader != SINK:
        code.do("mov.u32", leader, lowest)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IGNORED, lambda code, instruction: None),
    "createpolicy": lambda code, instruction: code.do("mov.b64", instruction.operands[0], 0),
    "elect": _elect,
}
