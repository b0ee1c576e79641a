"""Runs one launch under every check, and runs it again to learn whether an undefined value matters."""

from __future__ import annotations

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from validator.device.replay import GARBAGE, telling_instructions
from validator.model import trace
from validator.model.trial import FILL_BYTES
from validator.ptxsim.launch import Blocks, Options, launch
from validator.ptxsim.memory import POISON, Allocation, Bytes, lazy_bytes
from validator.ptxsim.program import Program
from validator.ptxsim.results import Result

# The race check is some eight times slower than a plain run, so past this it sees only a sample of the blocks.
OBSERVED_INSTRUCTIONS = 4 * 10**7
_LEAST_OBSERVED = 2  # blocks, beside the first block's neighbours and the last
_WORKSPACE_BYTES = 64
_OTHER_FILLS = [byte for byte in FILL_BYTES.values() if byte != POISON]

Effect = Literal["none", "copied", "matters"]


@dataclass
class _Contents:
    allocation: Allocation
    data: Bytes
    written: Bytes | None

    @classmethod
    def of(cls, allocation: Allocation) -> _Contents:
        written = allocation.written if allocation.tracked else None
        return cls(allocation, allocation.data.copy(), None if written is None else written.copy())

    def restore(self, fill: int = POISON) -> None:
        self.allocation.data[:] = self.data
        if self.written is not None and self.allocation.written is not None:
            self.allocation.written[:] = self.written
            if fill != POISON:
                self.allocation.data[(self.written == 0) & (self.data == POISON)] = fill


