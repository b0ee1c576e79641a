"""Turns what a launch's observers recorded into faults and conflicts, with their lines and their arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim import abi
from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.gpus import WARP
from validator.ptxsim.jit import units
from validator.ptxsim.limits import Shape, coordinates
from validator.ptxsim.program import Program
from validator.ptxsim.races import HAZARDS
from validator.ptxsim.results import Conflict, Fault, Lines, Party
from validator.ptxsim.syntax import Instruction, access_size

_MAX_FAULTS = 200  # faulting instructions described for one launch
_ACCESSES = {"ld": "read", "ldu": "read", "st": "write", "atom": "atomic", "red": "atomic", units.BARRIER: "atomic"}
_MARKED = {"async": "copy", "free": "free"}  # stores with these modifiers


class Observed:
    def __init__(self, program: Program, name: str, shape: Shape, sites: list[Instruction]) -> None:
        self.program, self.shape, self.sites = program, shape, sites
        self.kernel = program.kernel(name)
        self.layout = self.kernel.layout

    @cached_property
    def dataflow(self) -> DataFlow:
        return DataFlow(self.kernel.flat.body)

    def faults(self, records: NDArray[np.uint64]) -> Iterator[Fault]:
        """The records are by site and kind."""
        for site, kind in sorted(np.argwhere(records[:, :, 0]), key=lambda at: at[1])[:_MAX_FAULTS]:
            count, address, block, thread = map(int, records[site, kind])
            instruction = self.sites[site]
            region, offset, region_size = self._describe(address)
            yield Fault(
                kind=abi.FAULT_KINDS[kind],
                access=_ACCESSES[instruction.opcode],
                size=access_size(instruction),
                region=region,
                offset=offset,
                region_size=region_size,
                block=coordinates(block, self.shape.grid),
                thread=coordinates(thread, self.shape.block),
                count=count // 2 if instruction.opcode in ("atom", "red") and count > 1 else count,
                lines=self._lines(instruction),
                address_from_data=self.dataflow.address_depends_on_memory(instruction),
            )

    def conflicts(self, pairs: list[abi.Pair]) -> Iterator[Conflict]:
        sites = self.sites
        for pair in pairs:
            first, second = map(self._party, pair.site, pair.cluster, pair.thread)
            region, offset, _ = self._describe(pair.address)
            size = sites[second.site].types[-1].bytes if second.access else 0
            # The compiler may copy one barrier, and threads that meet at two copies have not diverged.
            if HAZARDS[pair.hazard] != "split-barrier" or first.lines != second.lines or not first.lines:
                is_scatter = first.access == second.access == "write"
                is_scatter = is_scatter and self.dataflow.address_depends_on_memory(sites[second.site])
                yield Conflict(HAZARDS[pair.hazard], first, second, region, offset, size, pair.count, is_scatter)

    def _party(self, number: int, cluster: int, thread_in_cluster: int) -> Party:
        site, threads = self.sites[number], math.prod(self.shape.block)
        rank, thread = divmod(thread_in_cluster, threads + -threads % WARP)
        return Party(
            site=number,
            access=next((_MARKED[x] for x in site.modifiers if x in _MARKED), _ACCESSES.get(site.opcode, "")),
            block=self.shape.block_at(cluster, rank),
            thread=coordinates(thread, self.shape.block),
            warp=thread // WARP,
            lines=self._lines(site),
            agent=abi.AGENTS[units.agent_of(site)],
        )

    def _lines(self, site: Instruction) -> Lines:
        """A store that the compiler merged from two branches has no line, so it takes that of the branch before it."""
        location = site.location
        if location is None and site.opcode in _ACCESSES:
            before = itertools.takewhile(lambda item: item is not site, self.kernel.flat.body)
            located = [item.location for item in before if isinstance(item, Instruction) and item.location]
            location = located[-1] if located else None
        return self.program.source_lines(location)

    def _describe(self, address: int) -> tuple[str, int | None, int]:
        """The region that an address was derived from, the offset into it, and its size."""
        window, low = divmod(address, 1 << abi.ID_SHIFT)
        if window == abi.SHARED_WINDOW:
            return self._describe_shared(low)
        if window == abi.LOCAL_WINDOW:
            return "the thread's local arrays", low - abi.LOCAL_START, self.layout.local_size
        if window == abi.PARAM_WINDOW:
            return "the kernel's parameters", low, self.layout.parameter_size
        if found := self.program.memory.locate(address):
            return found[0].name, found[1], found[0].data.size
        return "a null pointer" if address < 1 << 32 else "an address outside device memory", None, 0

    def _describe_shared(self, address: int) -> tuple[str, int | None, int]:
        layout, id = self.layout, address >> abi.SHARED_ID_SHIFT & 255
        rank = id % abi.LARGEST_CLUSTER if layout.is_ranked else 0
        names = {number: f"shared array {array.name.partition('@')[0]}" for number, array in layout.shared.items()}
        names |= {layout.dynamic: "dynamic shared memory", layout.tensor_memory or -1: "tensor memory"}
        if rank >= self.shape.cluster_size:
            return f"the shared memory of block {rank}, in a cluster of {self.shape.cluster_size}", None, 0
        if (id := id - rank) not in names:
            return "shared memory", None, 0
        offset = address - (rank << abi.SHARED_ID_SHIFT) - layout.shared_starts[id]
        return names[id], offset, layout.shared_sizes(self.shape.dynamic_shared)[id]
