"""Turns a Metal kernel's signature into a CUDA entry whose arguments are local variables."""

from __future__ import annotations

import re

from validator.frontends.metal.tokens import ANGLE_DEPTH, Malformed, Token, blank, outermost, spelled

_GROUP_LIMIT = "max_total_threads_per_threadgroup"
_BINDINGS = ("buffer", "threadgroup")


def is_kernel(tokens: list[Token], start: int, body: int) -> bool:
    return bool(re.search(r"(^|[\[,\])] )kernel (void|\]|,|\[|__attribute__)", spelled(tokens, start, body)))


def make_entry(tokens: list[Token], start: int, body: int) -> None:
    places = outermost(tokens, start, body)
    formals = next((n for n in places if tokens[n].text == "(" and tokens[n - 1].text != "__attribute__"), None)
    if formals is None or tokens[start].text == "template":
        raise Malformed("this kernel is a template, or has no list of arguments", tokens[start].line)
    end = tokens[formals].closer
    stated = (n + 1 for n in range(start, body) if tokens[n].text == _GROUP_LIMIT)
    limit = next((spelled(tokens, n, tokens[n].closer + 1) for n in stated), "")
    name = tokens[formals - 1].text
    blank(tokens, start, formals)
    blank(tokens, end, body)
    tokens[formals].text = (
        f'extern "C" __global__ void {limit and "__launch_bounds__" + limit} {name}(const kv_dispatch kv_) '
        "{ if (kv_.outside()) return;"
    )
    first, depth, next_buffer = formals + 1, 0, 0
    for place in [*outermost(tokens, first, end), end]:
        depth += ANGLE_DEPTH.get(tokens[place].text, 0)
        if place == end or (tokens[place].text == "," and not depth):
            if spelled(tokens, first, place) not in ("", "void"):
                next_buffer = _bind(tokens, first, place, next_buffer)
            first = place + 1
    tokens[tokens[body].closer].text = "}}"


def _bind(tokens: list[Token], start: int, end: int, next_buffer: int) -> int:
    """Gives the index that a buffer with no attribute would get next."""
    attribute: list[str] = []
    for place in outermost(tokens, start, end):
        if tokens[place].text == tokens[place + 1].text == "[":
            words = spelled(tokens, place + 2, tokens[place].closer - 1).split(" ", 1)
            attribute = words if words[0] != "maybe_unused" else attribute
            blank(tokens, place, tokens[place].closer + 1)
    names = [token.text for token in tokens[start:end] if token.text.isidentifier()]
    if not names:
        raise Malformed("this argument has no name", tokens[start].line)
    kind, index = (*(attribute or ["buffer", str(next_buffer)]), "")[:2]
    type = f"<decltype({names[-1]})>"
    value = f"kv_{kind}{type}(kv_, {index})" if kind in _BINDINGS else f"kv_position{type}(kv_.{kind}())"
    tokens[end].text = f" = {value};"
    digits = re.search(r"\d+", index)
    return int(digits[0]) + 1 if kind == "buffer" and digits else next_buffer
