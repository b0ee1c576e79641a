"""Threads that wait. Where warps do different jobs, the order of the code is no order to run them in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim import matrices
from validator.ptxsim.flow import Block
from validator.ptxsim.gpus import WARP
from validator.ptxsim.symbolic import warps
from validator.ptxsim.symbolic.tape import Undecidable
from validator.ptxsim.symbolic.terms import bits_of
from validator.ptxsim.symbolic.threads import Group, GroupOperands
from validator.ptxsim.syntax import U32, Instruction, Register

Placed = tuple[Group, Block]  # threads, and where they go on
_AWAKE = np.iinfo(np.int32).max
_IDLE_ROUNDS = 3


def is_barrier(instruction: Instruction) -> bool:
    return instruction.opcode in ("bar", "barrier") and {"warp", "red"}.isdisjoint(instruction.modifiers)


def _needs_whole_warps(block: Block) -> bool:
    return any(i.opcode in (*warps.OPCODES, *matrices.OPCODES) or "warp" in i.modifiers for i in block.instructions)


@dataclass
class _Barrier:
    arrived: int = 0
    expected: int = 0  # or 0 for all that have not exited
    waiting: list[Placed] = field(default_factory=list)


class Waits:
    def __init__(
        self, threads: int, block_size: int, rank: Mapping[Block, int], live: Mapping[Block, list[Register]]
    ) -> None:
        if block_size % WARP:
            raise Undecidable("its block is not made of whole warps")
        self._block_size, self._rank, self._live = block_size, rank, live
        self.exited = np.zeros(threads, bool)
        self.has_failed_a_test = np.zeros(threads, bool)
        self.idle_rounds = 0  # since anything changed that could end a wait
        self._asleep_at = np.full(threads, _AWAKE, np.int32)
        self._polling: list[Placed] = []
        self._barriers: dict[tuple[int, int], _Barrier] = {}  # by block and number

    def runnable(self, group: Group, block: Block) -> Group:
        """Keeps back those that loop to test a barrier again, and lanes that would leave them behind."""
        if block.loop:
            stays = self.has_failed_a_test[group.threads]
        elif _needs_whole_warps(block):
            stays = self._asleep_at.reshape(-1, WARP).min(axis=1)[group.threads // WARP] < self._rank[block]
        else:
            return group
        if not stays.any():
            return group
        self._polling.append(self._sleep(group, stays, block))
        return group.take(~stays, self._live[block])

    def _sleep(self, group: Group, lanes: NDArray[np.bool_], block: Block) -> Placed:
        if group.paths[lanes].any():
            raise Undecidable("data decides which threads wait")
        self._asleep_at[group.threads[lanes]] = self._rank[block]
        return group.take(lanes, self._live[block]), block

    def _wake(self, sleepers: list[Placed]) -> list[Placed]:
        for group, _ in sleepers:
            self._asleep_at[group.threads] = _AWAKE
            self.has_failed_a_test[group.threads] = False
        return sleepers

    def arrive(self, instruction: Instruction, operands: GroupOperands, following: Block) -> list[Placed]:
        """Gives those that go on."""
        group, waits = operands.group, "arrive" not in instruction.modifiers
        given = [bits_of(operands.read(x, U32), "a barrier").astype(np.int64) for x in instruction.operands]
        rows = np.stack(
            np.broadcast_arrays(group.threads // self._block_size, given[0], given[1] if given[1:] else 0), axis=1
        )
        going = [] if waits else [(group, following)]
        for row in np.unique(rows, axis=0):
            lanes, barrier = (rows == row).all(axis=1), self._barriers.setdefault((row[0], row[1]), _Barrier())
            barrier.arrived += int(lanes.sum())
            barrier.expected = row[2]
            barrier.waiting += [self._sleep(group, lanes, following)] if waits else []
        return going + self._opened()

    def _opened(self) -> list[Placed]:
        alive, going = (~self.exited).reshape(-1, self._block_size).sum(axis=1), []
        for key, barrier in list(self._barriers.items()):
            if barrier.arrived > barrier.expected > 0:
                raise Undecidable("more threads come to a barrier at once than it counts")
            if barrier.arrived >= (barrier.expected or alive[key[0]]):
                going += self._wake(self._barriers.pop(key).waiting)
                self.idle_rounds = 0
        return going

    def when_nothing_runs(self) -> list[Placed]:
        """Those that can go on. There are none once all have exited."""
        going, self._polling = self._opened() + self._wake(self._polling), []
        self.idle_rounds += 1
        if (not going or self.idle_rounds > _IDLE_ROUNDS) and not self.exited.all():
            raise Undecidable("its threads wait for each other in a way that the symbolic run cannot follow")
        return going
