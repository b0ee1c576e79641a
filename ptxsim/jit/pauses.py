"""The points where a thread hands control to the scheduler: barriers, warp operations and steps."""

from __future__ import annotations

from validator.ptxsim import abi, matrices
from validator.ptxsim.abi import Pause
from validator.ptxsim.jit import step, warp_matrices
from validator.ptxsim.jit.ir import Emitter, typed
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands
from validator.ptxsim.semantics.table import require_known, unknown
from validator.ptxsim.syntax import PRED, U32, U64, Instruction, Operand, items

OPCODES = ("bar", "barrier", "shfl", "vote", "match", "redux", "activemask", *matrices.OPCODES)
_BARRIER = frozenset(("sync", "arrive", "red", "aligned", "cta", "popc", "and", "or"))


class Pauses:
    def __init__(self, emitter: Emitter, registers: Operands, *, names_sites: bool) -> None:
        self.ir, self.registers, self.names_sites = emitter, registers, names_sites
        self.count = 0

    def leave(self, why: Pause) -> None:
        """Returns to the scheduler; what follows is unreachable until a new block starts."""
        self._send(pause=int(why))
        self.ir.jump(step.END if why >= Pause.STOPPED else step.NEXT_THREAD)

    def stop(self, why: Pause, site: int) -> None:
        self.ir.do(f"store i32 {site}, ptr {self.ir.offset('%context', abi.Context.stop_site.offset)}")
        self.leave(why)
        self.ir.start(self.ir.name())

    def pause(self, why: Pause) -> None:
        self.count += 1
        self._send(resume=self.count)
        self.leave(why)
        self.ir.start(f"resume{self.count}")

    def poll(self, site: int, *, only_waits: bool, reads_memory: bool) -> None:
        """At the end of a loop that may wait for another thread: on a flag in memory, or else on a barrier."""
        self._send(site=site, flag=int(reads_memory))
        self.pause(Pause.SPINNING if only_waits else Pause.POLLING)

    def emit(self, instruction: Instruction, site: int) -> None:
        if self.names_sites:
            self._send(site=site)
        if instruction.opcode == "activemask":
            self.pause(Pause.CONVERGING)
            self._receive(instruction.operands[0])
        elif instruction.opcode in matrices.OPCODES:
            plan = warp_matrices.stage(self.ir, self.registers, instruction)
            self._send(operation=abi.COLLECTIVES.index(instruction.opcode), mask=-1, value=plan)
            self.pause(Pause.WARP)
            warp_matrices.collect(self.ir, self.registers, instruction)
        elif instruction.modifiers == ("warp", "sync"):
            self._send(operation=abi.COLLECTIVES.index("sync"), mask=self.registers.read(instruction.operands[0], U32))
            self.pause(Pause.WARP)
        elif instruction.opcode in ("bar", "barrier"):
            self._barrier(instruction, site)
        else:
            self._warp(instruction)

    def _send(self, **fields: Value | int) -> None:
        for name, given in fields.items():
            type = U64 if name == "value" else U32
            value = self.ir.resize(given, type) if isinstance(given, Value) else self.ir.constant(type, given)
            self._put(getattr(abi.Thread, name).offset, value)

    def _put(self, offset: int, value: Value) -> None:
        self.ir.do(f"store {typed(value)}, ptr {self.ir.offset('%thread', offset)}")

    def _get(self, offset: int) -> Value:
        return Value(U32, self.ir.field("%thread", offset, "i32"))

    def _receive(self, destination: Operand) -> None:
        targets = items(destination)
        for target, field in zip(targets, (abi.Thread.value, abi.Thread.flag), strict=False):
            self.registers.write(target, self._get(field.offset))

    def _barrier(self, instruction: Instruction, site: int) -> None:
        require_known(instruction, _BARRIER)
        read, operands, modifiers = self.registers.read, list(instruction.operands), instruction.modifiers
        destination = operands.pop(0) if "red" in modifiers else None
        if destination:
            operation = "all" if "and" in modifiers else "any" if "or" in modifiers else "popc"
            self._send(operation=abi.COLLECTIVES.index(operation), value=read(operands.pop(), PRED))
        self._send(selector=read(operands[0], U32), mask=read(operands[1], U32) if operands[1:] else 0, clamp=site)
        self.pause(Pause.ARRIVED if "arrive" in modifiers else Pause.BARRIER)
        if destination:
            self._receive(destination)

    def _warp(self, instruction: Instruction) -> None:
        read, opcode = self.registers.read, instruction.opcode
        require_known(instruction, frozenset(abi.COLLECTIVES))
        if "sync" not in instruction.modifiers or instruction.types[-1].is_float:
            raise unknown(instruction)
        type = instruction.types[-1]
        operation = next(modifier for modifier in instruction.modifiers if modifier != "sync")
        if opcode == "match":
            operation = f"match_{operation}"
        elif operation in ("min", "max") and not type.signed:
            operation = f"u{operation}"
        destination, source, *controls, mask = instruction.operands
        self._send(operation=abi.COLLECTIVES.index(operation), mask=read(mask, U32))
        self._send(value=read(source, PRED if opcode == "vote" else type.raw))
        if opcode == "shfl":
            self._send(selector=read(controls[0], U32), clamp=read(controls[1], U32))
        self.pause(Pause.WARP)
        self._receive(destination)
