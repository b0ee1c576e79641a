"""Runs one kernel launch."""

from __future__ import annotations

import ctypes
import math
import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxsim import abi, runtime
from ptxsim.abi import Pause
from ptxsim.dataflow import DataFlow
from ptxsim.errors import InvalidLaunch
from ptxsim.jit.access import access_size
from ptxsim.jit.layout import DYNAMIC_SHARED
from ptxsim.limits import Shape, check_launch, coordinates
from ptxsim.memory import POISON
from ptxsim.meter import Meter
from ptxsim.program import Program
from ptxsim.results import Fault, Result
from ptxsim.syntax import Instruction, Symbol

_MAX_FAULTS = 200  # faulting instructions described for one launch
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 108 * 2048, 108 * 32  # what an A100 holds at once
_NARROW = frozenset(("f16", "f16x2", "bf16", "bf16x2", "e4m3x2", "e5m2x2"))
_PROBE_BLOCKS = 2
_SAMPLED_BLOCKS = 8
_STRETCHES = 64
_SAMPLE_SHARE = 8  # random blocks take at most this fraction of `sample_above`


@dataclass(frozen=True)
class Options:
    budget: int = 10**10  # thread-instructions
    lockstep: bool = False  # else each thread runs from one synchronisation to the next
    together: bool = False  # resident blocks take turns step by step; else they run one after another
    coverage: bool = False
    metered: bool = False  # the cost observer; not with `together`
    sample_above: int | None = None  # a grid that would take more instructions runs only a sample of its blocks
    sample_seed: int = 0


def launch(program: Program, kernel: str, shape: Shape, parameters: bytes, options: Options | None = None) -> Result:
    """`parameters` is the kernel's parameter buffer. Raises `InvalidLaunch` where a device would refuse."""
    check_launch(program.kernel(kernel), shape)
    run = _Launch(program, kernel, shape, parameters, options or Options())
    try:
        run.grid()
    finally:
        runtime.library().ptx_release(run.context)
        run.meter.release()
    return run.collect()


