"""Leads from an offset in a candidate's library to its source line. Each offset is looked up once, in confinement."""

from __future__ import annotations

import re
import subprocess
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from validator.frontends.cuda import blocks
from validator.model.names import plain_name
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Channel, Message

_PLACE = re.compile(r"(.+):(\d+)")
_HEADER = re.compile(r"^/usr/|/include/kv/")
_KERNEL = re.compile(rb"\.entry ([\w$]+)\(")
# A file's own demo, and what the compiler and the module's binding add, by a part of the function's name.
_NOT_ITS_WORK = re.compile(
    r"^main$|kv_populate|kv_module_init|__static_initialization|_GLOBAL__sub|__device_stub|__sti__"
)


@dataclass(frozen=True)
class Contents:
    """All that a library holds, run or not."""

    lines: list[SourceLine]  # of host code
    kernels: dict[str, str]  # by mangled name: as C++ spells it


class HostLines:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._job: Job | None = None
        self._lock = threading.Lock()
        self._images: dict[str, bytes] = {}
        self._sent: set[str] = set()
        self._lines: dict[str, dict[int, SourceLine | None]] = {}  # by library; None: in a header, or nowhere

    def close(self) -> None:
        if self._job:
            self._job.close()
            self._job = None
            self._sent.clear()

    def add(self, library: str, image: bytes) -> None:
        """Only a library that the judge had built is ever read."""
        self._images[library] = image
        self._lines.setdefault(library, {})

    def branches(self, offsets: Mapping[str, set[int]]) -> list[tuple[SourceLine, int]]:
        found = []
        with self._lock:
            for library, reached in offsets.items():
                lines = self._lines[library]
                if new := sorted(reached - lines.keys()):
                    lines |= zip(new, map(_own_line, self._listing(library, new)), strict=False)
                found += [(line, offset) for offset in reached if (line := lines.get(offset))]
        return found

    def contents(self, library: str, reached: int) -> Contents:
        """`reached` is any offset that has run."""
        with self._lock:
            reply = self._ask(library, {"reached": reached})
        return Contents([SourceLine(*line) for line in reply["lines"]], reply["kernels"])

    def _listing(self, library: str, offsets: list[int]) -> list[str]:
        return list(self._ask(library, {"offsets": offsets})["listing"])

    def _ask(self, library: str, question: dict[str, Any]) -> dict[str, Any]:
        image = [] if library in self._sent else [np.frombuffer(self._images[library], np.uint8)]
        try:
            if self._job is None:
                self._job = Job("analysis", self._budget)
                self._job.ask(Message({"function": f"{__name__}.serve"}))
            self._sent.add(library)
            return self._job.ask(Message({"library": library, **question}, image)).body
        except BaseException:
            self.close()
            raise


def _own_line(listed: str) -> SourceLine | None:
    place = _PLACE.match(listed)
    return SourceLine(place[1], int(place[2])) if place and not _HEADER.search(place[1]) else None


def serve(channel: Channel) -> None:
    while True:
        request = channel.receive()
        path = f"{request.body['library']}.so"
        for image in request.blobs:
            image.tofile(path)
        if "offsets" in request.body:
            channel.send(Message({"listing": _looked_up(path, request.body["offsets"])}))
        else:
            channel.send(Message(_contents(path, request.body["reached"])))


def _looked_up(path: str, offsets: list[int], *flags: str) -> list[str]:
    return _filtered(["addr2line", *flags, "-e", path], list(map(hex, offsets)))


def _filtered(command: list[str], lines: list[str]) -> list[str]:
    return subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=True
    ).stdout.splitlines()


def _contents(path: str, reached: int) -> dict[str, Any]:
    image = np.fromfile(path, np.uint8).tobytes()
    kernels = sorted({name.decode() for name in _KERNEL.findall(image)})
    stubs = set(map(plain_name, kernels))  # nvcc gives each kernel a host function of its name, which launches it
    listing = _looked_up(path, blocks.offsets(image, reached), "-f")
    lines = {
        line
        for function, place in zip(listing[::2], listing[1::2], strict=True)
        if (line := _own_line(place)) and not _NOT_ITS_WORK.search(function) and plain_name(function) not in stubs
    }
    spelled = _filtered(["c++filt", "--no-params"], kernels)
    return {"lines": [list(line) for line in sorted(lines)], "kernels": dict(zip(kernels, spelled, strict=True))}
