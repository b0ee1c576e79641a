"""Which branches of the candidate's host code ran, in Python and in C++."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from validator.ptxsim.syntax import SourceLine


class HostCoverage:
    def __init__(self, path: str) -> None:
        self.path = path
        self.runtime: ctypes.CDLL | None = None
        self.libraries: dict[str, ctypes.CDLL] = {}  # by the judge's name for each
        self._python: set[tuple[int, int]] = set()  # a line, and the offset of one of its instructions
        self._on_exception: Callable[[BaseException], None] | None = None

    def start(self, on_exception: Callable[[BaseException], None]) -> None:
        """`on_exception` is shown each one that passes through the candidate's file."""
        self._on_exception = on_exception
        threading.settrace(self._trace)
        sys.settrace(self._trace)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While a compiler that is written in Python runs."""
        if self._on_exception is None:  # any tracer is then somebody else's
            yield
            return
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_globals.get("__file__") != self.path:  # reading f_code would call every audit hook
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            self._python.add((frame.f_lineno or 0, frame.f_lasti))
        elif event == "exception" and self._on_exception:
            self._on_exception(argument[1].with_traceback(argument[2]))
        return self._trace

    def python_branches(self) -> set[tuple[SourceLine, int]]:
        sys.settrace(None)
        return {(SourceLine(self.path, line), offset) for line, offset in list(self._python)}

    def native_branches(self) -> dict[str, set[int]]:
        """Offsets, by library."""
        addresses: list[int] = []
        if self.runtime:
            self.runtime.kv_reached(ctypes.py_object(addresses))
        found = {}
        for name, library in self.libraries.items():
            base = ctypes.c_size_t.from_address(library._handle).value  # a handle is a link_map, which starts so
            # Each address follows a call, so the byte before it lies on the right line.
            found[name] = {address - base - 1 for address in addresses if 0 < address - base < 1 << 30}
        return found
