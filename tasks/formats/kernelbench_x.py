"""KernelBench-X: a function and, below a line of `#`, a test that calls it."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, RootModel

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import SourceFile, read_source
from validator.tasks.axes import integer
from validator.tasks.candidate import Candidate
from validator.tasks.formats import files, program
from validator.tasks.statement import Statement

PROFILE = "kernelbench-x"
_SEPARATOR = re.compile(r"^#{100,}[ \t]*$", re.MULTILINE)
_SMALL = 8  # a literal up to this is part of the operation
_MOST_AXES = 12


class _Thresholds(BaseModel):
    cosine_sim: float = 0.99
    l1_relative: float = 0.01
    rmse: float = 0.01


class _Listed(BaseModel):
    file: str
    precision_thresholds: _Thresholds | None = None


def task(path: Path) -> Statement | None:
    if path.suffix != ".py":
        return None
    source = read_source(path, "reference")
    if not (line := _SEPARATOR.search(source.text)) or "test_results" not in source.text[line.end() :]:
        return None
    above = replace(source, text=source.text[: line.start()])
    below = replace(source, text="\n" * above.text.count("\n") + source.text[line.start() :])
    functions = [node.name for node in program.tree_of(above).body if isinstance(node, ast.FunctionDef)]
    if not functions:
        raise UsageError(f"the reference {path} defines no function above its line of #; add the one that it tests")
    entry = path.stem if path.stem in functions else functions[-1]
    axes, test_text = _with_axes(below, entry)
    checkout = [*path.absolute().parents][:4][-1]
    imported = {node.module for node in ast.walk(program.tree_of(below)) if isinstance(node, ast.ImportFrom)}
    helpers = [file for name in sorted(filter(None, imported)) if (file := checkout / "utils" / f"{name}.py").is_file()]
    listings = sorted(checkout.glob("data/kernelbenchx_v*.json"))[-1:]
    listed = (row for file in listings for row in program.read_data(file, RootModel[list[_Listed]]).root)
    thresholds = next((row.precision_thresholds for row in listed if Path(row.file).name == path.name), None)
    described = {
        "text": above.text,
        "test_text": test_text,
        "helpers": {file.stem: read_source(file, "task file").text for file in helpers},
        "entry": entry,
        "thresholds": thresholds.model_dump() if thresholds else {},
    }
    profile = PROFILES[PROFILE]
    return Statement(
        program.program(source, axes, "kernelbench_x", described, ("Model",)),
        replace(profile, own_comparison=True, runs_comparison=True, asks_for_quantisation=True)
        if thresholds
        else profile,
        entry=entry,
        files=(*helpers, *listings),
    )


def _with_axes(test: SourceFile, entry: str) -> tuple[dict[str, int], str]:
    """Each size that its shapes spell becomes an axis, which all literals of that value follow."""
    tree = program.tree_of(test)
    shapes = (node.elts for node in ast.walk(tree) if isinstance(node, ast.Tuple))
    draws = (x.args for x in ast.walk(tree) if isinstance(x, ast.Call) and re.search(r"randn?$", ast.unparse(x.func)))
    sizes = {size for sides in (*shapes, *draws) for side in sides if (size := integer(side) or 0) > _SMALL}
    axes = {f"size{size}": size for size in sorted(sizes, reverse=True)[:_MOST_AXES]}
    # The numbers of a tensor that is written out are values.
    tensors = (x for x in ast.walk(tree) if isinstance(x, ast.Call) and ast.unparse(x.func).endswith("tensor"))
    values = {node for call in tensors if ast.unparse(call.func) == "torch.tensor" for node in ast.walk(call)}
    literals = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in values)
    changes: list[tuple[ast.expr | ast.stmt, str]] = [
        (node, f"_sizes['size{node.value!r}']") for node in literals if f"size{node.value!r}" in axes
    ]
    # Some tests repeat the function, which would hide the candidate.
    changes = [(node, new) for node, new in changes if not any(_lies_in(node, x) for x in _named(tree, entry))]
    return axes, program.replaced(test.text, [*changes, *((node, "pass") for node in _named(tree, entry))])


def _named(tree: ast.Module, name: str) -> list[ast.FunctionDef]:
    return [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == name]


def _lies_in(node: ast.expr | ast.stmt, function: ast.FunctionDef) -> bool:
    return function.lineno <= node.lineno <= (function.end_lineno or 0)


def candidate(path: Path, task: Statement, role: str) -> Candidate | None:
    """A submission may have the task's test below it, which is not the candidate's."""
    if task.profile.name != PROFILE or path.suffix != ".py" or not path.is_file():
        return None
    source = read_source(path, role)
    return files.python(replace(source, text=_SEPARATOR.split(source.text)[0]), task, role)
