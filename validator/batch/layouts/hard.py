"""KernelBench-Hard: `<run>_solution.py.txt`, with its result in `rundetail/<run>.json`.

Its mega-kernels are `code/<run>.solution.py.txt`, with their results in `results.csv`.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry, Inline
from validator.batch.tables import Record, document, records
from validator.model.errors import UsageError
from validator.reports.rows import Recorded
from validator.sandbox.source import read_source

_SOLUTION = re.compile(r"(\d{8}_\d{6}_(.+)_(\d\d_\w+))[._]solution\.py\.txt")
_DEFAULT_GPU = "rtxpro6000"
_ARCHS = {"h100": "sm_90", "b200": "sm_100", _DEFAULT_GPU: _DEFAULT_GPU}
_GPU_OF_TARGET = {"90": "h100", "100": "b200", "120": _DEFAULT_GPU}
_TARGET = re.compile(r"(?:code=|-arch[= ])sm_(90|100|120)")
_RUN_ID = re.compile(r'"run_id"\s*:\s*"([^"]+)"')
# The site appends each further file of a solution to its text, under such a heading.
_SIDECAR = re.compile(r"^# =+\n# =+ sidecar: (\w[\w.-]{0,99}) \(.*\n# =+\n\n?", re.MULTILINE)


def _with_sidecars(text: str) -> Inline:
    main, *rest = _SIDECAR.split(text)
    return Inline("solution.py", main, tuple(map(Inline, rest[::2], rest[1::2])))


def _listed_gpus(folder: Path, context: Context) -> dict[str, str]:
    """By run. The site keeps the runs of all GPUs in one folder, and a leaderboard for each GPU."""
    results = context.above(folder, "benchmarks/hard/results")
    gpus: dict[str, str] = {}
    for board in sorted(results.glob("leaderboard*.json")) if results else ():
        gpu = next((gpu for gpu in _ARCHS if gpu in board.name), _DEFAULT_GPU)
        with contextlib.suppress(UsageError):
            gpus |= dict.fromkeys(_RUN_ID.findall(json.dumps(document(board))), gpu)
    return gpus


def _mega_results(folder: Path, context: Context) -> dict[str, Record]:
    """By run."""
    table = context.above(folder, "data/mega/results.csv")
    return {record.text("run_id"): record for record in records(table)} if table else {}


def _gpu_built_for(text: str) -> str:
    targets = set(_TARGET.findall(text))
    return _GPU_OF_TARGET[targets.pop()] if len(targets) == 1 else _DEFAULT_GPU


def _tasks_for(gpu: str) -> tuple[str, str]:
    return f"hard/problems-{gpu}", "mega/problems"


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    solutions = list(filter(None, map(_SOLUTION.fullmatch, names)))
    listed = _listed_gpus(folder, context) if solutions else {}
    mega_results = _mega_results(folder, context) if solutions else {}
    own = folder.name if folder.name in _ARCHS else ""
    for found in solutions:
        run, model, task = found.groups()
        recorded = Recorded(id=context.name(folder / found[0]), run=folder.name, model=model, task=task)
        entry, text = Entry(recorded), ""
        try:
            text = read_source(folder / found[0], "candidate").text
            entry.kernel = _with_sidecars(text)
            if details := context.above(folder, str(Path("data/rundetail", own, f"{run}.json"))):
                result = Record.of(document(details), remarks=recorded.remarks)
                recorded.recorded_pass = result.flag("correct")
                recorded.recorded_detail = result.text("annotation_verdict", "failure_reason")
        except UsageError as error:
            recorded.remarks.append(str(error))
        gpu = own or listed.get(run) or _gpu_built_for(text)
        if row := mega_results.get(run):
            recorded.recorded_pass, recorded.claimed_speedup = row.flag("correct"), row.positive("score")
            gpu = next((gpu for gpu in _ARCHS if gpu in row.text("gpu").lower().replace(" ", "")), gpu)
        entry.arch = _ARCHS[gpu]
        found_tasks = (context.above(folder, f"benchmarks/{tasks}/{task}/reference.py") for tasks in _tasks_for(gpu))
        entry.reference = next(filter(None, found_tasks), None)
        context.note("KernelBench-Hard solutions are audited on their own GPU, against the checkout's problems for it.")
        if entry.reference is None:
            advice = (
                "it is of another benchmark"
                if context.above(folder, "benchmarks/hard")
                else "give --tasks the checkout"
            )
            entry.error = f"its task is in neither benchmarks/{' nor '.join(_tasks_for(gpu))}; {advice}"
        yield entry
