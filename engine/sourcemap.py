"""Leads from a line of a build back to the line that the user wrote, also inside a Python string."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Container, Iterable
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.names import plain_name
from validator.model.report import Location
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.build_request import SCRATCH, BuildRequest
from validator.sandbox.source import read_source
from validator.tasks.candidate import Candidate

_BUILT_FILE = re.compile(r"/([0-9a-f]{32})/(.+)")
_MAX_TEXT = 160


class SourceMap:
    def __init__(self, candidate: Candidate, opened: Container[Path] = ()) -> None:
        """`opened`: the files that the candidate has read. It can forge lines, and must get no other file shown."""
        self._opened = opened
        self.candidate, self.path = candidate, os.path.abspath(candidate.source.path)
        self._lines = candidate.source.text.split("\n")
        self.name = self._shown(self.path)
        self.listings = {self.name: self._lines}  # of every file that a location has named
        self._files: dict[tuple[str, str], tuple[str, list[str]]] = {}  # by build and name: origin and lines
        self._located: dict[tuple[SourceLine, ...], Location] = {}
        self._alignments: dict[tuple[str, str], dict[int, int]] = {}

    def add(self, key: str, request: BuildRequest, origins: dict[str, str]) -> None:
        for name, text in request.files.items():
            self._files[key, name] = str(origins.get(name, name)), text.split("\n")

    def _shown(self, path: str) -> str:
        """As the user would spell it."""
        given, entry = self.candidate.path, self.candidate.source.path
        if self.candidate.is_packed:
            return f"{given}[{os.path.relpath(path, self.candidate.folder)}]"
        other = os.path.normpath(entry.parent / os.path.relpath(path, Path(self.path).parent))
        return str(entry) if path == self.path else other

    def _location(self, file: str, lines: list[str], line: int) -> Location:
        self.listings.setdefault(file, lines)
        text = lines[line - 1].strip()[:_MAX_TEXT] if 0 < line <= len(lines) else ""
        return Location(file=file, line=line, text=text)

    def own_line(self, line: int | None) -> Location | None:
        return self._location(self.name, self._lines, line) if line else None

    def built_line(self, key: str, name: str, line: int) -> Location | None:
        if (key, name) not in self._files or not line:
            return None
        origin, lines = self._files[key, name]
        if origin == self.path:
            return self.own_line(line)
        if not origin.startswith(SCRATCH):
            return self._location(self._shown(origin), lines, line)
        if (key, name) not in self._alignments:
            self._alignments[key, name] = _align(lines, self._lines)
        written = self.own_line(self._alignments[key, name].get(line))
        return written or self._location(f"{self.name}[{Path(origin).name}]", lines, line)

    def _sibling_line(self, file: str, line: int) -> Location | None:
        """In a Python module of the candidate's, such as one that holds its Triton kernels."""
        path = Path(os.path.realpath(file))
        if path.suffix != ".py" or not path.is_relative_to(os.path.realpath(self.candidate.folder)):
            return None
        if path not in self._opened:
            return None
        try:
            shown = self._shown(file)
            return self._location(shown, self.listings.get(shown) or read_source(path, "file").text.split("\n"), line)
        except UsageError:
            return None

    def locate(self, chain: Iterable[SourceLine]) -> Location | None:
        """The innermost line of an inlining chain that is the user's."""
        chain = tuple(chain)
        if found := self._located.get(chain) or self._locate(chain):
            self._located[chain] = found
        return found

    def _locate(self, chain: tuple[SourceLine, ...]) -> Location | None:
        for file, line in chain:
            if file == self.path:
                return self.own_line(line)
            if found := self.built_line(*split_built(file), line):
                return found
            if file.endswith(".py") and "\0" not in file and (found := self._sibling_line(file, line)):
                return found
        return None

    def launch_of(self, kernel: str) -> Location | None:
        """The line that launches a kernel, if only one does."""
        launch = re.compile(rf"\b{re.escape(plain_name(kernel))}\b\s*(<[^<]*>)?\s*<<<")
        found: dict[tuple[str, int], Location] = {}
        for file, (_, lines) in self._files.copy().items():
            places = [self.built_line(*file, n) for n, text in enumerate(lines, 1) if launch.search(text)]
            found |= {(place.file, place.line): place for place in places if place}
        return next(iter(found.values())) if len(found) == 1 else None


def split_built(file: str) -> tuple[str, str]:
    """The key of the build that a file belongs to, and its name there. Both are empty for any other file."""
    built = _BUILT_FILE.search(file)
    return (built[1], os.path.normpath(built[2])) if built else ("", "")


def _align(built: list[str], written: list[str]) -> dict[int, int]:
    """Lines that escapes or formatting changed are placed by their unchanged neighbours."""
    matcher = difflib.SequenceMatcher(None, [line.strip() for line in built], [line.strip() for line in written], False)
    mapping: dict[int, int] = {}
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        if tag == "equal" or (tag == "replace" and end - start == other_end - other_start):
            mapping |= {start + n + 1: other_start + n + 1 for n in range(end - start)}
    return mapping
