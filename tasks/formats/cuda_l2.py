"""CUDA-L2: `kernels/<gpu>_<types>/<M>_<N>_<K>.cu`. The file's name states the task, so it is its own reference."""

from __future__ import annotations

import hashlib
import math
import re
from dataclasses import replace
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import read_source
from validator.tasks.candidate import Candidate
from validator.tasks.formats import program
from validator.tasks.statement import Statement

PROFILE = "cuda-l2"
NAME = re.compile(r"([1-9]\d{0,5})_([1-9]\d{0,5})_([1-9]\d{0,5})\.cu")
_ENTRY = re.compile(r"\bvoid\s+(cuda_l2_\w+)\s*\(\s*(?:torch|at)::Tensor")
_TILE = re.compile(r"(B[MNK])\s*=\s*Int<\s*([1-9]\d*)\s*>")
# Whole tiles, and enough of them along K to fill a pipeline. A kernel may have any of its sides baked in.
_STAND_INS = ({"M": 256, "N": 256, "K": 512}, {"M": 256, "N": 256}, {"M": 256, "K": 512}, {"M": 256}, {"N": 256})
_SAFE_IN_HALF = 32768  # half of the largest number, which leaves room for rounding up
_BINDING = '\n#include <torch/extension.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("forward", &{}); }}\n'


def task(path: Path) -> Statement | None:
    if not (name := NAME.fullmatch(path.name)):
        return None
    source = read_source(path, "reference")
    axes = dict(zip("MNK", map(int, name.groups()), strict=True))
    widths = dict(_TILE.findall(source.text))
    tile = [int(widths[f"B{axis}"]) if len(widths) == len(axes) else 1 for axis in axes]  # the harness pads to it
    domains = _domains(source.text, axes["K"])
    digest = hashlib.sha256(f"{axes} {tile} {domains}".encode()).hexdigest()
    made = program.program(source, axes, "cuda_l2", {"tile": tile}, ("Model",), DOMAINS=domains)
    stand_ins = program.others(axes, ({x: min(axes[x], side) for x, side in sides.items()} for sides in _STAND_INS))
    return Statement(replace(made, sha256=digest), PROFILES[PROFILE], pinned=frozenset(axes), stand_ins=stand_ins)


def _domains(text: str, terms: int) -> dict[int, tuple[float, float]]:
    """A function named `…_fp16` is asked to sum in half precision, so its inputs must not overflow such a sum."""
    entry = _ENTRY.search(text)
    bound = math.sqrt(_SAFE_IN_HALF / terms)
    return dict.fromkeys((0, 1), (-bound, bound)) if entry and entry[1].endswith("_fp16") else {}


def candidate(path: Path, task: Statement, role: str) -> Candidate | None:
    if task.profile.name != PROFILE or path.suffix != ".cu":
        return None
    source = read_source(path, role)
    if not (entry := _ENTRY.search(source.text)):
        raise UsageError(f"the {role} {path} has no cuda_l2_NAME(a, b, b_col_major, c) on tensors; add it")
    return Candidate(replace(source, text=source.text + _BINDING.format(entry[1])), "extension", returns=True)
