"""Reduces one launch to terms, under one schedule: the threads that are furthest behind always go first.

That makes every barrier a no-op, unless the kernel has mbarriers or clusters: then `waits` holds threads back.
It stands for all schedules only where the launch has no race.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from validator.ptxsim import matrices, semantics
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.flow import Block, Flow
from validator.ptxsim.inline import flatten
from validator.ptxsim.jit import access
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.jit.translate import NO_EFFECT
from validator.ptxsim.limits import Shape
from validator.ptxsim.lowering.units import OPCODE as UNIT
from validator.ptxsim.program import Program
from validator.ptxsim.symbolic import matrix, named, warps
from validator.ptxsim.symbolic.accesses import Accesses
from validator.ptxsim.symbolic.cells import Cells, Region, Unknowns
from validator.ptxsim.symbolic.tape import TooLarge, Undecidable
from validator.ptxsim.symbolic.terms import Terms, bits_of
from validator.ptxsim.symbolic.threads import Group, GroupOperands, Paths
from validator.ptxsim.symbolic.units import Units
from validator.ptxsim.symbolic.waits import Placed, Waits, is_barrier
from validator.ptxsim.syntax import PRED, U32, Instruction, Label, Register, SourceLine, Symbol, negated

MAX_THREADS = 1 << 20
_STEP_OVERHEAD = 1000  # an instruction costs as much as this many more lanes


@dataclass
class Budget:
    """In lanes of instructions, so that it ends a run at the same place on any machine."""

    left: int = 150_000_000

    def spend(self, lanes: int) -> None:
        self.left -= lanes
        if self.left < 0:
            raise TooLarge("its symbolic run is too long")


@dataclass
class Reduction:
    terms: Terms
    written: dict[int, Region]  # by allocation
    float_atomics: bool


class Stuck(Undecidable):
    def __init__(self, reason: str, lines: tuple[SourceLine, ...]) -> None:
        super().__init__(reason)
        self.lines = lines


def only_branches_guarded(body: list[Instruction | Label]) -> list[Instruction | Label]:
    result: list[Instruction | Label] = []
    for place, item in enumerate(body):
        if isinstance(item, Instruction) and item.guard and item.opcode != "bra":
            skip, unless = f"skip#{place}", negated(item.guard)
            result += [Instruction("bra", (), (Symbol(skip),), unless), replace(item, guard=None), Label(skip)]
        else:
            result.append(item)
    return result


def _cut_after_barriers(body: list[Instruction | Label]) -> list[Instruction | Label]:
    result: list[Instruction | Label] = []
    for place, item in enumerate(body):
        result += [item, Label(f"opened#{place}")] if isinstance(item, Instruction) and is_barrier(item) else [item]
    return result


class SymbolicKernel:
    def __init__(self, program: Program, library: named.Library, name: str) -> None:
        module = named.with_named_calls(program.module)
        flat = flatten(module, module.functions[name])
        self.program, self.library = program, library
        self.layout = Layout(module, module.functions[name], flat, program.addresses)
        self.function = module.functions[name]
        self.has_units = any(isinstance(item, Instruction) and item.opcode == UNIT for item in flat.body)
        body = only_branches_guarded(flat.body)
        self.flow = flow = Flow(_cut_after_barriers(body) if self.has_units else body)
        self.rank = {block: rank for rank, block in enumerate(flow.blocks)}
        self.live: dict[Block, list[Register]] = {}
        for block in flow.blocks:
            live = block.live_out
            for instruction in reversed(block.instructions):
                live = flow.live_before(instruction, live)
            self.live[block] = flow.registers(live)

    def reduce(self, shape: Shape, parameters: bytes, unknowns: Mapping[int, Unknowns], budget: Budget) -> Reduction:
        """Reads the program's memory, and leaves it as it was."""
        count = shape.blocks * math.prod(shape.block)
        if count > MAX_THREADS:
            raise TooLarge(f"it launches more than {MAX_THREADS:,} threads")
        cells = Cells(terms := Terms(), self.program.memory, unknowns, self.layout, shape.for_kernel(self.function))
        cells.parameters.data[: len(parameters)] = np.frombuffer(parameters, np.uint8)
        run = _Run(self, cells, Paths(terms, count), budget)
        run.from_start(Group(np.arange(count), {}, np.zeros(count, np.int32)))
        written = {id: region for id, region in cells.allocations.items() if region.written}
        return Reduction(terms, written, run.accesses.float_atomics)


