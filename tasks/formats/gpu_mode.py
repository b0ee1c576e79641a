"""GPU MODE: `reference.py` with `task.yml`, and a `submission.py` with `custom_kernel`."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox import project
from validator.sandbox.source import read_source
from validator.tasks.formats import program
from validator.tasks.statement import Statement

_SHARED = ("task.py", "utils.py")
_MATCH_REFERENCE = (1e-8, 1e-5)  # that helper's own defaults


class _File(BaseModel):
    name: str
    source: str


class _Task(BaseModel):
    files: list[_File] = []
    multi_gpu: bool = False
    tests: list[dict[str, Any]] = []
    benchmarks: list[dict[str, Any]] = Field(min_length=1)


def task(path: Path) -> Statement | None:
    listing = path.parent / "task.yml"
    if path.name not in ("reference.py", "task.yml") or not listing.is_file():
        return None
    source, stated = read_source(path.with_name("reference.py"), "reference"), program.read_data(listing, _Task)
    if stated.multi_gpu:
        raise UsageError(f"the task {listing} runs on several GPUs, and this version simulates one")
    shared = {file.name.removesuffix(".py"): path.parent / file.source for file in stated.files if file.name in _SHARED}
    for file in shared.values():
        _require_in_checkout(file, listing)
    companions = {name: read_source(file, "task file").text for name, file in sorted(shared.items())}
    measured = stated.benchmarks[-1]  # the one that ranks
    axes = {name: value for name, value in measured.items() if program.is_size(value) and name != "seed"}
    fixed = {name: value for name, value in measured.items() if name not in axes}
    cases = (*stated.tests, *stated.benchmarks)
    alike = [case for case in cases if all(case.get(name) == fixed[name] for name in fixed.keys() - {"seed"})]
    described = {"text": source.text, "companions": companions, "fixed": fixed}
    tolerance = _tolerance(program.tree_of(source))
    return Statement(
        program.program(source, axes, "gpu_mode", described, tolerance=tolerance or (None, None)),
        replace(PROFILES["gpu-mode"], own_comparison=tolerance is None, runs_comparison=True),
        entry="custom_kernel",
        listed=program.others(axes, alike),
        timed=program.others(axes, stated.benchmarks),
        pinned=frozenset(name for name in axes if len(cases) > 1 and all(c.get(name) == axes[name] for c in cases)),
        companions=companions,
        files=(listing, *shared.values()),
    )


def _require_in_checkout(file: Path, listing: Path) -> None:
    """The candidate is given these files' text. The tasks of a competition share them, one folder up."""
    folder = project.real(listing.parent)
    above = folder if folder.parent == project.home() else folder.parent
    root = project.repository_of(folder) or above
    target = project.real(file)
    if target.suffix != ".py" or not target.is_relative_to(root) or project.is_hidden(target, root):
        raise UsageError(f"{listing} names {file}, which is no Python file in {root}; copy it beside the task")


def _tolerance(tree: ast.Module) -> program.Tolerance | None:
    """None if the task computes it, or compares in a way of its own."""
    checks = ast.Module([node for node in tree.body if "check_implementation" in ast.unparse(node)], [])
    stated = [node.value for node in ast.walk(checks) if isinstance(node, ast.keyword) and node.arg in ("atol", "rtol")]
    if any(program.literal(value) is None for value in stated):
        return None
    atol, rtol = program.keyword_tolerance(checks)
    if not re.search("match_reference|allclose", ast.unparse(checks)):
        return (atol, rtol) if stated or "equal" in ast.unparse(checks) or not checks.body else None
    return _MATCH_REFERENCE[0] if atol is None else atol, _MATCH_REFERENCE[1] if rtol is None else rtol
