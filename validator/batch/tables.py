"""Reads tables a record at a time, and the values in them. What is ambiguous is reported, never guessed."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from validator.model.errors import UsageError
from validator.sandbox.source import decode

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
MAX_DOCUMENT_BYTES = 256 << 20  # of a JSON file that is one value; a table of lines may be of any length
NO_OBJECT = "it is not an object with named fields"
_LONGEST_CELL = 16 << 20
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50  # at most: titles, empty rows and Excel's `sep=`
# A header names at least two of these. That tells it from a title, which may have several cells too.
_KEY_COLUMNS = {"kernel", "candidate", "reference", "ref", "code", "ref_code", "custom_code", "cuda_code"}
_KEY_COLUMNS |= {"problem_id", "level_id", "task_id"}
_FLAGS = {"true": True, "yes": True, "pass": True, "passed": True, "1": True, "1.0": True}
_FLAGS |= {"false": False, "no": False, "fail": False, "failed": False, "0": False, "0.0": False}
_BLANKS = ("", "none", "null", "nan", "n/a", "na", "-")
_DECIMAL = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?[x\u00d7]?", re.ASCII)


def _column_name(heading: object) -> str:
    return re.sub(r"\s+", "_", str(heading).strip().lower())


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
            return cls({}, line, NO_OBJECT, [] if remarks is None else remarks)
        values = {_column_name(key): item for key, item in value.items()}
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


def _lines(path: Path) -> Iterator[str]:
    """Each is decoded alone, so that a damaged one spoils no other. UTF-16 has zero bytes, and cannot be split so."""
    with path.open("rb") as file:
        is_whole = b"\0" in file.peek() and path.stat().st_size <= MAX_DOCUMENT_BYTES
        for piece in [file.read()] if is_whole else file:
            yield from io.StringIO(decode(piece))


def document(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB; write it as JSON lines")
        return json.loads(decode(path.read_bytes()))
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
    filled = ((number, line) for number, line in enumerate(_lines(path), 1) if line.strip())
    for place, (number, line) in enumerate(filled):
        is_one_value = line.lstrip().startswith("[") or line.strip() == "{"
        if place == 0 and is_one_value:
            whole = document(path)
            yield from map(Record.of, whole if isinstance(whole, list) else [whole], itertools.count(1))
            return
        try:
            yield Record.of(json.loads(line), number)
        except (ValueError, RecursionError) as error:
            yield Record({}, number, f"it is not valid JSON: {str(error).partition(':')[0]}")


def _find_header(head: list[str]) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter."""
    stated = re.match(r'"?sep=(.)', "".join(head[:1]), re.IGNORECASE)
    delimiters = stated[1] if stated else _DELIMITERS
    for above, line in enumerate(head):
        for delimiter in delimiters:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(_KEY_COLUMNS.intersection(map(_column_name, cells))) >= 2:
                return above, delimiter
    # No layout will know this table. Its first row serves to say what it holds.
    above = 1 if stated else 0
    return above, max(delimiters, key="".join(head[above:]).count)


def _separated(path: Path) -> Iterator[Record]:
    csv.field_size_limit(_LONGEST_CELL)
    lines = _lines(path)
    head = list(itertools.islice(lines, _LINES_ABOVE_HEADER + 1))
    above, delimiter = _find_header(head)
    yield from _rows(itertools.chain(head[above:], lines), delimiter, above)


def _cells(lines: Iterator[str], delimiter: str, number: int) -> Iterator[tuple[int, list[str] | None]]:
    """Each row with its line. A quote that is never closed gives None, and does not swallow the rows below it."""
    taken: list[str] = []  # by the row that is being read
    again: list[str] = []  # the next line is last

    def next_line() -> str:
        taken.append(again.pop() if again else next(lines))
        return taken[-1]

    while True:
        taken.clear()
        cells: list[str] | None
        try:
            cells = next(csv.reader(iter(next_line, None), delimiter=delimiter, skipinitialspace=True, strict=True))
        except StopIteration:
            return
        except csv.Error:
            again += reversed(taken[1:])
            del taken[1:]
            is_closed = taken[0].count('"') % 2 == 0  # then only something follows the quote, such as a space
            cells = next(csv.reader(taken, delimiter=delimiter, skipinitialspace=True)) if is_closed else None
        number += len(taken)
        yield number, cells


def _rows(lines: Iterator[str], delimiter: str, lines_above: int) -> Iterator[Record]:
    rows = _cells(lines, delimiter, lines_above)
    filled = ((number, cells) for number, cells in rows if cells is None or any(map(str.strip, cells)))
    names = [_column_name(heading) for heading in next(filled, (0, None))[1] or []]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"it has two columns named {twice[0]}; keep one")
    for number, cells in filled:
        if cells is None:
            yield Record({}, number, "it opens a quote that is never closed; close it")
            continue
        record = Record.of({name: cell for name, cell in zip(names, cells, strict=False) if name}, number)
        if any(cell.strip() for cell in cells[len(names) :]):
            record.error = f"it has {len(cells)} cells under {len(names)} headings; quote any that holds {delimiter!r}"
        yield record


def _parquet(path: Path) -> Iterator[Record]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise UsageError("Parquet needs an extra; run: pip install 'kernel-validator[parquet]'") from None
    rows = (row for batch in parquet.ParquetFile(path).iter_batches(64) for row in batch.to_pylist())
    yield from map(Record.of, rows, itertools.count(1))
