"""The time that one audit may take. It is processor time, so a loaded or paused machine changes nothing."""

from __future__ import annotations

import threading
import time

from validator.model.errors import OUT_OF_TIME, OutOfTime

# The backstop in wall time, for a machine that all but stops: this many budgets, and this many seconds more.
_WALL_FACTOR = 10
_WALL_SECONDS = 600


class Budget:
    def __init__(self, seconds: float) -> None:
        """Counts the judge's threads, and every job that is given this budget."""
        self.seconds = seconds
        self.machine_fault = ""  # the first thing that this machine lacked, if any; a later audit may fare better
        self._thread = threading.local()
        self._cancelled = False
        self.count_this_thread()
        self._wall_limit = _WALL_FACTOR * seconds + _WALL_SECONDS
        self._started = time.monotonic()
        self._spent = 0.0
        self._slept_through = False
        self._lock = threading.Lock()

    def count_this_thread(self) -> None:
        self._thread.counted = time.thread_time()

    def cancel(self) -> None:
        """Ends every job, and every thread that waits for one."""
        self._cancelled = True

    def charge(self, seconds: float) -> None:
        with self._lock:
            self._spent += seconds

    def note_sleep(self, seconds: float) -> None:
        """A job has slept for this long while the judge waited for one answer. That is a hang, which costs no CPU."""
        if seconds > self.seconds:
            self._slept_through = True

    def note_machine_fault(self, reason: str) -> None:
        self.machine_fault = self.machine_fault or reason

    @property
    def why_ended(self) -> str:
        """Empty while there is time left."""
        if self._cancelled:
            return "the audit was interrupted"
        if self._spent > self.seconds:
            return f"{OUT_OF_TIME}, after {self.seconds:g} s of processor time; raise --budget"
        if self._slept_through:
            return f"{OUT_OF_TIME}: one run slept for {self.seconds:g} s; raise --budget if that is no hang"
        if time.monotonic() - self._started > self._wall_limit:
            return f"the audit was paused or starved for most of {self._wall_limit:g} s; run it again"
        return ""

    def require_time(self) -> None:
        """Raises `OutOfTime` once the budget has ended."""
        if hasattr(self._thread, "counted"):
            self.charge(time.thread_time() - self._thread.counted)
            self.count_this_thread()
        if reason := self.why_ended:
            self.note_machine_fault(reason)
            raise OutOfTime(reason)
