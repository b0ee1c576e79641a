"""Turns a trial of a Metal kernel into an observation."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from functools import cached_property

from validator.engine.metal.predicates import Predicate, predicates_in
from validator.engine.observation import Host, Observation
from validator.engine.sourcemap import SourceMap
from validator.frontends import cache
from validator.frontends.cuda.toolchain import toolchain
from validator.frontends.metal.build import UNIT, request_for
from validator.model.cost.work import cost_of
from validator.model.errors import Limitation
from validator.model.host import HostReport
from validator.model.records import Replayed
from validator.model.report import Location
from validator.model.trial import Trial
from validator.ptxsim.gpus import DEFAULT_GPU
from validator.ptxsim.results import Lines
from validator.sandbox.source import SourceFile
from validator.tasks.candidate import Candidate
from validator.tasks.metal.messages import Ran
from validator.tasks.metal.suite import Suite
from validator.tasks.task import NO_SOLUTION


class MetalRunner:
    """Checks that run side by side share it."""

    def __init__(self, suite: Suite, source: SourceFile, progress: Callable[[str], None]) -> None:
        self.suite = suite
        self.source = source
        self.progress = progress
        self.sources = SourceMap(Candidate(source, "bare"))

    @cached_property
    def built(self) -> dict[str, str]:
        """As `build.compiled` gives it."""
        request = request_for(self.source.text)
        self.sources.add(cache.key_of(request), request, {UNIT: os.path.abspath(self.source.path)})
        result, library = cache.build(request, self.suite.budget, self.progress)
        if result.status != "built":
            reason = "it does not build as CUDA, and only Apple's compiler can say whose fault that is"
            raise Limitation(f"{reason}: {result.message}", self.sources.own_line(result.line))
        return dict(json.loads(library))

    @cached_property
    def predicates(self) -> list[Predicate]:
        return predicates_in(self.built["cuda"], self.sources, self.suite.budget)

    def ptx(self, *, rolled: bool = False) -> str:
        """Raises `Limitation` if it does not build. A long kernel has only the build with rolled loops."""
        return self.built["rolled"] if rolled else self.built["usual"] or self.built["rolled"]

    def run(self, trial: Trial) -> Ran:
        ptxas = str(toolchain().nvcc.with_name("ptxas"))
        return self.suite.run(self.ptx(rolled=trial.proof_build), trial, ptxas)

    def observe(self, trial: Trial) -> Observation:
        """For the checks that read launches. The task keeps its inputs and outputs to itself."""
        ran = self.run(trial)
        device = Replayed(launches=ran.launches, garbage_matters=ran.garbage_matters)
        seen = Observation(trial, NO_SOLUTION, Host(HostReport(ending="returned")), device)
        for launch in ran.launches:
            seen.reached |= {(launch.kernel, at.file, at.line): at for at in self._places(launch.result.reached)}
            seen.unreached |= {(at.file, at.line): at for at in self._places(launch.result.unreached)}
        if trial.metered and ran.launches and ran.ending == "sampled" and not ran.message:
            seen.cost = cost_of(DEFAULT_GPU, [launch for launch in ran.launches if launch.call == 1], [], ran.resources)
        return seen

    def _places(self, stacks: Iterable[Lines]) -> list[Location]:
        own = {next((line for file, line in lines if file.endswith(UNIT)), 0) for lines in stacks}
        return [place for line in sorted(own) if (place := self.sources.own_line(line))]
