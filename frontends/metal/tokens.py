"""Preprocessed Metal as tokens that can be edited in place, so that every line stays where it is."""

from __future__ import annotations

import re
from dataclasses import dataclass

MAX_DEPTH = 200
ANGLE_DEPTH = {"<": 1, ">": -1, ">>": -2}  # what a token adds to the depth of template arguments
_TOKEN = re.compile(
    r"""(?P<gap>(?:^[ \t]*\#.*|\s)*)
    (?P<text>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'|\.?\d(?:[eEpP][+-]|[\w.]|'(?=\w))*|\w+
    |::|->|&&|\|\||<<=?|>>=?|[-+*/%&|^<>=!]=|\S|\Z)""",
    re.MULTILINE | re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Malformed(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Token:
    gap: str  # the white space and directives before it
    text: str
    line: int  # of the preprocessed text
    closer: int = 0  # for an opening bracket: where its match is


def tokenise(text: str) -> list[Token]:
    """The last token is empty."""
    tokens: list[Token] = []
    opened: list[Token] = []
    line = 1
    for found in _TOKEN.finditer(text):
        line += found["gap"].count("\n")
        token = Token(found["gap"], found["text"], line)
        if token.text in _CLOSERS:
            opened.append(token)
            if len(opened) > MAX_DEPTH:
                raise Malformed(f"its brackets are nested more than {MAX_DEPTH} deep", line)
        elif token.text in _CLOSERS.values():
            if not opened or _CLOSERS[opened[-1].text] != token.text:
                raise Malformed(f"nothing opens this '{token.text}'", line)
            opened.pop().closer = len(tokens)
        tokens.append(token)
        if not token.text:
            break
    if opened:
        raise Malformed(f"this '{opened[-1].text}' is never closed", opened[-1].line)
    return tokens


def outermost(tokens: list[Token], start: int, end: int) -> list[int]:
    """The places of the tokens that no bracket in the range encloses. An opening bracket stands for its pair."""
    places = []
    while start < end:
        places.append(start)
        start = max(start, tokens[start].closer) + 1
    return places


def spelled(tokens: list[Token], start: int, end: int) -> str:
    return " ".join(token.text for token in tokens[start:end] if token.text)


def blank(tokens: list[Token], start: int, end: int) -> None:
    for token in tokens[start:end]:
        token.text = ""


def joined(tokens: list[Token]) -> str:
    return "".join(token.gap + token.text for token in tokens)
