"""Rewrites a kernel so that its own arithmetic runs in higher precision.

Each value keeps its register or place, and gets a residual of the same width in a twin of that. Arithmetic joins the
two as a double and splits its result. Whatever only moves bits is done to the twins too. Anything else drops the
residual, which is one rounding, and `split` makes such roundings show.
"""

from __future__ import annotations

import struct
from collections import Counter
from dataclasses import replace

from validator.ptxsim.flow import written
from validator.ptxsim.lowering.code import Code, dotted
from validator.ptxsim.semantics.residuals import FORMATS
from validator.ptxsim.syntax import (
    F32,
    PRED,
    FloatBits,
    Group,
    Immediate,
    Instruction,
    Label,
    Operand,
    Register,
    items,
    registers_in,
    space_of,
)

RESIDUAL = "residual"  # marks an access to the twin memory
UNPAUSED = "unpaused"  # marks a part of an atomic, before which no other thread may run
_ARITHMETIC = frozenset(
    "add sub mul fma mad div rcp sqrt rsqrt ex2 lg2 sin cos tanh neg abs min max copysign".split()  # noqa: SIM905
)
_KEPT = ("sat", "relu", "NaN", "abs", "xorsign", "rni", "rzi", "rmi", "rpi")
_DIRECTED = frozenset(("rz", "rm", "rp"))
_ORDERINGS = frozenset(("lt", "le", "gt", "ge", "ltu", "leu", "gtu", "geu"))
_MOVES = {"mov": 1, "selp": 2, "shfl": 1, "exchange": 1, "prmt": 2, "or": 2}  # how many sources are data
_HALF_MASKS = (0xFFFF, 0xFFFF0000, -0x10000)
_FORMAT_NAMES = (*FORMATS, "f16x2", "bf16x2")
_ZERO = Immediate(0)


def widened(body: list[Instruction | Label]) -> list[Instruction | Label]:
    rewriter = _Rewriter([item for item in body if isinstance(item, Instruction)])
    result: list[Instruction | Label] = []
    for place, item in enumerate(body):
        result += rewriter.rewritten(item, f"'{place}") if isinstance(item, Instruction) else [item]
    return result


def _moved_sources(instruction: Instruction) -> int:
    """How many of its first sources it only moves; 0 if it computes."""
    opcode, last = instruction.opcode, instruction.operands[-1] if instruction.operands else None
    constant = last.value if isinstance(last, Immediate) else None
    if "pred" in instruction.modifiers:
        return 0
    if opcode == "cvt":
        return int(all(modifier[0] == "u" for modifier in instruction.modifiers))
    if opcode in ("shl", "shr"):
        return int(constant in (16, 32))
    return int(constant in _HALF_MASKS) if opcode == "and" else _MOVES.get(opcode, 0)


def _is_magic(operand: Operand) -> bool:
    """Adding such a number rounds to an integer, on purpose."""
    if not isinstance(operand, FloatBits) or operand.type != F32:
        return False
    return bool(2**22 <= abs(struct.unpack("<f", operand.bits.to_bytes(4, "little"))[0]) < 2**25)


