"""Tables whose rows may hold several candidates: those of KernelBench-X and of CUDABench."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry, Inline
from validator.batch.tables import Record, records
from validator.reports.rows import Recorded

_SAMPLE = re.compile(r"code(\d+)")
_CUDABENCH_SET = "Datasets/CUDABench-Set.jsonl"
_OF_A_TASK = ("inputs", "outputs", "bench.cu", "gen.py", "compare.py")


def kernelbench_x(table: Path, record: Record, context: Context) -> Iterator[Entry]:
    """Its submissions have `predict` and `file`. Its corpus has a kernel from before and after each round."""
    task = Path(record.text("file", "task_id"))
    for column in ("predict", "before_code", "after_code") if task.suffix == ".py" else ():
        if not record.text(column):
            continue
        side = column.removesuffix("_code")
        recorded = Recorded(id=context.name(table, record.line) + f":{side}" * (side != column), run=table.stem)
        recorded.task, recorded.level = task.stem, task.parent.name
        recorded.recorded_pass = record.inner(side).flag("exe_ok")
        recorded.claimed_speedup = record.inner(side).positive("speedup") if recorded.recorded_pass else None
        tasks = context.above(table.parent, "data/kernelbenchx") or context.above(table.parent, "kernelbenchx")
        reference = _by_name(tasks).get(task.name) if tasks else None
        advice = "give --tasks a checkout that has it" if tasks else "give --tasks the checkout"
        unknown = "" if reference else f"no data/kernelbenchx above it holds {task.name}; {advice}"
        yield Entry(recorded, Inline("kernel.py", str(record.values[column])), reference, error=unknown)


@functools.lru_cache(maxsize=4)
def _by_name(tasks: Path) -> dict[str, Path]:
    return {file.name: file for file in tasks.glob("*/*.py")}


def cudabench(table: Path, record: Record, context: Context) -> Iterator[Entry]:
    """A result has `code1`, `code2` and so on. In the set itself, each task's own program is the candidate."""
    columns = [key for key in record.values if _SAMPLE.fullmatch(key)] or [*{"bench.cu"} & record.values.keys()]
    for column in columns if "task_name" in record.values else ():
        number = column.removeprefix("code")
        recorded = Recorded(id=f"{context.name(table, record.line)}:{column}", run=table.stem)
        recorded.task, recorded.model = f"{record.text('id')} {record.text('task_name')}", record.text("model_name")
        recorded.recorded_pass = record.flag(f"functionality{number}", "functionality")
        listing = table if "gen.py" in record.values else context.above(table.parent, _CUDABENCH_SET)
        task = _tasks_in(listing).get(record.text("id")) if listing else None
        kernel = Inline("kernel.cu", str(record.values[column])) if record.text(column) else None
        unknown = "" if task else f"no {_CUDABENCH_SET} above it has its task; give --tasks the checkout"
        yield Entry(recorded, kernel, Inline("task.json", task) if task else None, error=unknown)


@functools.lru_cache(maxsize=2)
def _tasks_in(listing: Path) -> dict[str, str]:
    return {row.text("id"): json.dumps({key: row.values.get(key) for key in _OF_A_TASK}) for row in records(listing)}
