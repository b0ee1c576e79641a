"""Finds the tests that a Metal kernel makes of its small constant buffers, in its CUDA translation."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import z3
from tree_sitter import Node

from validator.frontends.conditions import BITS, MAX_TESTS, Names, Test, TooLarge, Unknown, Walk, literal
from validator.frontends.cuda.conditions import CppWalk, name_of, text_of
from validator.ptxsim.syntax import SourceLine

_MARKER = re.compile(r'#line (\d+) "(.*)"')
_TRANSPARENT = ("kv_count", "ulong", "ushort")


def analyse(cuda: str) -> dict[str, Any]:
    """Each condition is SMT-LIB, over `b<index>` for the scalar in that buffer."""
    lines, origins, at = [], [], SourceLine("", 0)
    for line in cuda.split("\n"):
        if marker := _MARKER.match(line):
            at = SourceLine(marker[2], int(marker[1]) - 1)
        lines.append("" if line.startswith("#") else line)
        origins.append(at)
        at = at._replace(line=at.line + 1)
    walker = _MetalWalk(Walk(), "\n".join(lines).encode(), origins)
    tests, finished = [], True
    for kernel, function in walker.functions.items():
        if "kv_dispatch" in text_of(function.child_by_field_name("declarator")):
            finished &= walker.kernel(function)
            for test in walker.walk.tests:
                condition = test.condition.sexpr()
                tests.append({"kernel": kernel, "line": test.lines[0], "text": test.text, "condition": condition})
    return {"tests": tests, "finished": finished}


def _depends(value: Any) -> bool:
    return z3.is_expr(value) and literal(value) is None and not z3.is_true(value) and not z3.is_false(value)


class _DistinctTests(Walk):
    def __init__(self) -> None:
        super().__init__()
        self._known: set[int] = set()

    def visit(self) -> None:
        """Macros unroll whole ciphers, so only the job's budget bounds the walk."""
        if len(self.tests) > MAX_TESTS:
            raise TooLarge

    def record(self, value: Any, line: SourceLine, text: str) -> Any:
        if (truth := self.truth(value)) is not None and _depends(truth := z3.simplify(truth)):
            self.tests += [] if truth.get_id() in self._known else [Test(truth, (line,), text)]
            self._known.add(truth.get_id())
        return value


class _MetalWalk(CppWalk):
    def kernel(self, function: Node) -> bool:
        self.walk = _DistinctTests()
        self._results: dict[object, tuple[list[Any], Any]] = {}
        with contextlib.suppress(TooLarge, RecursionError):
            self.statement(self.root, self.globals)
            super().invoke(function, [], {})
            return True
        return False

    def invoke(self, function: Node, arguments: list[Any], names: Names) -> Any:
        """Field arithmetic makes thousands of calls. Only those that carry a constant matter, and each only once."""
        if function.type != "function_definition":
            return super().invoke(function, arguments, names)
        given = [*arguments, *names.values()]
        if not any(map(_depends, given)):
            return Unknown()
        key = (function.id, *(value.get_id() if z3.is_expr(value) else None for value in given))
        if key not in self._results:  # a term keeps its id only while it is held
            self._results[key] = given, super().invoke(function, arguments, names)
        return self._results[key][1]

    def call(self, node: Node, names: Names) -> Any:
        name, listed = name_of(node.child_by_field_name("function")), node.child_by_field_name("arguments")
        if name == "kv_buffer" and listed and node.parent:
            index = literal(self.value(listed.named_children[-1], names))
            is_scalar = "&" in text_of(node.parent.child_by_field_name("declarator"))
            return z3.BitVec(f"b{index}", BITS) if is_scalar and index is not None else Unknown()
        if name in _TRANSPARENT and listed and listed.named_child_count == 1:
            return self.value(listed.named_children[0], names)
        return super().call(node, names)
