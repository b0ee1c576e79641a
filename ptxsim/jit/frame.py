"""Lays out a thread's frame. Registers that are never live together share a place, which saves gigabytes."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection

from validator.ptxsim.flow import Flow, read, written
from validator.ptxsim.syntax import Register


def lay_out(flow: Flow, registers: Collection[Register], start: int) -> tuple[dict[Register, int], int]:
    """Each register's offset, from `start` on, and the frame's size. It is a linear scan."""
    lifetimes = _lifetimes(flow)
    always = (0, sum(len(block.instructions) + 1 for block in flow.blocks))  # the carry flag, which nothing names
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by width: heaps of (until when, offset)
    offsets, size = {}, start
    for register in sorted(registers, key=lambda register: (lifetimes.get(register, always), register.name)):
        (first, last), width = lifetimes.get(register, always), register.type.bytes
        if taken[width] and taken[width][0][0] < first:
            offsets[register] = heapq.heappop(taken[width])[1]
        else:
            offsets[register] = size + -size % width
            size = offsets[register] + width
        heapq.heappush(taken[width], (last, offsets[register]))
    return offsets, size + -size % 8


def _lifetimes(flow: Flow) -> dict[Register, tuple[int, int]]:
    """The first and the last place at which each is named or live, in the order of the blocks."""
    first = dict.fromkeys(flow.live_at_entry, 0)
    last, ends, place = dict(first), [], 0
    for block in flow.blocks:
        for instruction in block.instructions:
            place += 1
            for register in (*written(instruction), *read(instruction)):
                first.setdefault(register, place)
                last[register] = place
        place += 1
        ends.append((place, block.live_out))
    for extremes, beyond, ordered in ((first, min, ends), (last, max, ends[::-1])):
        seen = 0
        for end, live in ordered:
            for register in flow.registers(live & ~seen):
                extremes[register] = beyond(extremes[register], end)
            seen |= live
    return {register: (first[register], last[register]) for register in first}
