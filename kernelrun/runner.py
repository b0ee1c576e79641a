"""Turns a trial into an observation: the reference, then the candidate, then the replay of its trace."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable

from pydantic import ValidationError

from kernelrun.arrays import Array
from kernelrun.build import cache
from kernelrun.build.request import BuildRequest
from kernelrun.build.toolchain import toolchain
from kernelrun.candidate import Candidate
from kernelrun.device.records import Replayed
from kernelrun.errors import Limitation
from kernelrun.observation import Observation, Output, Place, WorkerReport
from kernelrun.older_torch import modernised
from kernelrun.sandbox.jobs import Job, JobDied
from kernelrun.sandbox.limits import Limits
from kernelrun.sourcemap import SourceMap
from kernelrun.task.task import InvalidSizes, Solution, Task
from kernelrun.wire import Message
from ptxsim.results import Lines
from reports.report import Location
from reports.trial import Trial

MAX_BUILDS = 32
_SURVEY_LIMITS = Limits(lazily_mapped_bytes=1 << 42)
_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGILL)
# Python's fault handler prints the innermost frame first: here, the call into the candidate's C++.
_CRASH_IN_EXTENSION = re.compile(r'most recent call first\):\n\s*File "[^"]*worker/bridge\.py", line \d+ in __call__')


class Runner:
    def __init__(self, task: Task, candidate: Candidate, progress: Callable[[str], None]) -> None:
        self.task, self.candidate, self.progress = task, candidate, progress
        self.sources = SourceMap(candidate.source)
        self._solved: tuple[object, dict[bool, Solution]] = None, {}

    def observe(self, trial: Trial) -> Observation:
        """Raises `Limitation` only if the reference cannot supply the trial."""
        seen = Observation(trial, self._solution(trial), WorkerReport(ending="limitation"))
        if error := self.candidate.syntax_error:
            seen.report = WorkerReport(ending="not-loaded", message=f"SyntaxError: {error.msg}")
            seen.location = self.sources.own_line(error.lineno)
            return seen
        try:
            self._replay(seen, self._run_candidate(seen))
        except JobDied as death:
            crashed = -death.status in _FAULT_SIGNALS and not death.breach and _CRASH_IN_EXTENSION.search(death.output)
            seen.report = WorkerReport(ending="crashed" if crashed else "limitation", message=str(death))
        except Limitation as gap:
            seen.report = WorkerReport(ending="limitation", message=str(gap))
        except (ValidationError, KeyError, IndexError):
            seen.report = WorkerReport(ending="limitation", message="the candidate process sent a malformed message")
        return seen

    def precise_solution(self, trial: Trial) -> Solution | None:
        """The reference's run in float64; None if it does not work in that type."""
        try:
            return self._solution(trial, precise=True)
        except InvalidSizes:
            return None

    def _solution(self, trial: Trial, *, precise: bool = False) -> Solution:
        """Trials that differ only in fill or schedule follow each other, and share one."""
        key = (trial.sizes, trial.seed, trial.calls, trial.extent == "survey")
        if self._solved[0] != key:
            self._solved = key, {}
        if precise not in self._solved[1]:
            self._solved[1][precise] = self.task.solve(trial, precise=precise)
        return self._solved[1][precise]

    def _job(self, name: str, trial: Trial) -> Job:
        return Job(name, self.task.deadline, _SURVEY_LIMITS if trial.extent == "survey" else None)

    def _run_candidate(self, seen: Observation) -> Message:
        candidate, tools, problem = self.candidate, toolchain(), seen.solution.problem
        request = {
            "trial": seen.trial.but(seed=0).model_dump(),  # the seed would let it draw the inputs in advance
            "problem": problem.body,
            "source": candidate.source.text,
            "path": os.path.abspath(candidate.source.path),
            "form": candidate.form,
            "entry": candidate.entry,
            "training": self.task.profile.training,
            "cuda_flags": list(self.task.profile.cuda_flags),
            "runtime": str(tools.runtime),
            "cuda_home": str(tools.nvcc.parents[1]),
        }
        with self._job("candidate", seen.trial) as job:
            reply = job.ask(Message(request, problem.blobs))
            for _ in range(MAX_BUILDS):
                if "build" not in reply.body:
                    break
                reply = job.ask(self._build(seen, reply))
            else:
                raise Limitation(f"it builds more than {MAX_BUILDS} extensions")
        seen.report = WorkerReport.model_validate(reply.body["report"])
        seen.location = self.sources.own_line(seen.report.line)
        places = (self.sources.locate([line]) for line in seen.report.host_lines)
        seen.reached = {("", place.file, place.line): place for place in places if place}
        return reply

    def _build(self, seen: Observation, asked: Message) -> Message:
        written = BuildRequest.model_validate(asked.body["build"])
        request = modernised(written) if self.task.profile.older_torch else written
        key = cache.key_of(request)
        self.sources.add(key, written, dict(asked.body["origins"]))
        result = cache.build(request, self.task.deadline, self.progress)
        location = self.sources.built_line(key, result.file, result.line)
        if result.status == "undecided":
            seen.location = location
            raise Limitation(f"it could not be built: {result.message}")
        if result.status == "rejected":
            seen.failed_build = seen.failed_build or (result.message, location)
        return Message(result.model_dump())

    def _replay(self, seen: Observation, trace: Message) -> None:
        task_blobs = seen.solution.problem.blobs
        request = {"trial": seen.trial.model_dump(), "trace": trace.body["trace"], "task_blobs": len(task_blobs)}
        with self._job("replay", seen.trial) as job:
            reply = job.ask(Message(request | {"sampled": seen.report.sampled}, task_blobs + trace.blobs))
        replayed = Replayed.model_validate(reply.body)
        seen.launches, seen.operators, seen.overrun = replayed.launches, replayed.operators, replayed.overrun
        seen.kernels = [place for lines in replayed.kernels if (place := self.sources.locate(lines))]
        seen.reached |= self._places(replayed.reached)
        seen.not_ruled_out = self._places(replayed.not_ruled_out)
        for call in replayed.outputs:
            stored = [None if out.written_blob is None else reply.blobs[out.written_blob].view(bool) for out in call]
            arrays = [Array.from_plain(out.tensor, reply.blobs) for out in call]
            seen.outputs.append(list(map(Output, arrays, call, stored)))
        if replayed.limitation:
            stopped_at = replayed.launches[-1].result.stopped_at if replayed.launches else ()
            seen.location = self.sources.locate(stopped_at) or seen.location
            raise Limitation(replayed.limitation)
        if seen.report.ending == "returned":
            calls, done = seen.solution.problem.body["calls"], len(seen.outputs)
            if not done or not calls[done - 1]["ends_forward"] or (done < len(calls) and replayed.may_call_again):
                raise Limitation("its trace ends before it returns")
            if not all(out.reproduced for call in replayed.outputs for out in call):
                raise Limitation("its output is not what its device work produces: host code changed it unseen")

    def _places(self, by_kernel: dict[str, set[Lines]]) -> dict[Place, Location]:
        located = ((kernel, self.sources.locate(lines)) for kernel, reached in by_kernel.items() for lines in reached)
        return {(kernel, place.file, place.line): place for kernel, place in located if place}
