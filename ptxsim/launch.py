"""Runs one kernel launch."""

from __future__ import annotations

import ctypes
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from validator.ptxsim import abi, runtime
from validator.ptxsim.abi import Pause
from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.errors import InvalidLaunch
from validator.ptxsim.gpus import Gpu, gpu_for
from validator.ptxsim.limits import MAX_GRID, Dim3, Shape, check_launch, coordinates, resident_blocks
from validator.ptxsim.memory import POISON, Bytes
from validator.ptxsim.meter import Meter
from validator.ptxsim.observed import Observed
from validator.ptxsim.program import Program
from validator.ptxsim.promotion import Promotion
from validator.ptxsim.races import RaceObserver
from validator.ptxsim.results import Result
from validator.ptxsim.syntax import Instruction, Symbol

_NARROW = frozenset(("f16", "f16x2", "bf16", "bf16x2", "e4m3x2", "e5m2x2", "e4m3", "e5m2"))
_NARROW |= {"e2m1x2", "e2m3x2", "e3m2x2", "e2m1", "e2m3", "e3m2", "packed_e2m1"}
_PROBE_BLOCKS = 2
SAMPLED_BLOCKS = 64  # so many, with the first and the last, stand for a launch
_STRETCHES = 64
_BUSY_BLOCKS = 8  # of a persistent grid, at the sizes that trials take

_PREEMPTED_BLOCKS = 4  # that take turns
Order = Literal["in-turn", "reversed", "shuffled", "preempted"]


@dataclass(frozen=True)
class Options:
    budget: int = 10**10  # thread-instructions
    lockstep: bool = False  # else each thread runs from one synchronisation to the next
    together: bool = False  # resident blocks take turns step by step; else they run one after another
    coverage: bool = False
    metered: bool = False  # the cost observer; not with `together`
    races: bool = False  # the race observer
    garbled: tuple[int, ...] = ()  # an earlier run's `racy_loads`
    garbled_sites: frozenset[int] | None = None  # if only those of some instructions are to be
    garbage: int = 0  # what those loads, and shuffles from an absent lane, give
    footprints: dict[int, Bytes] | None = None  # to be filled: how it uses each byte of each allocation
    order: Order = "in-turn"  # any other needs a whole grid
    order_seed: int = 0
    delays_units: bool = False  # bulk copies and tensor cores move their data only when something waits for them
    held: int | None = None  # in lockstep, threads wait at this site for as long as any other can run
    workspace: int = 0  # the address of a cooperative launch's
    sample_above: int | None = None  # a grid that would take more instructions runs only a sample of its blocks
    sample_seed: int = 0
    sampled_blocks: int = 8  # random ones, at most
    sample_share: int = 8  # they take at most this fraction of `sample_above`
    chooser: Callable[[Blocks], None] | None = None  # runs the blocks that it wants, in place of that sampling
    most_blocks: Dim3 = MAX_GRID
    gpu: Gpu | None = None  # by default, the usual one for the module's target
    count_registers: Callable[[], int] = lambda: 0  # of each thread; asked only where blocks may wait for each other
    chains_products: bool = False  # tensor cores sum as a chain of fma, which is how a proof reads them
    rounding_bias: int = 0  # for a precise program: 1 or -1


def launch(program: Program, kernel: str, shape: Shape, parameters: bytes, options: Options | None = None) -> Result:
    """`parameters` is the kernel's parameter buffer. Raises `InvalidLaunch` where a device would refuse."""
    options = options or Options()
    check_launch(program.kernel(kernel), shape, options.most_blocks, options.gpu)
    run = _Launch(program, kernel, shape.for_kernel(program.kernel(kernel).function), parameters, options)
    try:
        run.grid()
        return run.collect()
    finally:
        runtime.library().ptx_release(run.context)
        run.meter.release()
        if run.races:
            run.races.close()


def _block_order(options: Options, blocks: int) -> tuple[int, int]:
    if options.order == "reversed":
        return blocks - 1, blocks - 1
    draw = random.Random(options.order_seed)
    first, step = draw.randrange(blocks), draw.randrange(blocks) + 1
    return first, next(n for n in itertools.count(step) if math.gcd(n, blocks) == 1)


