"""Starts guests for one candidate, makes the builds that they ask for, and records their traces."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from functools import partial

import numpy as np

from validator.engine.devices import DeviceRun
from validator.engine.observation import Host
from validator.engine.recorder import Recorder
from validator.engine.sourcemap import SourceMap
from validator.frontends import builds, cache
from validator.frontends.cuda.hostlines import HostLines
from validator.frontends.registry import FRONT_ENDS, front_end_for
from validator.model.briefing import Briefing
from validator.model.errors import Limitation, TooLarge
from validator.model.host import HostReport
from validator.model.trial import Trial
from validator.sandbox.access import Access
from validator.sandbox.build_request import BuildRequest
from validator.sandbox.jobs import JobDied, zygote
from validator.sandbox.limits import SURVEY_LIMITS, full_size
from validator.sandbox.series import FreshJobs
from validator.sandbox.wire import Message
from validator.tasks.candidate import Candidate
from validator.tasks.dependencies import mentions
from validator.tasks.task import Solution, Task

MAX_BUILDS = 256
_SLOW_IMPORTS = {end.package: end.slow_imports for end in FRONT_ENDS if end.slow_imports}
_SLOW_IMPORTS |= {name: (name,) for name in ("torch.distributed.tensor", "torch.nn.attention.flex_attention")}
_SLOW_IMPORTS["torch._dynamo"] = ("torch._dynamo.config",)
_OF_TRANSFORMERS = ("transformers.modeling_utils", "transformers.models.auto.modeling_auto")
_SLOW_IMPORTS |= dict.fromkeys(("from transformers", "import transformers"), _OF_TRANSFORMERS)
_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGILL)
# Python's fault handler prints the innermost frame first: here, the call into the candidate's C++.
_CRASH_IN_EXTENSION = re.compile(
    r'most recent call first\):\n\s*File "[^"]*guest/(bridge|bare)\.py", line \d+ in __call__'
)


class Guests:
    def __init__(
        self, candidate: Candidate, task: Task, access: Access, sources: SourceMap, progress: Callable[[str], None]
    ) -> None:
        self.profile = task.profile
        self.budget = task.budget
        self.sources = sources
        self.progress = progress
        self.builds_for_proofs_early = False
        self._private: dict[str, str | None] = {}  # by build, as its front end's `with_private_shared_memory`
        for library in mentions(candidate, access, _SLOW_IMPORTS):
            zygote().preload(*_SLOW_IMPORTS[library])
        self.host_lines = HostLines(task.budget)
        # A guest's own tensors may be lazily mapped, as in a survey, but no guest can tell by its limits.
        self._jobs = FreshJobs("candidate", task.budget, access, SURVEY_LIMITS)
        self._for_a_gpu = FreshJobs("candidate", task.budget, access, full_size())

    def close(self) -> None:
        self._jobs.close()
        self._for_a_gpu.close()
        self.host_lines.close()

    def record(self, briefing: Briefing, trial: Trial, solution: Solution, device: DeviceRun, host: Host) -> Recorder:
        """Fills `host` as it goes, so that it holds what was seen before any exception."""
        with (self._for_a_gpu if trial.device == "cuda" else self._jobs).use() as job:
            recorder = Recorder(job, device, partial(self._build, trial, host, []))
            host.report = recorder.record(briefing, solution, lingers=trial.watched)
        host.read_values = recorder.read_values
        host.bytes_read = recorder.bytes_read
        host.location = self.sources.own_line(host.report.line)
        branches = {*host.report.python_branches, *self.host_lines.branches(host.report.native_branches)}
        for line, offset in sorted(branches):
            if place := self.sources.locate([line]):
                host.branches[place.file, place.line, offset] = place
        if host.report.machine_fault:
            self.budget.note_machine_fault(host.report.message)
        return recorder

    def _build(self, trial: Trial, host: Host, made: list[str], asked: Message) -> Message:
        written = BuildRequest.model_validate(asked.body["build"])
        request = builds.as_built(written, self.profile, for_proof=trial.proof_build, target=trial.target)
        key = cache.key_of(request)
        made.append(key)
        if len(made) > MAX_BUILDS:
            raise Limitation(f"it builds more than {MAX_BUILDS} extensions or Triton kernels")
        tile = front_end_for(written.language).widest_tile(written)
        if 0 < trial.widest_tile < tile:
            raise TooLarge(f"it would take as long to build as a tile of {tile:,} elements for each thread")
        host.widest_tile = max(host.widest_tile, tile)
        host.languages.add(written.language)
        if origins := dict(asked.body["origins"]):  # else it is no source of the user's, but a compiler's own form
            self.sources.add(key, written, origins)
            host.builds[key] = written
        result, library = cache.build(request, self.budget, self.progress)
        location = self.sources.built_line(key, result.file, result.line)
        if result.status == "undecided":
            host.location = location
            if not trial.target:
                self.budget.note_machine_fault(result.message)
            raise Limitation(f"it could not be built: {result.message}")
        if result.status == "rejected":
            host.failed_build = host.failed_build or (result.message, location)
        elif origins and self.builds_for_proofs_early and not trial.target:
            cache.build_ahead(builds.as_built(written, self.profile, for_proof=True), self.budget)
        if not result.library:
            return Message({"built": result.model_dump()})
        self.host_lines.add(result.library, library)
        if key not in self._private:
            self._private[key] = front_end_for(written.language).with_private_shared_memory(written, library)
        host.private_shared_memory.update(filter(None, [self._private[key]]))
        return Message({"built": result.model_dump()}, [np.frombuffer(library, np.uint8)])


def crashed_in_own_code(death: JobDied) -> bool:
    return -death.status in _FAULT_SIGNALS and not death.breach and bool(_CRASH_IN_EXTENSION.search(death.output))


def new_host() -> Host:
    return Host(HostReport(ending="limitation"))
