"""Shuffles and votes among the lanes of a group."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic.tape import Undecidable
from validator.ptxsim.symbolic.terms import Lanes, bits_of, known
from validator.ptxsim.symbolic.threads import GroupOperands
from validator.ptxsim.syntax import PRED, U32, Instruction, items

OPCODES = ("shfl", "vote", "activemask")


def exchange(instruction: Instruction, operands: GroupOperands) -> None:
    if operands.group.paths.any():
        raise Undecidable("data decides which lanes of a warp meet")
    threads = operands.group.threads
    lane = threads % operands.block_size % 32
    results = (_shuffle if instruction.opcode == "shfl" else _vote)(instruction, operands, lane)
    for target, value in zip(items(instruction.operands[0]), results, strict=False):
        operands.write(target, value)


def _shuffle(instruction: Instruction, operands: GroupOperands, lane: NDArray[np.int64]) -> list[Value]:
    threads, modifiers = operands.group.threads, instruction.modifiers
    b, c = (bits_of(operands.read(x, U32), "a shuffle's lane").astype(np.int64) for x in instruction.operands[2:4])
    b, segment = b & 31, c >> 8 & 31
    limit = lane & segment | c & 31 & ~segment
    sources = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment}
    source = next(sources[modifier] for modifier in modifiers if modifier in sources)
    inside = source >= limit if "up" in modifiers else source <= limit
    source = np.where(inside, source, lane)
    wanted = threads - lane + source
    places = np.minimum(threads.searchsorted(wanted), len(threads) - 1)
    present = (threads[places] == wanted) & (lane[places] == source)
    offered = Value(U32, operands.read(instruction.operands[1], U32).term.take(places))
    terms = operands.domain
    received = terms.select(known(Value(PRED, present.astype(np.uint64))), offered, terms.constant(U32, 0))
    return [received, known(Value(PRED, inside.astype(np.uint64)))]


def _vote(instruction: Instruction, operands: GroupOperands, lane: NDArray[np.int64]) -> list[Value]:
    _, warp = np.unique(operands.group.threads - lane, return_inverse=True)

    def ballot(votes: NDArray[np.uint64] | int) -> NDArray[np.uint64]:
        return np.bincount(warp, votes * 2.0**lane)[warp].astype(np.uint64)

    if instruction.opcode == "activemask":
        return [known(Value(U32, ballot(1)))]
    mask = bits_of(operands.read(instruction.operands[2], U32), "a vote's mask")
    active, ayes = ballot(1) & mask, ballot(bits_of(operands.read(instruction.operands[1], PRED), "a vote")) & mask
    results = {"ballot": ayes, "all": ayes == active, "any": ayes != 0, "uni": (ayes == 0) | (ayes == active)}
    result = next(results[modifier] for modifier in instruction.modifiers if modifier in results)
    return [Value(U32 if "ballot" in instruction.modifiers else PRED, Lanes(result.astype(np.uint64)))]
