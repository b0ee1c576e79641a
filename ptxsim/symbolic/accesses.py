"""Loads, stores and atomics of a symbolic run. Every address must be known."""

from __future__ import annotations

import numpy as np

from validator.ptxsim import abi
from validator.ptxsim.jit.places import WINDOWS
from validator.ptxsim.semantics import Value, atomic
from validator.ptxsim.semantics.table import with_constant
from validator.ptxsim.symbolic.cells import Cells, Offsets
from validator.ptxsim.symbolic.tape import Ids
from validator.ptxsim.symbolic.terms import Lanes, bits_of
from validator.ptxsim.symbolic.threads import GroupOperands, Paths
from validator.ptxsim.syntax import U32, U64, Address, Instruction, Operand, Symbol, Type, items, space_of


class Accesses:
    def __init__(self, cells: Cells, paths: Paths) -> None:
        self.cells, self.paths, self.terms = cells, paths, cells.terms
        self.float_atomics = False

    def run(self, instruction: Instruction, operands: GroupOperands) -> None:
        type, (first, second, *_) = instruction.types[-1], instruction.operands
        threads, paths = operands.group.threads, operands.group.paths
        if instruction.opcode in ("atom", "red"):
            self._atomic(instruction, operands)
        elif instruction.opcode == "st":
            addresses = self._addresses(instruction, first, operands)
            for place, item in enumerate(items(second)):
                self.store(addresses + place * type.bytes, threads, paths, operands.read(item, type.raw))
        else:
            addresses = self._addresses(instruction, second, operands)
            for place, item in enumerate(items(first)):
                loaded = self.load(addresses + place * type.bytes, threads, type.bytes)
                operands.write(item, loaded if type.is_float else Value(type, loaded.term))

    def convert_address(self, instruction: Instruction, operands: GroupOperands) -> None:
        address, space = operands.read(instruction.operands[1], U64), space_of(instruction)
        if space in ("shared", "local"):
            address = self.terms.resize(self.terms.resize(address, U32), U64)
            if "to" not in instruction.modifiers:
                address = with_constant(self.terms, "or", address, WINDOWS[space] << abi.ID_SHIFT)
        operands.write(instruction.operands[0], address)

    def _addresses(self, instruction: Instruction, operand: Operand, operands: GroupOperands) -> Offsets:
        assert isinstance(operand, Address)
        named_shared = isinstance(operand.base, Symbol) and operand.base.name in self.cells.layout.shared_names
        space = "shared" if named_shared else space_of(instruction)
        narrow = space in ("shared", "local")
        base = bits_of(operands.read(operand.base, U32 if narrow else U64), "an address").view(np.int64)
        addresses: Offsets = base + operand.offset
        return addresses & 0xFFFFFFFF | WINDOWS[space] << abi.ID_SHIFT if narrow else addresses

    def load(self, addresses: Offsets, threads: Offsets, size: int) -> Value:
        bits, ids = np.zeros(len(threads), np.uint64), np.zeros(len(threads), np.int32)
        for region, offsets, lanes in self.cells.locate(addresses, threads, size):
            loaded = region.load(offsets, size)
            if lanes is None:
                return loaded
            bits[lanes], ids[lanes] = loaded.term.bits, 0 if loaded.term.ids is None else loaded.term.ids
        return Value(Type("b", 8 * size), Lanes(bits, ids if ids.any() else None))

    def store(self, addresses: Offsets, threads: Offsets, paths: Ids, value: Value) -> None:
        if not paths.any():
            for region, offsets, lanes in self.cells.locate(addresses, threads, value.type.bytes):
                region.store(offsets, value if lanes is None else Value(value.type, value.term.take(lanes)))
            return
        for lanes in self._turns(addresses := np.broadcast_to(addresses, threads.shape), threads):
            old = self.load(addresses[lanes], threads[lanes], value.type.bytes)
            new = self.terms.select(self.paths.condition(paths[lanes]), Value(value.type, value.term.take(lanes)), old)
            self.store(addresses[lanes], threads[lanes], paths[:0], new)

    def _turns(self, addresses: Offsets, threads: Offsets) -> list[Ids]:
        """Sets of lanes in which no two share a cell."""
        windows = addresses >> abi.ID_SHIFT
        blocks = threads // self.cells.block_size
        blocks = self.cells.peers[blocks, 0] if self.cells.layout.is_ranked else blocks
        owners = np.where(windows == abi.SHARED_WINDOW, blocks, 0)
        owners = np.where(windows == abi.LOCAL_WINDOW, threads, owners)
        order = np.lexsort((addresses, owners)).astype(np.int32)
        starts = np.flatnonzero(np.r_[True, (np.diff(addresses[order]) != 0) | (np.diff(owners[order]) != 0)])
        turn = np.arange(len(order)) - np.repeat(starts, np.diff(np.r_[starts, len(order)]))
        return np.split(order[turn.argsort(kind="stable")], np.bincount(turn).cumsum()[:-1])

    def _atomic(self, instruction: Instruction, operands: GroupOperands) -> None:
        type, group = instruction.types[-1], operands.group
        operation = next(modifier for modifier in instruction.modifiers if modifier in atomic.OPERATIONS)
        address, *sources = instruction.operands[instruction.opcode == "atom" :]
        addresses = np.broadcast_to(self._addresses(instruction, address, operands), group.threads.shape)
        given = [operands.read(source, type).term for source in sources]
        bits, ids = np.zeros(len(addresses), np.uint64), np.zeros(len(addresses), np.int32)
        self.float_atomics |= type.is_float
        for lanes in self._turns(addresses, group.threads):
            old = self.load(addresses[lanes], group.threads[lanes], type.bytes)
            taken = [Value(type.raw, x.take(lanes)) for x in given]
            new = atomic.updated(self.terms, operation, type, old, taken, space_of(instruction))
            self.store(addresses[lanes], group.threads[lanes], group.paths[lanes], new)
            bits[lanes], ids[lanes] = old.term.bits, 0 if old.term.ids is None else old.term.ids
        if instruction.opcode == "atom":
            operands.write(instruction.operands[0], Value(type.raw, Lanes(bits, ids if ids.any() else None)))
