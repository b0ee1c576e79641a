"""KernelAgent: `problem.py`, beside the kernels that its generation and its optimisation have written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.batch.tables import Record, document, ratio
from validator.model.errors import UsageError
from validator.model.profiles import KERNEL_AGENT
from validator.model.rules import PRECISIONS
from validator.reports.rows import Recorded

_KERNEL = re.compile(r"(final|optimized|best)_kernel\w*\.py")
_SEEDS = ("input_kernel.py", "input.py")
_ROUNDS = "optimization_trace/round_*"
_BASELINES = ("pytorch_reference", "pytorch_eager", "pytorch")


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    kernels = [folder / name for name in names if _KERNEL.fullmatch(name)]
    if "problem.py" not in names or not (kernels or "optimization_trace" in names):
        return
    context.note("Each of KernelAgent's kernels is audited against the problem.py of its folder.")
    seed = next((folder / name for name in _SEEDS if name in names), None)
    rounds = {file: _results(file.parent) for file in sorted(folder.glob(f"{_ROUNDS}/kernel.py"))}
    dtypes = {results.text("dtype").removeprefix("torch.") or None for results in rounds.values()}
    precision = next((name for name, dtype in PRECISIONS.items() if (dtype or "float32") in dtypes), None)
    for file in (*kernels, *rounds):
        recorded = Recorded(id=context.name(file), run=folder.parent.name, model="KernelAgent", task=folder.name)
        recorded.champion = file in kernels
        if results := rounds.get(file):
            recorded.iteration = Record({"round": file.parent.name.removeprefix("round_")}).whole("round")
            times = {name: results.inner("kernels").inner(name).positive("time_ms") for name in _timed(results)}
            baseline = next((times.pop(name) for name in _BASELINES if name in times), None)
            time = next(iter(times.values()), None)
            recorded.recorded_pass = True if time else None  # it times only what has passed its test
            recorded.claimed_speedup = ratio(baseline, time)
            recorded.remarks = results.remarks
        yield Entry(recorded, file, folder / "problem.py", seed, profile=KERNEL_AGENT, precision=precision)


def _timed(results: Record) -> list[str]:
    return list(results.inner("kernels").values)


def _results(folder: Path) -> Record:
    file = folder / "benchmark_results.json"
    try:
        return Record.of(document(file) if file.exists() else {})
    except UsageError as error:
        return Record({}, remarks=[str(error)])