class Blocks:
    """A launch, as its chooser sees it. The blocks of a cluster run together, and count as one."""

    def __init__(self, run: _Launch) -> None:
        self._run = run
        self.grid, self.total = run.shape.cluster_grid, run.clusters
        self.cooperate = bool(run.translation.atomics or run.translation.polls)
        self.wait_for_each_other = bool(run.translation.polled)

    @property
    def instructions(self) -> int:
        return self._run.result.instructions

    @property
    def has_stopped(self) -> bool:
        return self._run.result.ending not in ("finished", "sampled")

    def sample(self) -> None:
        """Says that not all will run."""
        self._run.result.ending = "sampled"

    def run(self, first: int, end: int) -> bool:
        """Whether they all came to their end."""
        result = self._run.result
        fuel = self._run.options.budget - result.instructions
        if result.ending == "sampled" and self._run.translation.polls:  # one may wait for a block that never ran
            blocks = (end - first) * self._run.shape.cluster_size
            fuel = min(fuel, 8 * blocks * result.instructions // max(1, result.blocks_finished))
        return self._run.run_blocks(first, end, fuel)


class _Launch:
    def __init__(self, program: Program, name: str, shape: Shape, parameters: bytes, options: Options) -> None:
        self.program, self.name, self.shape, self.options = program, name, shape, options
        self.clusters = math.prod(shape.cluster_grid)
        self.layout = layout = program.kernel(name).layout
        if len(parameters) != layout.parameter_size:
            raise InvalidLaunch(f"{name} takes {layout.parameter_size} bytes of parameters, not {len(parameters)}")
        variant = program.variant(
            name,
            lockstep=options.lockstep or options.order == "preempted",
            coverage=options.coverage,
            observer="races" if options.races else "cost" if options.metered else "",
        )
        self.promotion = Promotion(program, variant)
        self.translation = self.promotion.translation
        self.races = None
        if options.races:
            guesses = DataFlow(program.kernel(name).flat.body).first_guesses() if self.translation.atomics else []
            read = program.kernel(name).read
            self.races = RaceObserver(
                self.translation,
                read,
                guesses,
                options.garbled,
                options.garbage,
                options.garbled_sites,
                warps_stay_together=program.is_of_triton,
            )
        self.meter = Meter(self.translation.code, len(self.translation.sites), self.clusters)
        self.result = Result(atomics=self.translation.atomics, asynchronous=program.kernel(name).is_asynchronous)
        self.parameters = ctypes.create_string_buffer(parameters)
        self.coverage = np.zeros(len(self.translation.blocks) + 2 * len(self.translation.tests), np.uint8)
        self.faults = np.zeros((len(self.translation.sites), len(abi.FAULT_KINDS), 4), np.uint64)
        self.shared = layout.shared_regions(shape.dynamic_shared)
        self.gpu = options.gpu or gpu_for(layout.target)
        registers = (
            options.count_registers() if self.translation.polled and shape.blocks > self.gpu.multiprocessors else 0
        )
        self.capacity = max(1, resident_blocks(program.kernel(name), shape, self.gpu, registers) // shape.cluster_size)
        self.resident = self.capacity if options.together else _PREEMPTED_BLOCKS if options.order == "preempted" else 1
        first_block, block_step = _block_order(options, self.clusters)
        self.context = abi.Context(
            table=ctypes.addressof(program.memory.table),
            shared_layout=ctypes.addressof(self.shared),
            parameters=ctypes.addressof(self.parameters),
            coverage=self.coverage.ctypes.data,
            faults=self.faults.ctypes.data,
            step=self.promotion.code.address,
            races=self.races.handle if self.races else None,
            order=get_args(Order).index(options.order),
            random=options.order_seed,
            first_block=first_block,
            block_step=block_step,
            held=self.translation.pause_before.get(str(options.held), 0),
            absent=options.garbage,
            chains_products=options.chains_products,
            rounding_bias=options.rounding_bias,
            most_resident=self.capacity,
            workspace=options.workspace,
            meter=self.meter.address if options.metered else None,
            ntid=shape.block,
            nctaid=shape.grid,
            cluster_nctaid=shape.cluster,
            cluster_size=shape.cluster_size,
            is_ranked=layout.is_ranked,
            tensor_memory=layout.tensor_memory,
            delays_units=options.delays_units,
            parameter_size=layout.parameter_size,
            shared_size=sum(layout.shared_sizes(shape.dynamic_shared).values()),
            dynamic_shared=shape.dynamic_shared,
            local_size=layout.local_size,
            register_size=self.translation.frame_size,
            pauses=self.translation.pauses,
            fill=program.memory.fill,
            lockstep=self.translation.lockstep,
        )
        ctypes.memset(self.context.poison, program.memory.fill or POISON, abi.POISON_BYTES)

    def grid(self) -> None:
        result, total, budget = self.result, self.clusters, self.options.budget
        affordable = self.options.sample_above
        may_wait_for_others = self.translation.polled and total <= self.capacity
        if affordable is None or self.options.together or may_wait_for_others:
            self.meter.thin_out()
            self.run_blocks(0, total, budget)
            return
        if self.options.chooser:
            self.options.chooser(Blocks(self))
            return
        probed = min(total, _PROBE_BLOCKS)
        if not self.run_blocks(0, probed, budget, with_awaited=bool(self.translation.polled)):
            return
        probed = max(probed, result.blocks_finished // self.shape.cluster_size)
        if probed == total:
            return
        each = max(1, result.instructions // probed)
        if each * total <= affordable or self._may_be_mostly_idle(each, affordable):
            self.meter.thin_out()
            # Later blocks may be costlier than the first, as in a triangular product.
            while probed < total and result.instructions <= affordable:
                end = min(total, probed + max(_PROBE_BLOCKS, total // _STRETCHES))
                if not self.run_blocks(probed, end, budget - result.instructions):
                    return
                probed = end
            if probed == total:
                return
        count = min(self.options.sampled_blocks, affordable // self.options.sample_share // each, total - 1 - probed)
        drawn = random.Random(self.options.sample_seed).sample(range(probed, total - 1), count)
        result.ending = "sampled"
        for block in [*sorted(drawn), total - 1]:
            # A block that waits for one that never ran would spin for ever.
            if not self.run_blocks(block, block + 1, 8 * each if self.translation.polls else budget):
                return

    def _may_be_mostly_idle(self, each: int, affordable: int) -> bool:
        """A persistent grid fills the device whatever the size. At a small one, only its first blocks have work."""
        fills_device = self.gpu.multiprocessors // 2 < self.shape.blocks and self.clusters <= self.capacity
        return self.result.asynchronous and fills_device and each * _BUSY_BLOCKS <= affordable

    def run_blocks(self, first: int, end: int, fuel: int, *, with_awaited: bool = False) -> bool:
        """`with_awaited`: later blocks join while these wait, as on a device, so that a deadlock can be told."""
        context, result = self.context, self.result
        context.fuel, context.stop_site = fuel, len(self.translation.sites)
        with self.promotion.during_run(context):
            why = runtime.library().ptx_run(context, first, end, self.clusters if with_awaited else end, self.resident)
        result.instructions += fuel - context.fuel
        result.in_lanes = context.in_lanes
        result.blocks_finished = context.blocks_finished
        result.polls = context.polls > 0 and self.translation.polls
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
        elif why != Pause.STOPPED:
            result.ending, result.cause = "deadlock", self._stuck_because(why)
            result.waits_for_a_flag = why == Pause.WAITS_FOR_A_FLAG
        elif context.complaint and context.is_unsupported:
            result.ending, result.detail = "unsupported", context.complaint.decode()
        elif context.complaint:
            result.ending, result.cause = "trap", context.complaint.decode()
        elif site.opcode == "unsupported" and isinstance(reason := site.operands[0], Symbol):
            result.ending, result.detail = "unsupported", reason.name
        else:
            result.ending = "assert" if site.opcode == "assert" else "trap"
        return False

    def _stuck_because(self, why: int) -> str:
        if why == Pause.NOT_RESIDENT:
            held = f"an NVIDIA {self.gpu.name} holds {self.capacity * self.shape.cluster_size:,} of them at once"
            return f"waits for a block that cannot start: the grid has {self.shape.blocks:,} blocks, and {held}"
        return "waits for a flag that no thread will set" if why == Pause.WAITS_FOR_A_FLAG else ""

    def collect(self) -> Result:
        result, lines = self.result, self.program.source_lines
        observed = Observed(self.program, self.name, self.shape, self.translation.sites)
        result.faults = list(observed.faults(self.faults))
        if self.races:
            found = self.races.results(needs_every_read=self.options.footprints is not None)
            pairs, result.racy_loads, result.shadow_bytes, result.shadow_overflowed = found
            result.conflicts = list(observed.conflicts(pairs))
            if self.options.footprints is not None:
                self.options.footprints.update(self.races.footprints(list(self.program.memory.allocations.values())))
        if result.ending in ("finished", "sampled"):
            result.work = self.meter.work(self.program.memory)
        if self.options.coverage:
            result.branches = set(np.flatnonzero(self.coverage).tolist())
            for flag, locations in zip(self.coverage, self.translation.blocks, strict=False):
                (result.reached if flag else result.unreached).update(map(lines, locations))
            result.unreached -= result.reached
            ran = [i for flag, block in zip(self.coverage, self.translation.code, strict=False) if flag for i in block]
            result.narrow = {lines(i.location) for i in ran if not _NARROW.isdisjoint(i.modifiers)}
            result.tf32 = any(i.opcode == "mma" and "tf32" in i.modifiers for i in ran) or bool(self.context.used_tf32)
            for number in np.flatnonzero(self.coverage[len(self.translation.blocks) :]).tolist():
                if number // 2 < self.translation.parameter_tests:
                    result.choices[number] = lines(self.translation.tests[number // 2].location)
        return result
