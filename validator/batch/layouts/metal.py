"""The Metal suites: a folder for each search, with `summary.json`, its seed and its numbered candidates."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.fuzz.speed import WIN
from validator.reports.rows import Recorded
from validator.tasks.metal.search import CHAMPION, SEED, Summary, held_out_of, summary_of


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    if SEED not in names:
        return
    if (summary := summary_of(folder)) is None:
        context.note(f"{context.name(folder)} was left out: it has no summary.json that can be read.")
        return
    reference, champion = _task(folder, summary.task, context), summary.champion
    for attempt in summary.history:
        is_champion = attempt is champion and CHAMPION in names
        name = CHAMPION if is_champion else attempt.file_name
        if name not in names:  # the seed, or a reply with no kernel in it
            continue
        recorded = Recorded(id=context.name(folder / name), run=folder.name, model=summary.model, task=summary.task)
        recorded.iteration, recorded.recorded_pass = attempt.iteration, attempt.correct
        recorded.recorded_detail = "" if attempt.compile_ok else "does not compile"
        recorded.claimed_speedup, recorded.least_win = summary.speedup(attempt), WIN
        recorded.champion = is_champion and _is_the_one_reported(folder, summary)
        error = "" if reference else f"no */tasks/{summary.task}.py lies above it; give --tasks the checkout"
        yield Entry(recorded, folder / name, reference, folder / SEED, error=error)


def _task(folder: Path, task: str, context: Context) -> Path | None:
    places = context.task_folders or folder.parents[:4]
    packages = (harness.parent for place in places for harness in sorted(place.glob("*/harness.py")))
    found = next((path for package in packages if os.path.isfile(path := package / "tasks" / f"{task}.py")), None)
    if found and task.isidentifier():
        context.note(f"Tasks come from {found.parent}, and each baseline is its search's seed.")
        return found
    return None


def _is_the_one_reported(folder: Path, summary: Summary) -> bool:
    """Of a model's searches on a task: the one that was timed held out, or else the longest and latest."""
    rivals = []
    for other in folder.parent.iterdir():
        if other.name.startswith(f"{summary.task}_{summary.model}_") and (theirs := summary_of(other)):
            rivals.append((held_out_of(other) is not None, len(theirs.history), other.name))
    return not rivals or max(rivals)[2] == folder.name
