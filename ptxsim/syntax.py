"""The parsed form of a PTX module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Type(NamedTuple):
    kind: str  # b, u, s, f, bf or pred
    bits: int
    lanes: int = 1  # 2 for packed types such as f16x2

    @property
    def is_float(self) -> bool:
        return self.kind in ("f", "bf")

    @property
    def signed(self) -> bool:
        return self.kind == "s"

    @property
    def bytes(self) -> int:
        return max(1, self.bits * self.lanes // 8)

    @property
    def lane(self) -> Type:
        return Type(self.kind, self.bits)

    @property
    def raw(self) -> Type:
        """The untyped bits that hold a value of this type."""
        return self if self.kind == "pred" else Type("b", self.bits * self.lanes)

    def sized(self, bits: int) -> Type:
        return Type(self.kind, bits)


TYPES = {f"{kind}{bits}": Type(kind, bits) for kind in "bus" for bits in (8, 16, 32, 64)}
TYPES |= {f"f{bits}": Type("f", bits) for bits in (16, 32, 64)}
TYPES |= {"bf16": Type("bf", 16), "f16x2": Type("f", 16, 2), "bf16x2": Type("bf", 16, 2), "pred": Type("pred", 1)}
TYPES |= {"s16x2": Type("s", 16, 2), "u16x2": Type("u", 16, 2)}
PRED, U32, S32, U64, F32, F64 = (TYPES[name] for name in ("pred", "u32", "s32", "u64", "f32", "f64"))


@dataclass(frozen=True, slots=True)
class Register:
    name: str
    type: Type

    def __hash__(self) -> int:
        return hash(self.name)  # which a string keeps, where the usual tuple would be hashed each time


@dataclass(frozen=True, slots=True)
class Immediate:
    value: int | float


@dataclass(frozen=True, slots=True)
class FloatBits:
    """A literal such as 0f3F800000."""

    bits: int
    type: Type


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, function, label or special register."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Address:
    base: Operand
    offset: int = 0
    index: tuple[Operand, ...] = ()  # into the tensor that a map at this address describes


@dataclass(frozen=True, slots=True)
class Group:
    """Operands that travel together: {a, b}, (a, b) or a|b."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Negated:
    register: Register


Operand = Register | Immediate | FloatBits | Symbol | Address | Group | Negated
SINK = Symbol("_")
VECTORS = {"v2": 2, "v4": 4, "v8": 8}
SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)


def registers_in(operand: Operand | None) -> Iterator[Register]:
    if isinstance(operand, Register):
        yield operand
    elif isinstance(operand, Negated):
        yield operand.register
    elif isinstance(operand, Address):
        yield from registers_in(operand.base)
    elif isinstance(operand, Group):
        for item in operand.items:
            yield from registers_in(item)


def negated(guard: Register | Negated) -> Register | Negated:
    return guard.register if isinstance(guard, Negated) else Negated(guard)


def items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)


class SourceLine(NamedTuple):
    file: str
    line: int


class Location(NamedTuple):
    """A source line, and the line that it was inlined into."""

    file: int
    line: int
    caller: Location | None = None


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...] = ()
    operands: tuple[Operand, ...] = ()
    guard: Register | Negated | None = None
    location: Location | None = None

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def types(self) -> list[Type]:
        return [TYPES[modifier] for modifier in self.modifiers if modifier in TYPES]


def vector_width(instruction: Instruction) -> int:
    return next((VECTORS[name] for name in instruction.modifiers if name in VECTORS), 1)


def access_size(instruction: Instruction) -> int:
    return instruction.types[-1].bytes * vector_width(instruction)


def space_of(instruction: Instruction) -> str:
    """The first that it names."""
    return next((m.partition("::")[0] for m in instruction.modifiers if m in SPACES), "generic")


def refusal(reason: str, at: Instruction) -> Instruction:
    """A pseudo-instruction that stops the launch as unsupported, if a thread ever reaches it."""
    return Instruction("unsupported", (), (Symbol(reason),), at.guard, at.location)


@dataclass(frozen=True, slots=True)
class Label:
    name: str


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    space: str
    element: Type
    size: int  # bytes; 0 for an array of unstated length
    align: int
    initial: tuple[Operand, ...] = ()


@dataclass(slots=True)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable | Register] = field(default_factory=list)
    results: list[Variable | Register] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    body: list[Instruction | Label] = field(default_factory=list)
    bounds: dict[str, tuple[int, ...]] = field(default_factory=dict)  # maxntid, reqntid and their kin


@dataclass(slots=True)
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    target: int = 80


def pack(variables: list[Variable]) -> tuple[dict[str, int], int]:
    """Each variable's offset when they are laid out in order, and the total size."""
    offsets, end = {}, 0
    for variable in variables:
        offsets[variable.name] = end + -end % variable.align
        end = offsets[variable.name] + variable.size
    return offsets, end
