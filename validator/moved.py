"""Finds a report's files again, after the report and its project have moved together."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from validator.model.report import Report, Source
from validator.tasks.dependencies import digest


class Places:
    def __init__(self, report_file: Path, report: Report) -> None:
        self._folders = Path(os.path.abspath(report_file)).parents
        self._sources = [source for source in (report.candidate, report.reference, report.baseline) if source]

    def of(self, stored: str) -> Path:
        """The stored path, unless nothing lies there any more and its new place is known."""
        path = Path(stored)
        if os.path.exists(path):
            return path
        # Its own move comes first, and the others' serve for a file that was repaired since.
        own = [move for source in self._sources if source.path == stored for move in self._moves_of(source)]
        for old, new in own + self._moves:
            if path.is_relative_to(old) and os.path.exists(moved := new / path.relative_to(old)):
                return moved
        return path

    @cached_property
    def _moves(self) -> list[tuple[Path, Path]]:
        return [move for source in self._sources for move in self._moves_of(source)]

    def _moves_of(self, source: Source) -> Iterator[tuple[Path, Path]]:
        """Pairs of an old folder and one above the report, below which this file lies unchanged at the same place."""
        for file, known in {source.path: source.sha256, **source.others}.items():
            path = Path(file)
            for old in reversed(path.parents):  # the longest common tail first
                for new in self._folders:
                    moved = new / path.relative_to(old)
                    if os.path.isfile(moved) and digest(moved) == known:
                        yield old, new
                        return
