"""The statements of a Python candidate that an audit could run, as host code or as a kernel."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from validator.sandbox.source import parse_python

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_COMPILERS = ("jit", "script")  # the last part of a decorator's name, after which Python no longer runs the body
_RESTATED = ("get_inputs", "get_init_inputs")


@dataclass
class PythonLines:
    host: list[range] = field(default_factory=list)  # the lines of each statement, with those that it holds
    kernels: dict[str, range] = field(default_factory=dict)  # by name


def python_lines(text: str, entry: str) -> PythonLines:
    """Only inside the functions that the entry can lead to. Raises `SyntaxError`."""
    found = PythonLines()
    pending = [(statement, False) for statement in _live(parse_python(text), entry)]
    while pending:
        statement, in_function = pending.pop()
        lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        if isinstance(statement, _Function) and (compiler := _compiler(statement)):
            if compiler == "jit":
                found.kernels[statement.name] = lines
            continue
        if in_function and not _does_nothing(statement):
            found.host.append(lines)
        pending += [(inner, in_function or isinstance(statement, _Function)) for inner in _inner(statement)]
    return found


def _live(tree: ast.Module, entry: str) -> list[ast.stmt]:
    """Without examples, a restated task and `__main__`. A decorator may register a function that nothing names."""
    definitions = [node for node in tree.body if isinstance(node, _Function | ast.ClassDef)]
    live = [node for node in tree.body if node not in definitions and not _is_main(node)]
    live += [node for node in definitions if isinstance(node, _Function) and node.decorator_list]
    while True:
        used = {entry} | {node.id for statement in live for node in ast.walk(statement) if isinstance(node, ast.Name)}
        reached = [
            node for node in definitions if node.name in used and node.name not in _RESTATED and node not in live
        ]
        if not reached:
            return live
        live += reached


def _is_main(statement: ast.stmt) -> bool:
    test = statement.test if isinstance(statement, ast.If) else None
    return isinstance(test, ast.Compare) and getattr(test.left, "id", "") == "__name__"


def _compiler(function: _Function) -> str:
    called = (getattr(decorator, "func", decorator) for decorator in function.decorator_list)
    names = (getattr(node, "attr", None) or getattr(node, "id", "") for node in called)
    return next((name for name in names if name in _COMPILERS), "")


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    return isinstance(statement, ast.Pass | ast.Global | ast.Nonlocal | ast.Break | ast.Continue)


def _inner(statement: ast.stmt) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body
