"""Flattens a kernel's calls, so that a thread has one frame and can pause anywhere."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from validator.ptxsim.lowering import lowered
from validator.ptxsim.lowering.clusters import names_other_blocks
from validator.ptxsim.syntax import (
    PRED,
    Address,
    Function,
    Group,
    Instruction,
    Label,
    Location,
    Module,
    Negated,
    Operand,
    Register,
    Symbol,
    Variable,
    negated,
    refusal,
)

MAX_RECURSION = 24
MAX_INSTRUCTIONS = 100_000  # past this, recursion stops unrolling; compiling more takes minutes
MOST_RANKED_ARRAYS = 13  # static ones; an address has four bits for them, the dynamic one and tensor memory
_FIRST_WITH_CLUSTERS = 90


@dataclass
class FlatKernel:
    body: list[Instruction | Label] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)  # those declared inside functions
    names_other_blocks: bool = False  # of its cluster
    is_ranked: bool = False  # its shared addresses can: see jit/layout.py
    has_tensor_memory: bool = False

    def shared_arrays(self, module: Module) -> list[Variable]:
        """Those that it uses."""
        operands = (operand for item in self.body if isinstance(item, Instruction) for operand in item.operands)
        bases = (operand.base if isinstance(operand, Address) else operand for operand in operands)
        used = {base.name for base in bases if isinstance(base, Symbol)}
        declared = (*module.variables.values(), *self.variables.values())
        return [variable for variable in declared if variable.space == "shared" and variable.name in used]


def flatten(module: Module, kernel: Function) -> FlatKernel:
    inliner = _Inliner(module)
    inliner.expand(kernel, {}, None, ())
    flat = inliner.flat
    arrays, code = flat.shared_arrays(module), [item for item in flat.body if isinstance(item, Instruction)]
    flat.has_tensor_memory = any(instruction.opcode == "tcgen05" for instruction in code)
    flat.names_other_blocks = module.target >= _FIRST_WITH_CLUSTERS and any(map(names_other_blocks, code))
    flat.is_ranked = flat.names_other_blocks and sum(array.size > 0 for array in arrays) <= MOST_RANKED_ARRAYS
    flat.body = lowered(flat.body, [array.name for array in arrays], is_ranked=flat.is_ranked)
    return flat


def _called_from(location: Location | None, caller: Location | None) -> Location | None:
    return location._replace(caller=_called_from(location.caller, caller)) if location else caller


class _Inliner:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.flat = FlatKernel()
        self.copies = 0

    def fresh(self) -> str:
        self.copies += 1
        return f"#{self.copies}"

    def expand(
        self, function: Function, bound: dict[str, Operand], caller: Location | None, stack: tuple[str, ...]
    ) -> None:
        suffix = self.fresh() if stack else ""
        names = dict(bound)
        for variable in function.variables:
            name = variable.name if variable.space == "shared" else variable.name + suffix
            names[variable.name] = Symbol(name)
            self.flat.variables[name] = replace(variable, name=name)
        names |= {item.name: Symbol(item.name + suffix) for item in function.body if isinstance(item, Label)}
        end = Symbol(f"return{suffix}")
        for item in function.body:
            if isinstance(item, Label):
                self.flat.body.append(Label(item.name + suffix))
                continue
            if stack:
                guard = item.guard and _rename(item.guard, names, suffix)
                assert isinstance(guard, Register | Negated | None)
                operands = tuple(_rename(operand, names, suffix) for operand in item.operands)
                item = replace(item, operands=operands, guard=guard, location=_called_from(item.location, caller))
            if item.opcode == "ret":
                self.flat.body.append(Instruction("bra", (), (end,), item.guard, item.location))
            elif item.opcode == "call":
                self.call(item, (*stack, function.name))
            else:
                self.flat.body.append(item)
        self.flat.body.append(Label(end.name))

    def call(self, call: Instruction, stack: tuple[str, ...]) -> None:
        operands = list(call.operands)
        results = first.items if isinstance(first := operands[0], Group) and operands.pop(0) else ()
        target = operands[0]
        arguments = operands[1].items if len(operands) > 1 and isinstance(operands[1], Group) else ()
        done = Symbol("called" + self.fresh())
        if call.guard:
            self.flat.body.append(Instruction("bra", (), (done,), negated(call.guard), call.location))
            call = replace(call, guard=None)
        if isinstance(target, Symbol):
            self.direct(target.name, results, arguments, call, stack)
        else:
            self.indirect(target, results, arguments, call, stack, done)
        self.flat.body.append(Label(done.name))

    def direct(
        self,
        name: str,
        results: tuple[Operand, ...],
        arguments: tuple[Operand, ...],
        call: Instruction,
        stack: tuple[str, ...],
    ) -> None:
        callee, body = self.module.functions.get(name), self.flat.body
        if name == "__assertfail":
            body.append(Instruction("assert", location=call.location))
        elif name == "vprintf":
            pass  # a kernel's printing is no part of its result
        elif callee is None:
            body.append(refusal(f"a call to the device function {name}", call))
        elif name in stack and (stack.count(name) >= MAX_RECURSION or len(body) > MAX_INSTRUCTIONS // 10):
            body.append(refusal(f"recursion deeper than {stack.count(name)} calls", call))
        elif len(body) > MAX_INSTRUCTIONS:
            body.append(refusal(f"more than {MAX_INSTRUCTIONS} instructions after inlining", call))
        else:
            bound = {formal.name: actual for formal, actual in zip(callee.results, results, strict=False)}
            for formal, actual in zip(callee.parameters, arguments, strict=False):
                if isinstance(formal, Register):  # passed by value, so the callee gets a copy
                    bound[formal.name] = copy = Register(formal.name + self.fresh(), formal.type)
                    body.append(Instruction("mov", (f"b{formal.type.raw.bits}",), (copy, actual)))
                else:
                    bound[formal.name] = actual
            self.expand(callee, bound, call.location, stack)

    def indirect(
        self,
        pointer: Operand,
        results: tuple[Operand, ...],
        arguments: tuple[Operand, ...],
        call: Instruction,
        stack: tuple[str, ...],
        done: Symbol,
    ) -> None:
        for callee in self.module.functions.values():
            signature = (len(callee.parameters), len(callee.results))
            if callee.is_kernel or callee.name in stack or signature != (len(arguments), len(results)):
                continue
            other, differs = Symbol("other" + self.fresh()), Register("differs" + self.fresh(), PRED)
            self.flat.body.append(Instruction("setp", ("ne", "u64"), (differs, pointer, Symbol(callee.name))))
            self.flat.body.append(Instruction("bra", (), (other,), differs))
            self.direct(callee.name, results, arguments, call, stack)
            self.flat.body += [Instruction("bra", (), (done,)), Label(other.name)]
        self.flat.body.append(refusal("a call through a pointer to an unknown function", call))


def _rename(operand: Operand, names: dict[str, Operand], suffix: str) -> Operand:
    if isinstance(operand, Register):
        return names.get(operand.name) or Register(operand.name + suffix, operand.type)
    if isinstance(operand, Symbol):
        renamed = names.get(operand.name, operand)
        return replace(renamed, offset=operand.offset) if isinstance(renamed, Symbol) else renamed
    if isinstance(operand, Address):
        index = tuple(_rename(item, names, suffix) for item in operand.index)
        return Address(_rename(operand.base, names, suffix), operand.offset, index)
    if isinstance(operand, Group):
        return Group(tuple(_rename(item, names, suffix) for item in operand.items))
    if isinstance(operand, Negated):
        register = _rename(operand.register, names, suffix)
        assert isinstance(register, Register)
        return Negated(register)
    return operand
