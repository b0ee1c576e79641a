"""Rewrites preprocessed Metal Shading Language as CUDA C++, line for line. The headers in `include` do the rest."""

from __future__ import annotations

import re

import tree_sitter_cuda
from tree_sitter import Language, Parser

from validator.frontends.metal.entries import is_kernel, make_entry
from validator.frontends.metal.tokens import ANGLE_DEPTH, Token, blank, joined, outermost, spelled, tokenise

_REAL = re.compile(r"((?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+|0[xX][\w.]+[pP][+-]?\d+)([fFhH]?)")
_SWIZZLE = re.compile(r"[xyzw]{2,4}")
_ASSIGNMENT = re.compile(r"([-+*/%&|^]|<<|>>)?=")
_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma\b(.*)", re.MULTILINE)
_RECORDS = ("struct", "class", "union")
_ENDS_SPECIFIERS = frozenset("*&,;=(){}[<") | {""}


def to_cuda(text: str) -> str:
    """Raises `Malformed` for what cannot be C++."""
    tokens = tokenise(_PRAGMA.sub(_unrolling, text))
    scanner = _Scanner(tokens)
    scanner.scan(0, len(tokens) - 1)
    _address_spaces(tokens)
    _expressions(tokens, scanner.members)
    scanner.finish()
    return _wrapping_shifts(joined(tokens))


def _unrolling(pragma: re.Match[str]) -> str:
    words = pragma[1]
    if re.search(r"nounroll|unroll\s*\(\s*disable", words):
        return "#pragma unroll 1"
    count = re.search(r"unroll(?:_count)?[\s(]+(\d+)[uU]?[\s)]*$", words)
    return f"#pragma unroll {count[1] if count else ''}" if "unroll" in words else ""


class _Scanner:
    """Finds the declarations outside functions."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.members: set[str] = set()
        self._functions: list[tuple[int, int, int, int]] = []  # scope, start, the end of its head, and its end
        self._constants: list[int] = []

    def scan(self, scope: int, end: int, *, in_record: bool = False) -> None:
        tokens, start = self.tokens, scope
        head: list[int] = []
        for place in outermost(tokens, scope, end):
            text = tokens[place].text
            if text == ":" and tokens[place - 1].text in ("public", "private", "protected"):
                start, head = place + 1, []
                continue
            if text not in (";", "{"):
                head.append(place)
                continue
            head = self._past_template(head)
            words, closer = [tokens[n].text for n in head], max(place, tokens[place].closer)
            if self._is_function(head):
                self._functions.append((scope, start, place, closer + 1))
            elif text == "{" and "=" not in words and {"namespace", "extern", *_RECORDS} & {*words[:2]}:
                if "enum" not in words:
                    self.scan(place + 1, closer, in_record=not {*_RECORDS}.isdisjoint(words))
            elif in_record:
                self.members.update(words)
            elif words[:1] not in (["using"], ["typedef"]):
                self._constants += [n for n in head if tokens[n].text == "constant"][:1]
            start, head = closer + 1, []

    def _past_template(self, head: list[int]) -> list[int]:
        depth = 0
        for count, place in enumerate(head if head and self.tokens[head[0]].text == "template" else ()):
            depth += ANGLE_DEPTH.get(self.tokens[place].text, 0)
            if count and depth <= 0:
                return head[count + 1 :]
        return head

    def _is_function(self, head: list[int]) -> bool:
        for place in head:
            text, before = self.tokens[place].text, self.tokens[place - 1].text
            if text in ("=", "typedef", "using", "static_assert") and before != "operator":
                return False
            if text == "(" and before not in ("__attribute__", "alignas", "decltype"):
                return not self.tokens[place + 1].text[:1].isdigit()  # else a variable with its value
        return False

    def finish(self) -> None:
        tokens, defined = self.tokens, set()
        for place in self._constants:
            words = [tokens[n].text for n in _specifiers(tokens, place)]
            tokens[place].text = "__device__" + " constexpr" * ("constexpr" not in words)
        for scope, start, body, end in self._functions:
            # Overloads for two address spaces are now one function.
            if (text := (scope, spelled(tokens, start, end))) in defined:
                blank(tokens, start, end)
            elif is_kernel(tokens, start, body):
                make_entry(tokens, start, body) if tokens[body].text == "{" else blank(tokens, start, end)
            else:
                head = self._past_template(outermost(tokens, start, body))
                first = next((n for n in head if tokens[n].text != "["), body)
                tokens[first].text = f"__device__ {tokens[first].text}"
            defined.add(text)


def _specifiers(tokens: list[Token], place: int) -> range:
    """The words round an address space, up to the declarator's first punctuation."""
    start = end = place
    while start and tokens[start - 1].text.isidentifier():
        start -= 1
    while tokens[end + 1].text not in _ENDS_SPECIFIERS:
        end += 1
    return range(start, end + 1)


