"""Control flow of a flat kernel: basic blocks in reconvergence order, and live registers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from validator.ptxsim.syntax import Address, Group, Immediate, Instruction, Label, Register, Symbol, registers_in

_STOPS = ("exit", "trap", "assert", "unsupported")
_INTEGERS = ("b", "u", "s")
_NO_RESULT = ("bra", "brx", "bar", "barrier", "nanosleep")


@dataclass(eq=False)
class Block:
    instructions: list[Instruction] = field(default_factory=list)
    targets: list[Block] = field(default_factory=list)  # of the closing branch, if any
    next: Block | None = None  # where control falls through
    loop: list[Block] = field(default_factory=list)  # set on a latch: the loop that it closes
    live_out: int = 0

    @property
    def successors(self) -> list[Block]:
        return [*self.targets, self.next] if self.next else self.targets


def written(instruction: Instruction) -> list[Register]:
    if not instruction.operands or isinstance(instruction.operands[0], Address):
        return []
    if instruction.opcode in _NO_RESULT and "red" not in instruction.modifiers:
        return []
    target = instruction.operands[0]
    return [target] if isinstance(target, Register) else list(registers_in(target))


def read(instruction: Instruction) -> list[Register]:
    sources = instruction.operands[1:] if written(instruction) else instruction.operands
    return [register for operand in (*sources, instruction.guard) for register in registers_in(operand)]


class Flow:
    """`blocks` lists every path before the point where it rejoins, and every loop before its exits.

    So always advancing the threads that are furthest behind reconverges them. Each loop's back edges
    pass through one empty latch block, placed last in the loop.
    """

    def __init__(self, body: list[Instruction | Label]) -> None:
        entry = _split(body)
        self.blocks = _order(set(_postorder([entry], lambda block: block.successors)), entry)
        self._bits: dict[Register, int] = {}
        self._by_bit: list[Register] = []
        self.between_blocks: set[Register] = set()  # those that may carry a value into a block
        self.live_at_entry = self.registers(self._solve_liveness()[entry])

    def mask(self, registers: Iterable[Register]) -> int:
        mask = 0
        for register in registers:
            mask |= self._bits.setdefault(register, 1 << len(self._bits))
        return mask

    def registers(self, mask: int) -> list[Register]:
        if len(self._by_bit) < len(self._bits):
            self._by_bit = list(self._bits)
        return [self._by_bit[bit.start()] for bit in re.finditer("1", f"{mask:b}"[::-1])]

    @cached_property
    def constants(self) -> dict[Register, int]:
        """The integer registers that only ever hold one immediate, such as the masks of shuffles."""
        code = [instruction for block in self.blocks for instruction in block.instructions]
        writes = Counter([*self.live_at_entry, *(register for i in code for register in written(i))])
        found = {}
        for move in code:
            match move.opcode, move.operands, move.types:
                case "mov", (Register() as target, Immediate(int(number))), (type,) if type.kind in _INTEGERS:
                    if writes[target] == 1 and target.type.kind in _INTEGERS and target.type.raw == type.raw:
                        found[target] = number
        return found

    def live_before(self, instruction: Instruction, live_after: int) -> int:
        killed = 0 if instruction.guard else self.mask(written(instruction))
        return live_after & ~killed | self.mask(read(instruction))

    def _solve_liveness(self) -> dict[Block, int]:
        """Only a register that some block reads before it writes it gets a bit, since most live for a few lines."""
        used: dict[Block, dict[Register, None]] = {}
        killed: dict[Block, set[Register]] = {}
        for block in self.blocks:
            used[block], killed[block] = {}, set()
            for instruction in block.instructions:
                used[block].update((register, None) for register in read(instruction) if register not in killed[block])
                killed[block].update(() if instruction.guard else written(instruction))
        live_in = {block: self.mask(used[block]) for block in self.blocks}
        self.between_blocks = set(self._bits)
        passes_through = {block: ~self.mask(killed[block] & self.between_blocks) for block in self.blocks}
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks):
                for successor in block.successors:
                    block.live_out |= live_in[successor]
                live = live_in[block] | block.live_out & passes_through[block]
                changed |= live != live_in[block]
                live_in[block] = live
        return live_in


def _split(body: list[Instruction | Label]) -> Block:
    labelled = {item.name: Block() for item in body if isinstance(item, Label)}
    entry = block = Block()
    for item in body:
        if isinstance(item, Label):
            block.next = labelled[item.name]
            block = block.next
            continue
        block.instructions.append(item)
        if item.opcode in ("bra", "brx"):
            target = item.operands[-1]
            labels = target.items if isinstance(target, Group) else (target,)
            block.targets = [labelled[label.name] for label in labels if isinstance(label, Symbol)]
        if block.targets or item.opcode in _STOPS:
            following = Block()
            block.next = following if item.guard else None
            block = following
    block.instructions.append(Instruction("exit"))
    return entry


def _postorder(roots: list[Block], edges: Callable[[Block], Iterable[Block]]) -> list[Block]:
    seen, order = set(roots), []
    stack = [(root, iter(edges(root))) for root in roots]
    while stack:
        block, remaining = stack[-1]
        unseen = next((successor for successor in remaining if successor not in seen), None)
        if unseen is None:
            order.append(block)
            stack.pop()
        else:
            seen.add(unseen)
            stack.append((unseen, iter(edges(unseen))))
    return order


def _order(region: set[Block], head: Block) -> list[Block]:
    """Kosaraju's components in topological order; each cyclic one is a loop, ordered in turn."""
    forward = {block: [s for s in block.successors if s in region and s is not head] for block in region}
    reached = _postorder([head], forward.__getitem__)[::-1]
    backward: dict[Block, list[Block]] = {block: [] for block in reached}
    for block in reached:
        for successor in forward[block]:
            backward[successor].append(block)
    ordered: list[Block] = []
    placed: set[Block] = set()
    for first in reached:
        if first in placed:
            continue
        component = _postorder([first], lambda block: (p for p in backward[block] if p not in placed))
        placed.update(component)
        if len(component) == 1 and first not in forward[first]:
            ordered.append(first)
            continue
        latch = Block(next=first)
        for block in component:
            block.targets = [latch if target is first else target for target in block.targets]
            block.next = latch if block.next is first else block.next
        latch.loop = _order(set(component), first)
        ordered += [*latch.loop, latch]
    return ordered
