"""LeetGPU: `challenge.py`, and a `solve` that fills its output arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import read_source
from validator.tasks.axes import integer
from validator.tasks.formats import program
from validator.tasks.statement import Statement

_SMALL = 8  # a literal up to this is part of the operation


def task(path: Path) -> Statement | None:
    if path.suffix != ".py" or "def get_solve_signature" not in (source := read_source(path, "reference")).text:
        return None
    tree = program.tree_of(source)
    signature = program.function_named(source, tree, "get_solve_signature")
    table = next((node for node in ast.walk(signature) if isinstance(node, ast.Dict)), None)
    if table is None:
        raise UsageError(f"get_solve_signature() in {path} must return a dict that is written out")
    names, kinds = [program.literal(key) for key in table.keys], [ast.unparse(value) for value in table.values]
    outputs = tuple(place for place, kind in enumerate(kinds) if kind.endswith("out')"))
    axes, changes = _hoisted(program.function_named(source, tree, "generate_performance_test"))
    text = program.replaced(source.text, [*changes, *program.without_type_assertions(tree)])
    described = {"text": text, "arguments": names, "outputs": outputs}
    tolerance = program.assigned(tree, "atol"), program.assigned(tree, "rtol")
    return Statement(
        program.program(source, axes, "leetgpu", described, tolerance=tolerance, RANGES=program.at_most(axes)),
        PROFILES["leetgpu"],
        entry="solve",
        outputs=outputs,
        c_types=tuple("*" if "POINTER" in kind else kind.partition(",")[0].rpartition("c_")[2] for kind in kinds),
    )


def _named(test: ast.FunctionDef) -> Iterator[tuple[str, ast.expr]]:
    for statement in test.body:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                sides = (side.elts if isinstance(side, ast.Tuple) else [side] for side in (target, statement.value))
                yield from ((ast.unparse(name), value) for name, value in zip(*sides, strict=False))
        elif isinstance(statement, ast.Return) and isinstance(statement.value, ast.Dict):
            yield from zip(map(str, map(program.literal, statement.value.keys)), statement.value.values, strict=True)


def _hoisted(test: ast.FunctionDef) -> tuple[dict[str, int], list[tuple[ast.expr | ast.stmt, str]]]:
    """The test's sizes, and each place that spells one. A literal that only repeats a size follows it."""
    named = {node: name for name, node in _named(test) if name.isidentifier() and integer(node) is not None}
    inside = {part for node in named for part in ast.walk(node)}
    bare = [n for n in ast.walk(test) if isinstance(n, ast.Constant) and n not in inside and (integer(n) or 0) > _SMALL]
    sizes = {name: integer(node) or 0 for node, name in named.items()}
    first = {size: name for name, size in reversed(sizes.items())}
    repeated = {integer(node) or 0 for node in bare}
    axes: dict[str, int] = {}
    changes: list[tuple[ast.expr | ast.stmt, str]] = []
    for node in (*named, *bare):
        size = integer(node) or 0
        name = first.get(size) if size in repeated else named[node]
        # An unexplained multiple may be a product of sizes, which would not follow them.
        if name and size > 0 and not any(other % size == 0 for other in repeated - first.keys()):
            axes[name] = size
            changes.append((node, f"_sizes[{name!r}]"))
    return axes, changes
