"""Turns a trial of a Metal kernel into an observation."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from validator.engine.metal.messages import Ran
from validator.engine.metal.suite import Suite
from validator.engine.observation import Host, Observation
from validator.engine.sourcemap import SourceMap
from validator.frontends import cache
from validator.frontends.cuda.toolchain import toolchain
from validator.frontends.metal.build import UNIT, request_for
from validator.model.costmodel import Cost, cost_of
from validator.model.errors import Limitation
from validator.model.host import HostReport
from validator.model.records import Replayed
from validator.model.report import Location
from validator.model.trial import Trial
from validator.ptxsim.results import Lines
from validator.sandbox.source import SourceFile
from validator.tasks.candidate import Candidate
from validator.tasks.task import NO_SOLUTION


class NotTranslated(Limitation):
    def __init__(self, message: str, location: Location | None) -> None:
        super().__init__(f"it does not build as CUDA, and only Apple's compiler can say whose fault that is: {message}")
        self.location = location


@dataclass(frozen=True)
class Seen:
    trial: Trial
    ran: Ran

    @property
    def observation(self) -> Observation:
        """For the checks that read launches. The task keeps its inputs and outputs to itself."""
        device = Replayed(launches=self.ran.launches, garbage_matters=self.ran.garbage_matters)
        return Observation(self.trial, NO_SOLUTION, Host(HostReport(ending="returned")), device)

    @property
    def reached(self) -> set[Lines]:
        return {lines for launch in self.ran.launches for lines in launch.result.reached}

    @property
    def cost(self) -> Cost | None:
        launches = [launch for launch in self.ran.launches if launch.call == 1]
        timed = launches and self.ran.ending == "sampled" and not self.ran.message
        return cost_of(launches, [], self.ran.resources) if timed else None


class MetalRunner:
    def __init__(self, suite: Suite, source: SourceFile, progress: Callable[[str], None]) -> None:
        self.suite, self.source, self.progress = suite, source, progress
        self.sources = SourceMap(Candidate(source, "bare"))

    @cached_property
    def built(self) -> dict[str, str]:
        """As `build.compiled` gives it."""
        request = request_for(self.source.text)
        self.sources.add(cache.key_of(request), request, {UNIT: os.path.abspath(self.source.path)})
        result, library = cache.build(request, self.suite.budget, self.progress)
        if result.status != "built":
            raise NotTranslated(result.message, self.sources.own_line(result.line))
        return dict(json.loads(library))

    def line_of(self, lines: Lines) -> int:
        """0 for one that is not the kernel's own."""
        return next((line for file, line in lines if file.endswith(UNIT)), 0)

    def observe(self, trial: Trial) -> Seen:
        """Raises `Limitation` if it does not build."""
        parameters = self.suite.parameters(trial)
        # Metal has no proofs, so `proof_build` asks for the rolled loops.
        ptx = (not trial.proof_build and self.built["usual"]) or self.built["rolled"]
        # Shrunk, several configurations are often the same.
        key = (ptx, ascii(parameters), trial.model_dump_json(exclude={"configuration", "sizes"}))
        if key not in self.suite.answers:
            ptxas, constants = str(toolchain().nvcc.with_name("ptxas")), dict(self.suite.scale.constants)
            request = {"ptx": ptx, "ptxas": ptxas, "parameters": parameters, "constants": constants}
            reply = self.suite.ask(request | {"trial": trial.model_dump()})
            failure = reply.get("failure")
            self.suite.answers[key] = Ran(ending="limitation", message=failure) if failure else Ran(**reply)
        return Seen(trial, self.suite.answers[key])
