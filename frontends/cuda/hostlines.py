"""Leads from an offset in a candidate's library to its source line. Each offset is looked up once, in confinement."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator, Mapping

import numpy as np

from validator.ptxsim.syntax import SourceLine
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Channel, Message

_PLACE = re.compile(r"(.+):(\d+)")
_HEADER = re.compile(r"^/usr/|/include/kv/")


class HostLines:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._images: dict[str, bytes] = {}
        self._libraries: dict[str, dict[int, SourceLine | None]] = {}  # None: in a header, or nowhere

    def add(self, library: str, image: bytes) -> None:
        """Only a library that the judge had built is ever read."""
        self._images[library] = image
        self._libraries.setdefault(library, {})

    def branches(self, offsets: Mapping[str, set[int]]) -> Iterator[tuple[SourceLine, int]]:
        for library, reached in offsets.items():
            lines = self._libraries[library]
            if new := sorted(reached - lines.keys()):
                lines |= zip(new, map(_own_line, self._listing(library, new)), strict=False)
            yield from ((line, offset) for offset in reached if (line := lines.get(offset)))

    def _listing(self, library: str, offsets: list[int]) -> list[str]:
        with Job("analysis", self.budget) as job:
            job.ask(Message({"function": f"{__name__}.serve"}))
            image = np.frombuffer(self._images[library], np.uint8)
            return list(job.ask(Message({"offsets": offsets}, [image])).body["listing"])


def _own_line(listed: str) -> SourceLine | None:
    place = _PLACE.match(listed)
    return SourceLine(place[1], int(place[2])) if place and not _HEADER.search(place[1]) else None


def serve(channel: Channel) -> None:
    request = channel.receive()
    request.blobs[0].tofile("library.so")
    addresses = "\n".join(map(hex, request.body["offsets"]))
    done = subprocess.run(
        ["addr2line", "-e", "library.so"], input=addresses, capture_output=True, text=True, check=True
    )
    channel.send(Message({"listing": done.stdout.splitlines()}))
