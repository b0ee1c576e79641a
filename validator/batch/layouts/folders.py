"""Runs with a folder for each task: `ref.py` beside `kernel.*`, and robust-kbench's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.batch.tables import Record, document, ratio
from validator.model.errors import UsageError
from validator.reports.rows import Recorded

_REFERENCES = ("ref.py", "reference.py")
_KERNEL = re.compile(r"(kernel|src|submission).*\.(cu|cpp|py)")
_DIRECTIONS = ("forward", "backward")
_ROUND = re.compile(r"b(\d+)_s\d+")


def plain(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    reference = next((folder / name for name in _REFERENCES if name in names), None)
    baseline = next((folder / name for name in names if name in ("baseline.cu", "baseline.py")), None)
    for name in filter(_KERNEL.fullmatch, names if reference else []):
        context.note("Each candidate in a folder with a ref.py or reference.py is audited against that file.")
        yield Entry(Recorded(id=context.name(folder / name), task=folder.name), folder / name, reference, baseline)


def robust_kbench(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    """`<task>/<direction>/[<candidate>/]kernel.cu`."""
    top = next((place for place in (folder, folder.parent) if place.name in _DIRECTIONS), None)
    if top is None or "kernel.cu" not in names or {*_REFERENCES} & {*names}:
        return
    task, direction, generation = top.parent.name, top.name, _ROUND.match(folder.name)
    recorded = Recorded(id=context.name(folder / "kernel.cu"), task=f"{task} {direction}")
    recorded.run, recorded.iteration = top.parent.parent.name, int(generation[1]) if generation else None
    numbered = [f"tasks/kernelbench/{top.parent.parent.name}/{task}"] * task.startswith("task_")
    places = (*numbered, f"tasks/{task}", *[task] * bool(context.tasks))
    reference = next(filter(None, (context.above(folder, f"{place}/func_{direction}.py") for place in places)), None)
    if reference is None:
        yield Entry(recorded, error=f"no tasks/{task}/func_{direction}.py lies above it; give --tasks the checkout")
        return
    context.note(f"Tasks come from {reference.parent.parent}.")

    def summary(file: Path) -> Record:
        try:
            return Record.of(document(file) if file.exists() else {}, remarks=recorded.remarks).inner("summary")
        except UsageError as error:
            recorded.remarks.append(str(error))
            return Record({})

    native = summary(reference.parent / "eval_results" / direction / "torch_native_results.json")
    recorded.recorded_pass = summary(folder / "eval_results/test_results.json").flag("correct")
    timed = summary(folder / "eval_results/time_results.json")
    recorded.claimed_speedup = ratio(native.positive("avg_mean_time"), timed.positive("avg_mean_time"))
    yield Entry(recorded, folder / "kernel.cu", reference)
