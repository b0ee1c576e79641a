"""Turns a trial into an observation: the reference, then the candidate, then the replay of its trace."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from pydantic import ValidationError

from validator.engine.briefing import worker_request
from validator.engine.machine_code import StoredCode
from validator.engine.observation import Observation, WorkerReport
from validator.engine.reader import Reader
from validator.engine.sourcemap import SourceMap
from validator.frontends import cache
from validator.frontends.builds import as_built
from validator.frontends.cuda.toolchain import toolchain
from validator.hardware.client import Gpu
from validator.model import effort
from validator.model.errors import Limitation
from validator.model.incidents import Act, Incident
from validator.model.records import Replayed
from validator.model.trace import Deferred, Recording
from validator.model.trial import Trial
from validator.sandbox.build_request import BuildRequest
from validator.sandbox.jobs import Job, JobDied, zygote
from validator.sandbox.limits import Limits, full_size
from validator.sandbox.series import FreshJobs, KeptJob
from validator.sandbox.wire import Message
from validator.tasks.candidate import Candidate
from validator.tasks.dependencies import access_of_candidate, mentions
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Precision, Solution, Task

MAX_BUILDS = 256
# A library that a candidate names, and what every trial would otherwise spend up to a second importing.
_SLOW_IMPORTS = {
    "triton": ("triton.experimental.gluon", "triton.backends.nvidia.driver", "triton.tools.tensor_descriptor"),
    "torch.distributed.tensor": (),
}
_NOT_REPRODUCED = "its output is not what its device work produces: host code changed it unseen"
_UNSEEN_BY_THE_REFERENCE = {
    *("fill", "schedule", "instructions", "metered", "extent", "disturbed", "environment"),
    *("schedule_seed", "held", "races", "tuning", "proof_build", "device", "delays"),
}
_SURVEY_LIMITS = Limits(lazily_mapped_bytes=1 << 42)
_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGILL)
# Python's fault handler prints the innermost frame first: here, the call into the candidate's C++.
_CRASH_IN_EXTENSION = re.compile(
    r'most recent call first\):\n\s*File "[^"]*guest/(bridge|bare)\.py", line \d+ in __call__'
)


class Runner:
    def __init__(
        self, task: Task, candidate: Candidate, progress: Callable[[str], None], gpu: Gpu | None = None
    ) -> None:
        self.task, self.candidate, self.progress, self.gpu = task, candidate, progress, gpu
        self.access = access_of_candidate(candidate, task.statement, task.scope)
        self.sources = SourceMap(candidate, self.access.opened)
        self._solved: tuple[object, dict[Precision, Solution]] = None, {}
        self._stored = StoredCode(candidate.source.sha256)
        self.compiled = self._stored.code
        self._reader = Reader(task, self.sources)
        self.builds: dict[str, BuildRequest] = {}  # as written, by key
        self.incidents: dict[Act, tuple[Incident, Trial]] = {}  # the first of each kind, in any trial
        self.distributions_compared = 0
        self.ignores_results: bool | None = None  # of its kernels, in its host code; None until a run has shown it
        for library in mentions(candidate, self.access, _SLOW_IMPORTS):
            zygote().preload(library, *_SLOW_IMPORTS[library])
        self._replayer = KeptJob("replay", task.budget)
        self._surveyor = KeptJob("replay", task.budget, limits=_SURVEY_LIMITS)
        self._workers: dict[Limits | None, FreshJobs] = {}

    def close(self) -> None:
        for jobs in self._workers.values():
            jobs.close()
        self._replayer.close()
        self._surveyor.close()
        self.task.close()
        self._stored.save()

    def observe(self, trial: Trial) -> Observation:
        """Raises `Limitation` only if the reference cannot supply the trial."""
        seen = self._simulated_once(trial) or self._simulated_twice(trial)
        for incident in seen.incidents if not trial.disturbed else ():
            self.incidents.setdefault(incident.act, (incident, trial))
        return seen

    def _simulated_once(self, trial: Trial) -> Observation | None:
        """Host code that never looks at a kernel's results needs none, so its launches are left to the replay."""
        if not self.ignores_results or trial.disturbed or trial.device == "cuda":
            return None
        spent, seen = self.task.effort, self._observe(trial, "launches")
        if seen.report.ending == "returned" and not any(launch.refusal for launch in seen.launches):
            return seen
        self.task.effort = spent
        return None

    def _simulated_twice(self, trial: Trial) -> Observation:
        known, seen = len(self.compiled), self._observe(trial, "all" if trial.device == "cuda" else "")
        # Optimised code may give a NaN other bits, and the worker and the replay change to it at different moments.
        if seen.report.message == _NOT_REPRODUCED and len(self.compiled) > known:
            seen = self._observe(trial, "")
        if seen.report.read_values or seen.report.message == _NOT_REPRODUCED:
            self.ignores_results = False
        elif self.ignores_results is None and seen.report.ending == "returned" and trial.extent != "survey":
            self.ignores_results = True if seen.launches and trial.device == "sim" else None
        return seen

    def _observe(self, trial: Trial, deferred: Deferred) -> Observation:
        seen = Observation(trial, self.solution(trial), WorkerReport(ending="limitation"))
        self.task.effort += effort.PER_RUN
        if self.candidate.unsupported:
            seen.report.message = self.candidate.unsupported
            return seen
        if error := self.candidate.syntax_error:
            seen.report = WorkerReport(ending="not-loaded", message=f"SyntaxError: {error.msg}")
            seen.location = self.sources.own_line(error.lineno)
            return seen
        try:
            recorded = self._run_candidate(seen, deferred)
            if deferred == "launches" and seen.report.ending != "returned":
                return seen
            if seen.report.ending == "reads-values":  # then the simulator supplies them, if it can
                recorded = self._run_candidate(seen, "")
            self._replay(seen, recorded, deferred)
        except JobDied as death:
            crashed = -death.status in _FAULT_SIGNALS and not death.breach and _CRASH_IN_EXTENSION.search(death.output)
            seen.report = WorkerReport(ending="crashed" if crashed else "limitation", message=str(death))
        except Limitation as gap:
            seen.report = WorkerReport(ending="limitation", message=str(gap))
        except (ValidationError, KeyError, IndexError):
            seen.report = WorkerReport(ending="limitation", message="the candidate process sent a malformed message")
        return seen

    def precise_solution(
        self, trial: Trial, precision: Precision = 0, guidance: Guidance | None = None
    ) -> Solution | None:
        """The reference's run in float64; None if it does not work in that type."""
        try:
            return self.task.solve(trial, precision, guidance) if guidance else self.solution(trial, precision)
        except InvalidSizes:
            return None

    def solution(self, trial: Trial, precision: Precision = None) -> Solution:
        """Trials that differ only in how the device runs them follow each other, and share one."""
        key = trial.model_dump(exclude=_UNSEEN_BY_THE_REFERENCE), trial.extent == "survey"
        if self._solved[0] != key:
            self._solved = key, {}
        solved = self._solved[1].get(precision) or self.task.solve(trial, precision)
        if not precision:  # a nudged run is read once
            self._solved[1][precision] = solved
        return solved

    def _worker(self, trial: Trial) -> AbstractContextManager[Job]:
        limits = _SURVEY_LIMITS if trial.extent == "survey" else full_size() if trial.device == "cuda" else None
        if limits not in self._workers:
            self._workers[limits] = FreshJobs("candidate", self.task.budget, self.access, limits)
        return self._workers[limits].use()

    def _run_candidate(self, seen: Observation, deferred: Deferred) -> Message:
        compiled = {} if deferred else self.compiled
        request = worker_request(self.candidate, self.task, seen, deferred) | {"compiled": list(compiled)}
        with self._worker(seen.trial) as job:
            reply = job.ask(Message(request, [*seen.solution.problem.blobs, *compiled.values()]))
            for _ in range(2 * MAX_BUILDS):  # each is built, and then translated
                if not {"build", "translate"} & reply.body.keys():
                    break
                reply = job.ask(self._build(seen, reply) if "build" in reply.body else self._translate(reply))
            else:
                raise Limitation(f"it builds more than {MAX_BUILDS} extensions or Triton kernels")
        self._reader.read_worker(seen, WorkerReport.model_validate(reply.body["report"]))
        if seen.report.machine_fault:
            self.task.budget.note_machine_fault(seen.report.message)
        return reply

    def _translate(self, asked: Message) -> Message:
        with self._replayer.use() as job:
            reply = job.ask(Message({"translate": asked.body["translate"]}))
        self.compiled |= zip(reply.body["compiled"], reply.blobs, strict=True)
        return reply

    def start_proof_builds(self) -> None:
        """On another core, while further trials run."""
        cache.build_ahead(
            [as_built(written, self.task.profile, for_proof=True) for written in self.builds.values()],
            self.task.budget,
        )

    def _build(self, seen: Observation, asked: Message) -> Message:
        written = BuildRequest.model_validate(asked.body["build"])
        request = as_built(written, self.task.profile, for_proof=seen.trial.proof_build)
        key = cache.key_of(request)
        if request.language != "triton":
            self.sources.add(key, written, dict(asked.body["origins"]))
            self.builds |= {} if request.proof_build else {key: written}
        result, library = cache.build(request, self.task.budget, self.progress)
        location = self.sources.built_line(key, result.file, result.line)
        if result.status == "undecided":
            seen.location = location
            self.task.budget.note_machine_fault(result.message)
            raise Limitation(f"it could not be built: {result.message}")
        if result.status == "rejected":
            seen.failed_build = seen.failed_build or (result.message, location)
        if result.library:
            self._reader.host_lines.add(result.library, library)
        return Message(result.model_dump(), [np.frombuffer(library, np.uint8)] if result.library else [])

    def _replay(self, seen: Observation, trace: Message, deferred: Deferred) -> None:
        task_blobs, calls = seen.solution.problem.blobs, seen.solution.problem.body["calls"]
        seen.recording = Recording(trace.body["trace"], task_blobs, trace.blobs)
        request = {"trial": seen.trial.model_dump(), "trace": trace.body["trace"], "task_blobs": len(task_blobs)}
        known = all(
            event["kernel"] in self._reader.resources for event in trace.body["trace"] if event["kind"] == "launch"
        )
        ptxas = str(toolchain().nvcc.with_name("ptxas")) if seen.trial.metered and not known else None
        request |= {
            "sampled": seen.report.sampled,
            "compiled": list(self.compiled),
            "ptxas": ptxas,
            "may_stop_after": [count for count, call in enumerate(calls, 1) if deferred and call["ends_forward"]],
            "left_alone": seen.solution.left_alone,
        }
        replayer = self._surveyor if seen.trial.extent == "survey" else self._replayer
        if seen.trial.device == "cuda":
            reply = self._on_gpu(seen, Message(request, [*task_blobs, *trace.blobs]))
        else:
            with replayer.use() as job:
                reply = job.ask(Message(request, [*task_blobs, *trace.blobs, *self.compiled.values()]))
        replayed = Replayed.model_validate(reply.body)
        if replayed.limitation:
            replayer.close()
        self.compiled |= {key: reply.blobs[index] for key, index in replayed.compiled.items()}
        self._reader.read_replay(seen, replayed, reply.blobs)
        if replayed.limitation:
            stopped_at = replayed.launches[-1].result.stopped_at if replayed.launches else ()
            seen.location = self.sources.locate(stopped_at) or seen.location
            raise Limitation(replayed.limitation)
        if seen.report.ending == "returned":
            done = len(seen.outputs)
            if not seen.solution.outputs:
                raise Limitation("the reference needs real values")
            if not done or not calls[done - 1]["ends_forward"] or (done < len(calls) and replayed.may_call_again):
                raise Limitation("its trace ends before it returns")
            as_the_worker_ran = not seen.trial.disturbed and seen.trial.schedule != "late-streams"
            if as_the_worker_ran and not all(out.reproduced for call in replayed.outputs for out in call):
                raise Limitation(_NOT_REPRODUCED)

    def _on_gpu(self, seen: Observation, request: Message) -> Message:
        if self.gpu is None:
            raise Limitation("this trial needs --device cuda")
        if seen.report.ending in ("stopped", "too-large"):
            raise Limitation("its host code reads values, which the simulator cannot supply at this size")
        return self.gpu.ask(request, self.task.budget) if seen.report.ending == "returned" else Message({})
