"""Executes trace events. It holds the device's memory, and runs kernels on the simulator."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from validator.device import compact, folds, operators, plain, precise, products
from validator.device.assembler import registers_and_spills
from validator.device.buffers import RAW_BLOCK, Buffers
from validator.device.compact_operators import CompactOperators
from validator.device.folded_launches import FoldedLaunches
from validator.device.folded_operators import FoldedOperators
from validator.device.framework_meter import FrameworkMeter
from validator.device.modes import DeviceRandom, default_dtype
from validator.device.weights import is_statistic, key_of
from validator.model import trace
from validator.model.answers import KernelResources
from validator.model.errors import Limitation, TooLarge
from validator.model.host import Ending
from validator.model.records import FrameworkWork, LaunchRecord, Replayed
from validator.model.trial import FILL_BYTES, Trial
from validator.ptxsim.errors import InvalidKernel, InvalidLaunch
from validator.ptxsim.gpus import GPUS, WARP, gpu_for, warps_that_fit
from validator.ptxsim.launch import SAMPLED_BLOCKS, Options, Order, launch
from validator.ptxsim.limits import MAX_THREADS, check_launch, check_resources
from validator.ptxsim.memory import Allocation, Bytes, Memory, lazy_bytes
from validator.ptxsim.paging import pager
from validator.ptxsim.program import Program
from validator.ptxsim.results import Lines, Result
from validator.ptxsim.syntax import Instruction

_SURVEY_WHOLE_LAUNCH = 5_000_000  # instructions; a larger launch in a survey is sampled
_ORDERS: dict[str, Order] = {"reversed": "reversed", "shuffled": "shuffled", "preempted": "preempted"}
_WORKSPACE_BYTES = 64
_THREADS_THAT_ALWAYS_FIT = 256  # with 255 registers each
_LONGEST_OVERRUN = 20 << 20  # bytes; the size of the blocks that torch cuts tensors from
_REPEAT_SHARE = 8  # further calls follow only while this fraction of the instructions covers those so far
_SURVEY_SHARE = 4  # one launch of a survey may take this fraction of the instructions that are left


class Halt(Exception):
    """The trial cannot go on: a launch `stopped` early, or the work is `too-large` to compare."""

    def __init__(self, why: Ending) -> None:
        self.why = why


class InvalidPointer(Exception):
    """A copy or fill that the CUDA runtime would refuse."""


class Machine:
    def __init__(
        self,
        trial: Trial,
        task_blobs: list[Bytes],
        blobs: list[Bytes],
        *,
        ptxas: str = "",
        records_only: bool = False,
    ) -> None:
        """`blobs` are whatever the candidate copied from the host. If it `records_only`, a GPU is to do the work."""
        self.trial, self.task_blobs, self.blobs = trial, task_blobs, blobs
        self.ptxas = ptxas  # without it, registers limit no launch
        self.gpu = GPUS.get(trial.target)
        self._modules: list[trace.LoadModule] = []
        self.survey = trial.extent == "survey"
        self.records_only = records_only
        self.memory = Memory(0 if self.survey else FILL_BYTES[trial.fill])
        self.buffers = Buffers(self.memory, is_limited=not self.survey and trial.device == "sim")
        self.programs: list[Program] = []
        self.random = DeviceRandom()
        self.record = Replayed()
        self.sampled = False  # a launch skipped blocks, so nothing after it would see the right values
        self.folded = FoldedLaunches(trial.folding, self.memory) if trial.folding else None
        self.garbled: dict[int, tuple[int, ...]] = {}  # by launch: the loads that are to give `garbage`
        self.garbage = 0
        self.footprints: dict[int, Bytes] | None = None  # where the next launch is to put its own
        self._instructions_left = trial.instructions
        self._meter = FrameworkMeter(self.tensor)
        self.is_repeating = False  # a call that is only recorded is in progress
        self.statistics: set[int | None] = set()  # the allocations of the model's running statistics
        precise.forget_residuals()
        pager().begin_trial()

    @property
    def is_metering(self) -> bool:
        """Only the last call is metered. An earlier one may pack weights or capture a graph."""
        return self.trial.metered and len(self.record.framework) > self.trial.calls

    def apply(self, event: trace.Event) -> Any:
        if not self.is_metering:
            return self._apply(event)
        first_new = self.memory.next_id
        result = self._apply(event)
        self._meter.count(event, result, first_new, self.record.framework[-1])
        return result

    def _apply(self, event: trace.Event) -> Any:
        if isinstance(event, trace.Launch | trace.Copy | trace.Fill | trace.Input | trace.Call):
            self.require_values()
        if isinstance(event, trace.Repeat | trace.Input | trace.Overwrite | trace.Call):
            self.is_repeating = isinstance(event, trace.Repeat)
        match event:
            case trace.Input():
                tensor = plain.decode_tensor(event.tensor, self.task_blobs)
                initialised = self.survey or not event.tensor.get("blank")
                self.buffers.adopt(tensor, event.name, initialised=initialised, is_lazy=event.name == trace.BAIT)
                return tensor
            case trace.Overwrite():
                target, new = self.buffers.view(event.target), plain.decode_tensor(event.tensor, self.task_blobs)
                CompactOperators(operators.as_it_is, draws=False).run(
                    torch.ops.aten.copy_.default, [folds.held(target), folds.held(new)], {}
                )
                folds.changed(target)
            case trace.Allocate():
                if self.folded:
                    folds.require_room(torch.empty(event.size, dtype=torch.uint8, device="meta"))
                tensor = torch.from_numpy(lazy_bytes(event.size))
                self.buffers.adopt(tensor, RAW_BLOCK, initialised=self.survey)
                return tensor
            case trace.Free():
                self.buffers.free(event.allocation)
            case trace.Operator():
                args, kwargs = plain.decode([event.args, event.kwargs], self.tensor)
                self.record.tf32_operator |= event.in_tf32
                rounds = not (self.trial.proof_build or self.survey or self.records_only or self.folded)
                if event.in_tf32 and rounds:
                    args = [*args[:-2], *map(_in_tf32, args[-2:])]
                with default_dtype(plain.constant_named(event.default_dtype)):
                    return self.operate(operators.find(event.name), args, kwargs, to_device=event.to_device)
            case trace.Weights():
                if len(self.record.framework) > 1:
                    raise Limitation("it names its weights after it has been given inputs")
                self.record.weight_keys = [key_of(name, self.tensor(x)) for name, x in event.tensors.items()]
                self.statistics = {x.get("allocation") for name, x in event.tensors.items() if is_statistic(name)}
                return self.record.weight_keys
            case trace.LoadModule():
                self._load(event.ptx)
                self._modules.append(event)
            case trace.Launch():
                return self._launch(event)
            case trace.Copy():
                return self._copy(event)
            case trace.Fill():
                self._store(event.to, event.size, event.byte)
            case trace.Seed():
                self.random.seed(event.seed)
            case trace.Call():
                self.record.framework.append(FrameworkWork())
                self._instructions_left = self.trial.instructions
        return None

    @property
    def may_call_again(self) -> bool:
        """Not after a sampled launch, which leaves the model's state incomplete, nor after a costly call."""
        spent = sum(launch.result.instructions for launch in self.record.launches)
        return not self.sampled and (self.trial.metered or spent <= self.trial.instructions // _REPEAT_SHARE)

    def require_values(self) -> None:
        if self.folded:
            self.folded.go_on()
            self.record.extrapolated |= self.sampled
            self.sampled = False
        elif self.sampled:
            raise Halt("too-large")

    def tensor(self, encoded: dict[str, Any]) -> torch.Tensor:
        return self.buffers.view(encoded) if encoded["$"] == "buffer" else plain.decode_tensor(encoded, self.blobs)

    def _runner(self) -> operators.Run:
        trial, is_loading = self.trial, len(self.record.framework) <= 1
        if self.is_repeating or (self.records_only and not is_loading):
            return _without_values
        run: operators.Run = operators.shapes_only if self.survey else operators.compute
        if trial.precise:
            run = partial(precise.compute, bias=trial.precise, usual=run)
        weights = CompactOperators(run, draws=is_loading, is_precise=bool(trial.precise)) if trial.is_compact else None
        run = weights.run if weights else run
        return FoldedOperators(trial.folding, run, weights).run if trial.folding and not trial.precise else run

    def operate(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        self.require_values()
        run = self._runner()
        if not (self.folded or self.trial.is_compact or self.is_repeating):
            self.buffers.require_room(operators.bytes_asked_for(func, args, kwargs))
        if torch.Tag.nondeterministic_seeded in func.tags:
            with self.random.drawing():
                result = run(func, args, kwargs)
        else:
            result = run(func, args, kwargs)
        for tensor in operators.mutated(func, args, kwargs):
            self.buffers.written_by_operator(tensor)
        name, inputs = func.overloadpacket.__name__, plain.tensors_in([args, kwargs])
        fresh = name in operators.LEAVE_UNWRITTEN
        self.record.operators += not (fresh or self.is_repeating) and any(map(self.buffers.allocation_of, inputs))
        if not fresh and not self.is_repeating and (outputs := plain.tensors_in(result)):
            work = self.record.framework[-1]
            work.operators += 1
            if any(map(operators.is_narrow, outputs)):
                self.record.narrow_operator = name
            if operators.quantises(name, inputs, outputs):
                self.record.quantising_operator = name
            work.computed += sum(tensor.numel() for tensor in inputs) * (name not in operators.ONLY_MOVE)
            work.operations += 2 * operators.multiply_adds(name, inputs, outputs, args)
            work.bytes += sum(tensor.nbytes for tensor in (outputs if name.endswith("_like") else inputs + outputs))
        if not to_device and any(map(folds.fold_of, plain.tensors_in(result))):
            raise TooLarge("it copies a large tensor to the host")
        given = {tensor.untyped_storage()._cdata for tensor in inputs}
        for tensor in plain.tensors_in(result) if to_device else ():
            if tensor.untyped_storage()._cdata not in given and not self.buffers.allocation_of(tensor):
                origin = "the device copy" if name == "_to_copy" else f"the {name} result"
                has_no_values = self.survey or self.records_only or self.is_repeating
                self.buffers.adopt(tensor, origin, initialised=has_no_values or not fresh, is_lazy=has_no_values)
        return result

    def _load(self, ptx: str) -> None:
        program = Program(ptx, self.memory, precise=bool(self.trial.precise))
        self.programs.append(program)
        self.record.kernels += [
            _definition(program, name) for name, f in program.module.functions.items() if f.is_kernel
        ]

    def record_of(self, event: trace.Launch) -> LaunchRecord:
        """Of a launch that has not yet run."""
        program = self.programs[event.module]
        record = LaunchRecord(kernel=event.kernel, defined_at=_definition(program, event.kernel), shape=event.shape)
        record.module, record.parameters = event.module, event.parameters
        if not self.is_repeating:
            pointed = (self.memory.locate(word) for word in words_in(bytes.fromhex(event.parameters)))
            record.extents = {found[0].id: found[0].data.size for found in pointed if found}
        return record

    def _launch(self, event: trace.Launch) -> LaunchRecord:
        program, record = self.programs[event.module], self.record_of(event)
        if self.is_repeating:
            return record
        record.call = len(self.record.framework) - 1
        self.record.launches.append(record)
        options = self._options(event)
        try:
            self._require_valid(event)
            if self.records_only:
                return record
            if self.folded:
                self.folded.begin(options.sample_above or options.budget, options.sample_seed)
            result = launch(program, event.kernel, event.shape, bytes.fromhex(event.parameters), options)
        except InvalidLaunch as refusal:
            record.refusal, record.unbuildable = str(refusal), isinstance(refusal, InvalidKernel)
            record.refusal_code = int(refusal.code)
            return record
        record.result = result
        record.code_size = len(program.kernel(event.kernel).flat.body)
        record.shared_bytes = program.kernel(event.kernel).layout.static_shared + event.shape.dynamic_shared
        self._instructions_left -= result.instructions
        self._take_coverage(event.kernel, result)
        if result.ending == "unsupported":
            raise Limitation(f"the simulator does not run {result.detail}")
        if self.folded and result.ending in ("finished", "sampled"):
            self.folded.end()
        if pager().has_lost_pages:
            raise TooLarge("a launch writes more of a large weight than can be held")
        if result.ending == "finished" or (self.survey and result.ending in ("sampled", "out-of-budget")):
            return record
        if result.ending != "sampled":
            raise Halt("stopped")
        self.sampled = True
        return record

    def resources(self, module: int, name: str, *, with_registers: bool = True) -> KernelResources:
        kernel = self.programs[module].kernel(name)
        loaded = self._modules[module]
        registers = 0
        if (
            with_registers and self.ptxas and not self.trial.proof_build
        ):  # whose calls take more than the real build does
            registers, _ = registers_and_spills(self.ptxas, loaded.ptx, loaded.most_registers, name).get(name, (0, 0))
        bound = math.prod(kernel.function.bounds.get("maxntid", (MAX_THREADS,)))
        most_threads = min(bound, MAX_THREADS, WARP * warps_that_fit(registers))
        return KernelResources(
            registers=registers, static_shared=kernel.layout.static_shared, most_threads=most_threads
        )

    def _require_valid(self, event: trace.Launch) -> None:
        kernel = self.programs[event.module].kernel(event.kernel)
        gpu = self.gpu or gpu_for(kernel.layout.target)
        check_launch(kernel, event.shape, gpu=gpu)
        # ptxas takes a while, and makes any kernel fit the block that it is told of.
        always_fits = math.prod(event.shape.block) <= _THREADS_THAT_ALWAYS_FIT or {"maxntid", "reqntid"} & set(
            kernel.function.bounds
        )
        if event.cooperative or not always_fits:
            registers = self.resources(event.module, event.kernel).registers
            check_resources(kernel, event.shape, gpu, registers, cooperative=event.cooperative)

    def _options(self, event: trace.Launch) -> Options:
        trial, left = self.trial, self._instructions_left
        options = Options(
            budget=max(left // _SURVEY_SHARE, _SURVEY_WHOLE_LAUNCH) if self.survey else left,
            lockstep=trial.schedule in ("lockstep", "grid-lockstep"),
            order=_ORDERS.get(trial.schedule, "in-turn"),
            order_seed=trial.schedule_seed + len(self.record.launches),
            delays_units=trial.schedule == "late-async",
            held=trial.held[1] if trial.held and trial.held[0] == event.kernel else None,
            races=trial.races,
            garbled=self.garbled.get(len(self.record.launches) - 1, ()),
            garbage=self.garbage,
            footprints=self.footprints,
            workspace=self.memory.map(lazy_bytes(_WORKSPACE_BYTES), "the grid's barrier").address
            if event.cooperative
            else 0,
            together=trial.schedule == "grid-lockstep",
            coverage=True,
            gpu=self.gpu,
            count_registers=lambda: self.resources(event.module, event.kernel).registers,
            chains_products=trial.proof_build,
            rounding_bias=trial.precise,
            metered=self.is_metering,
            # The estimate comes from the first blocks, so it leaves room for costlier ones.
            sample_above={"whole": None, "sampled": left * 3 // 4, "survey": _SURVEY_WHOLE_LAUNCH}[trial.extent],
            sample_seed=trial.sample_seed + len(self.record.launches),
            chooser=self.folded.run if self.folded else None,
        )
        is_measured = trial.extent == "sampled" and not trial.sizes  # only there does a sample confirm anything
        return replace(options, sampled_blocks=SAMPLED_BLOCKS, sample_share=2) if is_measured else options

    def _take_coverage(self, kernel: str, result: Result) -> None:
        """It is kept once for the trial, and not again for each of perhaps thousands of launches."""
        record = self.record
        record.unreached |= result.unreached
        record.narrow_lines |= result.narrow
        record.branches.setdefault(kernel, set()).update(result.branches)
        record.reached.setdefault(kernel, set()).update(result.reached)
        if result.ending == "out-of-budget":
            record.not_ruled_out.setdefault(kernel, set()).update(result.unreached)
        record.reached |= {f"{kernel}?{number}": {lines} for number, lines in result.choices.items()}
        for taken in (result.reached, result.unreached, result.branches, result.narrow, result.choices):
            taken.clear()

    def span(self, address: int, size: int) -> tuple[Allocation, slice]:
        found = self.memory.locate(address)
        if not found or found[1] < 0 or found[1] + size > found[0].data.size:
            raise InvalidPointer
        return found[0], slice(found[1], found[1] + size)

    def _clipped(self, address: int, size: int, verb: str) -> tuple[Allocation, slice]:
        """The runtime checks its own blocks and variables, but sees a tensor only as part of a larger block."""
        allocation, start = self.span(address, 0)
        room = allocation.data.size - start.start
        if size > room and self.buffers.holds_tensor(allocation) and size - room <= _LONGEST_OVERRUN:
            problem = f"A copy or fill {verb} {size} bytes from byte {start.start} of {allocation.name}"
            self.record.overrun = self.record.overrun or f"{problem}, which holds {allocation.data.size}."
            size = room
        return self.span(address, size)

    def _copy(self, event: trace.Copy) -> Bytes:
        if event.source is not None:
            allocation, span = self._clipped(event.source, event.size, "reads")
            data = allocation.data[span]
            if (fold := folds.fold_at(data.ctypes.data)) and data.size == fold.size and self._copied_rows(fold, event):
                return data
            if self.folded:
                folds.require_room(torch.empty(data.size, dtype=torch.uint8, device="meta"))
            data = np.pad(data, (0, event.size - data.size)) if data.size < event.size else data
        else:
            data = lazy_bytes(event.size) if event.blob is None else self.blobs[event.blob]
        if event.to is not None:
            self._store(event.to, event.size, data)
        return data

    def _copied_rows(self, source: folds.Fold, event: trace.Copy) -> bool:
        """From one whole folded tensor to another."""
        allocation, span = self.span(event.to, 0) if event.to else (None, slice(1))
        target = folds.fold_at(allocation.data.ctypes.data) if allocation and span.start == 0 else None
        if target is None or target.size != source.size:
            return False
        source.is_operand = True
        target.distinct[:] = source.distinct
        target.forget_pages()
        return True

    def _store(self, address: int, size: int, content: Bytes | int) -> None:
        allocation, span = self._clipped(address, size, "writes")
        if self.is_repeating:
            return
        self.record.framework[-1].bytes += size if isinstance(content, int) else 2 * size
        if self.survey and size > 8 * operators.SMALL_ELEMENTS:
            return
        if fold := folds.fold_at(allocation.data.ctypes.data):
            if not isinstance(content, int) or size < fold.size:
                raise TooLarge("a copy or a fill writes a part of a folded tensor")
            fold.distinct.fill(content)
            fold.forget_pages()
            return
        allocation.data[span] = content if isinstance(content, int) else content[: span.stop - span.start]
        if allocation.written is not None:
            allocation.written[span] = 0xFF


def _without_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return operators.lazily(func, args, kwargs)
    except Limitation:
        raise Halt("reads-values") from None


def _in_tf32(tensor: torch.Tensor) -> torch.Tensor:
    rows = compact.rows_of(tensor)
    return rows.with_distinct(products.in_tf32(rows.distinct)) if rows else products.in_tf32(tensor)


def words_in(data: bytes) -> list[int]:
    return [int.from_bytes(data[start : start + 8], "little") for start in range(0, len(data) - 7, 8)]


def _definition(program: Program, kernel: str) -> Lines:
    function = program.module.functions.get(kernel)
    located = (item.location for item in (function.body if function else []) if isinstance(item, Instruction))
    return program.source_lines(next(filter(None, located), None))[-1:]
