"""Audits each chosen candidate once, and keeps the batch's results up to date."""

from __future__ import annotations

import hashlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from validator.audit import version
from validator.batch.entry import Entry
from validator.batch.pool import Pool
from validator.batch.reuse import Kept, Keys, folders_searched
from validator.batch.store import Store, page_of
from validator.batch.work import Work
from validator.content import content_of
from validator.model.errors import UsageError
from validator.reports import overview
from validator.reports.rows import Audited, Row, csv_lines, json_lines
from validator.reports.tally import mark_fault_entries
from validator.sandbox.access import Scope

_PUBLISH_SECONDS = 60
Advance = Callable[[int, bool], None]  # by this many rows, and whether an audit was run for them


@dataclass
class _Slot:
    row: Row
    entry: Entry
    done: bool = False


@dataclass
class _Audit:
    """One that is running, and the rows that wait for it. The first of them is the one that it is of."""

    keys: Keys
    work: Work
    slots: list[_Slot]


def _key(identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:20]


class Batch:
    def __init__(self, title: str, store: Store, seed: int, options: dict[str, Any], notes: list[str]) -> None:
        """`options` are those of `validate`. One that is None gives way to what the run says."""
        self.title, self.store, self.seed, self.options, self.notes = title, store, seed, options, notes
        self.slots: list[_Slot] = []
        self._queue: deque[_Slot] = deque()
        self._waiting: dict[str, _Audit] = {}
        self._audited_now: set[str] = set()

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
        # A task's candidates follow each other, so that a worker can reuse its reference's answers.
        self._queue.extend(sorted(self.slots, key=lambda slot: slot.row.reference))
        published = time.monotonic()
        while self._queue or self._waiting:
            if self._queue and len(self._waiting) < pool.room:
                self._start(self._queue.popleft(), pool, advance)
                continue
            self._collect(pool, advance)
            if time.monotonic() - published > _PUBLISH_SECONDS:
                self.publish()
                published = time.monotonic()

    def _start(self, slot: _Slot, pool: Pool, advance: Advance) -> None:
        """Gives a row the result that is known for it, or has it wait for an audit."""
        try:
            keys, work = self._work(slot)
        except UsageError as error:
            self._fill(slot, Audited(reason=str(error)))
            advance(1, False)
            return
        key, kept = self._choose(keys)
        if kept and (key in self._audited_now or kept.still_holds(self.store.folder)):
            self._fill(slot, kept)
            advance(1, False)
        elif key in self._waiting:
            self._waiting[key].slots.append(slot)
        else:
            self._waiting[key] = _Audit(keys, work, [slot])
            pool.submit(key, replace(work, page=str(self.store.folder / page_of(key))))

    def _choose(self, keys: Keys) -> tuple[str, Kept | None]:
        """The shared key, unless its audit turned out to read files that lie beside another copy."""
        if keys.shared and not self.store.kept(keys.own):
            kept = self.store.kept(keys.shared)
            if kept is None or kept.only_for in ("", keys.own):
                return keys.shared, kept
        return keys.own, self.store.kept(keys.own)

    def _work(self, slot: _Slot) -> tuple[Keys, Work]:
        row, entry = slot.row, slot.entry
        if entry.error or not (row.kernel and row.reference):
            raise UsageError(entry.error or f"its row has no {'reference' if row.kernel else 'candidate'}")
        baseline = os.path.abspath(entry.baseline) if entry.baseline else None
        kernels = [Path(path) for path in (row.kernel, baseline) if path]
        scope = Scope.of(self.options.get("read") or ())
        own, *other = contents = [content_of(kernel, Path(row.reference), scope) for kernel in kernels]
        stated = {
            "profile": entry.profile,
            "arch": entry.arch,
            "precision": entry.precision,
            "recorded_pass": bool(row.recorded_pass),
        }
        options = {
            name: value for given in (stated, self.options) for name, value in given.items() if value is not None
        }
        # One seed for each task, which its candidates could not know when they were written.
        options["seed"] = int(hashlib.sha256(f"{self.seed} {own.task}".encode()).hexdigest()[:12], 16) % 10**9
        suffixes = [kernel.suffix for kernel in kernels]
        identity = [version(), own.candidate, [side.candidate for side in other], suffixes, sorted(options.items())]
        files = sorted({os.path.abspath(file) for side in contents for file in side.files})
        searched = folders_searched(files)
        places = [os.path.relpath(path, self.store.folder) for path in (*kernels, Path(row.reference))]
        keys = Keys(shared="" if searched else _key(identity), own=_key([identity, places]))
        task = _key([own.task, row.reference]) if folders_searched(map(str, own.task_files)) else own.task
        return keys, Work(row.kernel, row.reference, baseline, files, task, "", options, searched)

    def _collect(self, pool: Pool, advance: Advance) -> None:
        for key, done in pool.finished():
            if done.stops:
                raise UsageError(f"{done.stops}. The same command resumes the batch")
            audit = self._waiting.pop(key)
            first, *copies = audit.slots
            kept = Kept.after(done, audit.work, audit.keys, self.store.folder)
            self.store.keep(key, kept, done)
            self._audited_now.add(key)
            self._fill(first, kept)
            advance(1, True)
            # Each finds this result, or else that it needs an audit of its own.
            self._queue.extendleft(reversed(copies))

    @staticmethod
    def _fill(slot: _Slot, audited: Audited) -> None:
        slot.row = slot.row.model_copy(update=audited.model_dump(include=set(Audited.model_fields)))
        slot.done = True

    def publish(self) -> list[Row]:
        rows, store = [slot.row for slot in self.slots if slot.done], self.store
        mark_fault_entries(rows)
        left = len(self.slots) - len(rows)
        notes = [f"{left} candidate(s) are still to be audited; the same command resumes."] * bool(left) + self.notes
        store.write(store.folder / "results.jsonl", json_lines(rows))
        store.write(store.folder / "results.csv", csv_lines(rows))
        store.write(store.folder / "index.html", [overview.render(self.title, rows, notes)])
        return rows
