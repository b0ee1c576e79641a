"""A batch's output folder. Every file appears whole or not at all, so a run can be killed at any moment."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from validator.batch.discover import STATE_FOLDER
from validator.batch.entry import Inline
from validator.batch.reuse import Kept, migrated
from validator.batch.work import Done
from validator.model.errors import UsageError
from validator.reports.rows import FORMAT_VERSION

_OWN_FILES = ("results.jsonl", "results.csv", "index.html", "reports", "sources")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._state = folder, folder / STATE_FOLDER
        if not self._state.exists() and (taken := [name for name in _OWN_FILES if (folder / name).exists()]):
            raise UsageError(f"{folder} already holds a {taken[0]} that no batch wrote; give --out a new folder")
        self._state.mkdir(parents=True, exist_ok=True)
        self._lock = (self._state / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise UsageError(
                f"another batch is writing to {folder}; wait for it, or give --out another folder"
            ) from None

    def close(self) -> None:
        self._lock.close()

    def write(self, path: Path, parts: Iterable[str]) -> None:
        partial = self._state / "partial"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def seed(self, given: int | None) -> int:
        """Without one given, a resumed batch keeps the one that it began with."""
        file, stored = self._state / "batch.json", {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            stored = dict(json.loads(file.read_text()))
        if stored.get("format_version", 0) > FORMAT_VERSION:
            raise UsageError(f"{self.folder} was written by a later release; upgrade kernel-validator to resume it")
        seed = int(stored.get("seed", secrets.randbelow(10**9)) if given is None else given)
        self.write(file, [json.dumps({"format_version": FORMAT_VERSION, "seed": seed})])
        return seed

    def on_disk(self, source: Path | Inline) -> Path:
        if isinstance(source, Path):
            return source
        whole = source.text + "".join(f"\0{file.name}\0{file.text}" for file in source.beside)
        folder = self.folder / "sources" / hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:20]
        for file in (*source.beside, source):
            path = folder / file.name
            if not path.is_file() or path.read_bytes() != file.text.encode(errors="replace"):
                self.write(path, [file.text])
        return path

    def kept(self, key: str) -> Kept | None:
        with contextlib.suppress(OSError, ValueError):
            stored = json.loads((self._state / f"{key}.json").read_text())
            found = Kept.model_validate(stored)
            report = (self.folder / found.report).with_suffix(".json")
            if (self.folder / found.report).is_file() and report.is_file():
                return found if "retry" in stored else migrated(found, report.read_text())
        return None

    def keep(self, key: str, kept: Kept, done: Done) -> None:
        """An audit that could not start is not kept, so a resume tries it again."""
        if done.report:
            kept.report = page_of(key)
            record = self._state / f"{key}.json"
            record.unlink(missing_ok=True)  # so that a kill leaves no old record beside the new report
            self.write((self.folder / kept.report).with_suffix(".json"), [done.report])
            self.write(self.folder / kept.report, [done.page])
            self.write(record, [json.dumps(kept.model_dump())])


def page_of(key: str) -> str:
    return f"reports/{key}.html"
