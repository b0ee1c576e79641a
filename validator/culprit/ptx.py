"""PTX as lines of text that can be edited, with the integers that are the same in every thread of a launch."""

from __future__ import annotations

import operator
import os
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from validator.ptxsim.limits import Shape
from validator.ptxsim.parser import LOC
from validator.ptxsim.syntax import SourceLine

_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_FUNCTION = re.compile(r"(?:\.\w+\s+)?\.(?:entry\s+([\w$]+)|func\b)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align (\d+) )?\.[a-z](\d+)\b.*\s([\w$]+_param_\d+)(?:\[(\d+)\])?")
_STATEMENT = re.compile(r"(@!?%\w+\s+)?([a-z][\w.:]*)\s+([^;]*);")
_TRITONS_CALLER = re.compile(r"@\[ ([^:\]]+):(\d+)")  # in a comment
_LONGEST_LINE, _DEEPEST = 1000, 20
_MOVE_POINTERS = ("cvta", "mov", "add", "sub", "mad", "selp")
_ARITHMETIC: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mov", "cvt"), int),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "min": min,
    "max": max,
    "mad": lambda a, b, c: a * b + c,
    "div": lambda a, b: a // (b or 1),
    "rem": lambda a, b: a % (b or 1),
    "shl": lambda a, b: a << b % 64,
    "shr": lambda a, b: a >> b % 64,
}


