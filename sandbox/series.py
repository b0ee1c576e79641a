"""Jobs for request after request, since starting a process costs more than a small trial."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from validator.model.errors import Limitation
from validator.sandbox.access import Access
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.limits import Limits


class KeptJob:
    """One process serves every use. Never the candidate's."""

    def __init__(self, name: str, budget: Budget, access: Access | None = None, limits: Limits | None = None) -> None:
        self.name, self.budget, self.access, self.limits = name, budget, access, limits
        self._job: Job | None = None

    @contextmanager
    def use(self) -> Iterator[Job]:
        """After any failure, the next use gets a fresh process."""
        self._job = self._job or Job(self.name, self.budget, self.limits, self.access)
        try:
            yield self._job
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._job:
            self._job.close()
            self._job = None


class FreshJobs:
    """A new process for each use. The next one starts, and the last is cleared away, beside the judge's own work."""

    def __init__(self, name: str, budget: Budget, access: Access | None = None, limits: Limits | None = None) -> None:
        self._start = partial(Job, name, budget, limits, access)
        self._background = ThreadPoolExecutor(1)
        self._next: Future[Job] = self._background.submit(self._start)

    @contextmanager
    def use(self) -> Iterator[Job]:
        try:
            job = self._next.result()
        finally:
            self._next = self._background.submit(self._start)
        try:
            yield job
        finally:
            job.kill()
            self._background.submit(job.close)

    def close(self) -> None:
        self._background.shutdown()
        with suppress(Limitation):
            self._next.result().close()
