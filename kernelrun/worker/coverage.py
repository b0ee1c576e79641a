"""Which lines of the candidate's host code ran, in Python and in C++."""

from __future__ import annotations

import ctypes
import re
import subprocess
import sys
import threading
from types import FrameType
from typing import Any

from ptxsim.syntax import SourceLine

_ADDR2LINE = re.compile(r"^(.+):(\d+)", re.MULTILINE)


class HostCoverage:
    def __init__(self, path: str) -> None:
        self.path = path
        self.runtime: ctypes.CDLL | None = None
        self.libraries: list[ctypes.CDLL] = []
        self._python_lines: set[int] = set()

    def start(self) -> None:
        threading.settrace(self._trace)
        sys.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename != self.path:
            return None
        if event == "line":
            self._python_lines.add(frame.f_lineno)
        return self._trace

    def lines(self) -> set[SourceLine]:
        sys.settrace(None)
        found = {SourceLine(self.path, line) for line in list(self._python_lines)}
        addresses: list[int] = []
        if self.runtime:
            self.runtime.kv_reached(ctypes.py_object(addresses))
        for library in self.libraries:
            base = ctypes.c_size_t.from_address(library._handle).value  # a handle is a link_map, which starts so
            # Each address follows a call, so the byte before it lies on the right line.
            offsets = "\n".join(hex(address - base - 1) for address in addresses if 0 < address - base < 1 << 30)
            command = ["addr2line", "-e", str(library._name)]
            listing = subprocess.run(command, input=offsets, capture_output=True, text=True, check=True).stdout
            found |= {SourceLine(file, int(line)) for file, line in _ADDR2LINE.findall(listing)}
        return found
