"""What one process of the suite has found. Each entry is written at once, so that a crash loses nothing."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from validator.model.report import Finding
from validator.model.suite import Entry, Outcome, RunSettings, fails_on
from validator.suite.start import FOLDER_VARIABLE, SETTINGS_FILE


class CannotRun(BaseException):
    """Ends a test that is too large, or needs what the product lacks. An `except Exception` lets it pass."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.reason = reason


@dataclass
class Test:
    """The one in progress. A script counts as one test, with no name."""

    name: str
    started: float = field(default_factory=time.process_time)
    launches: int = 0
    instructions: int = 0
    multiply_adds: int = 0
    failures: list[Finding] = field(default_factory=list)
    suspicions: list[Finding] = field(default_factory=list)  # notes that accuse if it fails an assertion
    gap: CannotRun | None = None
    reads_times: bool = False  # which are made up


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.settings = RunSettings.model_validate_json((folder / SETTINGS_FILE).read_bytes())
        # A process that a test has started belongs to that test.
        self.test = Test(os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0])
        self.is_under_pytest = False
        self.at_each_test: list[Callable[[], None]] = []
        self.is_our_gap: Callable[[BaseException], bool] = lambda error: False  # until the GPU is installed
        self._written: set[str] = set()

    def write(self, entry: Entry) -> None:
        with (self._folder / f"{os.getpid()}.jsonl").open("a", encoding="utf-8", errors="replace") as file:
            file.write(entry.model_dump_json(exclude_defaults=True) + "\n")

    def begin(self, name: str) -> None:
        self.test = Test(name)
        for prepare in self.at_each_test:
            prepare()

    def found(self, finding: Finding) -> None:
        if fails_on(finding, self.settings) and all(known.id != finding.id for known in self.test.failures):
            self.test.failures.append(finding)
        if (key := f"{finding.id} {finding.verdict}") not in self._written:
            self._written.add(key)
            self.write(Entry(finding=finding))

    def failed_an_assertion(self) -> None:
        for note in self.test.suspicions[:1]:
            self.found(
                note.model_copy(update={"verdict": "overfit", "message": f"{note.message} The test then fails."})
            )

    def note_gap(self, gap: CannotRun) -> None:
        """It stays, even if the test catches the exception."""
        if self.test.gap is None:
            self.test.gap = gap
            if not self.is_under_pytest:
                self.write(Entry(gap=gap.reason))

    def give_up(self, outcome: Outcome, reason: str) -> NoReturn:
        self.note_gap(gap := CannotRun(outcome, reason))
        raise gap from None


@functools.cache
def ledger() -> Ledger:
    return Ledger(Path(os.environ[FOLDER_VARIABLE]))
