"""Follows one arbitrary thread through a kernel, and lists what must hold for its accesses to be in bounds.

A loop is walked for one arbitrary trip. Each duty may assume the earlier ones, since only the first breach matters.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import z3

from validator.equivalence.bounds.unbounded import Term, Unbounded, as_bool, not_followed
from validator.ptxsim import abi, semantics
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.flow import Block, Flow, read, written
from validator.ptxsim.jit import access
from validator.ptxsim.program import Kernel
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands, storage
from validator.ptxsim.symbolic.run import only_branches_guarded
from validator.ptxsim.syntax import (
    PRED,
    U32,
    U64,
    Address,
    Instruction,
    Operand,
    Register,
    Symbol,
    Type,
    access_size,
    registers_in,
    space_of,
)

LOCAL = abi.LOCAL_WINDOW << abi.ID_SHIFT | abi.LOCAL_START
_MOST_STEPS = 6000
Path = tuple[Any, ...]  # what holds on the way here


class NotFollowed(Exception):
    def __init__(self, reason: str, instruction: Instruction | None = None) -> None:
        super().__init__(reason)
        self.location = instruction.location if instruction else None


@dataclass(frozen=True)
class Duty:
    path: Path
    holds: Any
    what: Literal["access", "overflow"]
    instruction: Instruction


@dataclass(frozen=True)
class Launch:
    """In terms of the sizes."""

    coordinates: Mapping[str, list[Any]]  # tid, ntid, ctaid and nctaid
    parameter: Callable[[int, int], Term | None]  # by offset and width
    extent: Callable[[int], Any]  # the bytes of the region that starts at an address


@dataclass
class _State:
    path: Path
    registers: dict[Register, Term]


class _Operands(Operands):
    def __init__(self, domain: Unbounded, kernel: Kernel, launch: Launch, state: _State) -> None:
        super().__init__(domain, kernel.layout.addresses, kernel.layout.target)
        self.launch, self.registers = launch, state.registers

    def read(self, operand: Operand, type: Type) -> Value:
        value = super().read(operand, type)
        if isinstance(operand, Symbol) and operand.name in self.addresses:
            start = self.addresses[operand.name]
            is_local = start >> abi.ID_SHIFT == abi.LOCAL_WINDOW
            return Value(type, value.term._replace(region=LOCAL if is_local else start))
        return value

    def load(self, register: Register) -> Value:
        if register not in self.registers:
            not_followed()
        return Value(storage(register), self.registers[register])

    def store(self, register: Register, value: Value) -> None:
        self.registers[register] = value.term

    def coordinate(self, name: str, axis: int) -> Value:
        if name not in self.launch.coordinates:
            raise Unsupported("a cluster's size")
        term = self.launch.coordinates[name][axis]
        return self.domain.constant(U32, term.as_long()) if z3.is_int_value(term) else Value(U32, Term(term))

    def state(self, name: str) -> Value | None:
        (x, y, z), (width, height, _) = (self.launch.coordinates[name] for name in ("tid", "ntid"))
        return Value(U32, Term(x + width * (y + height * z))) if name == "thread" else None


def _address_of(instruction: Instruction) -> Address | None:
    addresses = (operand for operand in instruction.operands if isinstance(operand, Address))
    return next(addresses, None)


def _steering(flow: Flow) -> set[Register]:
    """The registers that reach an address or a branch without passing through memory or a float."""
    code = [instruction for block in flow.blocks for instruction in block.instructions]
    found = {register for i in code for part in (_address_of(i), i.guard) for register in registers_in(part)}
    integer = [i for i in code if not _address_of(i) and not any(type.is_float for type in i.types)]
    while more := {r for i in reversed(integer) if not found.isdisjoint(written(i)) for r in read(i)} - found:
        found |= more
    return found


def _mentions(expression: Any, names: list[Any]) -> bool:
    if isinstance(expression, int) or not names:
        return False
    blanks = [(name, z3.BoolVal(True) if z3.is_bool(name) else z3.IntVal(0)) for name in names]
    return not z3.substitute(expression, *blanks).eq(expression)


class Walk:
    def __init__(self, kernel: Kernel, launch: Launch, domain: Unbounded) -> None:
        self.kernel, self.launch, self.domain = kernel, launch, domain
        self.flow = Flow(only_branches_guarded(kernel.flat.body))
        self.steering = _steering(self.flow)
        self.latches = {block.loop[0]: block for block in self.flow.blocks if block.loop}
        self.duties: list[Duty] = []
        self._steps = 0
        self._through(self.flow.blocks, {self.flow.blocks[0]: [_State((), {})]})

    def _through(self, blocks: list[Block], waiting: dict[Block, list[_State]], head: Block | None = None) -> None:
        """Leaves in `waiting` whatever goes on outside these blocks."""
        for block in blocks:
            if block not in waiting:
                continue
            state = self._merged(waiting.pop(block))
            if block in self.latches and block is not head:
                self._loop(self.latches[block], state, waiting)
                continue
            for instruction in block.instructions:
                self._execute(instruction, state)
            for successor, path in self._exits(block, state):
                waiting.setdefault(successor, []).append(_State(path, dict(state.registers)))

    def _exits(self, block: Block, state: _State) -> Iterator[tuple[Block, Path]]:
        if len(block.successors) < 2:
            yield from ((successor, state.path) for successor in block.successors)
            return
        branch = block.instructions[-1]
        if branch.opcode == "brx" or not branch.guard:
            raise NotFollowed("it has a jump table", branch)
        try:
            test = _Operands(self.domain, self.kernel, self.launch, state).read(branch.guard, PRED).term
        except Unsupported:
            test = Term(self.domain.fresh(flag=True))
        if any(
            (block in latch.loop) != (to in latch.loop) for latch in self.latches.values() for to in block.successors
        ):
            self._unwrapped(test, state, branch)
        elif test.needs:  # a test on a wrapped number, such as a hash, may go either way
            exact = z3.And([self.domain.needs[n] for n in sorted(test.needs)])
            test = Term(z3.If(exact, as_bool(test), self.domain.fresh(flag=True)))
        for successor, holds in zip(block.successors, (as_bool(test), z3.Not(as_bool(test))), strict=True):
            if not z3.is_false(holds := z3.simplify(holds)):
                yield successor, (*state.path, holds)

    def _unwrapped(self, term: Term, state: _State, instruction: Instruction) -> None:
        assumed = {condition.get_id() for condition in state.path}
        needs = [need for n in sorted(term.needs) if (need := self.domain.needs[n]).get_id() not in assumed]
        if needs:
            self.duties.append(Duty(state.path, z3.And(needs), "overflow", instruction))
            state.path += tuple(needs)

    def _merged(self, states: list[_State]) -> _State:
        *others, whole = states
        for other in reversed(others):
            shared = next(
                (n for n, (a, b) in enumerate(zip(other.path, whole.path, strict=False)) if not a.eq(b)),
                min(len(other.path), len(whole.path)),
            )
            first, second = (z3.And(state.path[shared:]) for state in (other, whole))
            registers = {}
            for register, term in whole.registers.items():
                if (theirs := other.registers.get(register)) is term:
                    registers[register] = term
                elif theirs is not None:
                    arms = (Value(storage(register), arm) for arm in (theirs, term))
                    registers[register] = self.domain.select(Value(PRED, Term(first)), *arms).term
            whole = _State((*whole.path[:shared], z3.Or(first, second)), registers)
        return whole

    def _execute(self, instruction: Instruction, state: _State) -> None:
        address, targets = _address_of(instruction), written(instruction)
        if address is None and self.steering.isdisjoint(targets):
            return
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise NotFollowed("its index arithmetic is too long")
        operands, old = _Operands(self.domain, self.kernel, self.launch, state), dict(state.registers)
        try:
            if address is not None:
                self._access(instruction, address, operands, state)
            elif instruction.opcode == "cvta":
                operands.write(instruction.operands[0], operands.read(instruction.operands[1], instruction.types[-1]))
            elif instruction.opcode in ("div", "rem"):  # a divisor must be positive, so the table's guards can go
                sources = (operands.read(source, instruction.types[-1]) for source in instruction.operands[1:])
                operands.write(instruction.operands[0], self.domain.integer(instruction.opcode, *sources))
            else:
                semantics.execute(instruction, self.domain, operands)
        except Unsupported:
            for register in targets:
                if state.registers.get(register) is old.get(register):
                    state.registers.pop(register, None)

    def _access(self, instruction: Instruction, address: Address, operands: _Operands, state: _State) -> None:
        if instruction.opcode not in access.OPCODES:
            if instruction.opcode == "prefetchu":
                return
            raise NotFollowed(f"it uses {instruction.opcode}", instruction)
        type, parameters, space = instruction.types[-1], self.kernel.layout.parameters, space_of(instruction)
        if space == "param" and isinstance(address.base, Symbol):
            for lane, target in enumerate(written(instruction)):
                state.registers.pop(target, None)
                if target in self.steering and address.base.name in parameters and not type.is_float:
                    offset = parameters[address.base.name] + address.offset + lane * type.bytes
                    if term := self.launch.parameter(offset, type.bytes):
                        operands.write(target, Value(type, term))
            return
        narrow = isinstance(address.base, Register) and address.base.type.bits < 64
        try:
            base = operands.read(address.base, U32 if narrow else U64).term
        except Unsupported:
            reason = "an address depends on data, or on a sequence or a launch argument that no formula fits"
            raise NotFollowed(reason, instruction) from None
        extent = None if base.region is None else self.launch.extent(base.region)
        if extent is None:
            raise NotFollowed("no formula fits the size of the memory that it accesses", instruction)
        self._unwrapped(base, state, instruction)
        offset = base.expression + address.offset - base.region
        inside = z3.And(offset >= 0, offset + access_size(instruction) <= extent)
        self.duties.append(Duty(state.path, inside, "access", instruction))
        raise Unsupported("what it loads is not followed")

    def _trip(self, latch: Block, state: _State) -> dict[Block, list[_State]]:
        waiting = {latch.loop[0]: [state]}
        self._through(latch.loop, waiting, latch.loop[0])
        return waiting

    def _loop(self, latch: Block, entry: _State, waiting: dict[Block, list[_State]]) -> None:
        domain = self.domain
        changed = {r for block in latch.loop for i in block.instructions for r in written(i)}
        carried = {r: t for r, t in entry.registers.items() if r in changed and r.type != PRED}
        constant = {r: t for r, t in entry.registers.items() if r not in changed}
        # A first trip, from unknown values, shows how each register steps and when the loop goes on.
        marks = len(self.duties), len(domain.facts), len(domain.names)
        before = {r: Term(domain.fresh(), region=t.region) for r, t in carried.items()}
        again = self._trip(latch, _State((), constant | before)).get(latch)
        after = self._merged(again) if again else _State((z3.BoolVal(False),), dict(before))
        del self.duties[marks[0] :], domain.facts[marks[1] :]
        domain.quotients.clear()
        own, trips = domain.names[marks[2] :], domain.fresh()
        steps: dict[Register, Any] = {}
        registers, path = dict(constant), [trips >= 0]
        for register, start in carried.items():
            old, new = before[register].expression, after.registers.get(register)
            if new is None or new.region != start.region:
                continue
            step = z3.simplify(new.expression - old, som=True)
            if not _mentions(step, own) and not any(_mentions(domain.needs[n], own) for n in new.needs):
                now = start.expression + domain.times(trips, step)
                steps[register] = step
                registers[register] = Term(now, start.needs | new.needs, start.region)
            elif _only_shrinks(old, new.expression, own):
                size = domain.sized(Value(Type("s", register.type.bits), start))
                registers[register] = Term(now := domain.fresh(), size.needs | domain.need(size.expression >= 0))
                path.append(z3.Implies(size.expression >= 0, z3.And(now >= 0, now <= size.expression)))

        def went_on(at: Callable[[Register, Any], Any]) -> list[Any]:
            values = [(before[register].expression, at(register, step)) for register, step in steps.items()]
            return [then for holds in after.path if not _mentions(then := z3.substitute(holds, *values), own)]

        def on_trip(trip: Any) -> list[Any]:
            return went_on(lambda register, step: carried[register].expression + trip * step)

        path.append(
            z3.Implies(trips > 0, z3.And(went_on(lambda register, step: registers[register].expression - step)))
        )
        for last in _last_trips(on_trip(trips), trips):
            path.append(z3.Implies(z3.And(last >= 0, last < trips), z3.And(on_trip(last))))
        for block, states in self._trip(latch, _State((*entry.path, *path), registers)).items():
            if block is not latch:
                waiting.setdefault(block, []).extend(states)


def _only_shrinks(old: Any, new: Any, own: list[Any]) -> bool:
    """As the stride of a tree reduction does."""
    if _mentions(new, [name for name in own if not name.eq(old)]):
        return False
    solver = z3.Solver()
    solver.set(rlimit=20_000)
    solver.add(old >= 0, z3.Or(new < 0, new > old))
    return bool(solver.check() == z3.unsat)


def _last_trips(conditions: list[Any], trips: Any) -> Iterator[Any]:
    """A loop that runs while two counters differ ends on the trip where they meet."""
    for condition in conditions:
        if z3.is_not(condition) and z3.is_eq(equal := condition.arg(0)) and z3.is_int(equal.arg(0)):
            first, second = (z3.substitute(equal.arg(0) - equal.arg(1), (trips, z3.IntVal(n))) for n in (0, 1))
            if z3.is_int_value(step := z3.simplify(first - second, som=True)) and step.as_long():
                yield first / step
