"""Atrex-Bench: `generated_kernel.py` with `generation.json`, or `candidate.py` with `eval_result.json`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.batch.tables import Record, document
from validator.model.errors import UsageError
from validator.reports.rows import Recorded

_BUNDLES = {"generation.json": "generated_kernel.py", "eval_result.json": "candidate.py"}
_FOR_AMD = "flydsl"


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    for bundle, kernel in _BUNDLES.items():
        if bundle in names and kernel in names:
            recorded = Recorded(id=context.name(folder / kernel), run=folder.parent.name)
            try:
                yield _entry(folder, Record.of(document(folder / bundle)), Entry(recorded, folder / kernel), context)
            except UsageError as error:
                yield Entry(recorded, error=str(error))


def _entry(folder: Path, bundle: Record, entry: Entry, context: Context) -> Entry:
    recorded = entry.recorded
    operator = recorded.task = Path(bundle.inner("kernel").text("name")).name
    recorded.model = bundle.inner("agent").text("model")
    shapes = bundle.inner("passed").inner("correctness")
    if statuses := [shapes.inner(shape).text("status") for shape in shapes.values]:
        recorded.recorded_pass = set(statuses) == {"passed"}
    archived = folder / "reference.py" if (folder / "shapes.json").is_file() else None
    places = (context.above(folder, f"{place}{operator}/reference.py") for place in ("data/", ""))
    entry.reference = archived or next(filter(None, places), None)
    if weights := context.above(folder, "data/operator_importance.json"):
        recorded.weight = Record.of(document(weights)).inner("operators").inner(operator).positive("importance_score")
        context.note(f"Weights come from {weights}.")
    if entry.reference is None:
        entry.error = f"no data/{operator}/reference.py lies above it; give --tasks the checkout"
    if _FOR_AMD in (bundle.text("dsl"), bundle.inner("kernel").text("backend")):
        entry.error = "it is written in FlyDSL, for AMD's GPUs"
    return entry
