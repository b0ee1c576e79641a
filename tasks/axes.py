"""Finds the integers that configure a reference file, and rewrites them."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable, Mapping
from typing import Any

from validator.tasks.declared import EXAMPLES

_DECLARATIONS = (*EXAMPLES, "ATOL", "RTOL")
_INPUT_FUNCTIONS = ("get_inputs", "get_init_inputs")
_ARITHMETIC: dict[type, Callable[[int, int], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}


def find_axes(tree: ast.Module) -> dict[str, int]:
    """Sizes that are derived from other names are no axes: they follow when the file runs again."""
    rewriter = _Rewriter({})
    rewriter.module(copy.deepcopy(tree))
    return rewriter.axes


def find_constants(tree: ast.Module) -> dict[str, float]:
    """The real numbers that are named or are arguments, such as a slope or an epsilon."""
    rewriter = _Rewriter({})
    rewriter.module(copy.deepcopy(tree))
    return rewriter.constants


def with_sizes(tree: ast.Module, sizes: Mapping[str, float]) -> ast.Module:
    """Rewrites the tree in place."""
    return ast.fix_missing_locations(_Rewriter(sizes).module(tree))


def integer(node: ast.expr) -> int | None:
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int else None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "int" and node.args:
        literal = node.args[0].value if isinstance(node.args[0], ast.Constant) else None
        return int(literal) if isinstance(literal, float) and abs(literal) < 2**63 else None
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = integer(node.left), integer(node.right)
        if left is None or right is None or right <= 0 or left.bit_length() > 64:
            return None
        if right <= 64 or not isinstance(node.op, ast.Pow | ast.LShift):
            return int(_ARITHMETIC[type(node.op)](left, right))
    return None


def _real(node: ast.expr) -> float | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        size = _real(node.operand)
        return None if size is None else -size
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, float) else None


class _Rewriter:
    def __init__(self, sizes: Mapping[str, float]) -> None:
        self.sizes = sizes
        self.constants: dict[str, float] = {}
        self.axes: dict[str, int] = {}
        self.function = ""
        self.literals = 0

    def module(self, tree: ast.Module) -> ast.Module:
        tree.body = [new for statement in tree.body for new in self.assignment(statement)]
        for function in tree.body:
            if isinstance(function, ast.FunctionDef) and function.name in _INPUT_FUNCTIONS:
                self.function, self.literals = function.name, 0
                defaults = function.args.defaults
                names = function.args.args[len(function.args.args) - len(defaults) :]
                function.args.defaults = [self.named(a.arg, value) for a, value in zip(names, defaults, strict=True)]
                function.body = [new for statement in function.body for new in self.assignment(statement)]
        return tree

    def assignment(self, statement: ast.stmt) -> list[ast.stmt]:
        if isinstance(statement, ast.Assign):
            if len(statement.targets) > 1 and integer(statement.value) is not None:  # h = w = 32 is two axes
                separate = [ast.Assign([target], statement.value) for target in statement.targets]
                return [new for one in separate for new in self.assignment(ast.copy_location(one, statement))]
            statement.value = self.bound(statement.targets[0], statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            statement.value = self.bound(statement.target, statement.value)
        elif isinstance(statement, ast.Return) and statement.value:
            statement.value = self.unnamed(statement.value)
            for place, item in enumerate(items := getattr(statement.value, "elts", [])):
                if (real := _real(item)) is not None:
                    items[place] = self.constant(f"{self.function}()[{place}]", real, item)
        return [statement]

    def bound(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Name):
            return value if target.id in _DECLARATIONS else self.named(target.id, value)
        sequences = ast.Tuple | ast.List
        if isinstance(target, sequences) and isinstance(value, sequences) and len(target.elts) == len(value.elts):
            value.elts = [self.bound(*pair) for pair in zip(target.elts, value.elts, strict=True)]
        return value

    def named(self, name: str, node: ast.expr) -> ast.expr:
        if (value := integer(node)) is not None:
            return self.axis(name, value, node)
        if (real := _real(node)) is not None:
            return self.constant(name, real, node)
        if isinstance(node, ast.Tuple | ast.List):
            node.elts = [self.named(f"{name}[{index}]", item) for index, item in enumerate(node.elts)]
        elif isinstance(node, ast.Dict):
            keys = [str(key.value) if isinstance(key, ast.Constant) else "" for key in node.keys]
            node.values = [self.named(f"{name}[{key}]", item) for key, item in zip(keys, node.values, strict=True)]
        elif self.function:
            return self.unnamed(node)
        return node

    def unnamed(self, node: ast.expr) -> ast.expr:
        """Literals that get_inputs() passes to a call, or that get_init_inputs() returns."""
        if (value := integer(node)) is not None:
            self.literals += 1
            return self.axis(f"{self.function}[{self.literals - 1}]", value, node)
        if isinstance(node, ast.Tuple | ast.List):
            node.elts = [self.unnamed(item) for item in node.elts]
        elif isinstance(node, ast.Call):
            node.func = self.unnamed(node.func)
            node.args = [self.unnamed(item) for item in node.args]
            for keyword in node.keywords:
                if keyword.arg == "size":
                    keyword.value = self.unnamed(keyword.value)
        elif isinstance(node, ast.Attribute):
            node.value = self.unnamed(node.value)
        elif isinstance(node, ast.ListComp):
            node.elt = self.unnamed(node.elt)
        elif isinstance(node, ast.BinOp):  # a factor or an offset is no size
            node.left, node.right = (s if integer(s) is not None else self.unnamed(s) for s in (node.left, node.right))
        return node

    def constant(self, name: str, value: float, node: ast.expr) -> ast.expr:
        self.constants[name] = value
        return ast.copy_location(ast.Constant(self.sizes.get(name, value)), node)

    def axis(self, name: str, value: int, node: ast.expr) -> ast.expr:
        if name in self.axes and self.function:
            name = f"{self.function}.{name}"
        self.axes[name] = value  # of two assignments to one name, the last holds
        return ast.copy_location(ast.Constant(self.sizes[name]), node) if name in self.sizes else node
