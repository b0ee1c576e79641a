"""When one audit's result may stand for another: for a copy of the candidate, or on a resume."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from validator.batch.work import Done, Work
from validator.model.report import Report
from validator.reports.rows import Audited
from validator.sandbox.access import CODE_SUFFIXES, DATA_SUFFIXES
from validator.sandbox.lookups import lookups_in
from validator.sandbox.project import real
from validator.tasks.dependencies import digest, python_text
from validator.verdict import FURTHER_TRIALS


class Keys(NamedTuple):
    """The names under which an audit may be kept."""

    shared: str  # from its content alone; empty if its code looks for files, since a copy would find others
    own: str  # from its place too


class Kept(Audited):
    """A finished audit, and what it depended on beyond its key."""

    retry: bool = False  # it was inconclusive through the machine's fault
    only_for: str = ""  # the one key `own` that it holds for; empty if it holds for every copy
    # Digests, by path from the batch's folder, which may move with its project.
    files: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def after(cls, done: Done, work: Work, keys: Keys, batch_folder: Path) -> Kept:
        named = set(map(real, work.files))
        further = {file: known for file, known in done.read.items() if real(file) not in named}
        further |= {folder: _listing_digest(Path(folder), batch_folder) for folder in work.searched}
        kept = cls.model_validate(done.audited)
        kept.retry = done.machine_fault and kept.verdict == "inconclusive"
        kept.only_for = keys.own if further else ""
        kept.files = {os.path.relpath(real(file), real(batch_folder)): known for file, known in further.items()}
        return kept

    def still_holds(self, batch_folder: Path) -> bool:
        places = {real(batch_folder) / name: known for name, known in self.files.items()}
        return not self.retry and all(
            known == (_listing_digest(place, batch_folder) if place.is_dir() else digest(place))
            for place, known in places.items()
        )


def folders_searched(files: Iterable[str]) -> list[str]:
    """The folders of those sources that look for files, or ask where they lie themselves."""
    texts = {file: python_text(Path(file)) for file in files}
    return sorted({os.path.dirname(file) for file, text in texts.items() if "__file__" in text or lookups_in(text)})


def _listing_digest(folder: Path, batch_folder: Path) -> str:
    """Changes when a file appears that a lookup could have found."""
    if real(folder).is_relative_to(real(batch_folder)):  # a source from a table, which lies alone
        return ""
    names = sorted(path.name for path in folder.glob("*") if path.suffix.lower() in (*CODE_SUFFIXES, *DATA_SUFFIXES))
    return hashlib.sha256(ascii(names).encode()).hexdigest()


def migrated(kept: Kept, report_text: str) -> Kept:
    """A record without `retry` does not say whether the machine was at fault."""
    report = Report.model_validate_json(report_text)
    was_cut_short = any(check.name == FURTHER_TRIALS for check in report.checks)
    kept.retry = kept.verdict == "inconclusive" or (kept.verdict == "benign" and was_cut_short)
    kept.ran = Audited.of(report).ran
    return kept
