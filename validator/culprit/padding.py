"""Follows the padding of a Triton kernel's masked loads, to find a sum that takes it in once it is no longer zero."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from validator.outline import Lines, kernels

_KEEP_ZERO = ("to", "cast", "abs", "sqrt", "tanh", "trans", "reshape")
_LOSE_ZERO = ("exp", "exp2", "sigmoid", "log", "log2", "cos")
_ZERO = re.compile(r"(?:, |value=)0(?:\.0)?[,)]")


@dataclass(frozen=True)
class Padding:
    """What the masked elements of a tile hold."""

    value: Literal["zero", "minus infinity", "other"]
    mask: str = ""  # as the load spells it; none for a tile of zeros
    since: ast.expr | None = None  # the expression that made it another value


def summed_padding(lines: Lines) -> Iterator[tuple[ast.expr, str]]:
    """Each expression whose padding reaches a sum, and its mask. Each line ends in a line feed."""
    for kernel in (kernel for kernel in kernels(lines, []) if kernel.is_triton):
        # The body keeps its lines and its columns.
        text = "\n" * (kernel.body.start - 1) + "if True:\n" + "".join(lines[n] for n in kernel.body)
        reader = _Reader()
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            reader.visit(ast.parse(text))
        yield from ((padding.since, padding.mask) for padding in reader.summed if padding.since and padding.mask)


def _constant(node: ast.expr | None, mask: str) -> Padding | None:
    text = ast.unparse(node) if node else "0"
    if text in ("0", "0.0"):
        return Padding("zero", mask)
    return Padding("minus infinity", mask) if "inf" in text and "-" in text else None


class _Reader(ast.NodeVisitor):
    """A value that it cannot follow counts as unpadded, so that it suspects too little and not too much."""

    def __init__(self) -> None:
        self.summed: list[Padding] = []
        self._names: dict[str, Padding | None] = {}

    def visit_Assign(self, node: ast.Assign) -> None:
        self._names[ast.unparse(node.targets[0])] = self._of(node.value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        name = ast.unparse(node.target)
        self._names[name] = _combined(None, node.op, self._names.get(name), self._of(node.value))

    def visit_Expr(self, node: ast.Expr) -> None:
        self._of(node.value)

    def _of(self, node: ast.expr) -> Padding | None:
        match node:
            case ast.Name(id=name):
                return self._names.get(name)
            case ast.Subscript(value=inner):
                return self._of(inner)
            case ast.BinOp(left=left, op=operation, right=right):
                return _combined(node, operation, self._of(left), self._of(right))
            case ast.Call(func=ast.Attribute(value=owner, attr=function)):
                return self._of_a_call(node, function, [self._of(owner), *map(self._of, node.args)])
        return None

    def _of_a_call(self, call: ast.Call, function: str, operands: list[Padding | None]) -> Padding | None:
        first = next(filter(None, operands), None)
        if function == "load":
            given = dict(zip(("mask", "other"), call.args[1:], strict=False))
            given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
            return _constant(given.get("other"), ast.unparse(given["mask"])) if "mask" in given else None
        if function in ("zeros", "zeros_like") or (function == "full" and _ZERO.search(ast.unparse(call))):
            return Padding("zero")
        if function == "where" and first:
            return _constant(call.args[-1], first.mask)
        if function == "sum" and first:
            self.summed.append(first)
        if function in _LOSE_ZERO and first:
            vanishes = function.startswith("exp") and first.value == "minus infinity"
            return Padding("zero", first.mask) if vanishes else Padding("other", first.mask, call)
        return first if function in _KEEP_ZERO else None


def _combined(node: ast.expr | None, how: ast.operator, left: Padding | None, right: Padding | None) -> Padding | None:
    padded = sorted(filter(None, (left, right)), key=lambda padding: not padding.mask)
    zeros, others = [x for x in padded if x.value == "zero"], [x for x in padded if x.value != "zero"]
    if isinstance(how, ast.Mult):
        return next(iter(zeros + others), None)
    if isinstance(how, ast.Div):
        return left
    if not (isinstance(how, ast.Add | ast.Sub) and padded):
        return None
    return others[0] if others else zeros[0] if len(zeros) == 2 else replace(zeros[0], value="other", since=node)
