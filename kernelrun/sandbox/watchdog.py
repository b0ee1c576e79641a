"""Watches a job's process group from outside, and kills it at the first limit that it passes."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
import time

from kernelrun.sandbox.limits import Limits

OUT_OF_TIME = "ran out of time; raise --budget"
_PERIOD = 0.1
_KEPT_OUTPUT = 16 << 10
_MAX_FILES = 20_000


class Watchdog(threading.Thread):
    def __init__(self, pid: int, output: int, scratch: str, limits: Limits, deadline: float) -> None:
        super().__init__(daemon=True)
        self.pid, self.scratch, self.limits, self.deadline = pid, scratch, limits, deadline
        self.breach = ""
        self.output = b""  # the tail of stdout and stderr
        self._descriptor, self._printed = output, 0
        self._dismissed = os.eventfd(0)

    def run(self) -> None:
        """Ends when the last process of the group has, or when it is dismissed."""
        next_look = time.monotonic() + _PERIOD
        readable = select.poll()
        readable.register(self._descriptor, select.POLLIN)
        readable.register(self._dismissed, select.POLLIN)
        watched = True
        while True:
            ready = dict(readable.poll(_PERIOD * 1000))
            if self._dismissed in ready:
                return
            if ready:
                chunk = os.read(self._descriptor, 1 << 16)
                self._printed += len(chunk)
                self.output = (self.output + chunk)[-_KEPT_OUTPUT:]
                if not chunk:  # closing its output does not end a process
                    readable.unregister(self._descriptor)
                    watched, next_look = False, 0.0
            if time.monotonic() >= next_look:
                alive, processes, resident = self._census()
                self.breach = self.breach or self._passed_limit(processes, resident)
                if self.breach or not alive:
                    self.kill()
                    if not watched or not processes:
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

    def _passed_limit(self, processes: int, resident: int) -> str:
        limits = self.limits
        if processes > limits.processes:
            return f"started more than {limits.processes} processes"
        if resident > limits.memory_bytes:
            return f"used more than {limits.memory_bytes >> 20} MB of memory"
        if self._printed > limits.output_bytes:
            return f"printed more than {limits.output_bytes >> 20} MB"
        if processes and time.monotonic() > self.deadline:
            return OUT_OF_TIME
        if self._fills_disk():
            return f"wrote more than {limits.disk_bytes >> 20} MB or {_MAX_FILES} files"
        return ""

    def _census(self) -> tuple[bool, int, int]:
        """Whether the leader lives, the live processes, and their memory."""
        alive, processes, pages = False, 0, 0
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError):
                if int(name) != self.pid and os.getpgid(int(name)) != self.pid:
                    continue
                with open(f"/proc/{name}/stat", "rb") as file:
                    state = file.read().rpartition(b")")[2].split()
                # A leader whose other threads live on is a zombie too, with a thread count above one.
                if state[0] != b"Z" or int(state[17]) > 1:
                    alive |= int(name) == self.pid
                    processes += 1
                    pages += int(state[21])
        return alive, processes, pages * os.sysconf("SC_PAGE_SIZE")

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
