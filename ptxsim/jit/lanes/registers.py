"""The lanes' registers. They are copied from the threads' frames after a pause, and back before the next."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from validator.ptxsim import abi
from validator.ptxsim.jit.lanes.ir import LaneEmitter
from validator.ptxsim.jit.registers import CONTEXT_WORDS, RegisterFile
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands, storage
from validator.ptxsim.syntax import U32, Register

THREAD_BYTES = ctypes.sizeof(abi.Thread)


class LaneRegisters(Operands):
    def __init__(self, emitter: LaneEmitter, scalar: RegisterFile) -> None:
        super().__init__(emitter, scalar.addresses, scalar.target)
        self.ir, self.constants = emitter, scalar.constants
        self.frame, self.frame_size = scalar.offsets, scalar.frame_size
        self._slots: dict[Register, str] = {}

    def _slot(self, register: Register) -> str:
        if register not in self._slots:
            self._slots[register] = self.ir.variable(self.ir.llvm_type(storage(register)))
        return self._slots[register]

    def load(self, register: Register) -> Value:
        held = storage(register)
        if register in self.constants:
            return self.ir.constant(held, self.constants[register])
        return Value(held, self.ir.let(f"load {self.ir.llvm_type(held)}, ptr {self._slot(register)}"))

    def store(self, register: Register, value: Value) -> None:
        self.ir.do(f"store {self.ir.typed(value)}, ptr {self._slot(register)}")

    def save(self, registers: Iterable[Register]) -> None:
        members = {self.frame[register]: self.load(register) for register in registers if register in self.frame}
        self.ir.scatter(members, "%frame", self.frame_size)

    def restore(self, registers: Iterable[Register]) -> None:
        for register in filter(self.frame.__contains__, registers):
            self.store(register, self.ir.gather(storage(register), "%frame", self.frame[register], self.frame_size))

    def _of_the_block(self, offset: int) -> Value:
        return self.ir.splat(U32, self.ir.field("%context", offset, "i32", fixed=True))

    def coordinate(self, name: str, axis: int) -> Value:
        if name == "tid":
            return self.ir.gather(U32, "%thread", abi.Thread.tid.offset + 4 * axis, THREAD_BYTES)
        return self._of_the_block(getattr(abi.Context, name).offset + 4 * axis)

    def state(self, name: str) -> Value | None:
        """There is no clock: it counts the instructions of the threads that ran before."""
        if name == "thread":
            return self.ir.gather(U32, "%thread", abi.Thread.index.offset, THREAD_BYTES)
        return self._of_the_block(CONTEXT_WORDS[name]) if name in CONTEXT_WORDS else None
