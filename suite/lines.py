"""Line coverage of device code, with the kernels and branches that no test has even had compiled."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from validator.model.errors import UsageError
from validator.model.suite import LineCoverage
from validator.sandbox.project import source_files
from validator.sandbox.source import parse_python, read_source

_TRITON_KERNEL = re.compile(r"(triton\.|gluon\.|^)jit$")
_SUFFIXES = (".py", ".cu", ".cuh", ".h", ".hpp")


def whole_coverage(seen: LineCoverage, compiled: dict[str, set[int]], project: Path) -> LineCoverage:
    """`seen` has the lines that became instructions. `compiled` also has those that the compiler optimised away."""
    coverage = {file: dict(lines) for file, lines in seen.items()}
    for path in source_files(project, _SUFFIXES):
        try:
            text = read_source(path, "file").text
        except UsageError:
            continue
        known = seen.get(str(path), {}).keys() | compiled.get(str(path), set())
        blocks = _triton_blocks(text) if path.suffix == ".py" else _cuda_blocks(text)
        for whole, statements in blocks:
            if known.isdisjoint(whole) and statements:
                coverage.setdefault(str(path), {}).update(dict.fromkeys(statements, 0))
    return {file: dict(sorted(lines.items())) for file, lines in sorted(coverage.items())}


def _triton_blocks(text: str) -> Iterator[tuple[range, list[int]]]:
    """The lines of each function's or branch's body, and of the statements in it that would become instructions."""
    try:
        tree = parse_python(text) if "jit" in text and "triton" in text else ast.Module([], [])
    except (SyntaxError, RecursionError):
        return
    for function in ast.walk(tree):
        if not isinstance(function, ast.FunctionDef):
            continue
        if any(_TRITON_KERNEL.search(ast.unparse(getattr(d, "func", d))) for d in function.decorator_list):
            bodies = (getattr(node, part, None) for node in ast.walk(function) for part in ("body", "orelse"))
            for body in bodies:
                if isinstance(body, list) and body:
                    lines = range(body[0].lineno, body[-1].end_lineno + 1)
                    yield lines, [statement.lineno for statement in body if _computes(statement)]


def _computes(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If | ast.For | ast.While | ast.Assert) or "static_" in ast.unparse(statement):
        return False
    if isinstance(statement, ast.AnnAssign) and "constexpr" in ast.unparse(statement.annotation):
        return False
    return any(isinstance(node, ast.Call | ast.BinOp | ast.AugAssign) for node in ast.walk(statement))


def _cuda_blocks(text: str) -> Iterator[tuple[range, list[int]]]:
    """Only whole kernels. nvcc may fold a small function or branch into the lines around it."""
    if "__global__" not in text:
        return
    for node in _below(Parser(Language(tree_sitter_cuda.language())).parse(text.encode(errors="replace")).root_node):
        body = node.child_by_field_name("body") if node.type == "function_definition" else None
        if body and b"__global__" in (node.text or b"")[: body.start_byte - node.start_byte]:
            statements = [inner.start_point.row + 1 for inner in _below(body) if inner.type == "expression_statement"]
            yield range(node.start_point.row + 1, node.end_point.row + 2), statements


def _below(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += node.children
