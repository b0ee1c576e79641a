"""The judge's handle on the prover's process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from validator.engine.machine_code import StoredCode
from validator.equivalence.messages import Answer, Discrepancies, Discrepancy
from validator.model.trace import Recording
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Message

Tolerance = tuple[float | None, float | None]


class Prover:
    def __init__(self, budget: Budget, seed: int, tolerance: Tolerance, code: StoredCode | None = None) -> None:
        self.budget = budget
        self.seed = seed
        self.tolerance = tolerance
        self.code = code

    @cached_property
    def job(self) -> Job:
        job = Job("analysis", self.budget)
        job.ask(Message({"function": "validator.equivalence.prover.serve.serve"}))
        return job

    def close(self) -> None:
        if job := vars(self).pop("job", None):
            job.close()

    def decide(self, trial: Trial, recordings: Sequence[Recording]) -> Answer:
        """The reference's comes first and the candidate's last, with a baseline's between them or not."""
        compiled = self.code.without(()) if self.code else {}
        request = {
            "trial": trial.model_dump(),
            "seed": self.seed % 2**32,
            "tolerance": self.tolerance,
            "compiled": list(compiled),
            "traces": [{"events": r.events, "blobs": [len(r.task_blobs), len(r.blobs)]} for r in recordings],
        }
        blobs = [blob for recording in recordings for blob in (*recording.task_blobs, *recording.blobs)]
        return Answer.model_validate(self.job.ask(Message(request, [*blobs, *compiled.values()])).body)

    def gaps(self, inputs: Sequence[list[Bytes]]) -> list[Discrepancy]:
        """Of the last pair."""
        return Discrepancies.model_validate(
            self.job.ask(Message({}, [blob for blobs in inputs for blob in blobs])).body
        ).gaps
