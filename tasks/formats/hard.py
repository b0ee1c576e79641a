"""KernelBench-Hard: `reference.py`, with its sizes in `shapes.py` and its tolerance in `problem.yaml`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import SourceFile, read_source
from validator.tasks.axes import find_axes
from validator.tasks.formats import program
from validator.tasks.statement import Statement

CONTEXT = "context_len"


class _Constraints(BaseModel):
    launches_per_step: int = Field(default=0, ge=0)


class _Problem(BaseModel):
    constraints: _Constraints = _Constraints()
    tolerance: dict[str, float | dict[str, float]] | None = None
    logit_tolerance: dict[str, float] = {}
    forbidden: list[str] | None = None


def task(path: Path) -> Statement | None:
    shapes, problem = path.parent / "shapes.py", path.parent / "problem.yaml"
    if path.name != "reference.py" or not (shapes.is_file() and problem.is_file()):
        return None
    source = read_source(path, "reference")
    axes = find_axes(program.tree_of(source))
    listing = read_source(shapes, "task file")
    cases = program.assigned(program.tree_of(listing), "SHAPES")
    if not isinstance(cases, list | tuple | None) or not all(isinstance(case, dict) for case in cases or []):
        raise UsageError(f'write SHAPES in {shapes} as a list of sizes by name, such as [{{"M": 64}}]')
    spelled = {name.lower(): name for name in axes} | {name: name for name in axes}
    listed = [{spelled.get(name, name): size for name, size in case.items()} for case in cases or []]
    rules = program.read_data(problem, _Problem)
    stated = [
        value for name, value in (rules.tolerance or rules.logit_tolerance).items() if "float" in name or "fp" in name
    ]
    check = path.with_name("check.py")
    checker = read_source(check, "task file") if check.is_file() else None
    if checker and "sol_model.step(" in checker.text:
        return replace(_decode_step(source, checker, cases or [], rules, problem), files=(shapes, problem, check))
    if checker and re.search(r"\bsolution\.run\(", checker.text):
        raise UsageError(
            f"{check} tests a solution through its run(), which is not supported; "
            "audit its kernels against a reference with get_inputs()"
        )
    own_comparison = checker is not None and not re.search("check_correctness|allclose|assert_close", checker.text)
    # Some tasks are only timed at SHAPES, and are checked at smaller sizes.
    checked = checker and program.assigned(program.tree_of(checker), "check_shapes")
    tested = checked if isinstance(checked, list) and all(isinstance(case, dict) for case in checked) else listed
    tolerances = [value for entry in stated for value in (entry.values() if isinstance(entry, dict) else [entry])]
    known = bool(listed) and all(case.keys() <= axes.keys() for case in listed)
    return Statement(
        source,
        replace(
            PROFILES["kernelbench-hard"],
            tolerance=None if own_comparison else max(tolerances, default=None),
            own_comparison=own_comparison,
        ),
        listed=program.others(axes, tested) if known else (),
        timed=program.others(axes, listed) if known else (),
        forbidden=tuple(rules.forbidden or ()),
        companions={"shapes": listing.text},
        pinned=frozenset(
            n for n in axes if known and all(case.get(n, axes[n]) == axes[n] for case in (*listed, *tested))
        ),
        files=(shapes, problem, *([check] if checker else [])),
    )


def _decode_step(
    source: SourceFile, checker: SourceFile, cases: Sequence[dict[str, int]], rules: _Problem, problem: Path
) -> Statement:
    """A mega-kernel's task: one token through `Model.step(hidden, state)`. Only the context's length varies."""
    least = (rules.tolerance or {}).get("cos_sim")
    if not isinstance(least, float) or not 0 < least <= 1:
        raise UsageError(f"give {problem} the least cosine that passes, as `tolerance: {{cos_sim: 0.98}}`")
    if not cases or not all(program.is_size(case.get(CONTEXT)) for case in cases):
        raise UsageError(f"give each of SHAPES in {problem.with_name('shapes.py')} a whole number as `{CONTEXT}`")
    tree = program.tree_of(source)
    for name in ("build_config", "init_state", "init_token", "step"):
        program.function_named(source, tree, name)
    axes = {CONTEXT: cases[0][CONTEXT]}
    compared = tuple(dict.fromkeys(re.findall(r"""st_sol\[\w+\]\[["'](\w+)["']\]""", checker.text)))
    described = {"text": source.text, "shape": cases[0], "compared": compared}
    return Statement(
        program.program(source, axes, "decode_step", described, program.MODULE),
        replace(PROFILES["kernelbench-hard"], least_cosine=least),
        timed=program.others(axes, cases),
        forbidden=tuple(rules.forbidden or ()),
        stepped_state=compared,
        overwrites=(0, 1),  # each step consumes both, and the check hands over copies
        is_costly=True,
        most_launches=rules.constraints.launches_per_step,
    )
