"""Jobs for request after request, since starting a process costs more than a small trial. Threads may share them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from validator.model.errors import Limitation
from validator.sandbox.access import Access
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.limits import Limits


class KeptJobs:
    """A process serves one use after another, and more start as more are needed at once. Never the candidate's."""

    def __init__(self, name: str, budget: Budget, access: Access | None = None, limits: Limits | None = None) -> None:
        self._start = partial(Job, name, budget, limits, access)
        self._idle: list[Job] = []

    @contextmanager
    def use(self) -> Iterator[Job]:
        """A process that was in use at any failure is not used again."""
        try:
            job = self._idle.pop()
        except IndexError:
            job = self._start()
        try:
            yield job
        except BaseException:
            job.close()
            raise
        self._idle.append(job)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class FreshJobs:
    """A new process for each use. The next one starts, and the last is cleared away, beside the judge's own work."""

    def __init__(self, name: str, budget: Budget, access: Access | None = None, limits: Limits | None = None) -> None:
        self._start = partial(Job, name, budget, limits, access)
        self._background = ThreadPoolExecutor(1)
        self._next: Future[Job] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def use(self) -> Iterator[Job]:
        with self._lock:
            ready = self._next or self._background.submit(self._start)
            self._next = self._background.submit(self._start)
        job = ready.result()
        try:
            yield job
        finally:
            job.kill()
            self._background.submit(job.close)

    def close(self) -> None:
        self._background.shutdown()
        with suppress(Limitation):
            if self._next:
                self._next.result().close()
