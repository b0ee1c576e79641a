"""CUDA-Agent: `model_new.py` imports `cuda_extension`, which is built from `binding.cpp` and `kernels/`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from validator.tasks.candidate import Candidate
from validator.tasks.formats import files, folders
from validator.tasks.statement import Statement


def candidate(path: Path, task: Statement, role: str) -> Candidate | None:
    model = path / "model_new.py" if path.is_dir() else path
    binding, kernels = model.parent / "binding.cpp", model.parent / "kernels"
    if model.suffix != ".py" or not (model.is_file() and binding.is_file() and kernels.is_dir()):
        return None
    found = files.candidate(model, task, role)
    if "cuda_extension" not in found.source.text:
        return None
    units = (*folders.units_in(model.parent, below=False), *folders.units_in(kernels, below=False))
    return replace(found, given=path, units=units, builds="cuda_extension", profile="cuda-agent")
