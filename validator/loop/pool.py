"""A queue of jobs, and the workers that serve it. A job whose worker dies goes to another."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field

from validator.loop.messages import Answer, Evaluation, Job
from validator.loop.worker import Worker
from validator.model.errors import UsageError

ATTEMPTS = 3  # at one job whose worker dies
_PAUSE = 1.0  # seconds between looks at an idle worker, and after one that did not start
_RECENT = 32  # jobs, whose mean time predicts a wait


class QueueFull(Exception):
    pass


@dataclass
class Ticket:
    job: Job
    answer: Future[Answer] = field(default_factory=Future)  # cancelling it spares a job that still waits
    is_running: bool = False
    attempts: int = 0

    def close(self, answer: Answer) -> None:
        with contextlib.suppress(InvalidStateError):
            self.answer.set_result(answer)


class Pool:
    def __init__(self, new_worker: Callable[[], Worker], size: int, most_waiting: float = math.inf) -> None:
        self.size = size
        self._most_waiting = most_waiting
        self.ready = 0  # workers, busy or idle
        self.running = 0
        self.lost = 0  # workers so far
        self._new_worker = new_worker
        self._workers: set[Worker] = set()
        self._waiting: deque[Ticket] = deque()
        self._durations: deque[float] = deque(maxlen=_RECENT)
        self._changed = threading.Condition()
        self._fault = ""  # why the last worker did not start
        self._failed_starts = 0  # in a row
        self._closed = False
        for _ in range(size):
            threading.Thread(target=self._keep_a_worker, daemon=True).start()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def capacity(self) -> int:
        """The jobs that a pool with a bounded queue holds at once, running or waiting."""
        return int(self._most_waiting) + self.size

    @property
    def room(self) -> float:
        """For further jobs. One that an idle worker is about to take does not wait."""
        return self._most_waiting + self.ready - self.running - self.waiting

    def seconds_until_room(self, jobs: int = 1) -> int:
        each = sum(self._durations) / len(self._durations) if self._durations else 1
        return max(1, math.ceil(each * (jobs - min(jobs, self.room)) / max(1, self.ready)))

    def wait_until_ready(self) -> None:
        """Until one worker is. Raises `UsageError` if none can start."""
        with self._changed:
            self._changed.wait_for(lambda: self.ready or self._is_hopeless)
            if not self.ready:
                raise UsageError(self._fault)

    def submit(self, jobs: Sequence[Job]) -> list[Ticket]:
        """All of them, or none. Raises `QueueFull`."""
        tickets = [Ticket(job) for job in jobs]
        with self._changed:
            if len(tickets) > self.room or self._closed:
                raise QueueFull
            self._waiting += tickets
            self._changed.notify_all()
        return tickets

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._fail_waiting("the workers were stopped")
            workers = list(self._workers)
            self._changed.notify_all()
        for worker in workers:
            worker.close()

    @property
    def _is_hopeless(self) -> bool:
        return not self.ready and self._failed_starts >= ATTEMPTS

    def _fail_waiting(self, reason: str) -> None:
        while self._waiting:
            self._waiting.popleft().close(Answer(Evaluation.without_audit(reason)))

    def _keep_a_worker(self) -> None:
        while not self._closed:
            try:
                with contextlib.closing(self._new_worker()) as worker:
                    self._serve_with(worker)
            except Exception as error:  # any, since jobs would wait for ever on a thread that has died
                with self._changed:
                    self._fault = str(error) or "a worker died as it started; run `validate doctor`"
                    self._failed_starts += 1
                    if self._is_hopeless:
                        self._fail_waiting(self._fault)
                    self._changed.notify_all()
                time.sleep(_PAUSE)

    def _serve_with(self, worker: Worker) -> None:
        with self._changed:
            if self._closed:
                return
            self._workers.add(worker)
        try:
            worker.wait_until_ready()
            with self._changed:
                self.ready += 1
                self._failed_starts = 0
                self._changed.notify_all()
            try:
                while (ticket := self._next_for(worker)) and self._run(ticket, worker):
                    pass
            finally:
                with self._changed:
                    self.ready -= 1
                    self.lost += 1
        finally:
            with self._changed:
                self._workers.remove(worker)

    def _next_for(self, worker: Worker) -> Ticket | None:
        with self._changed:
            while worker.is_alive and not self._closed:
                if not self._waiting:
                    self._changed.wait(_PAUSE)
                elif not (ticket := self._waiting.popleft()).answer.cancelled():
                    ticket.is_running = True
                    self.running += 1
                    return ticket
        return None

    def _run(self, ticket: Ticket, worker: Worker) -> bool:
        """False if the worker was lost."""
        started = time.monotonic()
        ticket.attempts += 1
        try:
            answer = worker.run(ticket.job)
        except Exception:  # whatever broke the worker, the job still needs its answer
            answer = None
        with self._changed:
            self.running -= 1
            ticket.is_running = False
            if answer is None and ticket.attempts < ATTEMPTS and not self._closed:
                self._waiting.appendleft(ticket)
                self._changed.notify_all()
                return False
            self._durations.append(time.monotonic() - started)
        reason = "the workers were stopped" if self._closed else f"its worker died {ATTEMPTS} times"
        ticket.close(answer or Answer(Evaluation.without_audit(reason)))
        return answer is not None
