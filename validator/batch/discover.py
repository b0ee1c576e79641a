"""Walks a run, and lets each layout read what it knows."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from validator.batch import tables
from validator.batch.entry import Context, Entry
from validator.batch.layouts import (
    atrex,
    code_tables,
    cuda_l2,
    folders,
    hard,
    kernelagent,
    kernelbench,
    manifest,
    metal,
    rows,
    traces,
    unknown,
)
from validator.batch.tables import Record
from validator.model.errors import UsageError
from validator.reports.rows import Recorded

MAX_FOLDERS = 200_000
STATE_FOLDER = ".state"
_FOLDER_LAYOUTS = (
    kernelbench.read,
    traces.read,
    folders.robust_kbench,
    folders.plain,
    hard.read,
    metal.read,
    kernelagent.read,
    cuda_l2.read,
    atrex.read,
)
_SKIPPED = ("node_modules", "__pycache__", "blob", "per_problem", "raw_generation")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_RECORDS_TO_RECOGNISE = 20
_COLUMNS_SHOWN = 8
_RowLayout = Callable[[Path, Record, Context], Iterable[Entry]]  # gives nothing for a row of another layout


def _one_in_a_row(read: Callable[[Path, Record, Context], Entry | None]) -> _RowLayout:
    return lambda path, record, context: filter(None, [read(path, record, context)])


_ROW_LAYOUTS: tuple[_RowLayout, ...] = (
    *map(_one_in_a_row, (manifest.row, rows.leaderboard, rows.cuda_l1, rows.sakana)),
    code_tables.kernelbench_x,
    code_tables.cudabench,
)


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
            "or a CSV or JSON-lines manifest with the columns kernel and reference"
            + "".join(f". {note}" for note in context.notes)
        )
    places = [place for place, is_admitted in enumerate(admitted) if is_admitted]
    if selection.sample is not None:
        places = random.Random(seed).sample(places, min(selection.sample, len(places)))
    context.note(f"{len(places)} of the {len(admitted)} candidates in {source} were chosen, with the seed {seed}.")
    chosen = set(places)
    return (entry for place, entry in enumerate(entries(source, context)) if place in chosen)


def entries(source: Path, context: Context) -> Iterator[Entry]:
    files: list[Path] = []
    is_known = False
    for entry in _in_known_layouts(source, context, files):
        is_known = True
        yield entry
    if not is_known:
        yield from unknown.entries(context.root, files, context)


def _in_known_layouts(source: Path, context: Context, seen: list[Path]) -> Iterator[Entry]:
    """Adds the files that it passes to `seen`."""
    if not source.is_dir():
        seen.append(source)
        yield from _table(source, context, named=True)
        return
    unlisted: list[OSError] = []
    for count, (parent, inner, files) in enumerate(os.walk(source, onerror=unlisted.append)):
        if count > MAX_FOLDERS:
            raise UsageError(f"{source} holds over {MAX_FOLDERS:,} folders; give one run at a time")
        folder, names = Path(parent), sorted(inner + files)
        manifests = [name for name in sorted(files) if _is_manifest(name)]
        listed = [entry for name in manifests for entry in _manifest(folder / name, context)]
        yield from listed
        # A manifest that can be read speaks for all below it, and an audit's output is no run.
        if any(entry.kernel for entry in listed) or STATE_FOLDER in names:
            inner.clear()
            continue
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _SKIPPED)
        seen += [folder / name for name in sorted(files)]
        for layout in _FOLDER_LAYOUTS:
            yield from layout(folder, names, context)
        for name in sorted(set(files) - set(manifests)):
            if name.lower().endswith(tables.SUFFIXES) and (folder / name).is_file():
                yield from _table(folder / name, context, named=False)
    for error in unlisted:
        yield _unreadable(Path(error.filename), context, f"this folder cannot be read: {error.strerror}")


def _is_manifest(name: str) -> bool:
    stem, suffix = os.path.splitext(name.lower())
    return stem == "manifest" and suffix in (*tables.SUFFIXES, *_SPREADSHEETS)


def _unreadable(path: Path, context: Context, error: str, line: int | None = None) -> Entry:
    return Entry(Recorded(id=context.name(path, line)), error=error)


def _manifest(path: Path, context: Context) -> list[Entry]:
    """The candidates that a manifest lists. One that cannot be read is a row that says why."""
    if path.suffix.lower() in _SPREADSHEETS:
        if any(path.with_suffix(suffix).is_file() for suffix in tables.SUFFIXES):  # it has been exported
            return []
        return [_unreadable(path, context, "this manifest is a spreadsheet; save it as CSV")]
    if not path.is_file():
        return [_unreadable(path, context, "this manifest is a broken link, or no regular file")]
    records = list(tables.records(path))
    if layout := _layout_of(path, records, context):
        return list(_rows(path, records, layout, context))
    if not records:
        context.note(f"{path} lists no candidate.")
        return []
    columns = ", ".join(list(records[0].values)[:_COLUMNS_SHOWN])
    problem = records[0].error or f"it needs the columns kernel and reference, and has: {columns}"
    return [_unreadable(path, context, f"this manifest cannot be read: {problem}")]


def _table(path: Path, context: Context, *, named: bool) -> Iterator[Entry]:
    """The candidates in a table. Runs hold many other tables, so one that no layout knows is passed over."""
    records = tables.records(path)
    head = list(itertools.islice(records, _RECORDS_TO_RECOGNISE))
    if layout := _layout_of(path, head, context):
        yield from _rows(path, itertools.chain(head, records), layout, context)
    elif head and head[0].error and (named or head[0].error != tables.NO_OBJECT):
        context.note(f"{path} was left out: {head[0].error}.")


def _layout_of(path: Path, records: list[Record], context: Context) -> _RowLayout | None:
    return next((read for read in _ROW_LAYOUTS for record in records if any(read(path, record, context))), None)


def _rows(path: Path, records: Iterable[Record], layout: _RowLayout, context: Context) -> Iterator[Entry]:
    for record in records:
        found = [] if record.error else list(layout(path, record, context))
        if not found:
            error = record.error or "it lacks the fields that the other rows have"
            found = [_unreadable(path, context, f"this row cannot be read: {error}", record.line)]
        for entry in found:
            entry.recorded.remarks = list(dict.fromkeys(record.remarks))
            yield entry
