"""Translates a kernel into `step_lanes`, with the frames, pauses and instruction counts of its scalar code."""

from __future__ import annotations

from dataclasses import dataclass

from validator.ptxsim import abi, matrices, semantics
from validator.ptxsim.abi import LANES, Pause
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.flow import Block, Flow, written
from validator.ptxsim.inline import FlatKernel
from validator.ptxsim.jit.access import OPCODES as ACCESSES
from validator.ptxsim.jit.access import convert_address
from validator.ptxsim.jit.ir import METADATA, Emitter
from validator.ptxsim.jit.lanes.access import GATHER, LOADS, STORE, LaneAccesses
from validator.ptxsim.jit.lanes.ir import GIVE_UP, LaneEmitter
from validator.ptxsim.jit.lanes.pauses import DONE, LanePauses
from validator.ptxsim.jit.lanes.registers import LaneRegisters
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.jit.origins import Origin
from validator.ptxsim.jit.regions import Regions
from validator.ptxsim.jit.registers import RegisterFile
from validator.ptxsim.semantics.bits import invert
from validator.ptxsim.semantics.table import uses_carry
from validator.ptxsim.syntax import PRED, Instruction, Register

_MOST_INSTRUCTIONS = 3000  # in the kernel; LLVM's time grows faster than its size
_LONGEST_ATTEMPT = 1 << 26  # instructions; one that has read another lane's store may never end


@dataclass
class Outline:
    """What the scalar code has settled. Instructions go by their ids."""

    flow: Flow
    layout: Layout
    origins: dict[Register, Origin]
    registers: RegisterFile
    pauses: dict[int, tuple[int, int]]  # the site, and where to resume
    refused: set[int]
    polling: set[Block]
    test_flags: dict[int, int] | None  # None where no coverage is recorded


def suits(flat: FlatKernel, layout: Layout) -> bool:
    """Matrix fragments and the carry flag outlive a pause without being live registers. Lanes see no skew or rank."""
    code = [item for item in flat.body if isinstance(item, Instruction)]
    if layout.is_ranked or any(i.opcode in ACCESSES and i.types and layout.may_be_skewed(i) for i in code):
        return False
    return len(code) <= _MOST_INSTRUCTIONS and not any(i.opcode in matrices.OPCODES or uses_carry(i) for i in code)


def module(outline: Outline) -> list[str]:
    return _Translator(outline).run()


