"""A run in no known layout. Its candidates and tasks are told by what they define, and then paired."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from validator.batch import tables
from validator.batch.entry import Context, Entry, Inline
from validator.batch.layouts import tasks
from validator.batch.pairing import Source, Tasks
from validator.batch.tables import Record
from validator.model.errors import UsageError
from validator.reports.rows import Recorded
from validator.sandbox.source import read_source

_LARGEST_SOURCE = 1 << 20
_ROWS_TO_RECOGNISE = 20
_SMALLEST_COLLECTION = 3  # tasks in one folder
_SOURCES = (".py", ".cu", ".cpp", ".json")
_TASK_FOLDERS = ("KernelBench", "data/kernelbenchx", "problems", "tasks")  # of a checkout above the run
_MODEL_NEW = re.compile(r"^class ModelNew\b", re.MULTILINE)
_ENTRY = re.compile(r"^def (custom_kernel|kernel_function|solve|solution)\(", re.MULTILINE)
_KERNEL = re.compile(r"^\s*@triton\.(jit|autotune)\b|\bload_inline\(", re.MULTILINE)
_NATIVE = re.compile(r'^\s*(PYBIND11_MODULE|TORCH_LIBRARY)\s*\(|extern\s+"C"\s+void\s+(solve|solution)\b', re.MULTILINE)
_TASK = re.compile(
    r"^def (get_inputs|ref_kernel)\(|^\s+def (get_extra_params|get_solve_signature)\(|^test_results = ", re.MULTILINE
)
_PASSES = ("correct", "correctness", "is_correct", "passed")
_SPEEDUPS = ("speedup", "speed_up", "speedup_factor")


def _is_candidate(text: str, suffix: str) -> bool:
    if suffix == ".json":
        return '"entry_point"' in text and '"sources"' in text
    if suffix != ".py":
        return _NATIVE.search(text) is not None
    return bool(_MODEL_NEW.search(text) or _ENTRY.search(text) or _KERNEL.search(text))


def _is_task(path: Path, text: str) -> bool:
    if path.name == "definition.json":
        return path.with_name("workload.jsonl").is_file()
    if path.name == "reference.py" and any(path.with_name(x).is_file() for x in ("shapes.json", "definition.json")):
        return path.with_name("shapes.json").is_file()  # else it is only a copy of a part of that definition
    return path.suffix == ".py" and _TASK.search(text) is not None and not _is_candidate(text, ".py")


def _series(path: Path) -> Path:
    return path.with_name(re.sub(r"\d+", "#", path.name))


def _read(files: Iterable[Path]) -> Iterator[Source]:
    for file in files:
        with contextlib.suppress(UsageError, OSError):
            if file.suffix.lower() in _SOURCES and file.stat().st_size <= _LARGEST_SOURCE:
                yield Source(file, read_source(file, "file").text)


def entries(folder: Path, files: list[Path], context: Context) -> Iterator[Entry]:
    """`files`: all of the run's, which lies in `folder`."""
    series = Counter(_series(source.path) for source in _read(files) if _is_candidate(source.text, source.path.suffix))

    def is_of_a_series(source: Source) -> bool:
        """A rewrite with no kernel looks like a task, but is named as the candidates beside it are."""
        return series[_series(source.path)] > 1 and "class Model" in source.text

    def is_plain_task(source: Source) -> bool:
        return _is_task(source.path, source.text) and not is_of_a_series(source)

    places = _read(_where_tasks_may_lie(folder, files, context))
    possible = [source for source in places if is_plain_task(source) or _TASK.search(source.text)]
    collections = Counter(source.path.parent for source in possible if is_plain_task(source))

    def is_task(source: Source) -> bool:
        """A task with kernels of its own looks like a candidate, but lies in a collection of tasks."""
        is_among_tasks = collections[source.path.parent] >= _SMALLEST_COLLECTION and not is_of_a_series(source)
        is_rewrite = _MODEL_NEW.search(source.text) or _ENTRY.search(source.text)
        return is_plain_task(source) or bool(is_among_tasks and not is_rewrite and _TASK.search(source.text))

    known = Tasks(filter(is_task, possible))
    found = (x for x in _read(files) if _is_candidate(x.text, x.path.suffix.lower()) or is_of_a_series(x))
    found = (source for source in found if not is_task(source))
    in_files = (_paired(Recorded(id=context.name(source.path)), source.path, source, known) for source in found)
    in_rows = (
        entry for file in files if file.name.lower().endswith(tables.SUFFIXES) for entry in _rows(file, known, context)
    )
    ways: Counter[str] = Counter()
    for entry in itertools.chain(in_files, in_rows):
        if isinstance(entry.reference, Path) and entry.reference.parent.parent.name == "KernelBench":
            entry.profile = tasks.profile_of(entry.reference, context)
        ways[entry.recorded.paired_by] += 1
        yield entry
    if ways:
        how = ", ".join(f"{count} by {way}" if way else f"{count} not at all" for way, count in ways.most_common())
        context.note(f"This layout is not a known one. Its candidates were paired with tasks: {how}. See --list.")


