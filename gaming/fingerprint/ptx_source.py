"""Follows a launch's parameters through its PTX, where helpers, templates and constant folding hide nothing."""

from __future__ import annotations

import contextlib
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import z3

from validator.frontends.conditions import BITS, Leaf, Test, Walk
from validator.ptxsim import semantics
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.flow import written
from validator.ptxsim.program import Program
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import PRED, Address, Immediate, Instruction, Negated, Operand, Register, Symbol, Type

_Binary = Callable[[Any, Any], Any]
_EITHER_SIGN: dict[str, _Binary] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
}
_SIGNED: dict[str, _Binary] = _EITHER_SIGN | {"div": operator.truediv, "rem": z3.SRem, "shr": operator.rshift}
_SIGNED |= {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_UNSIGNED: dict[str, _Binary] = _EITHER_SIGN | {"div": z3.UDiv, "rem": z3.URem, "shr": z3.LShR}
_UNSIGNED |= {"lt": z3.ULT, "le": z3.ULE, "gt": z3.UGT, "ge": z3.UGE}


def _not_followed() -> NoReturn:
    raise Unsupported("not followed")


class _Integers:
    """The simulator's value domain over bit-vectors. Whatever involves a float is not followed."""

    def constant(self, type: Type, number: int | float) -> Value:
        return _not_followed() if type.is_float else Value(type, z3.BitVecVal(int(number), type.raw.bits))

    def reinterpret(self, value: Value, type: Type) -> Value:
        return Value(type, value.term)

    def resize(self, value: Value, type: Type) -> Value:
        more = type.raw.bits - value.term.size()
        extend = z3.SignExt if value.type.signed else z3.ZeroExt
        return Value(type, extend(more, value.term) if more >= 0 else z3.Extract(type.raw.bits - 1, 0, value.term))

    def integer(self, operation: str, *operands: Value) -> Value:
        if operation in ("min", "max"):
            return self.select(self.compare("lt" if operation == "min" else "gt", *operands), *operands)
        apply = (_SIGNED if operands[0].type.signed else _UNSIGNED).get(operation)
        return Value(operands[0].type, apply(*(value.term for value in operands))) if apply else _not_followed()

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        holds = _not_followed() if left.type.is_float else self.integer(relation, left, right).term
        return Value(PRED, z3.If(holds, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1)))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return Value(if_true.type, z3.If(condition.term == 1, if_true.term, if_false.term))

    def real(self, operation: str, *operands: Value, rounding: str = "rn") -> NoReturn:
        _not_followed()

    def convert(self, value: Value, type: Type, rounding: str = "rn") -> NoReturn:
        _not_followed()

    def composite(self, name: str, expansion: Callable[..., Value], *operands: Value) -> Value:
        return expansion(self, *operands)


class PtxWalk:
    def __init__(self, walk: Walk, program: Program, kernel: str, parameters: bytes) -> None:
        self.walk, self.program, self.name, self.parameters = walk, program, kernel, parameters
        self.kernel, self.domain = program.kernel(kernel), _Integers()
        self.code = [item for item in self.kernel.flat.body if isinstance(item, Instruction)]
        self.assignments = Counter(register for instruction in self.code for register in written(instruction))
        self.values: dict[Register, Value] = {}  # those that are the same for every thread

    def read(self, operand: Operand, type: Type) -> Value:
        if isinstance(operand, Immediate):
            return self.domain.constant(type, operand.value)
        if isinstance(operand, Negated):
            return Value(PRED, ~self.read(operand.register, PRED).term)
        if not isinstance(operand, Register) or operand not in self.values:
            _not_followed()
        return self.domain.resize(self.values[operand], type)

    def write(self, operand: Operand, value: Value) -> None:
        if isinstance(operand, Register) and self.assignments[operand] == 1:
            self.values[operand] = self.domain.resize(value, operand.type)

    def run(self) -> None:
        for instruction in self.code:
            with contextlib.suppress(Unsupported, z3.Z3Exception):
                if instruction.opcode in ("ld", "ldu"):
                    self._load(instruction)
                elif instruction.opcode == "cvta":
                    self.write(instruction.operands[0], self.read(instruction.operands[1], instruction.types[-1]))
                elif not instruction.guard:
                    semantics.execute(instruction, self.domain, self)
            for register in written(instruction):
                if register.type == PRED and register in self.values:
                    lines = self.program.source_lines(instruction.location)
                    self.walk.tests.append(Test(self.values[register].term == 1, lines, "", self.name))

    def _load(self, instruction: Instruction) -> None:
        type, address, targets = instruction.types[-1], instruction.operands[1], written(instruction)
        if type.is_float or not isinstance(address, Address):
            return
        base = address.base
        for lane, target in enumerate(targets):
            offset = address.offset + lane * type.bytes
            if isinstance(base, Symbol) and base.name in self.kernel.layout.parameters:
                offset += self.kernel.layout.parameters[base.name]
                value = int.from_bytes(self.parameters[offset : offset + type.bytes], "little")
                leaf = Leaf("parameter", self.name, offset, value, type.bytes)
            elif (isinstance(base, Symbol) and "const" in instruction.modifiers) or base in self.values:
                leaf = Leaf("loaded", f"{self.name} {base}", offset)  # from a small buffer of parameters, perhaps
            else:
                return
            self.write(target, self.domain.resize(Value(Type("u", BITS), self.walk.leaf(leaf)), type))
