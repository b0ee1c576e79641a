"""Runs the dispatches of one trial on the simulator."""

from __future__ import annotations

import hashlib
import math
from typing import Literal

from validator.model.records import LaunchRecord
from validator.model.trace import Launch
from validator.model.trial import FILL_BYTES, Trial
from validator.ptxsim.errors import InvalidLaunch
from validator.ptxsim.launch import Options, Order, launch
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.tasks.metal.messages import Plan, Scalars
from validator.tasks.metal.standin import Device, Dispatch

MAX_DISPATCHES = 2000
_SCALAR_BYTES = 8
_ORDERS: dict[str, Order] = {"reversed": "reversed", "shuffled": "shuffled"}
_ANY_GRID = (2**31 - 1,) * 3
_TIMING_SHARE = 20  # of the instructions; a sample of the threadgroups is enough for a time
_LEAST_BUDGET = 200_000_000  # instructions for a launch, so that a sampled one can finish some threadgroups


class Ended(BaseException):
    """No `except` in the task's code may take it for a failure of its own."""

    def __init__(self, ending: Literal["sampled", "stopped", "limitation"], message: str = "") -> None:
        self.ending, self.message = ending, message


class DryRun:
    """Stops the task at its first command buffer."""

    def __init__(self, program: Program) -> None:
        self.device = Device(program, Memory(), self._stop)
        self._dispatches: list[Dispatch] = []

    def _stop(self, dispatches: list[Dispatch]) -> None:
        self._dispatches = dispatches
        raise Ended("sampled")

    def plan(self, *, detailed: bool) -> Plan:
        dispatches = self._dispatches
        threads = sum(math.prod(dispatch.threads) for dispatch in dispatches)
        size = sum(allocation.data.size for allocation in self.device.allocations)
        plan = Plan(dispatches=len(dispatches), threads=threads / max(1, len(dispatches)), bytes=size)
        numbers = {allocation.id: number for number, allocation in enumerate(self.device.allocations)}
        for dispatch in dispatches if detailed else ():
            parameters = dispatch.parameters.hex()
            plan.launches.append(
                Launch(module=0, kernel=dispatch.kernel, shape=dispatch.shape, parameters=parameters, stream=0)
            )
            plan.bindings += [(dispatch.kernel, index, numbers[x.id]) for index, (x, _) in dispatch.buffers.items()]
        return plan


class Execution:
    def __init__(self, program: Program, trial: Trial, earlier: Execution | None = None, garbage: int = 0) -> None:
        """The loads that raced in the `earlier` run give `garbage`."""
        program.memory.fill = FILL_BYTES[trial.fill]
        self.program, self.trial, self.earlier, self.garbage = program, trial, earlier, garbage
        self.device = Device(program, program.memory, self.execute)
        self.launches: list[LaunchRecord] = []
        self.racy_loads: list[tuple[int, ...]] = []
        self._scalars: dict[tuple[str, int], set[int | None]] = {}
        self.threads = 0  # of the widest dispatch
        self._calls = 0

    @property
    def scalars(self) -> Scalars:
        shared: Scalars = {}
        for (kernel, index), (value, *others) in self._scalars.items():
            if value is not None and not others:
                shared.setdefault(kernel, {})[index] = value
        return shared

    @property
    def effects(self) -> object:
        counts = [(record.result.instructions, len(record.result.faults)) for record in self.launches]
        return counts, [hashlib.sha256(allocation.data.data).digest() for allocation in self.device.allocations]

    def release(self) -> None:
        for allocation in self.device.allocations:
            self.program.memory.discard(allocation)

    def execute(self, dispatches: list[Dispatch]) -> None:
        """Once a launch is sampled, the rest of its command buffer runs only to be timed."""
        self._calls += 1
        if len(self.launches) + len(dispatches) > MAX_DISPATCHES:
            raise Ended("limitation", f"the task makes over {MAX_DISPATCHES} dispatches")
        left = self.trial.instructions // (_TIMING_SHARE if self.trial.metered else 1)
        sampled, share = False, left // max(1, len(dispatches))
        for number, dispatch in enumerate(dispatches):
            self._note_scalars(dispatch)
            self.threads = max(self.threads, math.prod(dispatch.threads))
            allowance = max(share, left - share * (len(dispatches) - number) // 2)
            result = self._launch(dispatch, min(share, _LEAST_BUDGET) // 8 if sampled else allowance).result
            left -= result.instructions
            if sampled:
                result.faults, result.conflicts = [], []
            if result.ending == "unsupported":
                raise Ended("limitation", f"the simulator does not run {result.detail}")
            if result.ending == "out-of-budget" and not sampled:
                raise Ended(
                    "limitation", f"{dispatch.kernel} runs past the limit of {result.instructions:.1g} instructions"
                )
            if result.ending not in ("finished", "sampled"):
                raise Ended("sampled" if sampled else "stopped", f"{dispatch.kernel}: {result.ending}, {result.detail}")
            sampled |= result.ending == "sampled"
        if sampled or self.trial.extent == "survey" or self.trial.metered:
            raise Ended("sampled")

    def _note_scalars(self, dispatch: Dispatch) -> None:
        for index, (allocation, offset) in dispatch.buffers.items():
            small = not offset and allocation.data.size <= _SCALAR_BYTES
            value = int.from_bytes(allocation.data.tobytes(), "little") if small else None
            self._scalars.setdefault((dispatch.kernel, index), set()).add(value)

    def _launch(self, dispatch: Dispatch, allowance: int) -> LaunchRecord:
        trial, number = self.trial, len(self.launches)
        record = LaunchRecord(kernel=dispatch.kernel, defined_at=(), shape=dispatch.shape, call=self._calls)
        garbled = self.earlier.racy_loads[number : number + 1] if self.earlier else []
        options = Options(
            budget=allowance + _LEAST_BUDGET,
            lockstep=trial.schedule != "run-to-barrier",  # under any order, a SIMD group moves as one
            order=_ORDERS.get(trial.schedule, "in-turn"),
            order_seed=trial.schedule_seed + number,
            coverage=True,
            metered=trial.metered,
            races=trial.races,
            garbled=garbled[0] if garbled else (),
            garbage=self.garbage,
            sample_above=None if trial.extent == "whole" and not trial.metered else allowance,
            sample_seed=trial.sample_seed + number,
            most_blocks=_ANY_GRID,
        )
        try:
            record.result = launch(self.program, dispatch.kernel, dispatch.shape, dispatch.parameters, options)
        except InvalidLaunch as refusal:
            raise Ended("limitation", f"the simulator cannot launch {dispatch.kernel}: {refusal}") from None
        record.shared_bytes = self.program.kernel(dispatch.kernel).layout.static_shared + dispatch.shape.dynamic_shared
        self.racy_loads.append(record.result.racy_loads)
        record.result.racy_loads, record.result.branches, record.result.choices = (), set(), {}
        self.launches.append(record)
        return record