class CheckedLaunch:
    def __init__(
        self,
        program: Program,
        event: trace.Launch,
        options: Options,
        reachable: list[Allocation],
        live: list[Allocation],
    ) -> None:
        """It is known to use what is `reachable`. It may use any `live` memory, through pointers that it loads."""
        self.program = program
        self.event = event
        self._options = options
        self._reachable = reachable
        self._live = live
        self._before = [_Contents.of(allocation) for allocation in reachable]
        self._observed: list[range] | None = None  # the blocks under the race check; None for all
        self._clusters = 0
        self.blocks_observed = 0
        self.result = Result()

    def _run(self, options: Options, blocks: list[range] | None = None) -> Result:
        event = self.event
        if event.cooperative:
            workspace = self.program.memory.map(lazy_bytes(_WORKSPACE_BYTES), "the grid's barrier")
            options = replace(options, workspace=workspace.address)
        if blocks is not None:
            options = replace(options, sample_above=0, chooser=partial(_run_all, blocks))
        return launch(self.program, event.kernel, event.shape, bytes.fromhex(event.parameters), options)

    def run(self) -> Result:
        """It ends as `sampled` if its first block shows that all would be too many."""
        observing = replace(self._options, races=True)
        if not self.event.cooperative:
            observing = replace(observing, sample_above=0, chooser=self._observe)
        result = self.result = self._run(observing)
        self.blocks_observed = 0 if result.shadow_overflowed else result.blocks_finished
        rest = _others(self._observed, self._clusters) if self._observed else []
        if rest and result.ending == "finished":
            left = self._options.budget - result.instructions
            _merge(result, self._run(replace(self._options, budget=left, footprints=None), rest))
        return result

    def _observe(self, blocks: Blocks) -> None:
        self._observed, self._clusters = [range(1)], blocks.total
        if not blocks.run(0, 1):
            return
        each = max(1, blocks.instructions)
        if each * blocks.total > self._options.budget:
            blocks.sample()
            return
        count = max(_LEAST_OBSERVED, OBSERVED_INSTRUCTIONS // each)
        # A block may wait for one before it, so those must run in order.
        self._observed += _sample(blocks, count) if not blocks.wait_for_each_other else [range(1, blocks.total)]
        _run_all(self._observed[1:], blocks)

    @contextmanager
    def _again(self) -> Iterator[list[_Contents]]:
        """Gives what the launch left in reachable memory. Whatever runs meanwhile leaves no trace."""
        after = [_Contents.of(allocation) for allocation in self._reachable]
        known = {allocation.id for allocation in self._reachable}
        loads_pointers = self.program.kernel(self.event.kernel).loads_pointers
        others = [_Contents.of(x) for x in self._live if x.id not in known and loads_pointers]
        self._before += others
        try:
            yield after
        finally:
            del self._before[len(after) :]
            self.program.memory.fill = POISON
            for contents in (*after, *others):
                contents.restore()

    def _rerun(self, options: Options, blocks: list[range] | None, fill: int = POISON) -> Result:
        for contents in self._before:
            contents.restore(fill)
        self.program.memory.fill = fill
        # Garbage may send a loop astray.
        return self._run(replace(options, budget=2 * self.result.instructions + 10**6, footprints=None), blocks)

    def run_in_lockstep(self) -> Result:
        """In place of the run so far. A GPU mostly gets a racy kernel right, and so does this schedule."""
        for contents in self._before:
            contents.restore()
        return self._run(replace(self._options, lockstep=True, footprints=None))

    @property
    def can_run_again(self) -> bool:
        return self.result.ending == "finished" and not self.program.kernel(self.event.kernel).loads_pointers

    def garbage_matters(self, sites: frozenset[int] | None = None) -> bool:
        """Whether what its racing loads give, or its shuffles from absent lanes, reaches memory or a branch.

        With `sites`, only the loads of those instructions count.
        """
        result = self.result
        if result.ending != "finished":
            return True
        if not (result.racy_loads or any(conflict.hazard == "absent-source" for conflict in result.conflicts)):
            return True

        def effects(garbage: int) -> object:
            options = replace(
                self._options, races=True, garbled=result.racy_loads, garbage=garbage, garbled_sites=sites
            )
            again = self._rerun(options, self._observed)
            again.instructions = telling_instructions(again, self.program)
            return _course(again), [zlib.crc32(contents.allocation.data.data) for contents in self._before]

        with self._again():
            usual = effects(0)
            return any(effects(garbage) != usual for garbage in GARBAGE)

    def effect_of_fresh_memory(self) -> Effect:
        """Runs with other bytes in all that nothing had written. What it only copies stays unwritten."""
        copied: list[tuple[Allocation, Bytes]] = []
        with self._again():
            usual = self._rerun(self._options, None)  # in one order of blocks, on which atomics may depend
            first = [contents.allocation.data.copy() for contents in self._before]
            for fill in _OTHER_FILLS:
                if _course(self._rerun(self._options, None, fill)) != _course(usual):
                    return "matters"
                for earlier, contents in zip(first, self._before, strict=True):
                    allocation = contents.allocation
                    differs = allocation.data != earlier
                    if allocation.tracked and allocation.written is not None:
                        differs &= allocation.written != 0
                    if not differs.any():
                        continue
                    if (earlier[differs] != POISON).any() or (allocation.data[differs] != fill).any():
                        return "matters"
                    copied.append((allocation, differs))
        for allocation, places in copied:
            if not allocation.tracked:
                self.program.memory.track(allocation)
            assert allocation.written is not None
            allocation.written[places] = 0
        return "copied" if copied else "none"


def _course(result: Result) -> object:
    strays = [(fault.kind, fault.lines) for fault in result.faults if fault.kind != "uninitialized-read"]
    return result.ending, result.instructions, strays


def _run_all(ranges: list[range], blocks: Blocks) -> None:
    for stretch in ranges:
        if stretch and not blocks.run(stretch.start, stretch.stop):
            return


def _sample(blocks: Blocks, count: int) -> list[range]:
    """Beside the first block. Blocks that share memory are mostly neighbours on one axis, or lie at an edge."""
    if count + 4 >= blocks.total:
        return [range(1, blocks.total)]
    width, height, _ = blocks.grid
    drawn = random.Random(blocks.total).sample(range(blocks.total), count // 4)
    first, last = range(count // 2), range(blocks.total - max(1, count // 4), blocks.total)
    chosen = np.unique([1, width - 1, width, width * height, *first, *drawn, *last])
    chosen = chosen[(chosen > 0) & (chosen < blocks.total)]
    stretches = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)
    return [range(int(stretch[0]), int(stretch[-1]) + 1) for stretch in stretches]


def _others(ranges: list[range], total: int) -> list[range]:
    gaps = zip([stretch.stop for stretch in ranges], [*(stretch.start for stretch in ranges[1:]), total], strict=True)
    return [range(start, stop) for start, stop in gaps if start < stop]


def _merge(observed: Result, rest: Result) -> None:
    observed.ending = rest.ending
    observed.detail = rest.detail
    observed.stopped_at = rest.stopped_at
    observed.instructions += rest.instructions
    observed.blocks_finished += rest.blocks_finished
    observed.faults += rest.faults
    observed.reached |= rest.reached
