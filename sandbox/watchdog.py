"""Watches a job's process group from outside, and kills it at the first limit that it passes."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from validator.sandbox.budget import Budget
from validator.sandbox.limits import Limits

_PERIOD = 0.1
_KEPT_OUTPUT = 16 << 10
_MAX_FILES = 20_000


@dataclass
class _Census:
    """A process group at one moment."""

    leader_lives: bool = False
    processes: int = 0
    resident_bytes: int = 0
    processor_seconds: float = 0  # with that of the children that have ended
    asleep: bool = True  # none runs, waits for a processor or a disk, or is stopped


class Watchdog(threading.Thread):
    def __init__(self, pid: int, output: int, scratch: str, limits: Limits, budget: Budget) -> None:
        super().__init__(daemon=True)
        self.pid, self.scratch, self.limits, self.budget = pid, scratch, limits, budget
        self.breach = ""
        self.output = b""  # the tail of stdout and stderr
        self._descriptor, self._printed = output, 0
        self._dismissed = os.eventfd(0)
        self._attended: dict[int, Callable[[], bool]] = {}
        self._charged = 0.0
        self._awaited = False
        self._slept = 0.0  # since the judge began to wait

    def attend(self, requests: socket.socket, answer: Callable[[], bool]) -> None:
        """Has this thread call `answer` for each request, until that returns False."""
        self._attended[requests.fileno()] = answer

    def start_waiting(self) -> None:
        self._slept = 0.0
        self._awaited = True

    def stop_waiting(self) -> None:
        self._awaited = False

    def charge_up_to(self, processor_seconds: float) -> None:
        if processor_seconds > self._charged:
            self.budget.charge(processor_seconds - self._charged)
            self._charged = processor_seconds

    def run(self) -> None:
        """Ends when the last process of the group has, or when it is dismissed."""
        next_look = time.monotonic() + _PERIOD
        readable = select.poll()
        for descriptor in (self._descriptor, self._dismissed, *self._attended):
            readable.register(descriptor, select.POLLIN)
        watched = True
        while True:
            ready = dict(readable.poll(_PERIOD * 1000))
            if self._dismissed in ready:
                return
            for descriptor in ready.keys() & self._attended.keys():
                if not self._attended[descriptor]():
                    readable.unregister(descriptor)
            if self._descriptor in ready:
                chunk = os.read(self._descriptor, 1 << 16)
                self._printed += len(chunk)
                self.output = (self.output + chunk)[-_KEPT_OUTPUT:]
                if not chunk:  # closing its output does not end a process
                    readable.unregister(self._descriptor)
                    watched, next_look = False, 0.0
            if time.monotonic() >= next_look:
                census = self._census()
                self._account(census)
                self.breach = self.breach or self._passed_limit(census)
                if self.breach or self.budget.why_ended or not census.leader_lives:
                    self.kill()
                    if not watched or not census.processes:
                        return
                next_look = time.monotonic() + _PERIOD

    def dismiss(self) -> None:
        self.kill()
        os.eventfd_write(self._dismissed, 1)
        self.join()
        os.close(self._dismissed)

    def kill(self) -> None:
        """The zygote reaps the leader only after this thread ends, so the id is still this job's."""
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(self.pid, signal.SIGKILL)

    def _account(self, census: _Census) -> None:
        # Sleep is counted in looks, not by the clock, so a pause of the judge adds nothing.
        if self._awaited and census.asleep and census.processor_seconds <= self._charged:
            self._slept += _PERIOD
            self.budget.note_sleep(self._slept)
        self.charge_up_to(census.processor_seconds)

    def _passed_limit(self, census: _Census) -> str:
        limits = self.limits
        if census.processes > limits.processes:
            return f"started more than {limits.processes} processes"
        if census.resident_bytes > limits.memory_bytes:
            return f"used more than {limits.memory_bytes >> 20} MB of memory"
        if self._printed > limits.output_bytes:
            return f"printed more than {limits.output_bytes >> 20} MB"
        if self._fills_disk():
            return f"wrote more than {limits.disk_bytes >> 20} MB or {_MAX_FILES} files"
        return ""

    def _census(self) -> _Census:
        census = _Census()
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError):
                if int(name) != self.pid and os.getpgid(int(name)) != self.pid:
                    continue
                with open(f"/proc/{name}/stat", "rb") as file:
                    state = file.read().rpartition(b")")[2].split()
                census.processor_seconds += sum(map(int, state[11:15])) / os.sysconf("SC_CLK_TCK")
                # A leader whose other threads live on is a zombie too, with a thread count above one.
                if state[0] != b"Z" or int(state[17]) > 1:
                    census.leader_lives |= int(name) == self.pid
                    census.processes += 1
                    census.resident_bytes += int(state[21]) * os.sysconf("SC_PAGE_SIZE")
                    census.asleep &= state[0] in (b"S", b"Z")
        return census

    def _fills_disk(self) -> bool:
        files, size, folders = 0, 0, [self.scratch]
        while folders and files <= _MAX_FILES:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    files += 1
                    size += entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        return files > _MAX_FILES or size > self.limits.disk_bytes
