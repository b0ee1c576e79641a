"""A Metal task's process: runs the task's own code, unedited, with the simulator behind its `Metal` module.

A candidate is only device code, so it can share this process with the comparison.
"""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from validator.device.assembler import registers_and_spills
from validator.device.replay import GARBAGE
from validator.model.trial import Trial
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.sandbox.wire import Channel, Message
from validator.tasks.metal import draws, standin
from validator.tasks.metal.execution import DryRun, Ended, Execution
from validator.tasks.metal.messages import Ran, Spec

HOST_SECONDS = 15  # of processor time, for the task's own code between two command buffers


def serve(channel: Channel) -> None:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, _too_slow)
    task = None
    while True:
        body = channel.receive().body
        try:
            trial = Trial.model_validate(body["trial"]) if "trial" in body else None
            numbers = (trial.seed, trial.values) if trial and trial.values else None
            if task is None or task.numbers != numbers:
                task = _Task(Path(body["package"]), body["module"], numbers)
            channel.send(task.answer(body, trial))
        except Exception as error:
            channel.send(Message({"failure": f"{type(error).__name__}: {str(error)[:300]}"}))


def _too_slow(*_: object) -> None:
    raise Ended("limitation", f"the task's own code takes over {HOST_SECONDS} seconds at this size")


@contextmanager
def _host_clock(seconds: float) -> Iterator[None]:
    before = signal.setitimer(signal.ITIMER_VIRTUAL, seconds)[0]
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, before)


class _Timed(Execution):
    def execute(self, dispatches: list[standin.Dispatch]) -> None:
        with _host_clock(0):
            super().execute(dispatches)


@cache
def _program(ptx: str) -> Program:
    return Program(ptx, Memory())


_resources = cache(registers_and_spills)


class _Task:
    def __init__(self, package: Path, module: str, numbers: object) -> None:
        """Tasks keep their expected outputs by size, in memory and on disk. So other `numbers` need a fresh start."""
        self.numbers = numbers
        self.device: standin.Device
        os.environ["HOME"] = tempfile.mkdtemp()
        for name in [name for name in sys.modules if name.partition(".")[0] == package.name]:
            del sys.modules[name]
        sys.modules["Metal"] = standin.module(lambda: self.device)
        found = importlib.util.spec_from_file_location(package.name, package / "__init__.py")
        assert found and found.loader
        sys.modules[package.name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(sys.modules[package.name])
        self.module = importlib.import_module(module)
        own = (x for x in vars(self.module).values() if isinstance(x, type) and x.__module__ == module)
        classes = [x for x in own if hasattr(x, "spec") and hasattr(x, "evaluate_size")]
        if len(classes) != 1:
            raise LookupError(f"it defines {len(classes)} classes with `spec` and `evaluate_size`, not one")
        self.task = classes[0]()
        self.harness = importlib.import_module(f"{package.name}.harness").MetalHarness
        self.chip = next(iter(importlib.import_module(f"{package.name}.hardware")._CHIP_TABLE.values()))
        self.constants = {name: value for name, value in vars(self.module).items() if type(value) is int}

    def answer(self, body: dict[str, Any], trial: Trial | None) -> Message:
        if trial is None:
            return Message(self.spec.model_dump(mode="json"))
        if "dry" not in body:
            return Message(self.run(trial, body).model_dump(mode="json"))
        dry = DryRun(_program(body["ptx"]))
        ran = self._evaluate(dry.device, trial, body)
        if ran.ending != "sampled":
            return Message({"failure": ran.message})
        detailed = body["dry"] == "detailed"
        buffers = [allocation.data for allocation in dry.device.allocations] if detailed else []
        return Message(dry.plan(detailed=detailed).model_dump(mode="json"), buffers)

    @property
    def spec(self) -> Spec:
        spec = self.task.spec
        return Spec(
            name=spec.name,
            statement="\n".join(getattr(spec, part, "") for part in ("description", "kernel_signatures")),
            seed_path=str(getattr(spec, "seed_path", "")),
            measured={size.label: size.params for size in spec.sizes},
            held_out={size.label: size.params for size in spec.held_out_sizes},
            constants=self.constants,
        )

    def run(self, trial: Trial, body: dict[str, Any]) -> Ran:
        try:
            first = _Timed(_program(body["ptx"]), trial)
            ran = self._evaluate(first.device, trial, body)
        except Unsupported as gap:
            return Ran(ending="limitation", message=f"the simulator does not run {gap}")
        if any(first.racy_loads) and ran.ending in ("right", "wrong"):
            ran.garbage_matters = any(self._effects(first, garbage, body) != first.effects for garbage in GARBAGE)
        ran.launches = [x for x in first.launches if x.call == 1 or x.result.faults or x.result.conflicts]
        ran.scalars = first.scalars
        ran.threads = first.threads
        ran.instructions = sum(launch.result.instructions for launch in ran.launches)
        ran.resources = _resources(body["ptxas"], body["ptx"]) if trial.metered else {}
        first.release()
        return ran

    def _effects(self, first: Execution, garbage: int, body: dict[str, Any]) -> object:
        again = _Timed(first.program, first.trial, first, garbage)
        self._evaluate(again.device, first.trial, body)
        effects = again.effects
        again.release()
        return effects

    def _evaluate(self, device: standin.Device, trial: Trial, body: dict[str, Any]) -> Ran:
        self.device = device
        spec = self.task.spec
        harness = self.harness()
        pipelines, problem = harness.make_pipelines(harness.compile("").library, spec.kernel_names)
        if problem:
            return Ran(ending="no-pipeline", message=str(problem))
        size = type(spec.sizes[0])(trial.configuration, body["parameters"])
        vars(self.module).update(self.constants | body["constants"])
        try:
            with _host_clock(HOST_SECONDS), draws.changed_for(trial) as generators:
                # The call that is compared follows the timed ones.
                result = self.task.evaluate_size(harness, pipelines, size, self.chip, 0, trial.calls - 1)
        except Ended as end:
            return Ran(ending=end.ending, message=end.message)
        except Unsupported:
            raise
        except Exception as error:
            ours = isinstance(error, AttributeError | MemoryError)
            return Ran(ending="limitation" if ours else "refused", message=f"{type(error).__name__}: {error!s:.300}")
        measure = float(result.error_value)
        return Ran(
            ending="right" if result.correct else "wrong",
            message=f"The task's check gives {result.error_kind} = {measure:.4g}.",
            draws=generators.called,
            error=measure if math.isfinite(measure) else sys.float_info.max,
        )
