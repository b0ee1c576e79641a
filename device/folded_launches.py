"""Runs launches in a folded trial: whole if that is affordable, and else on secretly drawn blocks.

Work can go on after a sampled launch if its blocks have written the distinct rows whole, and each other block has
written just what its twin did. The rest is then taken to do so too, which is no witness of a fault.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

import numpy as np
import torch

from validator.device import compact
from validator.device.folds import Fold, fold_at
from validator.model.errors import TooLarge
from validator.model.folding import Folding
from validator.ptxsim.launch import SAMPLED_BLOCKS, Blocks
from validator.ptxsim.memory import Allocation, Memory
from validator.ptxsim.paging import PAGE, Pages, Stores, pager

_SLICE_PAGES = 512  # that the blocks between two merges may write
_PRESSURE = 3072  # written pages, from which partly written ones are merged too
_SLICES = 64  # at least
_PASSES, _SPARE_FAULTS = 4, 100_000  # over all folded memory, in one launch
_MOST_RANGES = 20_000
_ROUNDING = 1e-5  # how far float32 twins may lie apart, relative to their size


class FoldedLaunches:
    def __init__(self, folding: Folding, memory: Memory) -> None:
        self.folding = folding
        self.memory = memory
        self.stores: dict[int, Stores] = {}  # by allocation: those of the last launch
        self._live: dict[int, Fold] = {}
        self._is_whole = True
        self._merged_partly = False
        self._adds_up = False  # blocks may build on what others have stored
        self._affordable = self._seed = self._each = 0

    def _allocations(self) -> list[Allocation]:
        return [allocation for allocation in self.memory.allocations.values() if not allocation.freed]

    def begin(self, affordable: int, seed: int) -> None:
        """`affordable` is in instructions."""
        self._affordable, self._seed = affordable, seed
        self._is_whole, self._merged_partly = True, False
        self._live = {}
        for allocation in self._allocations():
            if fold := fold_at(allocation.data.ctypes.data):
                self._live[allocation.id] = fold
            else:
                self.memory.watch_writes(allocation)
        pager().faults_left = _SPARE_FAULTS + _PASSES * sum(x.data.size for x in self._allocations()) // PAGE

    def run(self, blocks: Blocks) -> None:
        self._adds_up = blocks.cooperate
        if not blocks.run(0, 1) or blocks.total == 1:
            return
        self._each = blocks.instructions
        # One that can be sampled leaves room for the launches after it.
        fits = self._each * blocks.total <= (self._affordable if self._adds_up else self._affordable // 2)
        done = self._in_slices(blocks, 1, blocks.total) if fits else 1
        if done == blocks.total or blocks.has_stopped:
            return
        self._is_whole = False
        blocks.sample()
        later = range(done, blocks.total - 1)
        count = min(SAMPLED_BLOCKS - 2, len(later), self._affordable // max(1, self._each))
        drawn = [*sorted(random.Random(self._seed).sample(later, count)), blocks.total - 1]
        if not self._adds_up:
            self._first_rows(blocks, done, set(drawn))
        for block in drawn:
            if blocks.has_stopped or not blocks.run(block, block + 1):
                return
            self._merge()

    def _in_slices(self, blocks: Blocks, first: int, end: int) -> int:
        """Gives the first block that it did not run."""
        count = 1
        while first < end and blocks.instructions <= self._affordable and not pager().has_lost_pages:
            last, before = min(end, first + count), pager().dirty
            if not blocks.run(first, last):
                break
            is_light = pager().dirty - before < _SLICE_PAGES
            count = min(2 * count, blocks.total // _SLICES + 1) if is_light else count // 2 + 1
            first = last
            self._merge()
        return first

    def _first_rows(self, blocks: Blocks, done: int, others: set[int]) -> None:
        """Runs the blocks that are likely to write the distinct rows. Those before `done`, and `others`, run anyway."""
        ranges = list(_leading_blocks(blocks.grid, self.folding))
        cost = self._each * (sum(map(len, ranges)) + len(others))
        for span in ranges if blocks.instructions + cost <= self._affordable else ():
            first = max(span.start, done)
            for end in [*sorted(block for block in others if first <= block < span.stop), span.stop]:
                if first < end and self._in_slices(blocks, first, end) < end:
                    return
                first = end + 1

    def _merge(self) -> None:
        if self._adds_up or pager().dirty < _SLICE_PAGES:
            return
        written = [fold for fold in self._live.values() if fold.was_written]
        for fold in written:
            fold.merge(Pages.FULL)
        if pager().dirty > _PRESSURE:
            self._merged_partly = True
            for fold in written:
                fold.merge(Pages.STORED)

    def end(self) -> None:
        pager().faults_left = -1
        if pager().has_lost_pages:
            raise TooLarge("a launch works on more folded memory at once than can be held")
        for id, fold in self._live.items():
            if fold.was_written:
                fold.merge(Pages.ALL if self._is_whole and not self._merged_partly else Pages.STORED)
                stores = self.stores[id] = fold.resolve()
                if self._is_whole and stores.count != self._with_twins(stores):
                    raise TooLarge("a launch writes some rows of a large tensor further than their twins")

    def _with_twins(self, stores: Stores) -> int:
        return int(np.count_nonzero(stores.stored.reshape(self.folding.distinct, -1), axis=1) @ self.folding.counts)

    def go_on(self) -> None:
        """Before any work that may read what the last launch has left."""
        for id, stores in self.stores.items():
            if not (self._is_whole or stores.stored.all()):
                raise TooLarge("work follows a launch that is too large to run for even the distinct rows")
            if stores.highest is not None and not _differ_by_rounding(self._live[id], stores):
                raise TooLarge("a launch gives equal rows different values, and work follows it")
        self.stores = {}
        if not self._is_whole:
            if self._adds_up:
                raise TooLarge("work follows a launch whose blocks build on each other, and that cannot run whole")
            for allocation in self._allocations():
                if allocation.id not in self._live and compact.was_written(allocation):
                    self._complete(allocation)
        self._is_whole = True
        self._live = {}

    def _complete(self, allocation: Allocation) -> None:
        """An ordinary tensor, such as one with a number for each row, gets its other rows from their twins."""
        assert allocation.written is not None
        folding = self.folding
        if allocation.data.size % folding.rows == 0 and folding.alone is None:
            data, written = (whole.reshape(folding.rows, -1) for whole in (allocation.data, allocation.written))
            twins = data[folding.order]
            if written[: folding.distinct].all() and ((data == twins) | (written == 0)).all():
                data[...], written[...] = twins, 0xFF
                return
        raise TooLarge(f"work follows a launch that cannot run whole, and that writes only a part of {allocation.name}")


def _leading_blocks(grid: tuple[int, int, int], folding: Folding) -> Iterator[range]:
    """Rows usually follow a side of the grid that is a multiple of them, and else its outermost one."""
    sides = [side for side in (2, 1, 0) if grid[side] > 1]
    exact = [side for side in sides if grid[side] == folding.rows]
    side = [*exact, *(side for side in sides if grid[side] % folding.rows == 0), *sides][0]
    inner = math.prod(grid[:side])
    leading = -(-grid[side] * folding.distinct // folding.rows)
    starts = range(0, math.prod(grid), inner * grid[side])
    for start in starts if len(starts) <= _MOST_RANGES else ():
        yield range(start, start + inner * leading)


def _differ_by_rounding(fold: Fold, stores: Stores) -> bool:
    assert stores.highest is not None
    if fold.dtype not in (torch.float32, torch.float64):
        return False
    low, high = (torch.from_numpy(values).view(fold.dtype) for values in (fold.distinct, stores.highest))
    size = float(low.nan_to_num(0, 0, 0).abs_().mean())
    parts = zip(*(whole.split(1 << 22) for whole in (low, high, torch.from_numpy(stores.stored))), strict=True)
    return all(bool((a.isclose(b, _ROUNDING, _ROUNDING * size, True) | ~stored).all()) for a, b, stored in parts)
