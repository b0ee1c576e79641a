"""Runs z3 with a backstop, since its nonlinear arithmetic does not count all its work."""

from __future__ import annotations

import threading
import time
from typing import Any

_POLL_SECONDS = 0.05


def check(solver: Any, processor_seconds: float) -> Any:
    """`solver.check()`. z3's own timeout is in wall time, so a loaded machine would change its answer."""
    ends = time.process_time() + processor_seconds
    answered = threading.Event()

    def interrupt_when_due() -> None:
        while not answered.wait(_POLL_SECONDS):
            if time.process_time() > ends:
                solver.interrupt()

    watcher = threading.Thread(target=interrupt_when_due, daemon=True)
    watcher.start()
    try:
        return solver.check()
    finally:
        answered.set()
        watcher.join()
