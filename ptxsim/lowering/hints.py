"""Instructions that change no result here, and small ones that others spell out."""

from __future__ import annotations

from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import SINK, Instruction, items

_IGNORED = (
    *("setmaxnreg", "griddepcontrol", "applypriority", "discard", "cp.async.bulk.prefetch", "prefetch"),
    *("wgmma.fence", "mbarrier.inval", "tcgen05.relinquish_alloc_permit"),
    *("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync"),
)


def _elect(code: Code, instruction: Instruction) -> None:
    """The lanes meet, so that the elected one cannot leave the others a whole phase of a barrier behind."""
    leader, chosen = items(instruction.operands[0])
    present = code.word("vote.sync.ballot.b32", 1, instruction.operands[1])
    lowest = code.word("clz.b32", code.word("brev.b32", present))
    code.do("setp.eq.u32", chosen, code.lane, lowest)
    if leader != SINK:
        code.do("mov.u32", leader, lowest)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IGNORED, lambda code, instruction: None),
    "createpolicy": lambda code, instruction: code.do("mov.b64", instruction.operands[0], 0),
    "elect": _elect,
}
