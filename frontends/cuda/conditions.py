"""Follows sizes through a candidate's CUDA C++, host and device, after macros."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tree_sitter_cuda
import z3
from tree_sitter import Language, Node, Parser

from validator.frontends.conditions import BITS, Names, Table, Unknown, Walk, constant, literal
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.build_request import INCLUDE_LINE, BuildRequest

_MARKER = re.compile(r'# (\d+) "(.*)"')
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_NUMERIC = re.compile(r"\b(u?int\d*(_t)?|long|short|unsigned|size_t)\b")
_UNSIGNED_32 = re.compile(r"(const )?(std::)?(unsigned( int)?|uint32_t|uint)")
_LOUD = re.compile(r"CHECK|ASSERT|assert|ERROR")  # a refusal is never a fingerprint
_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
_LISTS = ("make_pair", "make_tuple", "tie", "pair", "tuple")


def preprocessed(key: str, request: BuildRequest, unit: str) -> tuple[bytes, list[SourceLine]]:
    """With the user's own headers only. Also gives the line that each line came from."""
    own = {Path(name).name for name in request.files}
    for name, text in request.files.items():
        (path := Path(key, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(INCLUDE_LINE.sub(lambda line: line[0] if Path(line[1]).name in own else "", text))
    defines = [flag for flag in request.cflags + request.cuda_flags if re.fullmatch(r"-D\w+(=.*)?", flag)]
    includes = [f"-I{Path(key, folder)}" for folder in request.include_folders]
    command = ["g++", "-E", "-x", "c++", "-nostdinc", "-w", "-D__CUDACC__", *defines, *includes, str(Path(key, unit))]
    lines, origins, at = [], [], SourceLine("", 0)
    expanded = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout
    for line in expanded.split("\n"):
        if marker := _MARKER.match(line):
            at = SourceLine(f"/{marker[2]}", int(marker[1]))
            continue
        lines.append("" if line.lstrip().startswith("#") else line)
        origins.append(at)
        at = at._replace(line=at.line + 1)
    return "\n".join(lines).encode(), origins


def text_of(node: Node | None) -> str:
    return " ".join((node.text or b"").decode(errors="replace").split()) if node else ""


def _descendants(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def name_of(node: Node | None) -> str:
    """The identifier at the heart of a declarator or a callee."""
    while node and node.named_child_count and node.type not in ("identifier", "field_identifier"):
        inner = (node.child_by_field_name(field) for field in ("declarator", "name", "field"))
        node = next(filter(None, inner), node.named_children[-1])
    return text_of(node)


def _formals(function: Node) -> list[Node]:
    lists = (
        node
        for node in _descendants(function.child_by_field_name("declarator") or function)
        if node.type == "parameter_list"
    )
    return next(lists, function).named_children if function.child_by_field_name("declarator") else []


class CppWalk:
    def __init__(self, walk: Walk, source: bytes, origins: list[SourceLine]) -> None:
        self.walk, self.origins = walk, origins
        self.root = Parser(Language(tree_sitter_cuda.language())).parse(source).root_node
        definitions = (node for node in _descendants(self.root) if node.type == "function_definition")
        self.functions = {name_of(node.child_by_field_name("declarator")): node for node in definitions}
        self.globals: Names = {}

    def unit(self) -> None:
        self.statement(self.root, self.globals)
        calls = (node for node in _descendants(self.root) if node.type == "call_expression")
        called = {name_of(call.child_by_field_name("function")) for call in calls}
        for name, function in self.functions.items():
            if name not in called:  # Python calls it, with integers that may be anything
                self.invoke(function, [self._from_outside(name, formal) for formal in _formals(function)], {})

    @staticmethod
    def _from_outside(function: str, formal: Node) -> Unknown:
        numeric = _NUMERIC.search(text_of(formal.child_by_field_name("type"))) and "*" not in text_of(formal)
        return Unknown(f"{function}.{name_of(formal)}", "anything" if numeric else None)

    def invoke(self, function: Node, arguments: list[Any], names: Names) -> Any:
        for formal, argument in zip(_formals(function), arguments, strict=False):
            names[name_of(formal)] = self._as(formal.child_by_field_name("type"), argument)
        result = self.walk.call(lambda: self.statement(function.child_by_field_name("body"), names))
        return self._as(function.child_by_field_name("type"), result)

    def _as(self, type: Node | None, value: Any) -> Any:
        if z3.is_bv(value) and _UNSIGNED_32.fullmatch(text_of(type)):
            return z3.ZeroExt(BITS - 32, z3.Extract(31, 0, value))
        if isinstance(value, list) and "map" in text_of(type):
            return Table([entry[0] for entry in value if isinstance(entry, list) and entry])
        return Unknown() if text_of(type) in ("float", "double") else value

    def statement(self, node: Node | None, names: Names) -> None:
        if node is None or node.type == "function_definition":
            return
        walk, field = self.walk, node.child_by_field_name
        walk.visit()
        if node.type == "declaration":
            for declarator in node.children_by_field_name("declarator"):
                value = self._as(field("type"), self.value(declarator.child_by_field_name("value"), names))
                anonymous = isinstance(value, Unknown) and not value.kind
                names[name_of(declarator)] = Unknown(name_of(declarator)) if anonymous else value
        elif node.type == "enumerator":
            names[name_of(node)] = self.value(field("value"), names)
        elif node.type == "if_statement":
            arms = (field("consequence"), field("alternative"))
            walk.branch(
                names,
                self.test(field("condition"), names),
                *(lambda n, arm=arm: self.statement(arm, n) for arm in arms),
            )
        elif node.type == "switch_statement":
            key = self.value(field("condition"), names)
            for case in (field("body") or node).named_children:
                label = case.child_by_field_name("value")
                walk.lookup(
                    [self.value(label, names)],
                    key,
                    self.line(node),
                    f"switch {text_of(field('condition'))} case {text_of(label)}",
                )
            self.unordered(node, names)
        elif node.type in _LOOPS:
            items = self.value(field("right"), names) if node.type == "for_range_loop" else None
            for item in items if isinstance(items, list) else ():
                names[name_of(field("declarator"))] = item
                self.statement(field("body"), names)
            if not isinstance(items, list):
                self.unordered(node, names)
        elif node.type == "return_statement" and walk.returns:
            walk.return_(self.value(next(iter(node.named_children), None), names))
        elif node.type == "expression_statement":
            self.value(next(iter(node.named_children), None), names)
        else:
            for child in node.named_children:
                self.statement(child, names)

    def unordered(self, node: Node, names: Names) -> None:
        """A body that runs any number of times, so that nothing which it assigns is known."""
        writes = (n for n in _descendants(node) if n.type in ("assignment_expression", "update_expression"))
        assigned = {text_of(write.named_children[0]): Unknown() for write in writes}
        self.statement(node.child_by_field_name("body"), names | assigned)
        names |= assigned

    def line(self, node: Node) -> SourceLine:
        return self.origins[node.start_point[0]]

    def test(self, node: Node | None, names: Names) -> Any:
        value = self.value(node, names)
        return self.walk.record(value, self.line(node), text_of(node)) if node else value

    def value(self, node: Node | None, names: Names) -> Any:
        if node is None:
            return Unknown()
        walk, field, symbol = self.walk, node.child_by_field_name, text_of(node.child_by_field_name("operator"))
        walk.visit()
        match node.type:
            case "number_literal":
                digits = _INTEGER.fullmatch(text_of(node).replace("'", "").removeprefix("-"))
                number = digits and int(
                    digits[1], 8 if re.fullmatch(r"0[0-7]+", digits[1]) else 0 if digits[1][0] == "0" else 10
                )
                return Unknown() if number is None else constant(-number if text_of(node)[0] == "-" else number)
            case "true" | "false":
                return z3.BoolVal(node.type == "true")
            case "identifier" | "qualified_identifier":
                return names.get(name_of(node), self.globals.get(name_of(node), Unknown(name_of(node))))
            case "condition_clause":
                self.statement(field("initializer"), names)
                return self.value(field("value"), names)
            case "parenthesized_expression":
                return self.value(node.named_children[-1], names)
            case "initializer_list" | "argument_list":
                return [self.value(child, names) for child in node.named_children]
            case "cast_expression" | "compound_literal_expression":
                return self._as(field("type"), self.value(field("value"), names))
            case "unary_expression" if symbol == "!":
                return walk.not_(self.test(field("argument"), names))
            case "unary_expression" if symbol == "-":
                return walk.negative(self.value(field("argument"), names))
            case "binary_expression":
                result = walk.binary(symbol, self.value(field("left"), names), self.value(field("right"), names))
                return walk.record(result, self.line(node), text_of(node)) if z3.is_bool(result) else result
            case "conditional_expression":
                condition = self.test(field("condition"), names)
                return walk.choice(
                    condition, self.value(field("consequence"), names), self.value(field("alternative"), names)
                )
            case "assignment_expression" | "update_expression":
                target, value = text_of(node.named_children[0]), self.value(field("right"), names)
                names[target] = value if symbol == "=" else walk.binary(symbol[:-1], names.get(target), value)
                return names[target]
            case "field_expression":
                return names.get(text_of(node), Unknown(text_of(node)))
            case "subscript_expression":
                owner, key = (
                    self.value(field("argument"), names),
                    self.value((field("indices") or node).named_children[-1], names),
                )
                if isinstance(owner, Table):
                    walk.lookup(owner, key, self.line(node), text_of(node))
                return walk.item(owner, key)
            case "lambda_expression":
                self.invoke(node, [], dict(names))  # it may be a dispatch macro's body
                return node
            case "call_expression":
                return self.call(node, names)
        return Unknown()

    def call(self, node: Node, names: Names) -> Any:
        walk, callee = self.walk, node.child_by_field_name("function")
        name = name_of(callee)
        if callee is None or _LOUD.search(name):
            return Unknown()
        listed = self.value(node.child_by_field_name("arguments"), names)
        arguments: list[Any] = listed if isinstance(listed, list) else []
        given = callee.child_by_field_name("arguments")
        if callee.type == "field_expression":
            owner = self.value(callee.child_by_field_name("argument"), names)
            if name in ("count", "find", "contains", "at") and arguments:
                return walk.lookup(owner, arguments[0], self.line(node), text_of(node))
            member = walk.member(owner, name, arguments, text_of(callee.child_by_field_name("argument")))
            return owner if name in ("vec", "begin") else Unknown() if member is None else member
        if isinstance(closure := names.get(name), Node):
            return self.invoke(closure, arguments, dict(names))
        if function := self.functions.get(name):
            return self.invoke(function, arguments, self._template_arguments(function, given, names))
        if name == "find" and len(arguments) == 3:
            walk.lookup(arguments[0], arguments[2], self.line(node), text_of(node))
        if name in ("min", "max") and len(arguments) == 2:
            return walk.binary(name, *arguments)
        if name in ("abs", "labs", "llabs") and arguments:
            return walk.absolute(arguments[0])
        if len(arguments) == 1 and (
            name in ("static_cast", "begin", "IntArrayRef", "vector") or _NUMERIC.fullmatch(name)
        ):
            return self._as(given.named_children[0] if given and given.named_children else callee, arguments[0])
        return arguments if name in _LISTS else Unknown()

    def _template_arguments(self, function: Node, given: Node | None, names: Names) -> Names:
        formals = function.parent.child_by_field_name("parameters") if function.parent else None
        pairs = zip(formals.named_children, given.named_children, strict=False) if formals and given else ()
        values = (
            (formal, names.get(text_of(x), self.globals.get(text_of(x), self.value(x, names)))) for formal, x in pairs
        )
        return {name_of(formal): value for formal, value in values if literal(value) is not None}
