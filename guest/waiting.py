"""Waits for the guest's other threads, in a way that does not depend on the machine's load."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable

_STEP_SECONDS = 0.01


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """False once the other threads have slept or computed for this long. Waiting for a processor does not count."""
    slept = 0.0
    started = _others_processor_time()
    while not condition():
        if slept + _others_processor_time() - started > seconds:
            return False
        time.sleep(_STEP_SECONDS)
        if not _another_is_runnable():
            slept += _STEP_SECONDS
    return True


def _others_processor_time() -> float:
    return time.process_time() - time.thread_time()


def _another_is_runnable() -> bool:
    for thread in set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as file:  # it may have ended
            if file.read().rpartition(b")")[2].split()[:1] in ([b"R"], [b"D"]):
                return True
    return False
