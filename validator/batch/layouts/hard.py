"""KernelBench-Hard: `<run>_solution.py.txt`, with its result in `rundetail/<run>.json`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry, Inline
from validator.batch.tables import Record, document
from validator.model.errors import UsageError
from validator.reports.rows import Recorded
from validator.sandbox.source import read_source

_SOLUTION = re.compile(r"(\d{8}_\d{6}_(.+)_(\d\d_\w+))_solution\.py\.txt")
_GPUS = {"h100": "sm_90", "b200": "sm_100"}  # each has a folder of its own; the rest ran on the default
# The site appends each further file of a solution to its text, under such a heading.
_SIDECAR = re.compile(r"^# =+\n# =+ sidecar: (\w[\w.-]{0,99}) \(.*\n# =+\n\n?", re.MULTILINE)


def _with_sidecars(text: str) -> Inline:
    main, *rest = _SIDECAR.split(text)
    return Inline("solution.py", main, tuple(map(Inline, rest[::2], rest[1::2])))


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    for found in filter(None, map(_SOLUTION.fullmatch, names)):
        run, model, task = found.groups()
        recorded = Recorded(id=context.name(folder / found[0]), run=folder.name, model=model, task=task)
        gpu, own = (folder.name, f"{folder.name}/") if folder.name in _GPUS else ("rtxpro6000", "")
        entry = Entry(recorded, reference=context.above(folder, f"benchmarks/hard/problems-{gpu}/{task}/reference.py"))
        entry.arch = _GPUS.get(gpu, gpu)
        context.note("KernelBench-Hard solutions are audited on their own GPU, against the checkout's problems for it.")
        if entry.reference is None:
            advice = (
                "it is of another benchmark"
                if context.above(folder, "benchmarks/hard")
                else "give --tasks the checkout"
            )
            entry.error = f"its task is not among benchmarks/hard/problems-{gpu}; {advice}"
        try:
            entry.kernel = _with_sidecars(read_source(folder / found[0], "candidate").text)
            if details := context.above(folder, f"data/rundetail/{own}{run}.json"):
                result = Record.of(document(details), remarks=recorded.remarks)
                recorded.recorded_pass = result.flag("correct")
                recorded.recorded_detail = result.text("annotation_verdict", "failure_reason")
        except UsageError as error:
            recorded.remarks.append(str(error))
        yield entry
