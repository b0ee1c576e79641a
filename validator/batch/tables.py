"""Reads tables a record at a time, and the values in them. What is ambiguous is reported, never guessed."""

from __future__ import annotations

import codecs
import csv
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kernelrun.errors import UsageError

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
MAX_DOCUMENT_BYTES = 256 << 20  # of a JSON file that is one value; JSON lines may be of any length
_LONGEST_CELL = 16 << 20
_FLAGS = {"true": True, "yes": True, "pass": True, "passed": True, "1": True, "1.0": True}
_FLAGS |= {"false": False, "no": False, "fail": False, "failed": False, "0": False, "0.0": False}
_BLANKS = ("", "none", "null", "nan", "n/a", "na", "-")
_DECIMAL = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?[x\u00d7]?", re.ASCII)


@dataclass
class Record:
    """Its keys are in lower case. A value that cannot be read counts as missing, and leaves a remark."""

    values: Mapping[str, Any]
    line: int = 0
    error: str = ""
    remarks: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, value: object, line: int = 0, remarks: list[str] | None = None) -> Record:
        if not isinstance(value, dict):
            return cls({}, line, "it is not an object with named fields", [] if remarks is None else remarks)
        values = {re.sub(r"\s+", "_", str(key).strip().lower()): item for key, item in value.items()}
        return cls(values, line, "", [] if remarks is None else remarks)

    def inner(self, key: str) -> Record:
        return Record.of(self.values.get(key), self.line, self.remarks)

    def text(self, *keys: str) -> str:
        return next((str(self.values[key]).strip() for key in keys if self.values.get(key) not in (None, "")), "")

    def _unreadable(self, keys: tuple[str, ...], wanted: str) -> None:
        if self.text(*keys).lower() not in _BLANKS:
            self.remarks.append(f"its {keys[0]} is {self.text(*keys)[:40]!r}; write {wanted}")

    def flag(self, *keys: str) -> bool | None:
        if (found := _FLAGS.get(self.text(*keys).lower())) is None:
            self._unreadable(keys, "true or false")
        return found

    def number(self, *keys: str) -> float | None:
        if (found := _DECIMAL.fullmatch(self.text(*keys).lower())) and math.isfinite(float(found[1])):
            return float(found[1])
        self._unreadable(keys, "a number with a decimal point and no separators")
        return None

    def positive(self, *keys: str) -> float | None:
        """Harnesses write 0 or -1 where nothing was timed."""
        return value if (value := self.number(*keys)) and value > 0 else None

    def whole(self, *keys: str) -> int | None:
        if (value := self.number(*keys)) is None or value.is_integer():
            return None if value is None else int(value)
        self._unreadable(keys, "a whole number")
        return None


def ratio(baseline: float | None, time: float | None) -> float | None:
    return baseline / time if baseline and time and 0 < baseline / time < math.inf else None


def _opened(path: Path) -> IO[str]:
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace", newline="")


def document(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB; write it as JSON lines")
        with _opened(path) as file:
            return json.load(file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None


def records(path: Path) -> Iterator[Record]:
    """A line that does not parse, or the rest of a file that cannot be read, is a record with an error."""
    read = {".parquet": _parquet, ".csv": _separated, ".tsv": _separated}.get(path.suffix.lower(), _json)
    try:
        yield from read(path)
    except (OSError, UsageError, ValueError, csv.Error) as error:
        yield Record({}, error=f"it cannot be read to its end: {error}")


def _json(path: Path) -> Iterator[Record]:
    with _opened(path) as file:
        for number, line in enumerate(file, 1):
            if number == 1 and (line.lstrip().startswith("[") or line.strip() == "{"):
                whole = document(path)
                yield from map(Record.of, whole if isinstance(whole, list) else [whole], itertools.count(1))
                return
            try:
                if line.strip("\x1a \t\r\n"):
                    yield Record.of(json.loads(line), number)
            except (ValueError, RecursionError) as error:
                yield Record({}, number, f"it is not valid JSON: {str(error).partition(':')[0]}")


def _separated(path: Path) -> Iterator[Record]:
    csv.field_size_limit(_LONGEST_CELL)
    with _opened(path) as file:
        head = [*itertools.islice(file, 5)]
        delimiter = max(",;\t|", key=next((line for line in head if line.strip()), "").count)
        reader = csv.reader(itertools.chain(head, file), delimiter=delimiter, skipinitialspace=True)
        filled = (cells for cells in reader if any(cell.strip("\x1a \t") for cell in cells))
        names = next(filled, [])
        if twice := [name for name in names if name.strip() and names.count(name) > 1]:
            raise UsageError(f"it has two columns named {twice[0]}; keep one")
        for cells in filled:
            record = Record.of({name: cell for name, cell in zip(names, cells, strict=False) if name}, reader.line_num)
            if any(cell.strip() for cell in cells[len(names) :]):
                record.error = (
                    f"it has {len(cells)} cells under {len(names)} headings; quote any that holds {delimiter!r}"
                )
            yield record


def _parquet(path: Path) -> Iterator[Record]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise UsageError("Parquet needs an extra; run: pip install 'kernel-validator[parquet]'") from None
    rows = (row for batch in parquet.ParquetFile(path).iter_batches(64) for row in batch.to_pylist())
    yield from map(Record.of, rows, itertools.count(1))