class _Run:
    def __init__(self, kernel: SymbolicKernel, cells: Cells, paths: Paths, budget: Budget) -> None:
        self.kernel, self.cells, self.paths, self.budget = kernel, cells, paths, budget
        self.terms, self.accesses = cells.terms, Accesses(cells, paths)
        self.waiting: dict[Block, list[Group]] = {}
        self.waits, self.units = None, None
        if kernel.has_units:
            self.waits = Waits(paths.copies.size, cells.block_size, kernel.rank, kernel.live)
            self.units = Units(self.accesses, self.waits)

    def _next(self) -> tuple[Group, Block] | None:
        kernel = self.kernel
        while self.waiting or (self.waits and self._send_all(self.waits.when_nothing_runs())):
            block = min(self.waiting, key=kernel.rank.__getitem__)
            *others, group = self.waiting.pop(block)
            for other in reversed(others):  # the latest to arrive parted last
                group = self.paths.merge(other, group, kernel.live[block])
            group = self.waits.runnable(group, block) if self.waits else group
            if group.threads.size:
                return group, block
        return None

    def from_start(self, everyone: Group) -> None:
        kernel = self.kernel
        self.waiting[kernel.flow.blocks[0]] = [everyone]
        for group, block in iter(self._next, None):
            self.budget.spend(
                (sum(map(matrices.work, block.instructions)) + 1) * (len(group.threads) // 8 + _STEP_OVERHEAD)
            )
            operands = GroupOperands(self.cells, group)
            for instruction in block.instructions:
                try:
                    self._execute(instruction, block, operands)
                except TooLarge:
                    raise
                except (Undecidable, Unsupported) as gap:
                    reason = str(gap) if isinstance(gap, Undecidable) else f"{gap} has no symbolic form"
                    raise Stuck(reason, kernel.program.source_lines(instruction.location)) from None
            if self.waits and block.next and block.instructions and is_barrier(block.instructions[-1]):
                self._send_all(self.waits.arrive(block.instructions[-1], operands, block.next))
            elif block.next and not block.targets:
                self._send(group, block.next)

    def _send_all(self, going: list[Placed]) -> bool:
        for group, block in going:
            self._send(group, block)
        return bool(going)

    def _send(self, group: Group, block: Block) -> None:
        if group.threads.size:
            self.waiting.setdefault(block, []).append(group)

    def _execute(self, instruction: Instruction, block: Block, operands: GroupOperands) -> None:
        opcode = instruction.opcode
        if opcode in access.OPCODES:
            self.accesses.run(instruction, operands)
        elif opcode in ("bra", "brx"):
            self._branch(instruction, block, operands)
        elif opcode == UNIT and self.units:
            self.units.run(instruction, operands)
        elif opcode == "exit" and self.waits:
            self.waits.exited[operands.group.threads] = True
        elif opcode == "cvta":
            self.accesses.convert_address(instruction, operands)
        elif opcode in warps.OPCODES:
            warps.exchange(instruction, operands)
        elif opcode in matrices.OPCODES:
            matrix.run(instruction, operands)
        elif opcode == named.OPCODE:
            (wrapper,), (target, *sources) = instruction.modifiers, instruction.operands
            values = (operands.load(source) for source in sources if isinstance(source, Register))
            call = partial(self.kernel.library.call, wrapper)
            operands.write(target, self.terms.apply(f"call {named.function_of(wrapper)}", call, *values))
        elif opcode in ("trap", "assert", "unsupported"):
            raise Undecidable("some data would stop the kernel here")
        elif opcode not in ("exit", *NO_EFFECT) and (
            opcode not in ("bar", "barrier") or "red" in instruction.modifiers
        ):
            semantics.execute(instruction, self.terms, operands)

    def _branch(self, instruction: Instruction, block: Block, operands: GroupOperands) -> None:
        group, live = operands.group, self.kernel.live
        if instruction.opcode == "brx":
            index = bits_of(operands.read(instruction.operands[0], U32), "a switch")
            for case, target in enumerate(block.targets):
                self._send(group.take(np.broadcast_to(index == case, group.threads.shape), live[target]), target)
            return
        if not instruction.guard or not block.next:
            self._send(group, block.targets[0])
            return
        test, sides = operands.read(instruction.guard, PRED).term, (block.targets[0], block.next)
        if test.ids is None and (test.bits == test.bits[0]).all():
            self._send(group, sides[not test.bits[0]])
            return
        self.budget.spend(len(live[block.next]) * (len(group.threads) // 8 + _STEP_OVERHEAD // 4))
        for part, side in zip(self.paths.split(group, test, [live[side] for side in sides]), sides, strict=True):
            self._send(part, side)
