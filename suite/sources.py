"""Leads from the lines of a suite's builds to the files that its authors wrote, and keeps count of which lines ran."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from validator.engine.sourcemap import SourceMap, split_built
from validator.frontends.registry import front_end_for
from validator.model.errors import UsageError
from validator.model.report import Location
from validator.model.suite import Entry, LineCoverage
from validator.ptxsim.program import Program
from validator.ptxsim.results import Lines
from validator.ptxsim.syntax import Instruction, SourceLine
from validator.sandbox.build_request import BuildRequest
from validator.sandbox.project import PACKAGE
from validator.sandbox.source import SourceFile, read_source
from validator.suite.ledger import Ledger
from validator.tasks.candidate import Candidate

_NOT_THE_USERS = re.compile(r"/(site|dist)-packages/(torch|triton|_pytest|pluggy)/|^<|/lib/python[\d.]+/[^/]+$")
_LINE_IN_TRITONS_IR = re.compile(r'loc\("([^"]+)":(\d+):')
_MAX_TEXT = 160


def _is_the_users(file: str) -> bool:
    return not (_NOT_THE_USERS.search(file) or file.startswith(f"{PACKAGE}/"))


@functools.cache
def _read(file: str) -> SourceFile:
    try:
        return read_source(Path(file), "file")
    except UsageError:  # such as code that was given with `python -c`
        return SourceFile(Path(file), "", "")


def _line_of(file: str, line: int) -> Location:
    lines = _read(file).text.split("\n")
    return Location(file=file, line=line, text=lines[line - 1].strip()[:_MAX_TEXT] if 0 < line <= len(lines) else "")


class Sources:
    """Its locations have absolute paths, since a test may change the working folder."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._builds: dict[str, SourceMap] = {}  # by key
        self._with_private_shared_memory: set[int] = set()  # hashes of PTX
        self._places: dict[SourceLine, Location | None] = {}
        self._entered: dict[tuple[str, int], int] = {}

    @staticmethod
    def caller() -> Location | None:
        """The innermost line of the user's Python that is running."""
        frame = sys._getframe()
        while frame.f_back and not _is_the_users(frame.f_code.co_filename):
            frame = frame.f_back
        return _line_of(os.path.abspath(frame.f_code.co_filename), frame.f_lineno) if frame.f_back else None

    @staticmethod
    def text_of(location: Location | None) -> dict[str, str]:
        return {location.file: _read(location.file).text} if location else {}

    def add_build(self, key: str, request: BuildRequest, origins: dict[str, str], built: bytes) -> None:
        if origins:
            caller = self.caller()  # whose file may hold an inline source
            sources = self._builds[key] = SourceMap(Candidate(_read(caller.file if caller else os.devnull), "module"))
            sources.add(key, request, origins)
        elif built:
            seen: dict[str, set[int]] = {}
            for file, line in _LINE_IN_TRITONS_IR.findall("".join(request.files.values())):
                seen.setdefault(file, set()).add(int(line))
            self._ledger.write(Entry(compiled={file: sorted(seen[file]) for file in seen if _is_the_users(file)}))
        if built and (ptx := front_end_for(request.language).with_private_shared_memory(request, built)):
            self._with_private_shared_memory.add(hash(ptx))

    def has_private_shared_memory(self, program: Program) -> bool:
        return hash(program.ptx) in self._with_private_shared_memory

    def _place(self, line: SourceLine) -> Location | None:
        if line not in self._places:
            key, name = split_built(line.file)
            place = None
            if key in self._builds:
                place = self._builds[key].built_line(key, name, line.line)
            elif line.line and line.file.endswith(".py") and _is_the_users(line.file):
                place = _line_of(os.path.abspath(line.file), line.line)
            self._places[line] = place and place.model_copy(update={"file": os.path.abspath(place.file)})
        return self._places[line]

    def _places_in(self, chain: Lines) -> Iterator[Location]:
        return filter(None, map(self._place, chain))

    def locate(self, chain: Lines) -> Location | None:
        """The innermost line of an inlining chain that is the user's."""
        return next(self._places_in(chain), None)

    def add_module(self, program: Program) -> None:
        bodies = (function.body for function in program.module.functions.values())
        locations = {item.location for body in bodies for item in body if isinstance(item, Instruction)}
        self._ledger.write(Entry(lines=self._new_lines(map(program.source_lines, locations), 0)))

    def newly_reached(self, chains: Iterable[Lines]) -> LineCoverage:
        return self._new_lines(chains, 1)

    def _new_lines(self, chains: Iterable[Lines], ran: int) -> LineCoverage:
        new: LineCoverage = {}
        for place in (place for chain in chains for place in self._places_in(chain)):
            if self._entered.get((place.file, place.line), -1) < ran:
                self._entered[place.file, place.line] = new.setdefault(place.file, {})[place.line] = ran
        return new
