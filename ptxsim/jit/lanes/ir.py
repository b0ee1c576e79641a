"""The value domain in which each value has a lane for each thread."""

from __future__ import annotations

import re
from collections.abc import Callable

from validator.ptxsim.abi import LANES
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.jit.ir import PURE, Emitter, llvm_type
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import PRED, Type

GIVE_UP = "give.up"


class LaneEmitter(Emitter):
    def __init__(self) -> None:
        super().__init__()
        self.rounds_in_one_instruction = False  # that instruction is scalar

    def llvm_type(self, type: Type) -> str:
        return f"<{LANES} x {llvm_type(type)}>"

    def constant(self, type: Type, number: int | float) -> Value:
        return Value(type, f"splat ({llvm_type(type)} {super().constant(type, number).term})")

    def call(self, function: str, result: Type, *arguments: Value, attributes: str = PURE) -> Value:
        if not function.startswith("llvm.") or function.startswith("llvm.ctlz"):
            raise Unsupported(f"{function} in lanes")
        return super().call(re.sub(r"\.(?=[if]\d)", f".v{LANES}", function), result, *arguments, attributes=attributes)

    def usually(self, holds: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        self.give_up_if(self.let(f"xor i1 {self.every(holds)}, true"))
        return usual

    def variable(self, type: str, initial: str | int | None = None) -> str:
        with self.in_prologue():
            slot = self.let(f"alloca {type}")
            if initial is not None:
                self.do(f"store {type} {initial}, ptr {slot}")
        return slot

    def splat(self, type: Type, scalar: str) -> Value:
        vector = self.llvm_type(type)
        first = self.let(f"insertelement {vector} poison, {llvm_type(type)} {scalar}, i32 0")
        return Value(
            type, self.let(f"shufflevector {vector} {first}, {vector} poison, <{LANES} x i32> zeroinitializer")
        )

    def lane(self, value: Value, index: int) -> str:
        return self.let(f"extractelement {self.typed(value)}, i32 {index}")

    def gather(self, type: Type, pointer: str, offset: int, stride: int) -> Value:
        """One member of each of a row of structs."""
        vector = "poison"
        for lane in range(LANES):
            member = self.field(pointer, offset + lane * stride, llvm_type(type))
            vector = self.let(f"insertelement {self.llvm_type(type)} {vector}, {llvm_type(type)} {member}, i32 {lane}")
        return Value(type, vector)

    def scatter(self, members: dict[int, Value], pointer: str, stride: int) -> None:
        """By offset. One struct at a time and in order, so that LLVM merges neighbouring constants."""
        for lane in range(LANES):
            for offset, value in sorted(members.items()):
                member = self.offset(pointer, offset + lane * stride)
                self.do(f"store {llvm_type(value.type)} {self.lane(value, lane)}, ptr {member}")

    def _mask_is(self, relation: str, condition: Value, mask: int) -> str:
        return self.let(f"icmp {relation} i{LANES} {self.let(f'bitcast {self.typed(condition)} to i{LANES}')}, {mask}")

    def every(self, condition: Value) -> str:
        return self._mask_is("eq", condition, -1)

    def some(self, condition: Value) -> str:
        return self._mask_is("ne", condition, 0)

    def agreed(self, condition: Value) -> str:
        """The one truth value of all lanes."""
        assert condition.type == PRED
        every = self.every(condition)
        self.give_up_if(self.let(f"xor i1 {every}, {self.some(condition)}"))
        return every

    def give_up_if(self, condition: str) -> None:
        onward = self.name()
        self.do(f"br i1 {condition}, label %{GIVE_UP}, label %{onward}, !prof !1")
        self.start(onward)

    def give_up(self) -> None:
        self.jump(GIVE_UP)
        self.start(self.name())
