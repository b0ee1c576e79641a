"""Maths functions that a build has kept as calls. A term holds one by name, and its own code gives its bits."""

from __future__ import annotations

import re
import struct
from dataclasses import replace
from functools import cached_property

import numpy as np

from validator.ptxsim.launch import launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import (
    Address,
    Function,
    Group,
    Instruction,
    Label,
    Module,
    Register,
    Symbol,
    Type,
    Variable,
)

OPCODE = "named"
_WRAPPER = re.compile(r"kv_named_([a-z0-9]+)_f(32|64)")
_THREADS = 64
_DRIVER = """
.visible .entry apply_{name}(.param .u64 rows) {{
    .reg .b32 %i<3>; .reg .b64 %a<3>; .reg .b{bits} %x<3>;
    .param .b{bits} first; .param .b{bits} second; .param .b{bits} result;
    mov.u32 %i0, %ctaid.x; mov.u32 %i1, %tid.x; mad.lo.u32 %i2, %i0, {threads}, %i1;
    ld.param.u64 %a0, [rows]; mad.wide.u32 %a1, %i2, 16, %a0;
    ld.global.b{bits} %x0, [%a1]; ld.global.b{bits} %x1, [%a1+8];
    st.param.b{bits} [first], %x0; st.param.b{bits} [second], %x1;
    call.uni (result), {name}, ({arguments});
    ld.param.b{bits} %x2, [result]; st.global.b{bits} [%a1], %x2;
    ret;
}}
"""


def function_of(wrapper: str) -> str:
    """Such as `exp`; empty for any other device function."""
    return found[1] if (found := _WRAPPER.fullmatch(wrapper)) else ""


def with_named_calls(module: Module) -> Module:
    """Each such call becomes one instruction on registers."""
    return replace(module, functions={name: _rewritten(function) for name, function in module.functions.items()})


def _rewritten(function: Function) -> Function:
    calls: dict[int, Instruction] = {}
    passed: dict[str, Register] = {}
    for place, item in enumerate(function.body):
        match item:
            case Instruction("call", _, (Group(results), Symbol(name), Group(arguments))) if function_of(name):
                type = Type("f", int(name[-2:]))
                registers = [Register(x.name, type) for x in (*results, *arguments) if isinstance(x, Symbol)]
                passed |= {register.name: register for register in registers}
                calls[place] = replace(item, opcode=OPCODE, modifiers=(name,), operands=tuple(registers))
    body: list[Instruction | Label] = []
    for place, item in enumerate(function.body):
        match item:
            case Instruction("st", _, (Address(Symbol(name)), source)) if name in passed:
                item = replace(item, opcode="mov", modifiers=item.modifiers[-1:], operands=(passed[name], source))
            case Instruction("ld", _, (target, Address(Symbol(name)))) if name in passed:
                item = replace(item, opcode="mov", modifiers=item.modifiers[-1:], operands=(target, passed[name]))
        body.append(calls.get(place, item))
    variables: list[Variable] = [variable for variable in function.variables if variable.name not in passed]
    return replace(function, body=body, variables=variables)


class Library:
    def __init__(self, ptx: str, module: Module) -> None:
        self.ptx, self.module = ptx, module

    @cached_property
    def _program(self) -> Program:
        drivers = (
            _DRIVER.format(
                name=name,
                bits=name[-2:],
                threads=_THREADS,
                arguments=", ".join(("first", "second")[: len(function.parameters)]),
            )
            for name, function in self.module.functions.items()
            if function_of(name)
        )
        return Program(self.ptx + "".join(drivers), Memory())

    def call(self, name: str, *operands: Value) -> Value:
        count = max(len(operand.term) for operand in operands)
        rows = np.zeros((count + -count % _THREADS, 2), np.uint64)
        for place, operand in enumerate(operands):
            rows[:count, place] = operand.term
        allocation = self._program.memory.map(rows.reshape(-1).view(np.uint8), "operands")
        shape = Shape((len(rows) // _THREADS, 1, 1), (_THREADS, 1, 1))
        launch(self._program, f"apply_{name}", shape, struct.pack("Q", allocation.address))
        self._program.memory.discard(allocation)
        return Value(operands[0].type, rows[:count, 0].copy())
