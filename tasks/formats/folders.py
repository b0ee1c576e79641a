"""A candidate of several files, given as their folder."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from validator.model.errors import UsageError
from validator.sandbox.project import project_of, real
from validator.sandbox.source import read_source
from validator.tasks.candidate import Candidate
from validator.tasks.formats import files
from validator.tasks.statement import Statement

_MAX_UNITS = 64
_PYTHON_ENTRY = re.compile(r"^(class ModelNew|def custom_kernel)\b", re.MULTILINE)
_NATIVE_ENTRY = re.compile(r"(?:PYBIND11_MODULE|TORCH_LIBRARY)\s*\(|\b(solve|solution)\s*\([^()]*\)\s*\{")


def units_in(folder: Path, *, below: bool = True) -> list[Path]:
    depths = ("", "*/") if below else ("",)
    units = sorted(path for suffix in ("cu", "cpp") for depth in depths for path in folder.glob(f"{depth}*.{suffix}"))
    if len(units) > _MAX_UNITS:
        raise UsageError(f"{folder} holds more than the limit of {_MAX_UNITS} source files; is it one candidate?")
    for inner in {unit.parent for unit in units}:
        if not real(inner).is_relative_to(project_of(folder)):
            raise UsageError(f"{inner} is a link that leaves the project; copy its sources in")
    return units


def candidate(path: Path, task: Statement, role: str) -> Candidate | None:
    if not path.is_dir():
        return None
    entries = [file for file in sorted(path.glob("*.py")) if _holds(file, _PYTHON_ENTRY)]
    units = [] if entries else units_in(path)
    entries = entries or [unit for unit in units if _holds(unit, _NATIVE_ENTRY)]
    if len(entries) != 1:
        found = (
            f"several entry points ({', '.join(file.name for file in entries[:4])})" if entries else "no entry point"
        )
        raise UsageError(
            f"the {role} {path} is not a file but a folder, with {found}; give the file with ModelNew, "
            "PYBIND11_MODULE or solve()"
        )
    others = tuple(unit for unit in units if unit != entries[0])
    return replace(files.candidate(entries[0], task, role), given=path, root=path, units=others)


def _holds(file: Path, entry: re.Pattern[str]) -> bool:
    try:
        return entry.search(read_source(file, "file").text) is not None
    except UsageError:
        return False
