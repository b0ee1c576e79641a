"""A warm process that runs one job at a time."""

from __future__ import annotations

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from validator.loop.messages import TOKEN_VARIABLE, Answer, Evaluation, Job
from validator.model.errors import UsageError
from validator.sandbox.starting import python_command


class WorkerLost(Exception):
    """Its process or its node has died."""


class Worker(Protocol):
    def wait_until_ready(self) -> None:
        """Raises `UsageError` if its machine cannot audit, or `WorkerLost`."""

    @property
    def is_alive(self) -> bool: ...

    def run(self, job: Job) -> Answer:
        """Raises `WorkerLost`."""

    def close(self) -> None: ...


class LocalWorker:
    def __init__(self, workers: int) -> None:
        """`workers`: how many share this machine's cores."""
        ours, theirs = socket.socketpair()
        # Hidden, so that no candidate may read it even where the temporary folder lies in a project.
        self._folder = Path(tempfile.mkdtemp(prefix=".validate-")).resolve()
        with theirs:
            self._process = subprocess.Popen(
                python_command(__name__, theirs.fileno(), workers, str(self._folder)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE},
                start_new_session=True,  # an interrupt is for its owner, who then ends it
            )
        self._connection = Connection(ours.detach())

    def wait_until_ready(self) -> None:
        try:
            fault = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLost from None
        if fault:
            raise UsageError(fault)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job) -> Answer:
        try:
            self._connection.send(job)
            if self._connection.poll(job.timeout):
                answer: Answer = self._connection.recv()
                return answer
        except (EOFError, OSError):
            raise WorkerLost from None
        self.close()
        return Answer(Evaluation.without_audit(f"it did not end within {job.timeout:g} s", "timeout"))

    def close(self) -> None:
        """The confined processes end with it."""
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


def main(descriptor: int, workers: int, folder: str) -> None:
    from validator.loop import evaluate  # only here, so that a client of a server never loads the judge

    connection = Connection(descriptor)
    threading.Thread(target=_end_with_owner, args=(descriptor, folder), daemon=True).start()
    try:
        try:
            evaluate.warm_up(workers)
        except UsageError as error:
            connection.send(str(error))
            return
        connection.send("")
        while True:
            job = connection.recv()
            with tempfile.TemporaryDirectory(dir=folder) as own:
                answer = evaluate.evaluate(job, Path(own))
            connection.send(answer)
    except (EOFError, ConnectionError):
        _end(folder)


def _end_with_owner(descriptor: int, folder: str) -> None:
    hangup = select.poll()
    hangup.register(descriptor, select.POLLRDHUP)
    hangup.poll()
    _end(folder)


def _end(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
