"""`unit` on terms, by the rules of native/units.cpp. Each operation is done, and signals, as soon as it is issued."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from validator.ptxsim import abi, runtime
from validator.ptxsim.lowering import tensor_maps, tensor_memory, units
from validator.ptxsim.lowering.barriers import PHASE_AT
from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic.accesses import Accesses
from validator.ptxsim.symbolic.cells import Offsets, Region
from validator.ptxsim.symbolic.tape import Undecidable
from validator.ptxsim.symbolic.tensor_products import multiply
from validator.ptxsim.symbolic.terms import bits_of, known
from validator.ptxsim.symbolic.threads import GroupOperands
from validator.ptxsim.symbolic.waits import Waits
from validator.ptxsim.syntax import PRED, U64, Address, Instruction, Operand, Register

_CHUNK = 16  # bytes
_MOST_PIECES = 1 << 14


@dataclass
class _Mbarrier:
    pending: int
    expected: int
    bytes: int = 0
    phase: int = 0


def _argument(operands: GroupOperands, operand: Operand) -> Offsets:
    base, offset = (operand.base, operand.offset) if isinstance(operand, Address) else (operand, 0)
    value = operands.read(base, base.type.raw if isinstance(base, Register) else U64)
    return bits_of(value, "an operand of asynchronous work").view(np.int64) + offset


class Units:
    """Each operation is a method, which takes the thread and then the arguments."""

    def __init__(self, accesses: Accesses, waits: Waits) -> None:
        self._accesses, self._cells, self._waits = accesses, accesses.cells, waits
        self._barriers: dict[tuple[int, int], _Mbarrier] = {}
        self._arrivals = np.zeros(waits.exited.size, np.int32)  # at the cluster's barrier
        self._columns: dict[int, set[int]] = defaultdict(set)  # of tensor memory, by block

    def run(self, instruction: Instruction, operands: GroupOperands) -> None:
        group, name, (target, *given) = operands.group, instruction.modifiers[0], instruction.operands
        if group.paths.any():
            raise Undecidable("data decides which threads start asynchronous work, or wait for it")
        if name in ("bulk_commit", "bulk_wait"):
            return
        if units.REDUCES in instruction.modifiers or not hasattr(self, name):
            raise Undecidable(f"the asynchronous operation {' '.join(instruction.modifiers)} has no symbolic form")
        rows = np.stack(np.broadcast_arrays(group.threads, *(_argument(operands, x) for x in given)), axis=1)
        results = np.array([getattr(self, name)(*row) or 0 for row in rows.tolist()], np.uint64)
        if name in units.TESTS:
            self._waits.has_failed_a_test[group.threads] = results == 0
        if name not in units.TESTS or results.any():
            self._waits.idle_rounds = 0
        operands.write(target, known(Value(PRED if name in units.TESTS else U64, results)))

    def _key(self, thread: int, address: int) -> tuple[int, int]:
        block = thread // self._cells.block_size
        return int(self._cells.peers[block, 0]) if self._cells.layout.is_ranked else block, address

    def _barrier(self, thread: int, address: int) -> _Mbarrier:
        if (barrier := self._barriers.get(self._key(thread, address))) is None:
            raise Undecidable("it uses an mbarrier that has not been set up")
        return barrier

    def barrier_init(self, thread: int, address: int, count: int) -> None:
        self._barriers[self._key(thread, address)] = _Mbarrier(count, count)

    def barrier_arrive(self, thread: int, address: int, arrivals: int, size: int, drops: int = 0) -> int:
        barrier = self._barrier(thread, address)
        before = barrier.phase << PHASE_AT | barrier.pending
        barrier.expected -= arrivals * drops
        barrier.pending -= arrivals
        barrier.bytes = (barrier.bytes + size) % 2**32
        if not barrier.pending and not barrier.bytes:
            barrier.pending, barrier.phase = barrier.expected, barrier.phase ^ 1
        return before

    def barrier_test(self, thread: int, address: int, parity: int) -> bool:
        return self._barrier(thread, address).phase != parity & 1

    def cluster_arrive(self, thread: int) -> None:
        self._arrivals[thread] += 1

    def cluster_test(self, thread: int) -> bool:
        size = self._cells.block_size
        blocks = self._cells.peers[thread // size]
        has_come = self._arrivals.reshape(-1, size)[blocks] >= self._arrivals[thread]
        return bool((has_come | self._waits.exited.reshape(-1, size)[blocks]).all())

    def _ranks(self, address: int, blocks: int) -> list[int]:
        """Those of a multicast, or else the one that the address names."""
        named = address >> abi.SHARED_ID_SHIFT & abi.LARGEST_CLUSTER - 1
        return [rank for rank in range(abi.LARGEST_CLUSTER) if blocks >> rank & 1] or [named]

    def _bytes(self, thread: int, addresses: Offsets) -> tuple[Region, Offsets]:
        (region, offsets, _), *others = self._cells.locate(addresses, np.full(addresses.size, thread), 1)
        if others:
            raise Undecidable("a bulk copy leaves its array")
        return region, offsets

    def _move(self, thread: int, targets: Offsets, sources: Offsets | None) -> None:
        """Without sources it writes zeros."""
        if not targets.size:
            return
        region, offsets = self._bytes(thread, targets)
        region.written = True
        if sources is None:
            region.data[offsets] = region.ids[offsets] = 0
        else:
            source, places = self._bytes(thread, sources)
            region.data[offsets], region.ids[offsets] = source.data[places], source.ids[places]

    def cancel_cluster(self, thread: int, answer: int, barrier: int, tells_all: int) -> None:
        """Every cluster has started, so there is none to take over."""
        for rank in self._ranks(answer, tells_all * ((1 << self._cells.shape.cluster_size) - 1)):
            self._move(thread, self._cells.in_block(answer, rank) + np.arange(_CHUNK), None)
            self.barrier_arrive(thread, self._cells.in_block(barrier, rank), 0, -_CHUNK)

    def bulk_copy(self, thread: int, target: int, source: int, size: int, barrier: int, blocks: int, *_: int) -> None:
        if not barrier:
            self._move(thread, target + np.arange(size), source + np.arange(size))
        for rank in self._ranks(target, blocks) if barrier else ():
            self._move(thread, self._cells.in_block(target, rank) + np.arange(size), source + np.arange(size))
            self.barrier_arrive(thread, self._cells.in_block(barrier, rank) if blocks else barrier, 0, -size)

    def _pieces(self, thread: int, tile: int, map_at: int, gathers: int, axes: int, *coordinates: int) -> Offsets:
        """For each chunk: its address in the tensor and in shared memory, and how many of its bytes lie inside."""
        region, offsets = self._bytes(thread, map_at + np.arange(tensor_maps.MAP_BYTES))
        given, pieces = np.array(coordinates, np.int64), np.zeros((_MOST_PIECES, 3), np.int64)
        count = runtime.library().ptx_box_pieces(
            region.data[offsets].tobytes(), tile, given.ctypes.data, axes, gathers, pieces.ctypes.data
        )
        if count < 0 or region.ids[offsets].any():
            raise Undecidable("a copy through this tensor map has no symbolic form")
        return pieces[:count]

    def tensor_copy(self, thread: int, tile: int, map_at: int, barrier: int, blocks: int, *rest: int) -> None:
        in_pairs, _, *box = rest
        pieces, in_block = self._pieces(thread, tile, map_at, *box), self._cells.in_block
        inside = np.arange(_CHUNK) < pieces[:, 2:]
        tensor, shared = (pieces[:, side, None] + np.arange(_CHUNK) for side in (0, 1))
        if not barrier:
            self._move(thread, tensor[inside], shared[inside])
        for rank in self._ranks(tile, blocks) if barrier else ():
            own = shared + (in_block(tile, rank) - tile)
            self._move(thread, own[~inside], None)
            self._move(thread, own[inside], tensor[inside])
            signalled = rank & ~1 | barrier >> abi.SHARED_ID_SHIFT & 1 if in_pairs else rank
            self.barrier_arrive(thread, in_block(barrier, signalled) if blocks else barrier, 0, -inside.size)

    def allocate(self, thread: int, count: int) -> int:
        taken = self._columns[thread // self._cells.block_size]
        first = next(at for at in range(0, tensor_memory.COLUMNS + 1, count) if taken.isdisjoint(range(at, at + count)))
        taken.update(range(first, first + count))
        return first

    def deallocate(self, thread: int, address: int, count: int) -> None:
        self._columns[thread // self._cells.block_size].difference_update(range(address, address + count))

    def tensor_product(self, thread: int, *arguments: int) -> None:
        multiply(self._accesses, thread, *arguments)

    def tensor_commit(self, thread: int, barrier: int, blocks: int) -> None:
        for rank in self._ranks(barrier, blocks):
            self.barrier_arrive(thread, self._cells.in_block(barrier, rank), 1, 0)
