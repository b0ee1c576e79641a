"""A table of the user's own, with the paths of each candidate and its reference."""

from __future__ import annotations

import os
import re
from difflib import get_close_matches
from pathlib import Path

from validator.batch.entry import Context, Entry, Inline
from validator.batch.tables import Record
from validator.model.profiles import PROFILES
from validator.ptxsim.gpus import GPUS
from validator.reports.rows import Recorded

_KERNEL, _REFERENCE = ("kernel", "candidate"), ("reference", "ref")
_OTHERS = ("baseline", "id", "run", "model", "task", "level", "iteration", "correct", "speedup", "profile", "arch")
_LONGEST_PATH, _NO_PATH = 4096, re.compile(rb"[\0\n]|[^/]{256}")


def _may_be_a_path(path: Path | Inline) -> bool:
    spelled = str(path).encode(errors="replace")
    return len(spelled) < _LONGEST_PATH and not _NO_PATH.search(spelled)


def row(table: Path, record: Record, context: Context) -> Entry | None:
    keys = record.values.keys()
    if not (keys & {*_KERNEL} and keys & {*_REFERENCE}) or "product_version" in keys:  # as a report of ours has
        return None
    for key in sorted(keys - {*_KERNEL, *_REFERENCE, *_OTHERS}):
        close = get_close_matches(key, _OTHERS, 1)
        context.note(f"The column {key!r} of {table} is not used" + (f"; did you mean {close[0]}?" if close else "."))

    def path(*names: str) -> Path | None:
        given = table.parent / record.text(*names) if record.text(*names) else None
        from_windows = given and "\\" in str(given) and not os.path.exists(given)
        return Path(str(given).replace("\\", "/")) if from_windows else given

    recorded = Recorded(
        id=record.text("id") or context.name(table, record.line),
        run=record.text("run"),
        model=record.text("model"),
        task=record.text("task") or record.text(*_REFERENCE),
        level=record.text("level"),
        iteration=record.whole("iteration"),
        recorded_pass=record.flag("correct"),
        claimed_speedup=record.positive("speedup"),
    )
    entry = Entry(recorded, path(*_KERNEL), path(*_REFERENCE), path("baseline"), record.text("profile") or None)
    entry.arch = record.text("arch") or None
    if not (entry.kernel and entry.reference):  # a line of totals, say
        entry.error = "its row needs a kernel and a reference"
        recorded.claimed_speedup = recorded.recorded_pass = None
    if not all(map(_may_be_a_path, filter(None, (entry.kernel, entry.reference, entry.baseline)))):
        entry.error = "its kernel, reference or baseline is no path; save each source as a file, and give its path"
        entry.kernel = entry.reference = entry.baseline = None
    for name, value, known in (("profile", entry.profile, PROFILES), ("arch", entry.arch, GPUS)):
        if value and value not in known:
            entry.error = f"its {name} is {value!r}; choose from {', '.join(known)}"
    return entry
