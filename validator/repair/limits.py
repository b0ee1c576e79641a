"""The last resort for a kernel that is built for one value of an init argument: it refuses the others."""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection, Iterator

from validator.outline import Lines
from validator.repair.edits import Edit, before
from validator.sandbox.source import parse_python
from validator.tasks.axes import find_axes, with_sizes
from validator.tasks.formats.program import assigned, literal


def refusals(lines: Lines, reference: str, axes: Collection[str]) -> Iterator[Edit]:
    """One edit, for every argument of `ModelNew` that one of the `axes` sets."""
    try:
        values = _measured_arguments(parse_python(reference), axes)
        constructor = _constructor(parse_python("".join(lines)))
    except SyntaxError:
        return
    if constructor is None:
        return
    names = [formal.arg for formal in constructor.args.args[1:]]
    fixed = {names[place]: value for place, value in values.items() if place < len(names)}
    first = constructor.body[-1 if len(constructor.body) == 1 else bool(ast.get_docstring(constructor))]
    guards = []
    for name, value in fixed.items():
        guards += [f"if {name} != {value!r}:", f'    raise ValueError("the kernels are written for {name}={value!r}")']
    if guards and first.lineno > constructor.lineno:
        what = " and ".join(f"`{name}`" for name in fixed)
        yield Edit(f"refuses other values of {what}", before(lines, first.lineno - 1, *guards))


def _constructor(tree: ast.Module) -> ast.FunctionDef | None:
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "ModelNew"]
    methods = (node for found in classes[-1:] for node in found.body if isinstance(node, ast.FunctionDef))
    return next((method for method in methods if method.name == "__init__"), None)


def _init_inputs(tree: ast.Module) -> list[ast.expr]:
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "get_init_inputs")
    returned = [node.value for function in functions for node in function.body if isinstance(node, ast.Return)]
    return returned[-1].elts if returned and isinstance(returned[-1], ast.List | ast.Tuple) else []


def _measured_arguments(reference: ast.Module, axes: Collection[str]) -> dict[int, object]:
    """By their place. An argument is an axis's own name, or else a literal that changes with the axis."""
    names, sizes = {axis.partition("[")[0] for axis in axes}, find_axes(reference)
    changed = _init_inputs(with_sizes(copy.deepcopy(reference), dict.fromkeys(axes, -1)))
    found = {}
    for place, (argument, other) in enumerate(zip(_init_inputs(reference), changed, strict=True)):
        if isinstance(argument, ast.Name) and argument.id in names:
            found[place] = sizes.get(argument.id, assigned(reference, argument.id))
        elif literal(argument) != literal(other):
            found[place] = literal(argument)
    return {place: value for place, value in found.items() if _is_numbers(value)}


def _is_numbers(value: object) -> bool:
    return all(isinstance(item, int | float) for item in (value if isinstance(value, list | tuple) else [value]))
