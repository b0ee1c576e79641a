"""The judge's handle on the processes that hold the device. Each serves one candidate, and one trial at a time."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from validator.engine.machine_code import StoredCode
from validator.frontends.cuda.toolchain import toolchain
from validator.model.answers import Progress
from validator.model.errors import Limitation
from validator.model.profiles import Profile
from validator.model.records import Replayed
from validator.model.trace import MAX_EVENTS, Recording
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.limits import SURVEY_LIMITS, full_size
from validator.sandbox.series import KeptJobs
from validator.sandbox.wire import Message
from validator.tasks.task import Solution

Event = dict[str, Any]


class Devices:
    def __init__(self, budget: Budget, profile: Profile, candidate_digest: str) -> None:
        self._profile = profile
        self.code = StoredCode(candidate_digest)
        self._usual = KeptJobs("device", budget)
        self._for_surveys = KeptJobs("device", budget, limits=SURVEY_LIMITS)
        self._for_a_gpu = KeptJobs("device", budget, limits=full_size())
        self._code_held: weakref.WeakKeyDictionary[Job, set[str]] = weakref.WeakKeyDictionary()

    def close(self) -> None:
        for jobs in (self._usual, self._for_surveys, self._for_a_gpu):
            jobs.close()
        self.code.save()

    @contextmanager
    def begin(self, trial: Trial, solution: Solution, *, records_only: bool = False) -> Iterator[DeviceRun]:
        jobs = self._for_surveys if trial.extent == "survey" or trial.folding or trial.compact else self._usual
        trial = trial.but(target=self._profile.gpu_for(trial).key)
        with (self._for_a_gpu if trial.device == "cuda" else jobs).use() as job:
            yield DeviceRun(job, self.code, self._code_held.setdefault(job, set()), trial, solution, records_only)


class DeviceRun:
    """One trial on a device. It keeps the events that the device has run, which are the trace."""

    def __init__(
        self, job: Job, code: StoredCode, code_held: set[str], trial: Trial, solution: Solution, records_only: bool
    ) -> None:
        self.recording = Recording([], solution.problem.blobs, [])
        self.progress = Progress()
        self._job = job
        self._code = code
        self._code_held = code_held
        self._setup: dict[str, Any] | None = {
            "trial": trial.model_dump(),
            "task_blobs": len(solution.problem.blobs),
            "left_alone": solution.left_alone,
            "records_only": records_only,
            "ptxas": str(toolchain().nvcc.with_name("ptxas")),
        }

    def run(self, events: list[Event], blobs: list[Bytes], answers: int = 0) -> list[Bytes]:
        """`progress` then has answers to the last events, whose blobs are returned."""
        return self._ask({"events": events, "answers": answers}, blobs).blobs

    def finish(
        self, events: list[Event], blobs: list[Bytes], may_stop_after: list[int]
    ) -> tuple[Replayed, list[Bytes]]:
        reply = self._ask({"events": events, "may_stop_after": may_stop_after, "finish": True}, blobs)
        record = Replayed.model_validate(reply.body["record"])
        self._code.add({key: reply.blobs[index] for key, index in record.compiled.items()})
        self._code_held.update(record.compiled)
        return record, reply.blobs

    def _ask(self, body: dict[str, Any], blobs: list[Bytes]) -> Message:
        recording = self.recording
        if len(recording.events) + len(body["events"]) > MAX_EVENTS:
            raise Limitation(f"it made more than {MAX_EVENTS} device calls")
        request = Message(body, list(blobs))
        if self._setup:
            code = self._code.without(self._code_held)
            self._code_held.update(code)
            request = Message(body | {"begin": self._setup, "compiled": list(code)}, [*recording.task_blobs, *blobs])
            request.blobs += code.values()
            self._setup = None
        reply = self._job.ask(request)
        self.progress = Progress.model_validate(reply.body["progress"])
        recording.events.extend(body["events"][: self.progress.events_run - len(recording.events)])
        recording.blobs.extend(blobs)
        return reply
