"""Follows sizes and init arguments through a candidate's Python."""

from __future__ import annotations

import ast
from functools import reduce
from typing import Any

import z3

from validator.frontends.conditions import Leaf, Names, Sides, Table, Unknown, Walk, constant, literal
from validator.ptxsim.syntax import SourceLine

_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "/",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "&&",
    ast.Or: "||",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_UNCHANGED = ("int", "bool", "tuple", "list", "set", "frozenset", "Size", "dict")


class PythonWalk:
    def __init__(self, walk: Walk, path: str) -> None:
        self.walk, self.path = walk, path
        self.globals: Names = {}
        self.attributes: Names = {}  # of `self`, in any class
        self.functions: dict[str, ast.FunctionDef] = {}

    def module(self, tree: ast.Module) -> None:
        defined = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        self.functions = {function.name: function for function in defined}
        self.block(tree.body, self.globals)
        for function in sorted(defined, key=lambda function: function.name != "__init__"):
            from_task = function.name in ("__init__", "forward")
            self.invoke(function, [Unknown(a.arg, "argument" if from_task else None) for a in _formals(function)], {})

    def invoke(self, function: ast.FunctionDef, arguments: list[Any], keywords: Names) -> Any:
        formals = [formal.arg for formal in _formals(function)]
        names = {name: Unknown(name) for name in formals} | dict(zip(formals, arguments, strict=False)) | keywords
        if function.args.vararg:
            names[function.args.vararg.arg] = arguments[len(formals) :]
        return self.walk.call(lambda: self.block(function.body, names))

    def block(self, statements: list[ast.stmt], names: Names) -> None:
        for statement in statements:
            self.walk.visit()
            self.statement(statement, names)

    def statement(self, node: ast.stmt, names: Names) -> None:
        match node:
            case ast.Assign(targets, value):
                assigned = self.value(value, names)
                for target in targets:
                    self.assign(target, assigned, names)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.value(value, names), names)
            case ast.AugAssign(target, operator, value):
                self.assign(
                    target, self.value(ast.copy_location(ast.BinOp(target, operator, value), node), names), names
                )
            case ast.Return(value) if value and self.walk.returns:
                self.walk.return_(self.value(value, names))
            case ast.If(test, body, orelse):
                self.walk.branch(
                    names, self.test(test, names), lambda n: self.block(body, n), lambda n: self.block(orelse, n)
                )
            case ast.Match(subject, cases):
                key = self.value(subject, names)
                for case in cases:
                    self.walk.lookup(self.patterns(case.pattern, names), key, self.line(subject), ast.unparse(subject))
                    self.block(case.body, dict(names))
            case ast.For() | ast.While():
                self.loop(node, names)
            case ast.Expr(value):
                self.value(value, names)
            case ast.ClassDef():
                self.block(node.body, self.attributes)
            case ast.With() | ast.Try():
                self.block(node.body, names)

    def loop(self, node: ast.For | ast.While, names: Names) -> None:
        items = self.value(node.iter, names) if isinstance(node, ast.For) else None
        if isinstance(node, ast.For) and isinstance(items, list):
            for item in items:
                self.assign(node.target, item, names)
                self.block(node.body, names)
            return
        assigned = {n.id: Unknown() for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        self.block(node.body, names | assigned)
        names |= assigned

    def patterns(self, node: ast.pattern, names: Names) -> list[Any]:
        match node:
            case ast.MatchValue(value):
                return [self.value(value, names)]
            case ast.MatchOr(options):
                return [key for option in options for key in self.patterns(option, names)]
            case ast.MatchSequence(parts):
                return [[self.patterns(part, names)[0] for part in parts]]
        return [Unknown()]

    def assign(self, target: ast.expr, value: Any, names: Names) -> None:
        match target:
            case ast.Name(name):
                names[name] = Unknown(name) if isinstance(value, Unknown) and not value.kind else value
            case ast.Attribute(ast.Name("self"), name):
                self.attributes[name] = value
            case ast.Tuple(parts) | ast.List(parts):
                starred = next((n for n, part in enumerate(parts) if isinstance(part, ast.Starred)), len(parts))
                for place, part in enumerate(parts):
                    self.assign(part, self.walk.item(value, constant(place - len(parts) * (place > starred))), names)

    def line(self, node: ast.expr) -> SourceLine:
        return SourceLine(self.path, node.lineno)

    def test(self, node: ast.expr, names: Names) -> Any:
        return self.walk.record(self.value(node, names), self.line(node), ast.unparse(node))

    def value(self, node: ast.expr, names: Names) -> Any:
        walk = self.walk
        walk.visit()
        match node:
            case ast.Constant(bool() as truth):
                return z3.BoolVal(truth)
            case ast.Constant(int() as number):
                return constant(number)
            case ast.Name(name):
                return names.get(name, self.globals.get(name, Unknown(name)))
            case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                return [self.value(part, names) for part in parts]
            case ast.Dict(keys):
                return Table([self.value(key, names) for key in keys if key])
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner, names), name, ast.unparse(owner))
            case ast.Subscript(owner, index):
                return self.subscript(node, self.value(owner, names), index, names)
            case ast.UnaryOp(ast.Not(), operand):
                return walk.not_(self.test(operand, names))
            case ast.UnaryOp(ast.USub(), operand):
                return walk.negative(self.value(operand, names))
            case ast.BinOp(left, ast.Pow(), right):
                base, power = self.value(left, names), literal(self.value(right, names))
                small = power is not None and 0 <= power <= 64
                return (
                    reduce(lambda a, _: walk.binary("*", a, base), range(power or 0), constant(1))
                    if small
                    else Unknown()
                )
            case ast.BinOp(left, operator, right):
                return walk.binary(_SYMBOLS.get(type(operator), ""), self.value(left, names), self.value(right, names))
            case ast.BoolOp(junction, operands):
                joined = reduce(
                    lambda a, b: walk.binary(_SYMBOLS[type(junction)], a, b), (self.test(o, names) for o in operands)
                )
                return walk.record(joined, self.line(node), ast.unparse(node))
            case ast.Compare():
                return self.compare(node, names)
            case ast.IfExp(test, body, orelse):
                return walk.choice(self.test(test, names), self.value(body, names), self.value(orelse, names))
            case ast.NamedExpr(target, value):
                self.assign(target, found := self.value(value, names), names)
                return found
            case ast.Call():
                return self.call(node, names)
        return Unknown()

    def attribute(self, owner: Any, name: str, text: str) -> Any:
        if text in ("self", "cls") or name.isupper():
            return self.attributes.get(name, Unknown(f"self.{name}"))
        if name == "shape":
            return self.walk.member(owner, name, [], text)
        from_a_layer = text.startswith("self.") and name not in ("ndim", "dtype", "device", "weight", "bias")
        return Unknown(f"{text}.{name}", "anything" if from_a_layer else None)

    def subscript(self, node: ast.expr, owner: Any, index: ast.expr, names: Names) -> Any:
        if isinstance(index, ast.Slice):
            start, stop = (literal(self.value(bound, names)) if bound else None for bound in (index.lower, index.upper))
            if isinstance(owner, Sides):  # of unknown length, but never longer than this
                places = range(start or 0, stop or (0 if start and start < 0 else 6))
                return (
                    [self.walk.item(owner, constant(place)) for place in places]
                    if stop or (start or 0) < 0
                    else Unknown()
                )
            return owner[start:stop] if isinstance(owner, list) else Unknown()
        key = self.value(index, names)
        if isinstance(owner, Table):
            self.walk.lookup(owner, key, self.line(node), ast.unparse(node))
        return self.walk.item(owner, key)

    def compare(self, node: ast.Compare, names: Names) -> Any:
        walk, line, text = self.walk, self.line(node), ast.unparse(node)
        operands, results = [self.value(operand, names) for operand in (node.left, *node.comparators)], []
        for operator, left, right in zip(node.ops, operands, operands[1:], strict=False):
            if isinstance(operator, ast.In | ast.NotIn):
                found = walk.lookup(right, left, line, text)
                results.append(z3.Not(found) if isinstance(operator, ast.NotIn) and z3.is_bool(found) else found)
            else:
                results.append(walk.binary(_SYMBOLS.get(type(operator), ""), left, right))
        return walk.record(reduce(lambda a, b: walk.binary("&&", a, b), results), line, text)

    def call(self, node: ast.Call, names: Names) -> Any:
        walk, callee = self.walk, node.func
        name = callee.attr if isinstance(callee, ast.Attribute) else callee.id if isinstance(callee, ast.Name) else ""
        arguments = [self.value(argument, names) for argument in node.args]
        keywords = {keyword.arg or "": self.value(keyword.value, names) for keyword in node.keywords}
        first = arguments[0] if arguments else None
        if isinstance(callee, ast.Attribute):
            owner, text = self.value(callee.value, names), ast.unparse(callee.value)
            if isinstance(owner, Table) and arguments:
                walk.lookup(owner, first, self.line(node), ast.unparse(node))
            if (member := walk.member(owner, name, arguments, text)) is not None:
                return member
            if text not in ("self", "cls", "math", "torch"):
                return Unknown()
        if name in self.functions and name not in ("forward", "__init__"):
            return self.invoke(self.functions[name], arguments, keywords)
        if name in _UNCHANGED and arguments:
            return first
        if name == "len" and isinstance(first, Unknown) and first.name:
            return walk.leaf(Leaf("side", first.name, 0))
        if name == "prod" and isinstance(first, Sides):
            return walk.leaf(Leaf("count", first.owner))
        if name in ("min", "max") and len(arguments) == 2:
            return walk.binary(name, *arguments)
        if name == "abs" and arguments:
            return walk.absolute(first)
        return Unknown()


def _formals(function: ast.FunctionDef) -> list[ast.arg]:
    return [formal for formal in function.args.args if formal.arg not in ("self", "cls")]
