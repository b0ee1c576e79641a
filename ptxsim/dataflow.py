"""Where a kernel's values come from, without regard to the order of its instructions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from validator.ptxsim.flow import read, written
from validator.ptxsim.syntax import PRED, Address, Instruction, Label, Register, Symbol, registers_in

_SAME_FOR_EVERY_THREAD = ("%ntid", "%nctaid", "%dynamic_smem_size")


def _loads(instruction: Instruction) -> bool:
    return instruction.opcode in ("ld", "ldu", "atom") and "param" not in instruction.modifiers


class DataFlow:
    def __init__(self, body: list[Instruction | Label]) -> None:
        self.instructions = [item for item in body if isinstance(item, Instruction)]
        self._producers: dict[Register, list[Instruction]] = {}
        for instruction in self.instructions:
            for register in written(instruction):
                self._producers.setdefault(register, []).append(instruction)

    def _origins(self, registers: Iterable[Register], *, predicates_only: bool = False) -> Iterator[Instruction]:
        pending, seen = list(registers), set()
        while pending:
            register = pending.pop()
            if register not in seen and (register.type == PRED or not predicates_only):
                seen.add(register)
                for producer in self._producers.get(register, []):
                    yield producer
                    pending += read(producer)

    def address_depends_on_memory(self, access: Instruction) -> bool:
        addresses = (operand for operand in access.operands if isinstance(operand, Address))
        return any(map(_loads, self._origins(register for address in addresses for register in registers_in(address))))

    def behind_addresses(self) -> Iterator[Instruction]:
        """All that any address is computed from."""
        operands = (operand for instruction in self.instructions for operand in instruction.operands)
        addresses = (operand for operand in operands if isinstance(operand, Address))
        return self._origins(register for address in addresses for register in registers_in(address))

    def behind(self, users: list[Instruction]) -> Iterator[Instruction]:
        """All that their operands are computed from."""
        return self._origins(register for user in users for register in read(user))

    def loads_behind(self, users: list[Instruction]) -> list[Instruction]:
        return [*filter(_loads, self.behind(users))]

    def first_guesses(self) -> list[Instruction]:
        """The loads whose value a compare-and-swap expects to find. It checks that, so a stale one is harmless."""
        swaps = (i for i in self.instructions if i.opcode == "atom" and "cas" in i.modifiers)
        pending = [register for swap in swaps for register in registers_in(swap.operands[2])]
        seen, found = set(pending), []
        while pending:
            for producer in self._producers.get(pending.pop(), []):
                found += [producer] if producer.opcode == "ld" else []
                fresh = set() if _loads(producer) else set(read(producer)) - seen
                seen |= fresh
                pending += fresh
        return found

    def _varies(self, instruction: Instruction) -> bool:
        names = (operand.name for operand in instruction.operands if isinstance(operand, Symbol))
        by_thread = any(name.startswith("%") and not name.startswith(_SAME_FOR_EVERY_THREAD) for name in names)
        reassigned = any(len(self._producers[register]) > 1 for register in written(instruction))
        return by_thread or reassigned or _loads(instruction)

    @cached_property
    def data(self) -> set[Register]:
        """The registers whose values may come from memory."""
        readers: dict[Register, list[Instruction]] = {}
        for instruction in self.instructions:
            for register in read(instruction):
                readers.setdefault(register, []).append(instruction)
        pending = [register for load in filter(_loads, self.instructions) for register in written(load)]
        found = set(pending)
        while pending:
            fresh = {target for reader in readers.get(pending.pop(), []) for target in written(reader)} - found
            found |= fresh
            pending += fresh
        return found

    def tests_of_data(self) -> list[Instruction]:
        """Comparisons of loaded values. Of those that unrolling has copied, one stands for all."""
        distinct: dict[object, Instruction] = {}
        for test in self.instructions:
            if test.opcode == "setp" and written(test) and self.data.intersection(read(test)):
                constants = tuple(operand for operand in test.operands if not any(registers_in(operand)))
                distinct.setdefault((test.location, test.modifiers, constants), test)
        return list(distinct.values())

    def flattened_tests(self) -> list[Instruction]:
        """Comparisons of a launch's parameters that choose a value without a branch, unseen by block coverage."""
        choosing = (i for i in self.instructions if i.opcode == "selp" or (i.guard and i.opcode != "bra"))
        origins = self._origins((register for i in choosing for register in read(i)), predicates_only=True)
        return [i for i in origins if i.opcode == "setp" and not any(map(self._varies, self._origins(written(i))))]