def _where_tasks_may_lie(folder: Path, files: list[Path], context: Context) -> list[Path]:
    above = (context.above(folder, name) for name in _TASK_FOLDERS)
    places = (
        [context.tasks] if context.tasks else [place for place in above if place and not place.is_relative_to(folder)]
    )
    outside = (file for place in places for file in sorted(place.rglob("*")) if file.suffix in (".py", ".json"))
    return list(dict.fromkeys([*([] if context.tasks else files), *outside]))


def _paired(recorded: Recorded, kernel: Path | Inline, source: Source, known: Tasks) -> Entry:
    matches, way = known.matching(source, recorded.id)
    if len(matches) == 1:
        recorded.paired_by, recorded.task, recorded.level = way, matches[0].title, str(matches[0].level or "")
        return Entry(recorded, kernel, matches[0].path)
    if matches:
        named = ", ".join(str(task.path) for task in matches[:3])
        return Entry(recorded, error=f"{len(matches)} tasks fit it, such as {named}; pair it in a manifest")
    return Entry(recorded, error="no task has its folder, name, number or signature; give --tasks, or a manifest")


def _rows(table: Path, known: Tasks, context: Context) -> Iterator[Entry]:
    rows = tables.records(table)
    head = list(itertools.islice(rows, _ROWS_TO_RECOGNISE))
    for row in itertools.chain(head, rows) if any(map(_code_in, head)) else ():
        texts = (value for value in row.values.values() if isinstance(value, str))
        task = next((text for text in texts if "class Model" in text and _is_task(Path("ref.py"), text)), None)
        for column, code in _code_in(row).items():
            recorded = Recorded(id=f"{context.name(table, row.line)}:{column}", run=table.stem)
            recorded.model, recorded.recorded_pass = row.text("model", "model_name"), row.flag(*_PASSES)
            recorded.claimed_speedup = row.positive(*_SPEEDUPS)
            kernel = Inline("kernel.py" if _is_candidate(code, ".py") else "kernel.cu", code)
            if task:
                recorded.paired_by = "its row"
                yield Entry(recorded, kernel, Inline("ref.py", task))
            else:
                yield _paired(recorded, kernel, Source(table.with_name(_name_in(row)), code), known)


def _code_in(row: Record) -> dict[str, str]:
    """By column. A prompt quotes an example and a reply has prose, so only what starts as code counts."""
    texts = {key: value for key, value in row.values.items() if isinstance(value, str)}
    code = {key: text for key, text in texts.items() if re.match(r"\s*(```\w*\s+)?(import |from |#|//|\"\"\")", text)}
    return {key: text for key, text in code.items() if _is_candidate(text, ".py") or _is_candidate(text, ".cu")}


def _name_in(row: Record) -> str:
    """A file's name with all that the row says of its task."""
    level, number = row.text("level", "level_id"), row.text("problem_id", "task_id", "problem", "task")
    words = [
        level and f"level{level}",
        f"problem{number}" if number.isdigit() else number,
        row.text("name", "problem_name", "task_name"),
    ]
    return re.sub(r"\W+", "_", "_".join(filter(None, words)))[:200] + ".py"
