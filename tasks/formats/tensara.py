"""Tensara: `def.py`, and a `solution` that takes the inputs, the outputs and then the sizes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import read_source
from validator.tasks.axes import integer
from validator.tasks.formats import program
from validator.tasks.statement import Statement


def task(path: Path) -> Statement | None:
    if path.suffix != ".py" or "def get_extra_params" not in (source := read_source(path, "reference")).text:
        return None
    tree = program.tree_of(source)
    owner = next((node for node in tree.body if isinstance(node, ast.ClassDef)), None)
    parameters = program.assigned(tree, "parameters")
    try:
        outputs = tuple(place for place, p in enumerate(parameters) if p["pointer"] and not p["const"])
        c_types = tuple("*" if p["pointer"] else str(p["type"]) for p in parameters)
    except (TypeError, KeyError):
        outputs = ()
    if not owner or not outputs:
        raise UsageError(f"{path} needs a class whose `parameters` are written out, with an output among them")
    cases = _cases(program.function_named(source, tree, "generate_test_cases"))
    first = cases[0] if cases else {}
    axes, *listed = [{name: integer(node) or 0 for name, node in case.items()} for case in cases] or [{}]
    listed = [sizes for sizes in listed if sizes.keys() == axes.keys()]
    changes = [*program.without_type_assertions(tree), *((node, f"_sizes[{name!r}]") for name, node in first.items())]
    described = {"text": program.replaced(source.text, changes), "name": owner.name, "outputs": outputs}
    check = program.function_named(source, tree, "verify_result")
    decodes_first = "dequant" in ast.unparse(check).lower()
    tolerance = (None, None) if decodes_first else program.keyword_tolerance(check)
    return Statement(
        program.program(source, axes, "tensara", described, tolerance=tolerance, RANGES=program.at_most(axes, listed)),
        replace(PROFILES["tensara"], own_comparison=decodes_first, runs_comparison=True),
        entry="solution",
        outputs=outputs,
        c_types=c_types,
        listed=program.others(axes, listed),
        timed=program.others(axes, listed),
    )


def _cases(generator: ast.FunctionDef) -> list[dict[str, ast.expr]]:
    """The integers of each row of the first table that it loops over."""
    tables = {ast.unparse(s.targets[0]): s.value for s in generator.body if isinstance(s, ast.Assign)}
    for loop in ast.walk(generator):
        if isinstance(loop, ast.For | ast.comprehension):
            table = tables.get(ast.unparse(loop.iter), loop.iter)
            if isinstance(table, ast.List) and table.elts:
                return [dict(_integers(loop.target, row)) for row in table.elts]
    return []


def _integers(target: Any, node: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    name = target if isinstance(target, str) else getattr(target, "id", "size")
    if integer(node) is not None:
        yield name.lstrip("_") or "size", node
    elif isinstance(node, ast.Tuple | ast.List):
        names = target.elts if isinstance(target, ast.Tuple) else [f"{name}{n}" for n in range(len(node.elts))]
        for pair in zip(names, node.elts, strict=False):
            yield from _integers(*pair)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            yield from _integers(str(program.literal(key)), value)
