"""Runs audits in warm processes on this machine."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Protocol

from validator.batch.work import Done, Work, audit
from validator.engine.schedule import share_cores

ATTEMPTS = 3  # at one audit whose worker dies


class Pool(Protocol):
    @property
    def room(self) -> int:
        """How many audits it should hold at once."""

    def submit(self, key: str, work: Work) -> None: ...

    def finished(self) -> Iterator[tuple[str, Done]]:
        """Waits for at least one to end, or to be started again."""

    def close(self) -> None: ...


def _serve(connection: Connection, jobs: int) -> None:
    share_cores(jobs)

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        while True:
            connection.send(audit(connection.recv()))
    except (EOFError, ConnectionError):
        os._exit(0)


class LocalPool:
    def __init__(self, jobs: int) -> None:
        self.room = self._jobs = jobs
        self._processes: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, tuple[str, Work, int]] = {}
        self._last_task: dict[Connection, str] = {}

    def submit(self, key: str, work: Work, attempt: int = 1) -> None:
        idle = [c for c, process in self._processes.items() if c not in self._busy and process.is_alive()]
        idle.sort(key=lambda connection: self._last_task[connection] != work.task_digest)
        connection = idle[0] if idle else self._start()
        self._busy[connection], self._last_task[connection] = (key, work, attempt), work.task_digest
        connection.send(work)

    def _start(self) -> Connection:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        self._processes[ours] = context.Process(target=_serve, args=(theirs, self._jobs), daemon=True)
        self._processes[ours].start()
        theirs.close()
        return ours

    def finished(self) -> Iterator[tuple[str, Done]]:
        ready = wait(list(self._busy))
        for connection in [connection for connection in self._busy if connection in ready]:
            key, work, attempt = self._busy.pop(connection)
            try:
                done = connection.recv()
            except (EOFError, OSError):
                self._end(connection)
                if attempt < ATTEMPTS:
                    self.submit(key, work, attempt + 1)
                    continue
                done = Done.failed(f"its worker died {ATTEMPTS} times")
            yield key, done

    def _end(self, connection: Connection) -> None:
        process = self._processes.pop(connection)
        process.kill()
        process.join()
        connection.close()

    def close(self) -> None:
        for connection in list(self._processes):
            self._end(connection)
