"""PTX text to `syntax.Module`. Names declared in nested scopes come out unique."""

from __future__ import annotations

import gc
import math
import re
from dataclasses import dataclass, field, replace

from validator.ptxsim.errors import ParseError, reading_ptx
from validator.ptxsim.syntax import (
    F32,
    F64,
    TYPES,
    Address,
    FloatBits,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Location,
    Module,
    Negated,
    Operand,
    Register,
    Symbol,
    Type,
    Variable,
)

_DRIVERS_SHARED = "%reserved_smem_offset_1"
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/
    |(\.(?:loc|file|version|target|address_size)\b[^\n]*
      |"(?:[^"\\]|\\.)*"
      |\d+\.\d*(?:[eE][-+]?\d+)?
      |[%$\w.]+(?:::[\w.]+)*
      |\S)""",
    re.VERBOSE | re.DOTALL,
)
LOC = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_SPACES = ("reg", "global", "const", "shared", "local", "param")
_LINKAGE = (".visible", ".extern", ".weak", ".common")
_CLOSERS = {"{": "}", "(": ")"}


@dataclass
class _Scope:
    suffix: str
    names: dict[str, Operand] = field(default_factory=dict)
    ranges: dict[str, tuple[Type, int]] = field(default_factory=dict)  # %r<8>, by prefix: its type and vector width

    def declare(self, name: str, element: Type, width: int) -> list[Register]:
        if width == 1:
            register = self.names[name] = Register(name + self.suffix, element)
            return [register]
        parts = {f"{name}.{axis}": Register(f"{name}.{axis}{self.suffix}", element) for axis in "xyzw"[:width]}
        self.names |= parts
        self.names[name] = Group(tuple(parts.values()))
        return list(parts.values())


def parse(text: str) -> Module:
    if _DRIVERS_SHARED in text:  # cooperative groups keep the scratch of tiles wider than a warp there
        text = text.replace(_DRIVERS_SHARED, "reserved$shared")
        text = text.replace(".address_size 64", ".address_size 64\n.shared .align 16 .b8 reserved$shared[320];", 1)
    was_collecting = gc.isenabled()
    gc.disable()  # it makes millions of objects and no cycles, and each collection would walk them all
    try:
        with reading_ptx():
            return _Parser(text).module()
    finally:
        if was_collecting:
            gc.enable()


def _number(token: str) -> Immediate | FloatBits:
    if token[:2] in ("0f", "0F", "0d", "0D"):
        return FloatBits(int(token[2:], 16), F32 if token[1] in "fF" else F64)
    if "." in token:
        return Immediate(float(token))
    digits = token.rstrip("U")
    return Immediate(int(digits, 8 if len(digits) > 1 and digits[0] == "0" and digits.isdigit() else 0))


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = [token for token in _TOKEN.findall(text) if token]
        self.at = 0
        self.scopes = [_Scope("")]
        self.location: Location | None = None
        self.locations: dict[tuple[str, ...], Location] = {}
        self.branch_targets: dict[str, Group] = {}

    def peek(self) -> str:
        return self.tokens[self.at]

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            context = " ".join(self.tokens[max(0, self.at - 6) : self.at + 3])
            raise ParseError(f"expected {token!r} in PTX near: {context}")

    def skip_past(self, token: str) -> None:
        self.at = self.tokens.index(token, self.at) + 1

    def module(self) -> Module:
        module = Module()
        while self.at < len(self.tokens):
            token = self.peek()
            if file := _FILE.match(token):
                module.files[int(file[1])] = file[2]
                self.at += 1
            elif target := re.match(r"\.target\s+sm_(\d+)", token):
                module.target = int(target[1])
                self.at += 1
            elif token in _LINKAGE or token.startswith((".version", ".address_size")):
                self.at += 1
            elif token in (".entry", ".func"):
                if function := self.function():
                    module.functions[function.name] = function
            elif token == ".section":
                self.skip_past("}")
            elif token in (".pragma", ".alias"):
                self.skip_past(";")
            else:
                module.variables |= {v.name: v for v in self.declarations() if isinstance(v, Variable)}
        return module

    def function(self) -> Function | None:
        """None for a declaration without a body."""
        is_kernel = self.take() == ".entry"
        self.scopes.append(_Scope("@"))
        self.location = None
        results = self.parameters()
        function = Function(self.take(), is_kernel, self.parameters(), results)
        while self.peek() not in "{;":
            directive, values = self.take()[1:], []
            while self.peek()[0].isdigit():
                values.append(self.integer())
                self.accept(",")
            function.bounds[directive] = tuple(values)
        defined = not self.accept(";")
        if defined:
            self.block(function)
        self.scopes.pop()
        return function if defined else None

    def parameters(self) -> list[Variable | Register]:
        found: list[Variable | Register] = []
        if self.accept("("):
            while not self.accept(")"):
                found += self.declarator(*self.attributes())
                self.accept(",")
        return found

    def attributes(self) -> tuple[str, Type, int, int]:
        """State space, element type, vector width and alignment."""
        words: list[str] = []
        align = 0
        while self.peek().startswith("."):
            words += self.take()[1:].split(".")
            if words[-1] == "align":
                stated = self.integer()
                align = align if "ptr" in words else stated  # after .ptr it is the pointee's alignment
        space = next((word for word in words if word in _SPACES), None)
        words += ["v2", "b64"] if "b128" in words else []
        element = next((TYPES[word] for word in words if word in TYPES), None)
        if space is None or element is None:
            raise ParseError(f"unknown PTX declaration: .{' .'.join(words)} {self.peek()}")
        width = 4 if "v4" in words else 2 if "v2" in words else 1
        return space, element, width, align or element.bytes * width

    def declarations(self) -> list[Variable | Register]:
        attributes = self.attributes()
        found = self.declarator(*attributes)
        while self.accept(","):
            found += self.declarator(*attributes)
        self.expect(";")
        return found

    def declarator(self, space: str, element: Type, width: int, align: int) -> list[Variable | Register]:
        name, scope = self.take(), self.scopes[-1]
        if space == "reg":
            if self.accept("<"):
                self.skip_past(">")
                scope.ranges[name] = element, width
                return []
            return [*scope.declare(name, element, width)]
        lengths = []
        while self.accept("["):
            lengths.append(0 if self.peek() == "]" else self.integer())
            self.expect("]")
        initial = _flatten(self.operand()) if self.accept("=") else ()
        scope.names[name] = Symbol(name + scope.suffix)
        size = element.bytes * (width * math.prod(lengths) or len(initial))
        return [Variable(name + scope.suffix, space, element, size, align, initial)]

    def block(self, function: Function) -> None:
        self.expect("{")
        self.scopes.append(_Scope(f"@{self.at}"))
        self.declare_labels()
        while not self.accept("}"):
            token = self.peek()
            if token == "{":
                self.block(function)
            elif loc := LOC.match(token):
                self.set_location(loc)
            elif token == ".pragma":
                self.skip_past(";")
            elif token.startswith("."):
                function.variables += [v for v in self.declarations() if isinstance(v, Variable)]
            elif self.tokens[self.at + 1] == ":":
                self.label(function)
            else:
                function.body.append(self.instruction())
        self.scopes.pop()

    def declare_labels(self) -> None:
        """Branches may jump forward, so a scope's labels are collected on entry."""
        scope, depth, at = self.scopes[-1], 0, self.at
        while depth >= 0:
            token = self.tokens[at]
            depth += (token == "{") - (token == "}")
            if token == ":" and depth == 0:
                scope.names[self.tokens[at - 1]] = Symbol(self.tokens[at - 1] + scope.suffix)
            at += 1

    def label(self, function: Function) -> None:
        name = self.take() + self.scopes[-1].suffix
        self.expect(":")
        if self.accept(".branchtargets"):
            self.branch_targets[name] = Group(self.operands(";"))
        elif self.peek() in (".callprototype", ".calltargets"):
            self.skip_past(";")
        else:
            function.body.append(Label(name))

    def set_location(self, loc: re.Match[str]) -> None:
        self.at += 1
        caller = None
        if loc[4]:
            caller = self.locations.get(loc.group(4, 5, 6)) or Location(int(loc[4]), int(loc[5]))
        location = self.locations[loc.group(1, 2, 3)] = Location(int(loc[1]), int(loc[2]), caller)
        self.location = location if location.line else caller  # line 0 marks code that the compiler made up

    def instruction(self) -> Instruction:
        guard = self.operand() if self.accept("@") else None
        if not isinstance(guard, Register | Negated | None):
            raise ParseError(f"the guard {guard} is not a predicate")
        opcode, *modifiers = self.take().split(".")
        operands = self.operands(";")
        if opcode == "brx" and isinstance(table := operands[1], Symbol):
            operands = (operands[0], self.branch_targets[table.name])
        return Instruction(opcode, tuple(modifiers), operands, guard, self.location)

    def operands(self, closer: str) -> tuple[Operand, ...]:
        found = []
        while not self.accept(closer):
            found.append(self.operand())
            if self.peek() != closer:
                self.expect(",")
        return tuple(found)

    def operand(self) -> Operand:
        token = self.take()
        if token in _CLOSERS:
            return Group(self.operands(_CLOSERS[token]))
        if token == "[":
            address = Address(self.atom(self.take()), self.offset())
            if self.accept(","):
                address = replace(address, index=_flatten(self.operand()))
            self.skip_past("]")  # texture operands may carry more; their opcodes are refused later
            return address
        if token == "!" and isinstance(register := self.atom(self.take()), Register):
            return Negated(register)
        if token == "-":
            number = _number(self.take())
            if isinstance(number, FloatBits):
                return replace(number, bits=number.bits ^ 1 << number.type.bits - 1)
            return Immediate(-number.value)
        is_wrapped = token == "generic" and self.accept("(")
        operand = self.operands(")")[0] if is_wrapped else self.atom(token)
        if self.accept("|"):
            return Group((operand, self.atom(self.take())))
        return replace(operand, offset=self.offset()) if isinstance(operand, Symbol) else operand

    def offset(self) -> int:
        if self.accept("+") or self.peek() == "-":
            return -self.integer() if self.accept("-") else self.integer()
        return 0

    def integer(self) -> int:
        return int(self.take().rstrip("U"), 0)

    def atom(self, token: str) -> Operand:
        if token[0].isdigit():
            return _number(token)
        prefix = token.rstrip("0123456789")
        for scope in reversed(self.scopes):
            if token in scope.names:
                return scope.names[token]
            if prefix != token and prefix in scope.ranges:
                scope.declare(token, *scope.ranges[prefix])
                return scope.names[token]
        return Immediate(32) if token == "WARP_SZ" else Symbol(token)


def _flatten(operand: Operand) -> tuple[Operand, ...]:
    if isinstance(operand, Group):
        return tuple(leaf for item in operand.items for leaf in _flatten(item))
    return (operand,)
