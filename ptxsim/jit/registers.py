"""A compiled thread's registers. Those that outlive a pause sit in its frame."""

from __future__ import annotations

from validator.ptxsim import abi
from validator.ptxsim.jit.ir import IN_FRAME, Emitter, llvm_type, typed
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands, storage
from validator.ptxsim.syntax import U32, U64, Register

CONTEXT_WORDS = {
    "block": abi.Context.block.offset,
    "cluster_ctarank": abi.Context.rank.offset,
    "cluster_nctarank": abi.Context.cluster_size.offset,
    "dynamic_smem_size": abi.Context.dynamic_shared.offset,
    "rounding_bias": abi.Context.rounding_bias.offset,
    "envreg1": abi.Context.workspace.offset + 4,  # the two halves of a cooperative launch's workspace
    "envreg2": abi.Context.workspace.offset,
}


class RegisterFile(Operands):
    def __init__(
        self,
        emitter: Emitter,
        layout: Layout,
        frame: tuple[dict[Register, int], int],
        in_memory: set[Register],
        constants: dict[Register, int],
    ) -> None:
        """One that is not `in_memory` lives inside one block. It is just a name, which saves LLVM much of its time."""
        super().__init__(emitter, layout.addresses, layout.target, layout.ranked_names)
        self.ir, self.constants = emitter, constants
        self.offsets, self.frame_size = frame
        self._in_memory = in_memory
        self._named: dict[Register, Value] = {}
        self._slots: dict[Register, str] = {}

    def _slot(self, register: Register) -> str:
        """A frame address is made where it is used: unoptimised code would redo a prologue of them at every step."""
        if register in self.offsets:
            return self.ir.offset("%frame", self.offsets[register])
        if register not in self._slots:
            self._slots[register] = f"%r{len(self._slots)}"
            self.ir.prologue.append(f"{self._slots[register]} = alloca {llvm_type(storage(register))}")
        return self._slots[register]

    def load(self, register: Register) -> Value:
        held = storage(register)
        if register in self.constants:
            return self.ir.constant(held, self.constants[register])
        if register not in self._in_memory:  # it lacks a value only after an instruction that stops the launch
            return self._named.get(register) or Value(held, "poison")
        return Value(held, self.ir.let(f"load {llvm_type(held)}, ptr {self._slot(register)}{IN_FRAME}"))

    def store(self, register: Register, value: Value) -> None:
        if register in self._in_memory:
            self.ir.do(f"store {typed(value)}, ptr {self._slot(register)}{IN_FRAME}")
        else:
            self._named[register] = value

    def clear(self, register: Register) -> None:
        self.write(register, self.ir.constant(register.type.raw, 0))

    def _word(self, pointer: str, offset: int) -> Value:
        return Value(U32, self.ir.field(pointer, offset, "i32", fixed=True))

    def coordinate(self, name: str, axis: int) -> Value:
        pointer, owner = ("%thread", abi.Thread) if name == "tid" else ("%context", abi.Context)
        return self._word(pointer, getattr(owner, name).offset + 4 * axis)

    def state(self, name: str) -> Value | None:
        ir = self.ir
        if name == "thread":
            return self._word("%thread", abi.Thread.index.offset)
        if name in ("clock", "clock64", "globaltimer"):  # time is instructions run, so that runs repeat
            return ir.integer("sub", ir.constant(U64, 1 << 62), Value(U64, ir.let("load i64, ptr %fuel")))
        return self._word("%context", CONTEXT_WORDS[name]) if name in CONTEXT_WORDS else None
