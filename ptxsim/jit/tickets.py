"""Shows the race observer where a kernel uses registers that an asynchronous instruction fills.

The result of a `wgmma` must be awaited before its use. So its first register gets a ticket, which follows it through
moves. A `tcgen05.ld` is different: the hardware stalls a use until the load is done, so a use counts as a wait.
"""

from __future__ import annotations

from collections.abc import Iterator

from validator.ptxsim.flow import read, written
from validator.ptxsim.lowering import tensor_memory, warpgroups
from validator.ptxsim.syntax import SINK, U64, Immediate, Instruction, Label, Operand, Register, items, registers_in

_MOVES = ("mov", "selp")
_NO_TICKET = Immediate(0)


def with_tickets(body: list[Instruction | Label]) -> list[Instruction | Label]:
    code = [item for item in body if isinstance(item, Instruction)]
    sums = _with_copies(code, {written(i)[0] for i in code if _is_product(i)})
    loaded = _with_copies(code, {target for i in code if _is_tensor_load(i) for target in written(i)})
    if not sums and not loaded:
        return body
    result: list[Instruction | Label] = []
    may_be_loading = True
    for item in body:
        if isinstance(item, Label):
            result.append(item)
            may_be_loading = True
            continue
        may_be_loading |= _is_tensor_load(item)
        if may_be_loading and item.opcode not in _MOVES and not loaded.isdisjoint(read(item)):
            result.append(Instruction("async", ("wait", tensor_memory.LOAD), (Immediate(0),), item.guard))
            may_be_loading = bool(item.guard)
        result += [*_tickets_for(item, sums), item]
    return result


def _is_product(instruction: Instruction) -> bool:
    return instruction.opcode == "mma" and warpgroups.AGENT in instruction.modifiers


def _is_tensor_load(instruction: Instruction) -> bool:
    return instruction.opcode == "ld" and tensor_memory.LOAD in instruction.modifiers


def _with_copies(code: list[Instruction], registers: set[Register]) -> set[Register]:
    moves = [instruction for instruction in code if instruction.opcode in _MOVES] if registers else []
    while fresh := {t for move in moves if not registers.isdisjoint(read(move)) for t in written(move)} - registers:
        registers |= fresh
    return registers


def _ticket(operand: Operand, sums: set[Register]) -> Operand:
    held = next((register for register in registers_in(operand) if register in sums), None)
    return Register(f"{held.name}!ticket", U64) if held else _NO_TICKET


def _tickets_for(instruction: Instruction, sums: set[Register]) -> Iterator[Instruction]:
    def made(opcode: str, modifier: str, *operands: Operand) -> Instruction:
        return Instruction(opcode, (modifier,), operands, instruction.guard, instruction.location)

    is_move, operands = instruction.opcode in _MOVES, instruction.operands
    # One product may add to the sums of another that is still running.
    used = () if is_move else items(operands[1]) if _is_product(instruction) else read(instruction)
    yield from (made("async", "use", SINK, _ticket(register, sums)) for register in used if register in sums)
    for target in (_ticket(register, sums) for register in written(instruction) if register in sums):
        if _is_product(instruction):
            yield made("async", "ticket", target)
        elif is_move:
            yield made(instruction.opcode, "b64", target, *(_ticket(x, sums) for x in operands[1:3]), *operands[3:])
        else:
            yield made("mov", "b64", target, _NO_TICKET)
