"""Writes the instructions that stand for one compound instruction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.syntax import (
    PRED,
    TYPES,
    Address,
    Group,
    Immediate,
    Instruction,
    Label,
    Negated,
    Operand,
    Register,
    Symbol,
    negated,
)

Guard = Register | Negated | None


@dataclass(frozen=True)
class Word:
    """An unsigned integer in a register. Arithmetic on it writes instructions."""

    code: Code
    register: Register

    def _with(self, name: str, other: Source) -> Word:
        return self.code.word(f"{name}{self.register.type.bits}", self, other)

    def __add__(self, other: Source) -> Word:
        return self._with("add.u", other) if other != 0 else self

    def __sub__(self, other: Source) -> Word:
        return self._with("sub.u", other)

    def __mul__(self, other: Source) -> Word:
        return self._with("mul.lo.u", other) if other != 1 else self

    def __floordiv__(self, other: Source) -> Word:
        return self._with("div.u", other)

    def __mod__(self, other: Source) -> Word:
        return self._with("rem.u", other)

    def __and__(self, other: Source) -> Word:
        return self._with("and.b", other)

    def __or__(self, other: Source) -> Word:
        return self._with("or.b", other)

    def __xor__(self, other: Source) -> Word:
        return self._with("xor.b", other)

    def __lshift__(self, other: Source) -> Word:
        return self._with("shl.b", other)

    def __rshift__(self, other: Source) -> Word:
        return self._with("shr.u", other)

    def sized(self, bits: int, kind: str = "u") -> Word:
        own = self.register.type.bits
        return self if bits == own else self.code.word(f"cvt.{kind}{bits}.{kind}{own}", self)

    def test(self, relation: str, other: Source, kind: str = "u") -> Register:
        return self.code.let(f"setp.{relation}.{kind}{self.register.type.bits}", self, other)

    def at(self, offset: int = 0) -> Address:
        return Address(self.register, offset)


Source = Operand | Word | int | Sequence["Source"]


def _operand(source: Source) -> Operand:
    if isinstance(source, Sequence):
        return Group(tuple(map(_operand, source)))
    return source.register if isinstance(source, Word) else Immediate(source) if isinstance(source, int) else source


def dotted(space: str) -> str:
    """As an instruction names it."""
    return "" if space == "generic" else f".{space}"


def number(operand: Operand) -> int:
    if not isinstance(operand, Immediate):
        raise Unsupported("not a constant")
    return int(operand.value)


class Code:
    def __init__(
        self, origin: Instruction, suffix: str, shared_arrays: Sequence[str], *, is_ranked: bool = False
    ) -> None:
        self.is_ranked = is_ranked
        self.location, self.suffix, self.shared_arrays = origin.location, suffix, shared_arrays
        self.body: list[Instruction | Label] = []
        self._names = 0

    def _name(self) -> str:
        self._names += 1
        return f"%t{self._names}{self.suffix}"

    def register(self, bits: int) -> Register:
        return Register(self._name(), TYPES[f"b{bits}"] if bits > 1 else PRED)

    def do(self, name: str, *operands: Source, guard: Guard = None) -> None:
        opcode, *modifiers = name.split(".")
        self.body.append(Instruction(opcode, tuple(modifiers), tuple(map(_operand, operands)), guard, self.location))

    def let(self, name: str, *operands: Source) -> Register:
        first = next(TYPES[part] for part in name.split(".") if part in TYPES)
        result = self.register(1 if name.startswith("setp") else max(first.bits, 16) if first != PRED else 1)
        self.do(name, result, *operands)
        return result

    def word(self, name: str, *operands: Source) -> Word:
        return Word(self, self.let(name, *operands))

    def value(self, source: Source, bits: int = 32) -> Word:
        """A copy of its own, which a loop may change."""
        return self.word(f"mov.u{bits}", source)

    def pointer(self, operand: Operand, space: str) -> Word:
        """32 bits wide in shared memory."""
        if not isinstance(operand, Address):
            raise Unsupported("not an address")
        return self.value(operand.base, 32 if space == "shared" else 64) + operand.offset

    @property
    def lane(self) -> Word:
        return self.value(Symbol("%laneid"))

    def sync_warp(self) -> None:
        self.do("bar.warp.sync", -1)

    def refuse(self, reason: str) -> None:
        self.do("unsupported", Symbol(reason))

    @contextmanager
    def when(self, condition: Guard) -> Iterator[None]:
        end = self._name()
        if condition:
            self.do("bra", Symbol(end), guard=negated(condition))
        yield
        self.body += [Label(end)] if condition else []

    @contextmanager
    def until(self, done: Register) -> Iterator[None]:
        top = self._name()
        self.body.append(Label(top))
        yield
        self.do("bra", Symbol(top), guard=Negated(done))

    @contextmanager
    def counting(self, stop: Source, step: int) -> Iterator[Word]:
        counter, top = self.value(0), self._name()
        self.body.append(Label(top))
        with self.when(counter.test("lt", stop)):
            yield counter
            self.do("add.u32", counter, counter, step)
            self.do("bra", Symbol(top))


Rule = Callable[[Code, Instruction], None]
