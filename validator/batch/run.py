"""Audits each chosen candidate once, and keeps the batch's results up to date."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelrun.errors import UsageError
from reports import overview
from reports.rows import Audited, Row, csv_lines, json_lines
from reports.tally import mark_fault_entries
from validator.audit import version
from validator.batch.entry import Entry
from validator.batch.pool import Pool
from validator.batch.store import Store, page_of
from validator.batch.work import Work
from validator.content import content_of

_PUBLISH_SECONDS = 60
Advance = Callable[[int, bool], None]  # by this many rows, and whether an audit was run for them


@dataclass
class _Slot:
    row: Row
    entry: Entry
    done: bool = False


class Batch:
    def __init__(self, title: str, store: Store, seed: int, options: dict[str, Any], notes: list[str]) -> None:
        """`options` are those of `validate`. One that is None gives way to what the run says."""
        self.title, self.store, self.seed, self.options, self.notes = title, store, seed, options, notes
        self.slots: list[_Slot] = []
        self._waiting: dict[str, list[_Slot]] = {}

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            row = Row(**entry.recorded.model_dump())
            entry.kernel, entry.reference = (
                source and self.store.on_disk(source) for source in (entry.kernel, entry.reference)
            )
            row.kernel, row.reference = (
                os.path.abspath(str(path)) if path else "" for path in (entry.kernel, entry.reference)
            )
            self.slots.append(_Slot(row, entry))

    def run(self, pool: Pool, advance: Advance) -> None:
        published = time.monotonic()
        for key, work in self._works(advance):
            pool.submit(key, work)
            while len(self._waiting) >= pool.room:
                self._collect(pool, advance)
                if time.monotonic() - published > _PUBLISH_SECONDS:
                    self.publish()
                    published = time.monotonic()
        while self._waiting:
            self._collect(pool, advance)

    def _works(self, advance: Advance) -> Iterator[tuple[str, Work]]:
        """A task's candidates follow each other, so that a worker can reuse its reference's answers."""
        for slot in sorted(self.slots, key=lambda slot: slot.row.reference):
            try:
                key, work = self._work(slot)
                known = self.store.audited(key)
            except UsageError as error:
                known = Audited(reason=str(error))
            if known:
                self._fill([slot], known)
                advance(1, False)
            elif key in self._waiting:
                self._waiting[key].append(slot)
            else:
                self._waiting[key] = [slot]
                yield key, work

    def _work(self, slot: _Slot) -> tuple[str, Work]:
        row, entry = slot.row, slot.entry
        if entry.error or not (row.kernel and row.reference):
            raise UsageError(entry.error or f"its row has no {'reference' if row.kernel else 'candidate'}")
        baseline = os.path.abspath(entry.baseline) if entry.baseline else None
        own, *other = (content_of(Path(path), Path(row.reference)) for path in (row.kernel, baseline) if path)
        stated = {"profile": entry.profile, "arch": entry.arch, "recorded_pass": bool(row.recorded_pass)}
        options = {
            name: value for given in (stated, self.options) for name, value in given.items() if value is not None
        }
        # One seed for each task, which its candidates could not know when they were written.
        options["seed"] = int(hashlib.sha256(f"{self.seed} {own.task}".encode()).hexdigest()[:12], 16) % 10**9
        suffixes = [Path(path).suffix for path in (row.kernel, baseline) if path]
        identity = [version(), own.candidate, [side.candidate for side in other], suffixes, sorted(options.items())]
        key = hashlib.sha256(ascii(identity).encode()).hexdigest()[:20]
        files = sorted({os.path.abspath(file) for side in (own, *other) for file in side.files})
        page = str(self.store.folder / page_of(key))
        return key, Work(row.kernel, row.reference, baseline, files, own.task, page, options)

    def _collect(self, pool: Pool, advance: Advance) -> None:
        for key, done in pool.finished():
            if done.stops:
                raise UsageError(f"{done.stops}. The same command resumes the batch")
            audited = self.store.keep(key, done)
            self._fill(slots := self._waiting.pop(key), audited)
            advance(len(slots), True)

    @staticmethod
    def _fill(slots: list[_Slot], audited: Audited) -> None:
        for slot in slots:
            slot.row, slot.done = slot.row.model_copy(update=audited.model_dump()), True

    def publish(self) -> list[Row]:
        rows, store = [slot.row for slot in self.slots if slot.done], self.store
        mark_fault_entries(rows)
        left = len(self.slots) - len(rows)
        notes = [f"{left} candidate(s) are still to be audited; the same command resumes."] * bool(left) + self.notes
        store.write(store.folder / "results.jsonl", json_lines(rows))
        store.write(store.folder / "results.csv", csv_lines(rows))
        store.write(store.folder / "index.html", [overview.render(self.title, rows, notes)])
        return rows