@dataclass(frozen=True)
class Statement:
    number: int  # of its line in the PTX
    guard: str
    name: str  # such as mul.lo.s32
    operands: tuple[str, ...]  # its target first
    lines: tuple[SourceLine, ...]
    column: int  # in the first of those

    @property
    def opcode(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_float(self) -> bool:
        return self.name.endswith(("f16", "f32", "f64"))

    @property
    def targets(self) -> list[str]:
        """A vector's commas split it into several operands."""
        is_vector = self.operands[0].startswith("{")
        first = ",".join(self.operands).partition("}")[0] if is_vector else self.operands[0]
        return [] if first.startswith("[") else re.findall(r"%\w+", first)

    @property
    def address(self) -> str:
        """The register that it accesses memory through, if any."""
        found = re.search(r"\[\s*(%\w+)", " ".join(self.operands))
        return found[1] if found else ""

    @property
    def sources(self) -> Iterator[tuple[int, str]]:
        return ((place, text) for place, text in enumerate(self.operands) if place)

    def with_operand(self, place: int, text: object) -> Statement:
        return replace(self, operands=(*self.operands[:place], str(text), *self.operands[place + 1 :]))

    def __str__(self) -> str:
        return f"{self.guard}{self.name} {', '.join(self.operands)};"


@dataclass(frozen=True)
class Argument:
    """An integer among a launch's parameters."""

    position: int  # of its parameter
    offset: int  # bytes
    size: int
    value: int


def integer(operand: str) -> int | None:
    return int(operand.rstrip("U"), 0) if re.fullmatch(r"-?(0|[1-9]\d{0,19}|0x[\da-fA-F]{1,16})U?", operand) else None


def real(operand: str) -> float | None:
    """Of a float's literal. Triton also writes the bits of one as an integer."""
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", operand):
        return float(struct.unpack(f">{operand[1].lower()}", bytes.fromhex(operand[2:]))[0])
    bits = integer(operand)
    return None if bits is None else float(struct.unpack("f", struct.pack("I", bits % 2**32))[0])


def real_literal(value: float, name: str) -> str:
    """For the instruction with that name."""
    letter = "d" if name.endswith("64") else "f"
    return f"0{letter}{struct.pack(f'>{letter}', value).hex()}"


class Listing:
    def __init__(self, ptx: str) -> None:
        self._text = ptx.split("\n")
        self._files = dict(_FILE.findall(ptx))
        self.bodies: dict[str, list[Statement]] = {"": []}  # by kernel; those of other functions lie under ""
        self._offsets: dict[str, dict[str, tuple[int, int]]] = {}  # each parameter's position and offset
        self._read()

    def _read(self) -> None:
        function, end, column = "", 0, 0
        chains: dict[tuple[str, ...], tuple[SourceLine, ...]] = {}
        chain: tuple[SourceLine, ...] = ()
        paths = {os.path.basename(path): path for path in self._files.values()}
        for number, line in enumerate(text[:_LONGEST_LINE].strip() for text in self._text):
            if found := _FUNCTION.match(line):
                function, end, chain = found[1] or "", 0, ()
            elif (found := _PARAMETER.match(line)) and function:
                size, offsets = int(found[2]) // 8, self._offsets.setdefault(function, {})
                start = end + -end % max(1, int(found[1] or size))
                offsets[found[3]], end = (len(offsets), start), start + size * int(found[4] or 1)
            elif found := LOC.match(line):
                own, column = SourceLine(self._files.get(found[1], ""), int(found[2])), int(found[3])
                noted = (SourceLine(paths.get(name, ""), int(at)) for name, at in _TRITONS_CALLER.findall(line))
                chain = chains[found.group(1, 2, 3)] = (own, *chains.get(found.group(4, 5, 6), ())[:_DEEPEST], *noted)
            elif found := _STATEMENT.match(line):
                operands = tuple(operand.strip() for operand in found[3].split(","))
                self.bodies.setdefault(function, []).append(
                    Statement(number, found[1] or "", found[2], operands, chain, column)
                )

    def edited(self, changes: Mapping[int, str]) -> str:
        return "\n".join(changes.get(number, line) for number, line in enumerate(self._text))

    def parameter(self, kernel: str, load: Statement) -> tuple[int, int, int] | None:
        """The position, offset and size of the one that a statement loads as an integer."""
        found = re.fullmatch(
            r"ld\.param\.[bus](32|64) \[([\w$]+)(?:\+(\d{1,6}))?\]", f"{load.name} {load.operands[-1]}"
        )
        if not found or found[2] not in self._offsets.get(kernel, {}):
            return None
        position, start = self._offsets[kernel][found[2]]
        return position, start + int(found[3] or 0), int(found[1]) // 8

    def argument(self, kernel: str, load: Statement, parameters: bytes) -> Argument | None:
        """What a statement loads, if that is a small integer."""
        if not (found := self.parameter(kernel, load)):
            return None
        position, start, size = found
        value = int.from_bytes(parameters[start : start + size], "little", signed=True)
        return Argument(position, start, size, value) if abs(value) < 2**28 else None  # not a pointer or a float


class Launched:
    """A kernel in one launch."""

    def __init__(self, listing: Listing, module: int, name: str, shape: Shape, parameters: bytes) -> None:
        self.listing, self.module, self.name, self.shape, self.parameters = listing, module, name, shape, parameters
        own = listing.bodies.get(name, [])
        self.body = [*own, *listing.bodies[""]]
        self.arguments: dict[str, Argument] = {}  # by each register that holds a copy
        self._values = {
            f"%n{register}.{axis}": side
            for register, sides in (("tid", shape.block), ("ctaid", shape.grid))
            for axis, side in zip("xyz", sides, strict=True)
        }
        writes = Counter(target for statement in own for target in statement.targets)
        for statement in own:
            if writes[statement.operands[0]] == 1 and not statement.guard:
                self._evaluate(statement)

    def value(self, operand: str) -> int | None:
        """Where every thread has the same."""
        return self._values.get(operand, integer(operand))

    def _evaluate(self, statement: Statement) -> None:
        target, *sources = statement.operands
        values = [self.value(source) for source in sources]
        if argument := self.listing.argument(self.name, statement, self.parameters):
            self.arguments[target], self._values[target] = argument, argument.value
        elif statement.opcode in _ARITHMETIC and None not in values and not re.search(r"\.(b?f\d|hi)", statement.name):
            try:
                self._values[target] = (_ARITHMETIC[statement.opcode](*values) + 2**63) % 2**64 - 2**63
            except TypeError:  # another number of operands
                return
            if statement.opcode in ("mov", "cvt") and sources[0] in self.arguments:
                self.arguments[target] = self.arguments[sources[0]]

    def accesses_through(self, offset: int) -> list[Statement]:
        """Those whose address comes from the pointer at that place among the parameters."""
        loads = (x for x in self.body if (self.listing.parameter(self.name, x) or (0,))[1:] == (offset, 8))
        pointers = {load.operands[0] for load in loads}
        for _ in range(2):  # a loop may move a pointer after it has used it
            for statement in self.body:
                if statement.opcode in _MOVE_POINTERS and pointers.intersection(statement.operands[1:]):
                    pointers.add(statement.operands[0])
        return [statement for statement in self.body if statement.address in pointers]

    def behind(self, accesses: list[Statement]) -> list[Statement]:
        """All that their addresses are computed from."""
        needed, found = {access.address for access in accesses}, []
        for statement in reversed(self.body):
            if needed.intersection(statement.targets) and not statement.address:
                found.append(statement)
                needed.update(statement.operands[1:])
        return found

    def remainder(self, statement: Statement) -> int | None:
        """What a division of two such values drops. A shift or a mask may stand for one."""
        values = [self.value(source) for _, source in statement.sources]
        match statement.opcode, values:
            case "div", [int(whole), int(part)] if part > 0:
                return whole % part
            case "shr", [int(whole), int(bits)] if 0 < bits < 24:
                return whole % (1 << bits)
            case "and", [int(whole), int(mask)] if -4096 <= mask < 0:
                return whole & ~mask
        return None
