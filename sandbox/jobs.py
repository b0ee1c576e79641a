"""The judge's handle on confined jobs."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import json
import os
import signal
import socket
import subprocess
import threading
from functools import partial
from pathlib import Path
from typing import Any

from validator.model.errors import Limitation, UsageError
from validator.ptxsim.cache import CACHE_VARIABLE, cache_folder
from validator.sandbox import opening, project
from validator.sandbox.access import Access
from validator.sandbox.budget import Budget
from validator.sandbox.limits import Limits
from validator.sandbox.starting import python_command
from validator.sandbox.view import View
from validator.sandbox.watchdog import Watchdog
from validator.sandbox.wire import Channel, Message, WireError

UNCONFINED_VARIABLE = "KERNEL_VALIDATOR_UNCONFINED"
INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "TMPDIR", "PYTHONHOME")  # the rest may hold secrets
_FIXED = {
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTORCH_JIT": "0",  # TorchScript would run operators out of the trace's sight
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages, without which a large tensor costs more to map than to fill
    # One thread makes every operator repeat bit for bit.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class JobDied(Limitation):
    """A job ended without an answer."""

    def __init__(self, name: str, breach: str, status: int, output: str, detail: str) -> None:
        self.breach, self.status, self.output = breach, status, output
        if breach:
            how = breach
        elif status == -signal.SIGKILL:
            how = f"was stopped: {detail}"
        elif status < 0:
            how = f"crashed ({signal.strsignal(-status)})"
        else:
            last_words = output.strip().rpartition("\n")[2][:300]
            how = f"exited with status {status}" + (f" after printing: {last_words}" if last_words else "")
        super().__init__(f"the {name} process {how}")


def what_is_lacking(layers: list[str]) -> str:
    """Why these layers do not make a sandbox; empty if they do."""
    if "seccomp" not in layers:
        return "this machine offers no seccomp filters, so untrusted code cannot be confined on it"
    if "landlock" not in layers and "private root" not in layers:
        return (
            "this machine offers neither Landlock nor user namespaces, so untrusted code could read and write your "
            "files. Use Linux 5.13 or later with one of them switched on"
        )
    return ""


class Zygote:
    def __init__(self, *, only_builds: bool = False) -> None:
        """One that only builds is ready at once, since it needs no torch."""
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ} | _FIXED
        environment[CACHE_VARIABLE] = str(cache_folder("native").parent)
        private = [str(project.home()), str(project.project_of(Path.cwd()))]
        command = python_command("validator.sandbox.zygote", theirs.fileno(), private, ["build"] * only_builds)
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd="/",
                start_new_session=True,  # it outlives a killed judge just long enough to end the jobs
            )
        self._owner, self._lock = os.getpid(), threading.RLock()
        self._layers: list[str] | None = None
        atexit.register(self._control.close)

    def close(self) -> None:
        self._control.close()
        self._process.wait()

    @property
    def is_warm(self) -> bool:
        return self._layers is not None

    @property
    def usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    @property
    def layers(self) -> list[str]:
        """Waits until the zygote is warm."""
        with self._lock:
            if self._layers is None:
                greeting = json.loads(self._control.recv(1 << 16) or '{"error": "it died while starting"}')
                if "error" in greeting:
                    raise UsageError(f"cannot start a confined process: {greeting['error']}\nRun `validate doctor`.")
                self._layers = ["rlimits", *greeting["layers"]]
        if (lack := what_is_lacking(self._layers)) and os.environ.get(UNCONFINED_VARIABLE) != "1":
            raise UsageError(
                f"{lack}. If you trust the candidate and the reference, or the machine is disposable and holds no "
                f"secret, set {UNCONFINED_VARIABLE}=1"
            )
        return self._layers

    def preload(self, *modules: str) -> None:
        """So that each job need not import them."""
        for module in modules:
            self.ask({"preload": module}, [])

    def ask(self, request: dict[str, Any], descriptors: list[int]) -> dict[str, Any]:
        with self._lock:
            assert self.layers
            try:
                socket.send_fds(self._control, [json.dumps(request).encode()], descriptors)
                reply: dict[str, Any] = json.loads(self._control.recv(1 << 16))
            except (OSError, ValueError):
                raise Limitation("the process that starts the confined ones died") from None
            except KeyboardInterrupt:  # its reply would answer the next request
                self._owner = 0
                self._control.close()
                raise
        return reply


_shared: Zygote | None = None
_shared_lock = threading.Lock()


def zygote() -> Zygote:
    """One for each judge process, so that only its first audit pays for importing torch."""
    global _shared
    with _shared_lock:
        if _shared is None or not _shared.usable:
            _shared = Zygote()
        return _shared


class Job:
    def __init__(
        self,
        name: str,
        budget: Budget,
        limits: Limits | None = None,
        access: Access | None = None,
        parent: Zygote | None = None,
    ) -> None:
        """Without `access` it can read none of the user's files."""
        self.name = name
        self._budget = budget
        self._access = access
        self._zygote = parent or zygote()
        self.limits = limits = limits or Limits()
        view = access.view if access else View()
        with contextlib.ExitStack() as their_ends:
            ours, theirs = socket.socketpair()
            self._output, their_output = os.pipe()
            their_ends.callback(os.close, their_output)
            descriptors = [their_ends.enter_context(theirs).fileno(), their_output]
            self._file_requests, their_requests = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            their_ends.enter_context(their_requests)
            if access:
                descriptors.append(their_requests.fileno())
            request = {"job": name, "limits": dataclasses.asdict(limits), "view": dataclasses.asdict(view)}
            started = self._zygote.ask(request, descriptors)
        self._has_landlock = "landlock" in self._zygote.layers
        self._channel = Channel(ours, limits.message_bytes)
        self._status: int | None = None
        self._watchdog = Watchdog(started["pid"], self._output, started["scratch"], limits, budget)
        if access:
            self._watchdog.attend(self._file_requests, partial(opening.answer, self._file_requests, self._open))
        self._watchdog.start()

    def _open(self, path: Path) -> int:
        assert self._access
        descriptor = self._access.open(path)
        # Only Landlock stops a process from opening its descriptor again, for writing.
        return descriptor if self._has_landlock else opening.in_memory(descriptor)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def ask(self, message: Message) -> Message:
        self._budget.require_time()
        self._watchdog.start_waiting()
        try:
            self._channel.send(message)
        except WireError as error:
            raise self._death(error) from None
        return self.receive()

    def receive(self) -> Message:
        self._watchdog.start_waiting()
        try:
            return self._channel.receive()
        except WireError as error:
            raise self._death(error) from None
        finally:
            self._watchdog.stop_waiting()

    def _death(self, error: WireError) -> JobDied:
        self._watchdog.join(0.5)  # lets a crash finish, so that the status is its own
        status = self.close()
        self._budget.require_time()
        output = self._watchdog.output.decode(errors="replace")
        death = JobDied(self.name, self._watchdog.breach, status, output, str(error))
        # A candidate may well crash. Otherwise the likely cause is a machine that is short of memory or disk.
        if not death.breach and (self.name != "candidate" or status == -signal.SIGKILL):
            self._budget.note_machine_fault(str(death))
        return death

    def kill(self) -> None:
        if self._status is None:  # else its id may be another's by now
            self._watchdog.kill()

    def close(self) -> int:
        if self._status is None:
            self._status = -signal.SIGKILL
            self._watchdog.dismiss()
            self._channel.connection.close()
            self._file_requests.close()
            os.close(self._output)
            ended = self._zygote.ask({"end": self._watchdog.pid}, [])
            self._status = ended["status"]
            self._watchdog.charge_up_to(ended["seconds"])
        return self._status
