"""Finds the loops that only wait. If every thread is in one, the launch is stuck."""

from __future__ import annotations

from collections.abc import Container

from validator.ptxsim import matrices
from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.flow import Block, Flow, read, written
from validator.ptxsim.lowering import units
from validator.ptxsim.syntax import Immediate, Instruction, Symbol, space_of

_CLOCKS = ("%clock", "%globaltimer")
_WITH_EFFECTS = ("bra", "brx", "ld", "st", "atom", units.OPCODE)


def only_waits(flow: Flow, latch: Block) -> bool:
    """Whether each trip of the loop is like the one before, for as long as no other thread changes memory."""
    code = [instruction for block in latch.loop for instruction in block.instructions]
    dataflow = DataFlow(list(code))
    zeros = {Immediate(0), *(register for register, number in flow.constants.items() if number == 0)}
    if not all(_changes_nothing(instruction, dataflow, zeros) for instruction in code):
        return False
    # A counter that only lengthens a sleep does not matter.
    deciding = list(dataflow.behind([instruction for instruction in code if instruction.opcode in _WITH_EFFECTS]))
    names = (operand.name for i in deciding for operand in i.operands if isinstance(operand, Symbol))
    carried = set(flow.registers(latch.live_out))
    return not any(name.startswith(_CLOCKS) for name in names) and all(carried.isdisjoint(written(i)) for i in deciding)


def _changes_nothing(instruction: Instruction, loop: DataFlow, zeros: Container[object]) -> bool:
    opcode = instruction.opcode
    if opcode == "atom":  # one that adds nothing, or a lock that is not free
        adds = "add" in instruction.modifiers or "or" in instruction.modifiers
        return "cas" in instruction.modifiers or (adds and instruction.operands[-1] in zeros)
    if opcode == "st":  # one thread shows the others what it has seen
        return space_of(instruction) == "shared" and all(
            space_of(x) != "shared" for x in loop.loads_behind([instruction])
        )
    if opcode in ("bar", "barrier"):  # one of the whole block has all the threads in this loop
        return "warp" in instruction.modifiers or (len(instruction.operands) == 1 and not read(instruction))
    return units.is_test(instruction) or opcode not in ("red", units.OPCODE, *matrices.OPCODES)
