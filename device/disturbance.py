"""Follows the data through kernels: scrambles what they compute, and leaves alone what they only pass on.

An output that stays the same then owes nothing to any kernel's work.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from validator.device import compact
from validator.device.machine import Machine
from validator.model import trace
from validator.model.records import LaunchRecord
from validator.ptxsim.memory import Allocation, Bytes
from validator.ptxsim.syntax import Instruction

_NOISE = 1e4  # large, finite and of either sign, so that only what ignores a kernel's stores is left as it was
_FEWEST_FILLED = 16  # bytes; fewer are all alike by chance
_READS = ("unit", "ld", "ldu", "atom", "red")


class Disturbance:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def launch(self, event: trace.Launch) -> LaunchRecord:
        memory = self.machine.memory
        live = [allocation for allocation in memory.allocations.values() if not allocation.freed]
        ordinary = (allocation for allocation in live if not compact.holder_at(allocation.data.ctypes.data))
        before = {allocation.id: allocation.data.copy() for allocation in ordinary}
        for allocation in live:
            memory.watch_writes(allocation)
        record: LaunchRecord = self.machine.apply(event)
        for allocation in live:
            assert allocation.written is not None
            if compact.was_written(allocation) and (stored := allocation.written != 0).any():
                self._follow(event, allocation, stored, before)
        return record

    def _follow(
        self, event: trace.Launch, allocation: Allocation, stored: NDArray[np.bool_], before: dict[int, Bytes]
    ) -> None:
        values = allocation.data[stored]
        # One value throughout is a result, unless the kernel could not have computed it from anything.
        idle = not self._reads_memory(event) if _is_uniform(values) else _is_a_copy(values, stored, before)
        if idle:
            self.machine.record.passed_on = True
            return
        random = np.random.default_rng(len(self.machine.record.launches))
        noise = random.uniform(-_NOISE, _NOISE, stored.size // 4 + 1).astype(np.float32).view(np.uint8)
        np.copyto(allocation.data, noise[: stored.size], where=stored)
        self.machine.record.scrambled = True

    def _reads_memory(self, event: trace.Launch) -> bool:
        body = self.machine.programs[event.module].kernel(event.kernel).flat.body
        accesses = (item for item in body if isinstance(item, Instruction) and item.opcode in _READS)
        return any("param" not in access.modifiers for access in accesses)


def _is_a_copy(values: Bytes, stored: NDArray[np.bool_], before: dict[int, Bytes]) -> bool:
    """Whether each byte lay at the same place of one buffer already, or the bytes are all of one buffer."""
    for source in before.values():
        if source.size == stored.size and np.array_equal(source[stored], values):
            return True
        if source.size == values.size and np.array_equal(source, values):
            return True
    return False


def _is_uniform(values: Bytes) -> bool:
    return values.size >= _FEWEST_FILLED and np.array_equal(values[4:], values[:-4])