def _declares_storage(tokens: list[Token], place: int) -> bool:
    """As opposed to a pointer or a reference."""
    depth = 0
    while (text := tokens[place].text) and (depth or text not in ("*", "&", "(", ")", "[", ";", ",", "=")):
        depth += ANGLE_DEPTH.get(text, 0)
        place = tokens[place + 1].closer + 1 if text in ("alignas", "__attribute__") else place + 1
        if depth < 0:
            return False
    return text in ("[", ";", ",")


def _address_spaces(tokens: list[Token]) -> None:
    changes = {}
    for place, token in enumerate(tokens):
        if token.text == "constant":
            stated = {tokens[n].text for n in _specifiers(tokens, place)}
            changes[place] = "" if stated & {"const", "constexpr"} else "const"
        elif token.text == "threadgroup" and tokens[place - 1].text != "[":
            changes[place] = "__shared__" if _declares_storage(tokens, place) else ""
        elif token.text in ("device", "thread"):
            changes[place] = ""
    for place, text in changes.items():
        tokens[place].text = text


def _expressions(tokens: list[Token], members: set[str]) -> None:
    for place, token in enumerate(tokens):
        before = tokens[place - 1].text
        if real := _REAL.fullmatch(token.text):  # Metal has no double
            token.text = f"half({real[1]}f)" if real[2].lower() == "h" else f"{real[1]}f"
        elif token.text == "char" and before not in ("signed", "unsigned"):
            token.text = "int8_t"
        elif before in (".", "->") and _SWIZZLE.fullmatch(token.text) and token.text not in members:
            use = "write" if _ASSIGNMENT.fullmatch(tokens[place + 1].text) else "read"
            token.text = f"template kv_{use}<{', '.join(str('xyzw'.index(name)) for name in token.text)}>()"


def _wrapping_shifts(text: str) -> str:
    """A count that may reach the width goes through `kv_count`."""
    source = text.encode()
    # Line markers may stand inside an expression, where the grammar allows no directive.
    bare = re.sub(rb"(?m)^#.*", lambda line: b" " * len(line[0]), source)
    pending, insertions = [Parser(Language(tree_sitter_cuda.language())).parse(bare).root_node], []
    while pending:
        pending += (node := pending.pop()).named_children
        operator, count = node.child_by_field_name("operator"), node.child_by_field_name("right")
        shifts = operator and operator.type in ("<<", ">>", "<<=", ">>=") and not node.has_error
        if shifts and count and count.type != "number_literal" and not _may_close_templates(bare, node.start_byte):
            insertions += [(count.start_byte, b" kv_count("), (count.end_byte, b")")]
    pieces, done = [], 0
    for place, piece in sorted(insertions):
        pieces += [source[done:place], piece]
        done = place
    return b"".join([*pieces, source[done:]]).decode()


def _may_close_templates(source: bytes, operand: int) -> bool:
    """As in `as_type<vec<uint, 2>>(x)`."""
    return bool(re.search(rb"\w<\w+<(\w+, ?)?$", source[max(0, operand - 80) : operand]))