class _Translator:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.flow, self.ir, self.scalar = outline, outline.flow, LaneEmitter(), Emitter("s")
        self.labels = {block: f"block{index}" for index, block in enumerate(self.flow.blocks)}
        self.registers = LaneRegisters(self.ir, outline.registers)
        code = [i for block in self.flow.blocks for i in block.instructions if id(i) not in outline.refused]
        self.accesses = LaneAccesses(self.registers, Regions(self.scalar, outline.layout, outline.origins), code)
        self.pauses = LanePauses(self.registers, self.accesses.ownership)
        self.live, self.changed = self._live_across_pauses(), self._changed_before_pauses()

    def _live_across_pauses(self) -> dict[int, int]:
        across = {}
        for block in self.flow.blocks:
            after = block.live_out
            for instruction in reversed(block.instructions):
                before = self.flow.live_before(instruction, after)
                if id(instruction) in self.outline.pauses:
                    across[id(instruction)] = before & after
                after = before
        return across

    def _changed_before_pauses(self) -> dict[int, int]:
        """The registers that may have been written since the pause before."""
        flow, found = self.flow, {}
        entering, pending = {flow.blocks[0]: flow.mask(flow.live_at_entry)}, [flow.blocks[0]]
        while pending:
            changed = entering[block := pending.pop()]
            for instruction in block.instructions:
                if id(instruction) in self.outline.pauses:
                    found[id(instruction)], changed = changed, changed if instruction.guard else 0
                changed |= flow.mask(written(instruction))
            for successor in block.successors:
                if successor not in entering or changed & ~entering[successor]:
                    entering[successor] = entering.get(successor, 0) | changed
                    pending.append(successor)
        return found

    def run(self) -> list[str]:
        ir = self.ir
        ir.start("begin")
        for register in self.flow.live_at_entry:
            self.registers.write(register, ir.constant(register.type.raw, 0))
        ir.jump("block0")
        for index, block in enumerate(self.flow.blocks):
            self._block(index, block)
        cases = " ".join(f"i32 {number}, label %resume{number}" for number in self.pauses.resumes)
        dispatch = f"""%fuel = alloca i64
            %logged = alloca ptr
            store ptr %undo, ptr %logged
            %tank = getelementptr i8, ptr %context, i64 {abi.Context.fuel.offset}
            %full = load i64, ptr %tank
            store i64 %full, ptr %fuel
            %spare = sub i64 %full, {_LONGEST_ATTEMPT}
            %plenty = icmp sgt i64 %spare, 0
            %floor = select i1 %plenty, i64 %spare, i64 0
            %frame.at = getelementptr i8, ptr %thread, i64 {abi.Thread.registers.offset}
            %frame = load ptr, ptr %frame.at
            %resume = load i32, ptr %thread
            switch i32 %resume, label %{GIVE_UP} [i32 0, label %begin {cases}]
        {GIVE_UP}:
            %end = load ptr, ptr %logged
            br label %leave
        {DONE}:
            br label %leave
        leave:
            %outcome = phi ptr [%end, %{GIVE_UP}], [null, %{DONE}]
            %left = load i64, ptr %fuel
            store i64 %left, ptr %tank
            ret ptr %outcome"""
        head = "define ptr @step(ptr %context, ptr %thread, ptr %undo) nounwind {"
        declarations = (self.scalar.declarations | ir.declarations).values()
        body = [*self.scalar.prologue, *ir.prologue, dispatch, *ir.lines]
        return [head, "start:", *body, "}", GATHER, *declarations, METADATA]

    def _block(self, index: int, block: Block) -> None:
        ir = self.ir
        ir.start(self.labels[block])
        work = LANES * sum(map(matrices.work, block.instructions))
        fuel = ir.let(f"sub i64 {ir.let('load i64, ptr %fuel')}, {work}")
        ir.do(f"store i64 {fuel}, ptr %fuel")
        if self.outline.test_flags is not None and block.instructions:
            self._require_flag(index, "true")
        if block in self.outline.polling:
            ir.give_up()
        elif block.loop:
            self.pauses.check_fuel()
        for instruction in block.instructions:
            if instruction.guard:
                with ir.when(ir.agreed(self.registers.read(instruction.guard, PRED))):
                    self._attempt(instruction, block)
            else:
                self._attempt(instruction, block)
        ir.jump(self.labels[block.next] if block.next else GIVE_UP)

    def _require_flag(self, index: int, needed: str) -> None:
        """New coverage is left to the scalar code, so that an attempt has none to undo."""
        ir = self.ir
        flags = ir.field("%context", abi.Context.coverage.offset, "ptr", fixed=True)
        unset = ir.let(f"icmp eq i8 {ir.field(flags, index, 'i8', fixed=True)}, 0")
        ir.give_up_if(ir.let(f"and i1 {unset}, {needed}"))

    def _attempt(self, instruction: Instruction, block: Block) -> None:
        try:
            self._instruction(instruction, block)
        except Unsupported:
            self.ir.give_up()

    def _instruction(self, instruction: Instruction, block: Block) -> None:
        """Atomics, traps and the like have no row in the table of semantics, which refuses them."""
        ir, opcode, key = self.ir, instruction.opcode, id(instruction)
        if key in self.outline.refused:
            ir.give_up()
        elif opcode in (*LOADS, STORE):
            self.accesses.emit(instruction)
        elif opcode in ("cvta", "isspacep"):
            convert_address(ir, self.registers, instruction)
        elif key in self.outline.pauses:
            live, changed = map(self.flow.registers, (self.live[key], self.live[key] & self.changed[key]))
            self.pauses.emit_as(instruction, *self.outline.pauses[key], live, changed)
        elif opcode == "bra":
            ir.jump(self.labels[block.targets[0]])
            ir.start(ir.name())
        elif opcode == "exit":
            self.pauses.leave(Pause.EXITED)
            ir.start(ir.name())
        else:
            semantics.execute(instruction, ir, self.registers)
            if first_flag := (self.outline.test_flags or {}).get(key):
                outcome = self.registers.read(written(instruction)[0], PRED)
                self._require_flag(first_flag, ir.some(invert(ir, outcome)))
                self._require_flag(first_flag + 1, ir.some(outcome))
