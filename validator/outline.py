"""Finds kernels and their parameters by their text alone, since CUDA often lies inside a Python string."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

Lines = list[str]

_CUDA = re.compile(r"__global__\s[^;{]*?\b\w+\s*\(([^{;()]*)\)\s*\{")
_TRITON = re.compile(r"@(?:\w+\.)*jit\b[^\n]*\n\s*def \w+\((.*?)\)[^\n():]*:[ \t\r]*(?:#[^\n]*)?\n", re.DOTALL)
_C_INTEGER = re.compile(r"\b(?:int|unsigned|long|size_t|u?int\d+_t)\b[^*]*$")


@dataclass(frozen=True)
class Kernel:
    start: int  # its first line
    body: range
    integers: list[str]  # its parameters that may be sizes
    is_triton: bool


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def code_of(line: str) -> str:
    """Without a comment at its end. Python's floor division is no comment."""
    return re.sub(r"(?:^|(?<=[;{}]))\s*//.*|(?:^|\s)#\s.*", "", line).rstrip()


def split_at(text: str, separators: str) -> list[str]:
    """Outside brackets, and up to one that closes nothing."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            break
        if character in separators and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def depths(lines: Lines) -> list[int]:
    """How many braces are open before each line."""
    return list(accumulate((code.count("{") - code.count("}") for code in map(code_of, lines)), initial=0))


def kernels(lines: Lines, near: list[int]) -> list[Kernel]:
    """Those that hold one of these lines, or else all."""
    found = list(_all(lines))
    return [kernel for kernel in found if any(kernel.start <= n < kernel.body.stop for n in near)] or found


def _all(lines: Lines) -> Iterator[Kernel]:
    text, open_braces = "".join(lines), depths(lines)
    for match in _CUDA.finditer(text):
        start, first = text.count("\n", 0, match.start()), text.count("\n", 0, match.end()) + 1
        end = next((n for n in range(first, len(lines)) if open_braces[n] <= open_braces[start]), len(lines))
        formals = re.sub(r"//.*", "", match[1]).split(",")
        integers = [formal.split()[-1] for formal in formals if _C_INTEGER.search(formal)]
        yield Kernel(start, range(first, end), integers, is_triton=False)
    for match in _TRITON.finditer(text):
        start, first = text.count("\n", 0, match.start()), text.count("\n", 0, match.end())
        depth = len(indent_of(lines[start]))
        outside = (n for n in range(first, len(lines)) if code_of(lines[n]) and len(indent_of(lines[n])) <= depth)
        body = range(first, next(outside, len(lines)))
        code = "".join(lines[n] for n in body)
        names = re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"#.*", "", match[1]))
        pointers = {*re.findall(r"\.(?:load|store|atomic_\w+)\(\s*(\w+)", code)}
        integers = [name for name in names if name not in pointers and not re.search("ptr|stride|BLOCK", name)]
        yield Kernel(start, body, integers, is_triton=True)


def host_lines(lines: Lines) -> list[int]:
    inside = {number for kernel in _all(lines) for number in kernel.body}
    return [number for number in range(len(lines)) if number not in inside]


def closing(text: str, opening: int) -> int | None:
    """The place of the bracket that closes the one at `opening`."""
    depth = 0
    for place in range(opening, len(text)):
        depth += (text[place] in "([") - (text[place] in ")]")
        if not depth:
            return place
    return None
