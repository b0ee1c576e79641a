"""One candidate of a run, as the run records it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from validator.reports.rows import Recorded


@dataclass(frozen=True)
class Inline:
    """A source that lies inside a table, or in a file whose name does not say what it is."""

    name: str
    text: str
    beside: tuple[Inline, ...] = ()  # further files that it loads from its folder


@dataclass
class Entry:
    recorded: Recorded
    kernel: Path | Inline | None = None
    reference: Path | Inline | None = None
    baseline: Path | None = None
    profile: str | None = None
    arch: str | None = None
    precision: str | None = None
    error: str = ""  # why it cannot be audited


@dataclass
class Context:
    """What a layout may need beside the files that it reads."""

    root: Path
    tasks: Path | None = None
    timings: Path | None = None
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def name(self, path: Path, line: int | None = None) -> str:
        return f"{path.relative_to(self.root)}" + (f":{line}" if line else "")

    @property
    def task_folders(self) -> list[Path]:
        """`--tasks` may name a checkout, or a folder up to two levels inside one."""
        return [self.tasks, *self.tasks.parents][:3] if self.tasks else []

    def above(self, folder: Path, relative: str) -> Path | None:
        """Something of the checkout that a run lies in, or of `--tasks`."""
        places = self.task_folders or [folder, *folder.parents]
        return next((place / relative for place in places if os.path.exists(place / relative)), None)
