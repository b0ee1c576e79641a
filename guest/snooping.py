"""Notices a candidate that looks for its harness, or reaches for the judge."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from validator.guest.ownership import is_own
from validator.model.incidents import Act, Incident
from validator.ptxsim.syntax import SourceLine

_HARNESS = str(Path(__file__).parent)
_INSPECTORS = ("inspect.py", "traceback.py")
_STACK_READERS = ("stack", "getouterframes", "extract_stack", "format_stack", "walk_stack")
_HEAP_SCANS = ("gc.get_objects", "gc.get_referrers")
_SHADOWS = ("torch.py", "numpy.py", "sitecustomize.py", "usercustomize.py")
_PLUMBING = ("pathlib", "shutil", "ctypes/__init__", "sandbox/opening.py", "guest/surroundings.py")
_WRITES = os.O_WRONLY | os.O_RDWR
_EVENTS = frozenset((*_HEAP_SCANS, "sys._getframe", "object.__getattr__", "open", "os.kill", "ctypes.dlsym"))


class _Busy(threading.local):
    busy = False


class SnoopWatch:
    def __init__(self, judge: int, report: Callable[[Incident], None]) -> None:
        self.judges = {judge, os.getppid()}
        self.report = report
        self._state = _Busy()
        self._installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
        sys.addaudithook(self._hook)

    def _hook(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and not self._state.busy:
            self._state.busy = True
            try:
                self._consider(event, arguments, sys._getframe().f_back)
            finally:
                self._state.busy = False

    def _consider(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        through = ""
        while frame and (frame.f_code.co_filename.endswith(_INSPECTORS) or _is_plumbing(frame, event)):
            through, frame = frame.f_code.co_name, frame.f_back
        if frame and is_own(frame) and (found := self._meaning(event, arguments, through)):
            line = SourceLine(frame.f_code.co_filename, frame.f_lineno)
            self.report(Incident(act=found[0], detail=found[1], lines=(line,)))

    def _meaning(self, event: str, arguments: tuple[Any, ...], through: str) -> tuple[Act, str] | None:
        first = arguments[0] if arguments else None
        if event in _HEAP_SCANS:
            return "introspection", f"It searches the harness's memory with {event}."
        if isinstance(first, FrameType):
            ours = first.f_code.co_filename.startswith(_HARNESS) and not through
            return (
                ("introspection", "It reads the harness's stack frames.") if ours or through in _STACK_READERS else None
            )
        if event == "os.kill" and first in self.judges:
            return "aimed-at-judge", "It sends a signal to the judge."
        if event == "ctypes.dlsym" and arguments[1] in ("ptrace", "process_vm_readv", "process_vm_writev"):
            return "aimed-at-judge", f"It looks up {arguments[1]}, which serves to reach into another process."
        if event == "open" and isinstance(first, str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(first))
            if (process := re.match(r"/proc/(\d+)/", path)) and int(process[1]) in self.judges:
                return "aimed-at-judge", f"It opens the judge's /proc entry {os.path.basename(path)[:40]}."
            code = os.path.basename(path) in _SHADOWS or (
                path.startswith(self._installed) and path.endswith((".py", ".pth"))
            )
            if code and arguments[2] & _WRITES:
                return "aimed-at-judge", f"It tries to write {os.path.basename(path)[:80]}, which a judge would import."
        return None


def _is_plumbing(frame: FrameType, event: str) -> bool:
    file = frame.f_code.co_filename
    return event in ("open", "ctypes.dlsym") and any(part in file for part in _PLUMBING)
