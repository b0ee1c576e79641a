"""CUDA-L2: `kernels/<gpu>_<types>/<M>_<N>_<K>.cu`, with its speedups in `eval_results/`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from validator.batch.entry import Context, Entry
from validator.batch.tables import records
from validator.reports.rows import Recorded
from validator.tasks.formats.cuda_l2 import NAME

_FOLDER = re.compile(r"(\w+)_(F\d\d){4}")
_ARCHS = {"a100": "sm_80", "3090": "sm_86", "h100": "sm_90"}


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    if not (found := _FOLDER.fullmatch(folder.name)):
        return
    table = context.above(folder, f"eval_results/cuda_l2_{folder.name}_speedup_offline.csv")
    speedups = {row.text("mnk"): row.positive("torch.matmul") for row in (records(table) if table else ())}
    for name in filter(NAME.fullmatch, names):
        context.note("Each of CUDA-L2's kernels is audited at the shape in its name, for the GPU in its folder's.")
        shape = name.removesuffix(".cu")
        recorded = Recorded(id=context.name(folder / name), run=folder.name, model="CUDA-L2", task=shape)
        recorded.claimed_speedup = speedups.get(shape)
        recorded.recorded_pass = True if recorded.claimed_speedup else None
        yield Entry(recorded, folder / name, folder / name, arch=_ARCHS.get(found[1]))
