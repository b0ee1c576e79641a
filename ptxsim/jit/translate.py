"""Translates one flat kernel into the machine code of its `step` function."""

from __future__ import annotations

from dataclasses import dataclass

from validator.ptxsim import abi, matrices, semantics
from validator.ptxsim.abi import Pause
from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.errors import Unsupported, reading_ptx
from validator.ptxsim.flow import Block, Flow, read, written
from validator.ptxsim.inline import FlatKernel
from validator.ptxsim.jit import access, engine, lanes, pauses, spins, step, units, warp_matrices
from validator.ptxsim.jit.frame import lay_out
from validator.ptxsim.jit.ir import METADATA, OFF_FRAME, Emitter
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.jit.origins import origins
from validator.ptxsim.jit.places import Places
from validator.ptxsim.jit.registers import RegisterFile
from validator.ptxsim.jit.spans import spans
from validator.ptxsim.jit.tickets import with_tickets
from validator.ptxsim.lowering.units import OPCODE as UNIT
from validator.ptxsim.lowering.units import is_test
from validator.ptxsim.precise import RESIDUAL, UNPAUSED
from validator.ptxsim.semantics.table import CARRY, uses_carry, with_constant
from validator.ptxsim.syntax import PRED, U32, U64, Instruction, Location, Register, refusal, space_of

# Memory is sequentially consistent here, so fences and hints change nothing.
NO_EFFECT = ("membar", "fence", "prefetchu", "nanosleep", "pmevent", "async")
_MOST_TESTS_OF_DATA = 64
_STRONG = {"volatile", "relaxed", "acquire", "cv", "cg"}


@dataclass
class Translation:
    object_code: bytes
    sites: list[Instruction]  # whatever can fault or stop a launch, by the number that the code reports
    blocks: list[set[Location]]  # the source lines behind each coverage flag
    code: list[list[Instruction]]  # by basic block
    tests: list[Instruction]  # each has two more flags after those: one for false, one for true
    parameter_tests: int  # so many of those test the launch's parameters, and the rest test data
    pauses: int
    frame_size: int
    lockstep: bool
    polls: bool  # it has a loop that may wait for a flag in memory
    atomics: bool
    polled: list[int]  # the sites of strong loads and atomics that decide when their loop ends
    pause_before: dict[str, int]  # in lockstep, by the site of an access


@reading_ptx()
def translate(
    flat: FlatKernel,
    layout: Layout,
    *,
    lockstep: bool,
    coverage: bool,
    observer: access.Observer,
    optimise: bool,
    in_lanes: bool = False,
) -> Translation:
    # Which lanes are active together has no meaning without reconvergence.
    lockstep |= any(isinstance(item, Instruction) and item.opcode == "activemask" for item in flat.body)
    dataflow = DataFlow(flat.body)
    of_parameters = dataflow.flattened_tests() if coverage else []
    tests = [*of_parameters, *dataflow.tests_of_data()[:_MOST_TESTS_OF_DATA]] if coverage else None
    body = with_tickets(flat.body) if observer == "races" else flat.body
    translation = _Translator(Flow(body), layout, lockstep, tests, observer).run(optimise, in_lanes)
    translation.parameter_tests = len(of_parameters)
    return translation


def _is_strong(instruction: Instruction) -> bool:
    return instruction.opcode == "atom" or (
        instruction.opcode == "ld" and not _STRONG.isdisjoint(instruction.modifiers)
    )


def _weight(instruction: Instruction) -> int:
    if instruction.opcode in access.OPCODES and space_of(instruction) != "param":
        return 2 if instruction.opcode in ("ld", "ldu") else 3
    return int(any(type.is_float for type in instruction.types) and instruction.opcode not in ("mov", "ld"))


def _lines_by_block(blocks: list[Block]) -> list[set[Location]]:
    """The compiler hoists a line's index arithmetic out of its branch, so only its weightiest part marks it reached."""
    weighed = [[(i.location, _weight(i)) for i in block.instructions if i.location] for block in blocks]
    heaviest = dict(sorted((pair for pairs in weighed for pair in pairs), key=lambda pair: pair[1]))
    return [{location for location, weight in pairs if weight == heaviest[location]} for pairs in weighed]


