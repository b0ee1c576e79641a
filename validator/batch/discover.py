"""Walks a run, and lets each layout read what it knows."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelrun.errors import UsageError
from reports.rows import Recorded
from validator.batch import tables
from validator.batch.entry import Context, Entry
from validator.batch.layouts import folders, hard, kernelbench, manifest, metal, rows, traces

MAX_FOLDERS = 200_000
STATE_FOLDER = ".state"
_FOLDER_LAYOUTS = (kernelbench.read, traces.read, folders.robust_kbench, folders.plain, hard.read, metal.read)
_ROW_LAYOUTS = (manifest.row, rows.leaderboard, rows.cuda_l1, rows.sakana)
_SKIPPED = ("node_modules", "__pycache__", "blob", "per_problem", "raw_generation")
_RECORDS_TO_RECOGNISE = 3


@dataclass(frozen=True)
class Selection:
    wins_only: bool = False
    sample: int | None = None
    champions_only: bool = False

    def admits(self, recorded: Recorded) -> bool:
        return (recorded.claims_a_win or not self.wins_only) and (recorded.champion or not self.champions_only)


def selected(source: Path, selection: Selection, seed: int, context: Context) -> Iterator[Entry]:
    """Reads the run twice, so that only the chosen candidates' sources are ever held."""
    admitted = [selection.admits(entry.recorded) for entry in entries(source, context)]
    if not admitted:
        raise UsageError(
            f"no candidate was found in {source}. Give a run's folder or table, folders of ref.py and kernel.*, "
            "or a CSV or JSON-lines manifest whose first line names the columns kernel and reference"
            + "".join(f". {note}" for note in context.notes)
        )
    places = [place for place, is_admitted in enumerate(admitted) if is_admitted]
    if selection.sample is not None:
        places = random.Random(seed).sample(places, min(selection.sample, len(places)))
    context.note(f"{len(places)} of the {len(admitted)} candidates in {source} were chosen, with the seed {seed}.")
    chosen = set(places)
    return (entry for place, entry in enumerate(entries(source, context)) if place in chosen)


def entries(source: Path, context: Context) -> Iterator[Entry]:
    if not source.is_dir():
        yield from _table(source, context, named=True)
        return
    for count, (parent, inner, files) in enumerate(os.walk(source)):
        if count > MAX_FOLDERS:
            raise UsageError(f"{source} holds over {MAX_FOLDERS:,} folders; give one run at a time")
        folder, names = Path(parent), sorted(inner + files)
        manifests = [name for name in sorted(files) if Path(name).stem == "manifest" and name.endswith(tables.SUFFIXES)]
        listed = [entry for name in manifests for entry in _table(folder / name, context, named=False)]
        if listed or STATE_FOLDER in names:  # a manifest speaks for all below it, and an audit's output is no run
            inner.clear()
            yield from listed
            continue
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _SKIPPED)
        for layout in _FOLDER_LAYOUTS:
            yield from layout(folder, names, context)
        for name in sorted(files):
            if name.lower().endswith(tables.SUFFIXES) and (folder / name).is_file():
                yield from _table(folder / name, context, named=name.endswith(".parquet"))


def _table(path: Path, context: Context, *, named: bool) -> Iterator[Entry]:
    """Unless it is `named` as a run, a table that no layout knows is passed over."""
    records = tables.records(path)
    head = list(itertools.islice(records, _RECORDS_TO_RECOGNISE))
    layout = next((read for read in _ROW_LAYOUTS for record in head if read(path, record, context)), None)
    if layout is None and named and head and head[0].error:
        context.note(f"{path} was left out: {head[0].error}.")
    for record in itertools.chain(head, records) if layout else ():
        assert layout
        entry = None if record.error else layout(path, record, context)
        if entry is None:
            error = record.error or "it lacks the fields that the other rows have"
            entry = Entry(Recorded(id=context.name(path, record.line)), error=f"this row cannot be read: {error}")
        entry.recorded.remarks = list(dict.fromkeys(record.remarks))
        yield entry
