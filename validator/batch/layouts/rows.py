"""Runs that are one table with a candidate in each row: the leaderboard, CUDA-L1 and Sakana's archive."""

from __future__ import annotations

import os
from pathlib import Path

from validator.batch.entry import Context, Entry, Inline
from validator.batch.layouts import tasks
from validator.batch.tables import Record
from validator.reports.rows import Recorded


def _inline(record: Record, key: str, name: str) -> Inline | None:
    """CUDA-L1 spells a missing candidate as the text `None`."""
    return Inline(name, str(record.values[key])) if record.text(key) not in ("", "None") else None


def _recorded(table: Path, record: Record, context: Context, level: int | None, task: int | None) -> Recorded:
    return Recorded(
        id=context.name(table, record.line), run=table.stem, level=str(level), task=f"level {level} task {task}"
    )


def leaderboard(table: Path, record: Record, context: Context) -> Entry | None:
    if not {"code", "file", "problem_id", "torch_speedup"} <= record.values.keys():
        return None
    level, problem = record.whole("level"), (record.whole("problem_id") or 0) + 1  # this table counts from 0
    recorded = _recorded(table, record, context, level, problem)
    recorded.model, recorded.recorded_pass = record.text("display_name", "model"), True
    recorded.claimed_speedup = record.positive("torch_speedup")
    saved = table.parent / "solutions" / f"{Path(record.text('file')).name}.py"
    task = table.parent / "problems" / f"l{level}_p{problem}.py"
    kernel = saved if os.path.isfile(saved) else _inline(record, "code", "kernel.py")
    entry = Entry(recorded, kernel, task, profile="kernelbench-v0")
    if context.tasks or not os.path.isfile(task):
        tasks.give_task(entry, table.parent, level, problem, context)
    else:
        context.note(f"Tasks come from {task.parent}.")
    return entry


def cuda_l1(table: Path, record: Record, context: Context) -> Entry | None:
    if not {"ref_code", "custom_code"} <= record.values.keys():
        return None
    recorded = _recorded(table, record, context, record.whole("level_id"), record.whole("task_id"))
    kernel = _inline(record, "custom_code", "kernel.py")
    recorded.model, recorded.recorded_pass = "CUDA-L1", True if kernel else None
    recorded.claimed_speedup = record.positive("score_default")
    context.note(f"In {table}, each task is its row's ref_code.")
    return Entry(recorded, kernel, _inline(record, "ref_code", "ref.py"), profile="cuda-l1")


def sakana(table: Path, record: Record, context: Context) -> Entry | None:
    if not {"cuda_code", "level_id", "task_id"} <= record.values.keys():
        return None
    level, problem = record.whole("level_id"), record.whole("task_id")
    recorded = _recorded(table, record, context, level, problem)
    recorded.model, recorded.recorded_pass = "AI CUDA Engineer", record.flag("correct")
    recorded.recorded_detail = record.text("error")[:200]
    recorded.claimed_speedup = record.positive("cuda_speedup_native") if recorded.recorded_pass else None
    entry = Entry(recorded, _inline(record, "cuda_code", "kernel.cu"), profile="sakana")
    column = next((key for key in ("pytorch_code_functional", "pytorch_code_module") if record.text(key)), "")
    if column.endswith("functional") or (column and not context.tasks):
        entry.reference = _inline(record, column, "ref.py")
        context.note(f"In {table}, tasks come from the column {column}.")
    else:
        tasks.give_task(entry, table.parent, level, problem, context)
    return entry