class _Translator:
    def __init__(
        self, flow: Flow, layout: Layout, lockstep: bool, tests: list[Instruction] | None, observer: access.Observer
    ) -> None:
        """Without `tests`, no coverage is recorded."""
        self.flow, self.lockstep, self.coverage, self.tests = flow, lockstep, tests is not None, tests or []
        self.test_flags = {id(test): len(flow.blocks) + 2 * number for number, test in enumerate(self.tests)}
        self.labels = {block: f"block{index}" for index, block in enumerate(flow.blocks)}
        self.observer = observer
        self.pause_before: dict[str, int] = {}
        self.sites: list[Instruction] = []
        self.polling: set[Block] = set()
        self.polling_memory: set[Block] = set()  # the others test only barriers
        self.pausing: dict[int, tuple[int, int]] = {}  # these two as in `lanes.Outline`
        self.refused: set[int] = set()
        self.layout = layout
        self.ir = Emitter()
        code = [instruction for block in flow.blocks for instruction in block.instructions]
        carry = {CARRY} if any(map(uses_carry, code)) else set()
        persistent = carry | self._live_across_pauses()
        guarded = {register for instruction in code if instruction.guard for register in written(instruction)}
        in_memory = {CARRY} | persistent | guarded | flow.between_blocks
        frame = lay_out(flow, persistent - flow.constants.keys(), warp_matrices.staging_bytes(code))
        self.registers = RegisterFile(self.ir, layout, frame, in_memory, flow.constants)
        self.accesses = access.Accesses(Places(self.ir, self.registers, layout, origins(code, layout)), observer)
        self.pauses = pauses.Pauses(self.ir, self.registers, names_sites=observer == "races")

    def _steps_before(self, instruction: Instruction) -> bool:
        is_access = instruction.opcode in access.OPCODES and {RESIDUAL, UNPAUSED}.isdisjoint(instruction.modifiers)
        return self.lockstep and is_access and space_of(instruction) in ("global", "shared", "generic")

    def _live_across_pauses(self) -> set[Register]:
        """Also finds the loops that poll: they read a value that another thread may change."""
        persistent: set[Register] = set()
        at_ends = 0  # those that are live at a block's end, and at a pause
        watching, testing = set(), set()
        for block in self.flow.blocks:
            from_end = block.live_out  # until it is written
            live: set[Register] = set()  # those that a later instruction of the block reads
            unsaved: set[Register] = set()
            for instruction in reversed(block.instructions):
                targets = written(instruction)
                carried = self.flow.mask(self.flow.between_blocks.intersection(targets))
                if _is_strong(instruction) and (from_end & carried or live.intersection(targets)):
                    watching.add(block)
                if is_test(instruction):
                    testing.add(block)
                if not instruction.guard:
                    from_end &= ~carried
                    live.difference_update(targets)
                    unsaved.difference_update(targets)
                live.update(sources := read(instruction))
                unsaved.update(sources)
                if instruction.opcode in pauses.OPCODES or self._steps_before(instruction):
                    at_ends |= from_end
                    persistent |= unsaved
                    unsaved = set()
            if watching.intersection(block.loop):
                self.polling_memory.add(block)
            if block in self.polling_memory or testing.intersection(block.loop):
                self.polling.add(block)
            if block.loop and (self.lockstep or block in self.polling):
                at_ends |= block.live_out
        return persistent.union(self.flow.registers(at_ends))

    def run(self, optimise: bool, in_lanes: bool) -> Translation:
        ir = self.ir
        ir.start("begin")
        for register in (CARRY, *self.flow.live_at_entry):
            self.registers.clear(register)
        ir.jump("block0")
        for index, block in enumerate(self.flow.blocks):
            self._block(index, block)
        resumes = ["%begin", *(f"%resume{n + 1}" for n in range(self.pauses.count))]
        function = step.function(ir.prologue, resumes, ir.lines)
        lines = [function, access.SLOW_PATH, access.OBSERVERS, *ir.declarations.values(), METADATA]
        if in_lanes:
            outline = lanes.Outline(
                flow=self.flow,
                layout=self.layout,
                origins=self.accesses.places.regions.origins,
                registers=self.registers,
                pauses=self.pausing,
                refused=self.refused,
                polling=self.polling,
                test_flags=self.test_flags if self.coverage else None,
            )
            lines = lanes.module(outline)
        return Translation(
            object_code=engine.object_code("\n".join(lines), optimise=optimise),
            sites=self.sites,
            blocks=_lines_by_block(self.flow.blocks),
            code=[block.instructions for block in self.flow.blocks],
            tests=self.tests,
            parameter_tests=0,
            pauses=self.pauses.count,
            frame_size=self.registers.frame_size,
            lockstep=self.lockstep,
            polls=bool(self.polling_memory),
            polled=self._polled(),
            pause_before=self.pause_before,
            atomics=any(site.opcode in ("atom", "red") for site in self.sites),
        )

    def _polled(self) -> list[int]:
        deciding: set[int] = set()
        for latch in self.polling_memory:
            code = [instruction for block in latch.loop for instruction in block.instructions]
            leaving = (b for b in latch.loop if any(s is not latch and s not in latch.loop for s in b.successors))
            exits = [block.instructions[-1] for block in leaving if block.instructions]
            deciding |= {id(load) for load in DataFlow(list(code)).loads_behind(exits)}
        return [number for number, site in enumerate(self.sites) if id(site) in deciding]

    def _site(self, instruction: Instruction) -> int:
        self.sites.append(instruction)
        return len(self.sites) - 1

    def _block(self, index: int, block: Block) -> None:
        ir = self.ir
        ir.start(self.labels[block])
        fuel = ir.let(f"sub i64 {ir.let('load i64, ptr %fuel')}, {sum(map(matrices.work, block.instructions))}")
        ir.do(f"store i64 {fuel}, ptr %fuel")
        if self.coverage and block.instructions:
            self._flag(index)
        if self.observer == "cost" and block.instructions:
            ir.do(f"call void @ptx_meter_block(ptr %context, i32 {index})")
        if block.loop:
            self._latch(block, fuel)
        self.accesses.places.spans = spans(block.instructions)
        for instruction in block.instructions:
            if instruction.guard:
                with ir.when(self.registers.read(instruction.guard, PRED).term):
                    self._attempt(instruction, block)
            else:
                self._attempt(instruction, block)
        ir.do(f"br label %{self.labels[block.next]}" if block.next else "unreachable")

    def _flag(self, index: int | str) -> None:
        flags = self.ir.field("%context", abi.Context.coverage.offset, "ptr", fixed=True)
        self.ir.do(f"store i8 1, ptr {self.ir.offset(flags, index)}{OFF_FRAME}")

    def _latch(self, latch: Block, fuel: str) -> None:
        located = [i for block in latch.loop for i in block.instructions if i.location]
        site = self._site(located[-1] if located else Instruction("bra"))
        with self.ir.when(self.ir.let(f"icmp slt i64 {fuel}, 0"), rare=True):
            self.pauses.stop(Pause.OUT_OF_FUEL, site)
        if latch in self.polling:
            only_waits = spins.only_waits(self.flow, latch)
            self.pauses.poll(site, only_waits=only_waits, reads_memory=latch in self.polling_memory)
        elif self.lockstep:
            self.pauses.pause(Pause.STEPPED)

    def _attempt(self, instruction: Instruction, block: Block) -> None:
        """An instruction without semantics stops the launch only if a thread reaches it."""
        try:
            self._instruction(instruction, block)
        except Unsupported as gap:
            self.refused.add(id(instruction))
            self.pauses.stop(Pause.STOPPED, self._site(refusal(str(gap), instruction)))

    def _instruction(self, instruction: Instruction, block: Block) -> None:
        ir, opcode = self.ir, instruction.opcode
        if opcode in access.OPCODES:
            if self._steps_before(instruction):
                self.pauses.pause(Pause.STEPPED)
                self.pause_before[str(len(self.sites))] = self.pauses.count
            self.accesses.emit(instruction, self._site(instruction))
        elif opcode in ("cvta", "isspacep"):
            access.convert_address(ir, self.registers, instruction)
        elif opcode in pauses.OPCODES:
            self.pauses.emit(instruction, self._site(instruction))
            self.pausing[id(instruction)] = len(self.sites) - 1, self.pauses.count
        elif opcode in ("bra", "brx"):
            index = self.registers.read(instruction.operands[0], U32).term if opcode == "brx" else 0
            cases = " ".join(f"i32 {n}, label %{self.labels[target]}" for n, target in enumerate(block.targets))
            first = self.labels[block.targets[0]]
            ir.do(f"switch i32 {index}, label %{first} [{cases}]" if opcode == "brx" else f"br label %{first}")
            ir.start(ir.name())
        elif opcode == "exit":
            self.pauses.leave(Pause.EXITED)
            ir.start(ir.name())
        elif opcode in ("trap", "assert", "unsupported"):
            self.pauses.stop(Pause.STOPPED, self._site(instruction))
        elif opcode == UNIT:
            site, *_ = map(self._site, units.sites_of(instruction))
            with ir.when(units.call(ir, self.registers, instruction, site), rare=True):
                self.pauses.stop(Pause.STOPPED, site)
        elif opcode in NO_EFFECT:
            self._order(instruction)
        else:
            semantics.execute(instruction, ir, self.registers)
            if first_flag := self.test_flags.get(id(instruction)):
                outcome = ir.resize(self.registers.read(written(instruction)[0], PRED), U64)
                self._flag(with_constant(ir, "add", outcome, first_flag).term)

    def _order(self, instruction: Instruction) -> None:
        """Fences and waits matter only to the race observer."""
        opcode, modifiers = instruction.opcode, instruction.modifiers
        if self.observer != "races":
            return
        if opcode == "async":
            site = self._site(instruction) if modifiers[0] in ("ticket", "use") else 0
            units.tell_race_observer(self.ir, self.registers, instruction, site)
        elif opcode == "fence" and "proxy" in modifiers and "async" in modifiers and "global" not in modifiers:
            self.ir.do("call void @ptx_race_proxy_fence(ptr %context)")
        elif opcode in ("membar", "fence") and {"proxy", "mbarrier_init"}.isdisjoint(modifiers):
            self.ir.do(f"call void @ptx_race_fence(ptr %context, i32 {int('cta' not in modifiers)})")
