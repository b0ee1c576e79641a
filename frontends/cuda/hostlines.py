"""Leads from an offset in a candidate's library to its source line. Each offset is looked up once, in confinement."""

from __future__ import annotations

import re
import subprocess
import threading
from collections.abc import Mapping

import numpy as np

from validator.ptxsim.syntax import SourceLine
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Channel, Message

_PLACE = re.compile(r"(.+):(\d+)")
_HEADER = re.compile(r"^/usr/|/include/kv/")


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

    def _listing(self, library: str, offsets: list[int]) -> list[str]:
        image = [] if library in self._sent else [np.frombuffer(self._images[library], np.uint8)]
        try:
            if self._job is None:
                self._job = Job("analysis", self._budget)
                self._job.ask(Message({"function": f"{__name__}.serve"}))
            self._sent.add(library)
            return list(self._job.ask(Message({"library": library, "offsets": offsets}, image)).body["listing"])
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
        addresses = "\n".join(map(hex, request.body["offsets"]))
        done = subprocess.run(["addr2line", "-e", path], input=addresses, capture_output=True, text=True, check=True)
        channel.send(Message({"listing": done.stdout.splitlines()}))
