"""Clusters: their barrier, addresses in other blocks, stores that signal there, and launch control."""

from __future__ import annotations

from validator.ptxsim import abi
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering import units
from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import SINK, Instruction, Symbol, access_size, items, space_of

_RANK_BITS = 4
_REMOTE = ("shared::cluster", "multicast::cluster", "multicast::cluster::all", "cta_group::2")


def names_other_blocks(instruction: Instruction) -> bool:
    return instruction.opcode in ("mapa", "getctarank") or any(name in _REMOTE for name in instruction.modifiers)


def _wait(code: Code, instruction: Instruction) -> None:
    done = code.register(1)
    with code.until(done):
        units.call(code, "cluster_test", result=done)


def _in_block(code: Code, instruction: Instruction) -> None:
    target, address, rank = instruction.operands
    bits = instruction.types[-1].bits
    if code.is_ranked:
        rank_word = code.word("min.u32", rank, abi.LARGEST_CLUSTER - 1).sized(bits)
        code.do(f"bfi.b{bits}", target, rank_word, address, abi.SHARED_ID_SHIFT, _RANK_BITS)
    else:  # such a kernel runs only in clusters of one block
        code.do(f"mov.u{bits}", target, address)


def _rank(code: Code, instruction: Instruction) -> None:
    target, address = instruction.operands
    low = code.value(address, instruction.types[-1].bits).sized(32)
    named = low >> abi.SHARED_ID_SHIFT & abi.LARGEST_CLUSTER - 1
    code.do("mov.u32", target, named if code.is_ranked else Symbol("%cluster_ctarank"))


def _store(code: Code, instruction: Instruction) -> None:
    if "mbarrier::complete_tx::bytes" not in instruction.modifiers:
        raise Unsupported("this form")
    target, values, barrier = instruction.operands
    bits, space = instruction.types[-1].bits, space_of(instruction)
    words = [code.word(f"mov.b{bits}", value) for value in items(values)]
    if bits == 32 and len(words) > 1:
        words = [code.word("mov.b64", words[at : at + 2]) for at in range(0, len(words), 2)]
    reduction = units.reduction_of(instruction)
    units.call(
        code,
        "store_and_signal" + f".{units.REDUCES}" * bool(reduction),
        *(units.generic(code, address, space) for address in (target, barrier)),
        *(access_size(instruction), reduction, units.element_of(instruction)),
        *(words[0], words[-1]),
    )


def _cancel(code: Code, instruction: Instruction) -> None:
    addresses = (units.generic(code, operand, space_of(instruction)) for operand in instruction.operands)
    units.call(code, "cancel_cluster", *addresses, int("multicast::cluster::all" in instruction.modifiers))


def _query(code: Code, instruction: Instruction) -> None:
    """The answer is four words: a block's coordinates, and whether it was cancelled."""
    targets, halves = map(items, instruction.operands)
    words = [code.register(32) for _ in range(4)]
    for place, half in enumerate(halves):
        code.do("mov.b64", words[2 * place : 2 * place + 2], half)
    if "is_canceled" in instruction.modifiers:
        code.do("setp.ne.u32", targets[0], words[3], 0)
        return
    axis = instruction.modifiers[1].partition("::")[2]
    for target, word in zip(targets, words["xyz".index(axis) :], strict=False):
        if target != SINK:
            code.do("mov.b32", target, word)


RULES: dict[str, Rule] = {
    "barrier.cluster.arrive": lambda code, instruction: units.call(code, "cluster_arrive"),
    "barrier.cluster.wait": _wait,
    "mapa": _in_block,
    "getctarank": _rank,
    **dict.fromkeys(("st.async", "red.async"), _store),
    "clusterlaunchcontrol.try_cancel": _cancel,
    "clusterlaunchcontrol.query_cancel": _query,
}
