"""SOL-ExecBench and FlashInfer-Bench: solutions, the definitions that they name, and the traces of their runs."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.batch.tables import Record, document, records
from validator.model.errors import UsageError
from validator.reports.rows import Recorded

_Outcome = tuple[str, float | None]  # of one workload: its status and its speedup


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    if "definitions" in names and "solutions" in names:
        definitions = sorted((folder / "definitions").rglob("*.json"))
        solutions, traces = sorted((folder / "solutions").rglob("*.json")), sorted((folder / "traces").rglob("*.jsonl"))
    elif "definition.json" in names:
        definitions = [folder / "definition.json"]
        solutions = [folder / name for name in names if name.startswith("solution") and name.endswith(".json")]
        traces = [folder / name for name in names if name.startswith("trace") and name.endswith(".jsonl")]
    else:
        return
    named = {_fields(path).text("name") or path.stem: path for path in definitions}
    outcomes = _outcomes(traces, context)
    context.note("Each solution is audited against the definition that it names.")
    for path in solutions:
        fields = _fields(path)
        task, found = fields.text("definition"), outcomes.get((fields.text("definition"), fields.text("name")), [])
        recorded = Recorded(id=context.name(path), run=folder.name, model=fields.text("author"), task=task)
        failures, speedups = [status for status, _ in found if status != "PASSED"], [s for _, s in found if s]
        recorded.recorded_pass, recorded.recorded_detail = not failures if found else None, next(iter(failures), "")
        recorded.claimed_speedup = statistics.geometric_mean(speedups) if speedups and not failures else None
        unknown = "" if task in named else f"no definition here has the name {task!r}"
        yield Entry(recorded, path, named.get(task), error=fields.error or unknown)


def _fields(path: Path) -> Record:
    try:
        return Record.of(document(path))
    except UsageError as error:
        return Record({}, error=str(error))


def _outcomes(files: Iterable[Path], context: Context) -> dict[tuple[str, str], list[_Outcome]]:
    """By definition and solution."""
    found: dict[tuple[str, str], list[_Outcome]] = defaultdict(list)
    for file in files:
        for trace in records(file):
            evaluation = trace.inner("evaluation")
            if status := evaluation.text("status"):
                speedup = evaluation.inner("performance").positive("speedup_factor")
                found[trace.text("definition"), trace.text("solution")].append((status, speedup))
            for problem in filter(None, [trace.error, *trace.remarks]):
                context.note(f"In line {trace.line} of {file}, {problem}.")
    return found
