"""Finds KernelBench's tasks, and the times of their references."""

from __future__ import annotations

import functools
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.batch.tables import Record, document
from validator.model.errors import UsageError

_SPELLINGS = ("KernelBench/level{}", "level{}", "level_{}")


@functools.lru_cache(maxsize=16)
def _numbered(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*.py")):
        found.setdefault(path.stem.removeprefix("task_").partition("_")[0], []).append(path)
    return found


def give_task(entry: Entry, folder: Path, level: object, problem: object, context: Context) -> Path | None:
    """From `--tasks`, or else from the checkout above `folder`."""
    spellings = _SPELLINGS if context.tasks else _SPELLINGS[:1]
    home = next(filter(None, (context.above(folder, name.format(level)) for name in spellings)), None)
    files = _numbered(home).get(str(problem), []) if home else []
    entry.recorded.level, entry.recorded.task = str(level), f"level {level} task {problem}"
    if len(files) != 1:
        where = (
            f"{len(files)} files in {home} have the number {problem}"
            if home
            else f"no folder of level {level} was found"
        )
        entry.error = entry.error or f"its task is unknown: {where}; give --tasks the KernelBench checkout of this run"
        return None
    context.note(f"Level {level} tasks come from {home}.")
    entry.reference = files[0]
    return files[0]


def profile_of(task: Path, context: Context) -> str:
    """A run does not record its tolerance, but the harness in its checkout shows it."""
    checkout = task.parent.parent.parent
    harness = next((p for name in ("src/kernelbench/eval.py", "src/eval.py") if (p := checkout / name).is_file()), None)
    profile = "kernelbench-v0" if harness and not _has_tolerance_by_type(harness) else "kernelbench"
    why = f"as {harness} does" if harness else "since no harness lies beside the tasks"
    context.note(f"Unless --profile says otherwise, the tolerance is that of the profile {profile}, {why}.")
    return profile


@functools.lru_cache(maxsize=16)
def _has_tolerance_by_type(harness: Path) -> bool:
    return b"get_tolerance_for_precision" in harness.read_bytes()


def reference_time(task: Path, level: object, hardware: str, context: Context) -> float | None:
    """From `--timings`, or else from a file of the checkout that was measured on the run's own GPU."""
    for file, timings in _timings(context.timings or task.parent.parent.parent):
        timed = Record.of(timings.inner(f"level{level}").inner(task.name.lower()).values)
        if timed.positive("mean") and (context.timings or timed.text("hardware") == hardware):
            context.note(f"Speedups are over the times in {file}.")
            return timed.positive("mean")
    context.note(f"Some tasks have no reference time on an {hardware or 'unnamed GPU'}, so no speedup; give --timings.")
    return None


@functools.lru_cache(maxsize=4)
def _timings(place: Path) -> list[tuple[Path, Record]]:
    if not place.is_dir():
        return [(place, Record.of(document(place)))] if place.exists() else []
    found = []
    for file in sorted(place.glob("results/timing/*/baseline_time_torch.json")):
        try:
            found.append((file, Record.of(document(file))))
        except UsageError:
            continue
    return found