class _Rewriter:
    def __init__(self, code: list[Instruction]) -> None:
        writes = Counter(register for instruction in code for register in written(instruction))
        moves = (i for i in code if i.opcode == "mov" and _is_magic(i.operands[1]))
        self._magic = {register for move in moves for register in written(move) if writes[register] == 1}
        # The registers that may hold a residual.
        self._carriers = {r for i in code if self._is_widened(i) or i.opcode in ("ld", "ldu") for r in written(i)}
        pending = [instruction for instruction in code if _moved_sources(instruction)]
        while reached := [move for move in pending if self._carries(move)]:
            self._carriers.update(register for move in reached for register in written(move))
            pending = [move for move in pending if not self._carriers.issuperset(written(move))]
        self._carriers = {register for register in self._carriers if register.type != PRED}

    def _carries(self, move: Instruction) -> bool:
        sources = move.operands[1 : 1 + _moved_sources(move)]
        return any(register in self._carriers for source in sources for register in registers_in(source))

    def _is_widened(self, instruction: Instruction) -> bool:
        opcode, modifiers = instruction.opcode, instruction.modifiers
        if not any(name in _FORMAT_NAMES for name in modifiers) or _DIRECTED.intersection(modifiers):
            return False
        if opcode == "cvt":
            return len(instruction.types) == 2 and "satfinite" not in modifiers
        if opcode == "setp":
            return modifiers[-1] in FORMATS and bool(_ORDERINGS.intersection(modifiers))
        if opcode in ("atom", "red"):
            return "add" in modifiers
        if opcode == "mma":
            return modifiers[-1] == modifiers[-4]
        addends = instruction.operands[-1:] if opcode in ("fma", "mad") else instruction.operands[1:]
        if opcode in ("add", "sub", "fma", "mad") and any(_is_magic(x) or x in self._magic for x in addends):
            return False
        return opcode in _ARITHMETIC

    def _twin(self, operand: Operand) -> Operand:
        if isinstance(operand, Group):
            return Group(tuple(map(self._twin, operand.items)))
        if isinstance(operand, Register) and operand in self._carriers:
            return Register(operand.name + "'", operand.type)
        return _ZERO

    def _twin_target(self, code: Code, operand: Operand) -> Operand:
        if isinstance(operand, Group):
            return Group(tuple(self._twin_target(code, item) for item in operand.items))
        if isinstance(operand, Register) and operand not in self._carriers:
            return code.register(operand.type.raw.bits)
        return self._twin(operand) if isinstance(operand, Register) else operand

    def rewritten(self, instruction: Instruction, suffix: str) -> list[Instruction | Label]:
        code = Code(instruction, suffix, ())
        if self._is_widened(instruction):
            rules = {"cvt": self._convert, "setp": self._compare, "mma": self._product}
            rules |= {"atom": self._atomic, "red": self._atomic}
            with code.when(instruction.guard):
                rules.get(instruction.opcode, self._arithmetic)(code, replace(instruction, guard=None))
            return code.body
        # The twin goes first, since the instruction may overwrite its own address or guard.
        return [*self._twins_of(code, instruction), instruction]

    def _twins_of(self, code: Code, instruction: Instruction) -> list[Instruction]:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode in ("ld", "ldu", "st"):
            marked = replace(instruction, modifiers=(RESIDUAL, *instruction.modifiers))
            if opcode == "st":
                return [replace(marked, operands=(operands[0], self._twin(operands[1])))]
            return [replace(marked, operands=(self._twin_target(code, operands[0]), operands[1]))]
        if (count := _moved_sources(instruction)) and self._carries(instruction):
            sources = (*map(self._twin, operands[1 : 1 + count]), *operands[1 + count :])
            return [replace(instruction, operands=(self._twin_target(code, operands[0]), *sources))]
        return [
            Instruction("mov", (f"b{register.type.raw.bits}",), (self._twin(register), _ZERO), instruction.guard)
            for register in written(instruction)
            if register in self._carriers
        ]

    def _joined(self, code: Code, operand: Operand, format: str, twin: Operand | None = None) -> list[Operand]:
        """A double for each of its lanes."""
        if format not in _FORMAT_NAMES:
            return [operand if format == "f64" else code.let(f"cvt.rn.f64.{format}", operand)]
        twin = twin or self._twin(operand)
        if format in FORMATS:
            return [code.let(f"join.f64.{format}", operand, twin)]
        values, residuals = ([code.register(16), code.register(16)] for _ in range(2))
        code.do("mov.b32", values, operand)
        code.do("mov.b32", residuals, twin)
        return [code.let(f"join.f64.{format[:-2]}", *lane) for lane in zip(values, residuals, strict=True)]

    def _split(self, code: Code, doubles: list[Register], format: str, value: Operand, twin: Operand) -> None:
        if format in FORMATS:
            code.do(f"split.{format}.f64", [value, twin], doubles[0])
            return
        lanes = [[code.register(16), code.register(16)] for _ in doubles]
        for lane, double in zip(lanes, doubles, strict=True):
            code.do(f"split.{format[:-2]}.f64", lane, double)
        for part, target in enumerate((value, twin)):
            code.do("mov.b32", target, [lane[part] for lane in lanes])

    def _arithmetic(self, code: Code, instruction: Instruction) -> None:
        target, *sources = instruction.operands
        format = next(name for name in instruction.modifiers if name in _FORMAT_NAMES)
        name = ".".join([instruction.opcode, *(m for m in instruction.modifiers if m in _KEPT), "f64"])
        lanes = zip(*(self._joined(code, source, format) for source in sources), strict=True)
        self._split(code, [code.let(name, *lane) for lane in lanes], format, target, self._twin_target(code, target))

    def _convert(self, code: Code, instruction: Instruction) -> None:
        target, *sources = instruction.operands
        to, given = (name for name in instruction.modifiers if name[-1].isdigit())
        kept = [modifier for modifier in instruction.modifiers if modifier in _KEPT]
        doubles = [double for source in sources[::-1] for double in self._joined(code, source, given)]
        if to in _FORMAT_NAMES:
            results = [code.let(".".join(["cvt", *kept, "f64.f64"]), double) for double in doubles]
            self._split(code, results, to, target, self._twin_target(code, target))
        else:
            code.body += self._twins_of(code, instruction)
            code.do(".".join(["cvt", *kept, to, "f64"]), target, doubles[0])

    def _compare(self, code: Code, instruction: Instruction) -> None:
        target, first, second, *rest = instruction.operands
        *modifiers, format = (modifier for modifier in instruction.modifiers if modifier != "ftz")
        doubles = [self._joined(code, source, format)[0] for source in (first, second)]
        code.do(".".join(["setp", *modifiers, "f64"]), target, *doubles, *rest)

    def _product(self, code: Code, instruction: Instruction) -> None:
        """The tensor core multiplies as it is, and the running sum is widened."""
        targets, a, b, addends, *scales = instruction.operands
        format = "f32" if instruction.modifiers[-1] == "f32" else "f16x2"
        products = [code.register(32) for _ in items(targets)]
        code.do(instruction.name, products, a, b, [0] * len(products), *scales)
        for target, product, addend in zip(items(targets), products, items(addends), strict=True):
            self._arithmetic(code, Instruction("add", (format,), (target, product, addend)))

    def _atomic(self, code: Code, instruction: Instruction) -> None:
        *target, address, addend = instruction.operands
        format = next(name for name in instruction.modifiers if name in _FORMAT_NAMES)
        bits = instruction.types[-1].raw.bits
        access = f"{dotted(space_of(instruction))}.b{bits}"
        old, old_twin, new, new_twin = (code.register(bits) for _ in range(4))
        code.do(f"ld{access}", old, address)
        code.do(f"ld.{RESIDUAL}{access}", old_twin, address)
        lanes = zip(self._joined(code, old, format, old_twin), self._joined(code, addend, format), strict=True)
        self._split(code, [code.let("add.f64", *lane) for lane in lanes], format, new, new_twin)
        code.do(f"st.{UNPAUSED}{access}", address, new)
        code.do(f"st.{RESIDUAL}{access}", address, new_twin)
        for register in target:
            code.do(f"mov.b{bits}", self._twin_target(code, register), old_twin)
            code.do(f"mov.b{bits}", register, old)
