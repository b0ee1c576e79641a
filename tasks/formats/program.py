"""Helps an adapter write a reference program, and read the files that it writes one from."""

from __future__ import annotations

import ast
import json
import keyword
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from validator.model.errors import UsageError
from validator.sandbox.source import SourceFile, parse_python, read_source
from validator.tasks.forms import HARNESS

Schema = TypeVar("Schema", bound=BaseModel)
Tolerance = tuple[float | None, float | None]  # absolute and relative
MODULE = ("Model", "get_init_inputs")
_RESERVED = ("reference", "get_inputs", "get_init_inputs", "launch", "Model", "ATOL", "RTOL", "RANGES")


def program(
    source: SourceFile,
    axes: Mapping[str, object],
    harness: str,
    described: Mapping[str, object],
    defines: tuple[str, ...] = ("reference",),
    tolerance: Tolerance = (None, None),
    **declared: object,
) -> SourceFile:
    """A reference that only states its axes, and takes all else from a module in `tasks.harnesses`.

    `described` are that harness's keywords. `defines` are the names that it gives, beside `get_inputs`.
    """
    for name in axes:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_") or name in _RESERVED:
            raise UsageError(f"{source.path} has a size named {name!r}; rename it to a plain identifier")
    lines = [
        "from validator.tasks.harnesses import start as _start",
        *(f"{name} = {value!r}" for name, value in axes.items()),
        f"_sizes = dict({', '.join(f'{name}={name}' for name in axes)})",
        f"ATOL, RTOL = [*{tolerance!r}]",
        *(f"{name} = {value!r}" for name, value in declared.items()),
        f"{HARNESS} = _start({harness!r}, _sizes, globals(), {json.dumps(described, default=str)!r})",
        f"get_inputs = {HARNESS}.inputs",
        *(f"{name} = {HARNESS}.names()[{name!r}]" for name in defines),
    ]
    return replace(source, text="\n".join(lines))


def at_most(axes: Mapping[str, int], listed: Iterable[Mapping[str, int]] = ()) -> dict[str, tuple[int, int]]:
    """For a harness whose tasks state their largest sizes in prose, and test at them."""
    every = [axes, *listed]
    return {name: (min(1, size), max(s.get(name, size) for s in every)) for name, size in axes.items()}


def others(measured: Mapping[str, int], listed: Iterable[Mapping[str, Any]]) -> tuple[dict[str, int], ...]:
    """The distinct configurations, each as its differences from the measured one."""
    changes = ({n: v for n, v in sizes.items() if n in measured and v != measured[n]} for sizes in listed)
    return tuple({str(change): change for change in changes if change and all(map(is_size, change.values()))}.values())


def is_size(value: object) -> bool:
    return type(value) is int


def tree_of(source: SourceFile) -> ast.Module:
    try:
        return parse_python(source.text)
    except SyntaxError as error:
        raise UsageError(f"the reference is broken: {source.path}:{error.lineno or 1}: {error.msg}") from None


def function_named(source: SourceFile, tree: ast.AST, name: str) -> ast.FunctionDef:
    found = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name), None)
    if found is None:
        raise UsageError(f"the reference {source.path} has no {name}(); add it")
    return found


def literal(node: ast.AST | None) -> Any:
    """None if it is not one."""
    try:
        return ast.literal_eval(node) if isinstance(node, ast.expr) else None
    except (ValueError, TypeError):
        return None


def assigned(tree: ast.AST, name: str) -> Any:
    """The first literal that is given to a name."""
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
    return next((literal(s.value) for s in statements if ast.unparse(s.targets[0]) == name), None)


def keyword_tolerance(tree: ast.AST) -> Tolerance:
    given = {k.arg: literal(k.value) for k in reversed([*ast.walk(tree)]) if isinstance(k, ast.keyword)}
    return given.get("atol"), given.get("rtol")


def without_type_assertions(tree: ast.AST) -> list[tuple[ast.expr | ast.stmt, str]]:
    """Changes for `replaced`. The reference runs on the host here, and also in float64."""
    asserts = (node for node in ast.walk(tree) if isinstance(node, ast.Assert))
    return [(node, "pass") for node in asserts if re.search(r"dtype|device|is_cuda", ast.unparse(node.test))]


def replaced(text: str, changes: Iterable[tuple[ast.expr | ast.stmt, str]]) -> str:
    """Every line keeps its number."""
    lines = [line.encode() for line in text.split("\n")]
    for node, new in sorted(changes, key=lambda change: (change[0].lineno, change[0].col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        joined = lines[first][: node.col_offset] + new.encode() + lines[last][node.end_col_offset :]
        lines[first : last + 1] = [joined, *[b""] * (last - first)]
    return b"\n".join(lines).decode()


def parsed(path: Path, text: str, schema: type[Schema], line: int | None = None) -> Schema:
    where = f"{path}:{line}" if line else str(path)
    try:
        return schema.model_validate(yaml.safe_load(text) if path.suffix in (".yml", ".yaml") else json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{where}: {'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{where} does not parse: {' '.join(str(error).split())[:200]}") from None


def read_data(path: Path, schema: type[Schema]) -> Schema:
    return parsed(path, read_source(path, "task file").text, schema)