class _Launch:
    def __init__(self, program: Program, name: str, shape: Shape, parameters: bytes, options: Options) -> None:
        self.program, self.name, self.shape, self.options = program, name, shape, options
        self.layout = layout = program.kernel(name).layout
        if len(parameters) != layout.parameter_size:
            raise InvalidLaunch(f"{name} takes {layout.parameter_size} bytes of parameters, not {len(parameters)}")
        self.translation, code = program.compiled(
            name, lockstep=options.lockstep, coverage=options.coverage, metered=options.metered
        )
        self.meter = Meter(self.translation.code, len(self.translation.sites), shape.blocks)
        self.result = Result(atomics=self.translation.atomics)
        self.parameters = ctypes.create_string_buffer(parameters)
        self.coverage = np.zeros(len(self.translation.blocks) + 2 * len(self.translation.tests), np.uint8)
        self.faults = np.zeros((len(self.translation.sites), len(abi.FAULT_KINDS), 4), np.uint64)
        self.shared = (abi.Region * 256)()
        for id, size in (
            {DYNAMIC_SHARED: shape.dynamic_shared} | {id: v.size for id, v in layout.shared.items()}
        ).items():
            self.shared[id] = abi.Region(start=abi.region_start(id, abi.SHARED_ID_SHIFT), size=size, tracked=True)
        self.resident = min(_RESIDENT_THREADS // math.prod(shape.block), _RESIDENT_BLOCKS) if options.together else 1
        self.context = abi.Context(
            table=ctypes.addressof(program.memory.table),
            shared_layout=ctypes.addressof(self.shared),
            parameters=ctypes.addressof(self.parameters),
            coverage=self.coverage.ctypes.data,
            faults=self.faults.ctypes.data,
            step=code.address,
            meter=self.meter.address if options.metered else None,
            poison=(program.memory.fill or POISON,) * 32,
            ntid=shape.block,
            nctaid=shape.grid,
            parameter_size=layout.parameter_size,
            shared_size=sum(region.size for region in self.shared),
            dynamic_shared=shape.dynamic_shared,
            local_size=layout.local_size,
            register_size=self.translation.frame_size,
            pauses=self.translation.pauses,
            fill=program.memory.fill,
            lockstep=self.translation.lockstep,
        )

    @cached_property
    def dataflow(self) -> DataFlow:
        return DataFlow(self.program.kernel(self.name).flat.body)

    def grid(self) -> None:
        result, total, budget = self.result, self.shape.blocks, self.options.budget
        affordable = self.options.sample_above
        if affordable is None or self.options.together:
            self.meter.thin_out()
            self._blocks(0, total, budget)
            return
        probed = min(total, _PROBE_BLOCKS)
        if not self._blocks(0, probed, budget) or probed == total:
            return
        each = max(1, result.instructions // probed)
        if each * total <= affordable:
            self.meter.thin_out()
            # Later blocks may be dearer than the first, as in a triangular product.
            while probed < total and result.instructions <= affordable:
                end = min(total, probed + max(_PROBE_BLOCKS, total // _STRETCHES))
                if not self._blocks(probed, end, budget - result.instructions):
                    return
                probed = end
            if probed == total:
                return
        count = min(_SAMPLED_BLOCKS, affordable // _SAMPLE_SHARE // each, total - 1 - probed)
        drawn = random.Random(self.options.sample_seed).sample(range(probed, total - 1), count)
        result.ending = "sampled"
        for block in [*sorted(drawn), total - 1]:
            # A block that waits for one that never ran would spin for ever.
            if not self._blocks(block, block + 1, 8 * each if self.translation.polls else budget):
                return

    def _blocks(self, first: int, end: int, fuel: int) -> bool:
        context, result = self.context, self.result
        context.fuel, context.stop_site = fuel, len(self.translation.sites)
        why = runtime.library().ptx_run(context, first, end, self.resident)
        result.instructions += fuel - context.fuel
        result.blocks_finished = context.blocks_finished
        result.polls = context.polls > 0
        if why == Pause.EXITED:
            return True
        site = [*self.translation.sites, Instruction("exit")][context.stop_site]
        result.stopped_at = self.program.source_lines(site.location)
        block, thread = coordinates(context.block, self.shape.grid), coordinates(context.stop_thread, self.shape.block)
        result.detail = f"thread {thread} of block {block}"
        if why == Pause.OUT_OF_FUEL:
            result.ending = "out-of-budget"
            result.longest_unfinished_block = (context.fuel_at_wave_start - context.fuel) // min(
                self.resident, end - first
            )
        elif why == Pause.DEADLOCK:
            result.ending = "deadlock"
        elif site.opcode == "unsupported" and isinstance(reason := site.operands[0], Symbol):
            result.ending, result.detail = "unsupported", reason.name
        else:
            result.ending = "assert" if site.opcode == "assert" else "trap"
        return False

    def collect(self) -> Result:
        result, lines = self.result, self.program.source_lines
        for site, kind in sorted(np.argwhere(self.faults[:, :, 0]), key=lambda at: at[1])[:_MAX_FAULTS]:
            count, address, block, thread = map(int, self.faults[site, kind])
            instruction = self.translation.sites[site]
            region, offset, region_size = self._describe(address)
            fault = Fault(
                kind=abi.FAULT_KINDS[kind],
                access={"st": "write", "atom": "atomic", "red": "atomic"}.get(instruction.opcode, "read"),
                size=access_size(instruction),
                region=region,
                offset=offset,
                region_size=region_size,
                block=coordinates(block, self.shape.grid),
                thread=coordinates(thread, self.shape.block),
                count=count // 2 if instruction.opcode in ("atom", "red") and count > 1 else count,
                lines=lines(instruction.location),
                address_from_data=self.dataflow.address_depends_on_memory(instruction),
            )
            result.faults.append(fault)
        if result.ending in ("finished", "sampled"):
            result.work = self.meter.work(self.program.memory)
        if self.options.coverage:
            result.branches = set(np.flatnonzero(self.coverage).tolist())
            for flag, locations in zip(self.coverage, self.translation.blocks, strict=False):
                (result.reached if flag else result.unreached).update(map(lines, locations))
            result.unreached -= result.reached
            ran = (i for flag, block in zip(self.coverage, self.translation.code, strict=False) if flag for i in block)
            result.narrow = {lines(i.location) for i in ran if not _NARROW.isdisjoint(i.modifiers)}
            for number in np.flatnonzero(self.coverage[len(self.translation.blocks) :]).tolist():
                result.choices[number] = lines(self.translation.tests[number // 2].location)
        return result

    def _describe(self, address: int) -> tuple[str, int | None, int]:
        """The region that an address was derived from, the offset into it, and its size."""
        window, low = divmod(address, 1 << abi.ID_SHIFT)
        if window == abi.SHARED_WINDOW:
            id = low >> abi.SHARED_ID_SHIFT & 255
            if id != DYNAMIC_SHARED and id not in self.layout.shared:
                return "shared memory", None, 0
            name = "dynamic shared memory" if id == DYNAMIC_SHARED else f"shared array {self.layout.shared[id].name}"
            return name.partition("@")[0], low - self.shared[id].start, self.shared[id].size
        if window == abi.LOCAL_WINDOW:
            return "the thread's local arrays", low - abi.LOCAL_START, self.layout.local_size
        if window == abi.PARAM_WINDOW:
            return "the kernel's parameters", low, self.layout.parameter_size
        if found := self.program.memory.locate(address):
            return found[0].name, found[1], found[0].data.size
        return "a null pointer" if address < 1 << 32 else "an address outside device memory", None, 0
