"""Leads from a line of a build back to the line that the user wrote, also inside a Python string."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from kernelrun.build.request import BuildRequest
from kernelrun.source import SourceFile
from ptxsim.syntax import SourceLine
from reports.report import Location

_BUILT_FILE = re.compile(r"/([0-9a-f]{32})/(.+)")
_MAX_TEXT = 160
_MANGLED_PART = re.compile(r"(\d+)(.*)")


def plain_name(mangled: str) -> str:
    """The last part of a C++ name, without namespaces, template arguments or parameters."""
    if mangled.startswith("_ZZ"):  # a function's static variable
        names = (
            m[2][: int(m[1])]
            for m in re.finditer(r"E(\d+)(?=(\w+))", mangled)
            if re.fullmatch(rf"\w{{{m[1]}}}(_\d+)?", m[2])
        )
        return next(names, mangled)
    name, rest = mangled, re.sub(r"^_Z[NL]*", "", mangled)
    while mangled.startswith("_Z") and (part := _MANGLED_PART.fullmatch(rest)):
        name, rest = part[2][: int(part[1])], part[2][int(part[1]) :]
        if not mangled.startswith("_ZN"):
            break
    return name


class SourceMap:
    def __init__(self, candidate: SourceFile) -> None:
        self.candidate, self.path = candidate, os.path.abspath(candidate.path)
        self._lines = candidate.text.split("\n")
        self._files: dict[tuple[str, str], tuple[str, list[str]]] = {}  # by build and name: origin and lines
        self._alignments: dict[tuple[str, str], dict[int, int]] = {}

    def add(self, key: str, request: BuildRequest, origins: dict[str, str]) -> None:
        for name, text in request.files.items():
            self._files[key, name] = str(origins.get(name, name)), text.split("\n")

    def own_line(self, line: int | None) -> Location | None:
        return _location(str(self.candidate.path), self._lines, line) if line else None

    def built_line(self, key: str, name: str, line: int) -> Location | None:
        if (key, name) not in self._files or not line:
            return None
        origin, lines = self._files[key, name]
        if origin == self.path:
            return self.own_line(line)
        if "/kernel-validator-" not in origin or os.path.exists(origin):  # not made in the worker's scratch folder
            return _location(
                str(self.candidate.path.parent / os.path.relpath(origin, Path(self.path).parent)), lines, line
            )
        if (key, name) not in self._alignments:
            self._alignments[key, name] = _align(lines, self._lines)
        generated = _location(f"{self.candidate.path}[{Path(origin).name}]", lines, line)
        return self.own_line(self._alignments[key, name].get(line)) or generated

    def locate(self, chain: Iterable[SourceLine]) -> Location | None:
        """The innermost line of an inlining chain that is the user's."""
        for file, line in chain:
            if file == self.path:
                return self.own_line(line)
            built = _BUILT_FILE.search(file)
            if built and (found := self.built_line(built[1], os.path.normpath(built[2]), line)):
                return found
        return None

    def launch_of(self, kernel: str) -> Location | None:
        """The line that launches a kernel, if only one does."""
        launch = re.compile(rf"\b{re.escape(plain_name(kernel))}\b\s*(<[^<]*>)?\s*<<<")
        files = self._files.items()
        found = [(*file, n + 1) for file, (_, lines) in files for n, text in enumerate(lines) if launch.search(text)]
        return self.built_line(*found[0]) if len(found) == 1 else None


def _location(file: str, lines: list[str], line: int) -> Location:
    return Location(file=file, line=line, text=lines[line - 1].strip()[:_MAX_TEXT] if 0 < line <= len(lines) else "")


def _align(built: list[str], written: list[str]) -> dict[int, int]:
    """Lines that escapes or formatting changed are placed by their unchanged neighbours."""
    matcher = difflib.SequenceMatcher(None, [line.strip() for line in built], [line.strip() for line in written], False)
    mapping: dict[int, int] = {}
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        if tag == "equal" or (tag == "replace" and end - start == other_end - other_start):
            mapping |= {start + n + 1: other_start + n + 1 for n in range(end - start)}
    return mapping
