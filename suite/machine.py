"""The device of a test suite. It checks each launch as it runs it, and enters what it finds in the ledger."""

from __future__ import annotations

import contextlib
import hashlib
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from validator.device import plain
from validator.device.machine import Machine
from validator.device.stream_races import StreamRaces
from validator.engine.machine_code import StoredCode
from validator.frontends.cuda.toolchain import toolchain
from validator.model import trace
from validator.model.errors import Limitation, TooLarge
from validator.model.names import plain_name
from validator.model.records import LaunchRecord, Replayed
from validator.model.suite import Entry, KernelUse
from validator.model.trial import Trial
from validator.ptxsim.errors import InvalidLaunch
from validator.ptxsim.jit.stored import STORED
from validator.ptxsim.launch import Options
from validator.ptxsim.memory import Allocation
from validator.ptxsim.program import Program
from validator.suite.findings import Findings
from validator.suite.launch import CheckedLaunch
from validator.suite.ledger import Ledger
from validator.suite.sources import Sources
from validator.suite.tensors import DeviceTensors
from validator.suite.unwritten import UnwrittenOutputs

_INSTRUCTIONS_PER_SECOND = 10**8  # of the budget
_PTX_KEPT = 8 << 20  # characters, in their parsed and compiled form, which is some 150 times as large
_ERRORS = {"trap": "unspecified launch failure", "assert": "device-side assert triggered", "deadlock": "a deadlock"}


class CheckingMachine(Machine):
    def __init__(self, ledger: Ledger, configurations: dict[str, int]) -> None:
        """`configurations`: how many each autotuned kernel has."""
        settings = ledger.settings
        limit = max(1, int(settings.budget_seconds * _INSTRUCTIONS_PER_SECOND))
        trial = Trial(seed=settings.seed, instructions=limit, target=settings.arch)
        super().__init__(trial, [], [], ptxas=str(toolchain().nvcc.with_name("ptxas")))
        self.buffers.is_limited = False  # `tensors` counts them, also those that no kernel sees
        self.tensors = DeviceTensors(self.buffers, settings.memory_gigabytes * 1e9)
        self.sources = Sources(ledger)
        self._ledger = ledger
        self._configurations = configurations
        self._findings = Findings(ledger, self.sources, self.tensors, trial)
        self._recent: OrderedDict[int, StoredCode] = OrderedDict()  # by module
        self._streams = StreamRaces(self)
        self._unwritten = UnwrittenOutputs(self.buffers)
        self._begin_test()
        ledger.at_each_test.append(self._begin_test)

    def _begin_test(self) -> None:
        self.record = Replayed()
        self._streams.forget_work()
        self._has_several_streams = False

    def skip_module(self) -> None:
        """Keeps the numbers of later ones in step."""
        self.apply(trace.LoadModule(ptx=""))

    def apply(self, event: trace.Event) -> Any:
        result = super().apply(event)
        if isinstance(event, trace.LoadModule):
            self.sources.add_module(self.programs[-1])
        if self.record.overrun:
            self._findings.of_overrun(self.record.overrun)
            self.record.overrun = ""
        self._has_several_streams |= bool(getattr(event, "stream", 0))
        if self._has_several_streams:
            self._compare_streams(event, result)
        return result

    def before_operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        for read in self._unwritten.reads(func, args, kwargs):
            self._findings.of_unwritten_output(read)

    def saw_operator(
        self, func: Any, args: Any, kwargs: dict[str, Any], result: Any, stream: int, *, to_device: bool
    ) -> None:
        self._has_several_streams |= bool(stream)
        if not self._has_several_streams:
            return
        with contextlib.suppress(Limitation):  # an argument that is no plain data, such as a generator
            encoded_args, encoded_kwargs, _ = plain.encode([list(args), kwargs, result], self._encode)
            event = trace.Operator(
                name=func.__name__, args=encoded_args, kwargs=encoded_kwargs, to_device=to_device, stream=stream
            )
            self._compare_streams(event, result)

    def _encode(self, tensor: torch.Tensor) -> dict[str, Any]:
        if self.tensors.holds(tensor.untyped_storage()):
            return plain.encode_handle(tensor, self.tensors.allocation_of(tensor).id)
        return plain.encode_tensor(tensor, None)

    def _compare_streams(self, event: trace.Event, result: Any) -> None:
        self._streams.saw(event, result)
        while self.record.stream_races:
            self._findings.of_streams(self.record.stream_races.pop())

    def _launch(self, event: trace.Launch) -> LaunchRecord:
        program, test = self.programs[event.module], self._ledger.test
        record = self.record_of(event)
        code = self._use(event.module)
        try:
            self._require_valid(event)
        except InvalidLaunch as refusal:
            record.refusal = str(refusal)
            record.refusal_code = int(refusal.code)
            self._findings.of_refusal(record)
            return record
        self._has_several_streams |= bool(event.stream)
        options = Options(budget=self.trial.instructions - test.instructions, coverage=True, gpu=self.gpu)
        if self._has_several_streams:
            options = replace(options, footprints=self.footprints)
        known_code = set(STORED)
        launch = CheckedLaunch(program, event, options, self._reachable(program, record), self.tensors.live)
        try:
            record.result = result = launch.run()
            test.instructions += result.instructions
            self._findings.of_launch(launch, record)
        finally:
            code.add({key: np.frombuffer(STORED[key], np.uint8) for key in STORED.keys() - known_code})
            code.save()
        if result.ending == "unsupported":
            raise Limitation(f"the simulator does not run {result.detail}")
        if result.ending in ("out-of-budget", "sampled"):
            limit = f"{self.trial.instructions:.2g} simulated instructions"
            raise TooLarge(f"at {plain_name(event.kernel)}, its kernels pass the limit of {limit}; raise --budget")
        test.launches += 1
        self._unwritten.saw_launch(record)
        self._enter(launch, record)
        if result.ending in _ERRORS:
            raise RuntimeError(
                f"CUDA error: {_ERRORS[result.ending]}, in {plain_name(event.kernel)} at {result.detail}"
            )
        return record

    def _reachable(self, program: Program, record: LaunchRecord) -> list[Allocation]:
        """What its parameters point into, and its module's variables."""
        return [*(self.memory.allocations[id] for id in record.extents), *program.variables.values()]

    def _use(self, module: int) -> StoredCode:
        """Brings in the machine code that an earlier run has made, and drops that of the module used least recently."""
        if module not in self._recent:
            code = self._recent[module] = StoredCode(hashlib.sha256(self.programs[module].ptx.encode()).hexdigest())
            STORED.update({key: stored.tobytes() for key, stored in code.code.items()})
        self._recent.move_to_end(module)
        while len(self._recent) > 1 and sum(len(self.programs[kept].ptx) for kept in self._recent) > _PTX_KEPT:
            oldest, code = self._recent.popitem(last=False)
            self.programs[oldest].release()
            for key in code.code:
                STORED.pop(key, None)
        return self._recent[module]

    def _enter(self, launch: CheckedLaunch, record: LaunchRecord) -> None:
        name = plain_name(record.kernel)
        use = KernelUse(
            name=name,
            location=self.sources.locate(record.defined_at),
            launches=1,
            blocks=record.shape.blocks,
            blocks_checked_for_races=launch.blocks_observed,
            configurations=self._configurations.get(name, 1),
        )
        self._ledger.write(Entry(kernels=[use], lines=self.sources.newly_reached(record.result.reached)))
