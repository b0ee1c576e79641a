"""Reads a candidate's source as text: where a constant, a grid or an argument comes from."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

from validator.outline import Lines, closing, code_of, split_at

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*\b(?![.(])")  # not a tensor whose size is asked, nor a function
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?=[fFuUlL]*(?![\w.]))")
_NAMED_NUMBERS = {"FLT_MIN": "1.17549435e-38", "FLT_MAX": "3.40282347e38"}
_OF_A_TILE = re.compile(r"block|thread|tile|warp|chunk|\bB[MNK]\b", re.IGNORECASE)
_OPENS_A_FUNCTION = re.compile(r"\s*(?:def |__global__|__device__)|(?:[\w:<>*&]+\s+)+\w+\s*\(")
_MOST_STEPS, _LONGEST_CALL, _LONGEST_LINE = 30, 40, 400


class Text:
    """Its lines count from 0."""

    def __init__(self, lines: Lines) -> None:
        self.code = [code_of(line[:_LONGEST_LINE]) for line in lines]

    def definition(self, name: str, before: int) -> tuple[int, str] | None:
        """Its line and its expression. The nearest one above is taken, or else one at the top level below.

        A parameter hides what lies outside its function. Many candidates copy their task's sizes, under the same names.
        """
        pattern = re.compile(
            rf"#define\s+{name}\s|(?<![\w.]){name}\s*(?::[\w. ]+)?=(?!=)|\bdim3\s.*?\b{name}\s*(?=[({{])"
        )
        below = (number for number in range(before + 1, len(self.code)) if self.code[number][:1].strip())
        start = self._function_taking(name, before)
        for number in [*range(before, -1, -1), *below] if start is None else range(before, start - 1, -1):
            if found := pattern.search(self.code[number]):
                return number, split_at(self._from(number)[found.end() :], ",;\n")[0]
        return None

    def _function_taking(self, name: str, inside: int) -> int | None:
        """The first line of the function around this line, if it has such a parameter that is set at run time."""
        for number in range(inside, -1, -1):
            if _OPENS_A_FUNCTION.match(self.code[number]):
                parameters = split_at(self._from(number).partition("(")[2], ",")
                named = (text for text in parameters if re.search(rf"\b{name}\s*(?:$|=|:(?!:))", text))
                return number if any("constexpr" not in text for text in named) else None
            if self.code[number][:1].isalpha():
                break
        return None

    def _from(self, number: int) -> str:
        return "\n".join(self.code[number : number + _LONGEST_CALL])

    def behind(self, number: int, expression: str) -> list[tuple[int, str]]:
        """An expression, and then the definitions that it rests on, the nearest first."""
        found, seen = [(number, expression)], set[str]()
        for line, text in found:
            for name in _WORD.findall(text):
                if name not in seen and len(seen) < _MOST_STEPS and (defined := self.definition(name, line)):
                    found.append(defined)
                seen.add(name)
        return found

    def constant(self, number: int, value: float) -> int | None:
        """The line that spells out a constant which this line uses. A tile's side is no fault where it is defined."""
        if holds(self.code[number], value):
            return number
        for name in _WORD.findall(self.code[number]):
            defined = self.definition(name, number - 1)
            if defined and holds(defined[1], value) and not _OF_A_TILE.search(name):
                return defined[0]
        return None

    def sizes_spelled(self, numbers: Iterable[int], value: float) -> Iterator[int]:
        """Of these lines, or the definitions that they use, those with a constant that is no tile's side."""
        for line in (self.constant(number, value) for number in numbers):
            if line is not None and not _OF_A_TILE.search(self.code[line].partition("=")[0]):
                yield line

    def launch(self, kernel: str, reached: set[int]) -> tuple[int, list[str], list[tuple[int, str]]] | None:
        """Its line, the expressions of its grid and its block, and each argument with its line."""
        start = re.compile(rf"\b{re.escape(kernel)}\s*(?:(?:<[^<;]*>)?\s*<<<(.*?)>>>\s*(?=\()|(?=\[))", re.DOTALL)
        lines = [number for number, code in enumerate(self.code) if kernel in code]
        for number in sorted(lines, key=lambda number: number not in reached):
            text = self._from(number)
            if not (found := start.search(text)) or "\n" in text[: found.start()]:
                continue
            opening, shape = found.end(), found[1]
            if shape is None:  # Triton's kernel[grid](...)
                end = closing(text, opening) or opening
                opening, shape = end + 1, text[opening + 1 : end]
            arguments, place = [], opening + 1
            for argument in split_at(text[place : closing(text, opening)], ","):
                skipped = len(argument) - len(argument.lstrip())
                arguments.append((number + text.count("\n", 0, place + skipped), argument))
                place += len(argument) + 1
            return number, split_at(shape, ",") if found[1] else [shape], arguments
        return None


def numbers_in(code: str) -> list[float]:
    """Those that it spells out, other than as a subscript or the number of an axis."""
    code = re.sub(
        r"\[-?\d\]|\b(?:size|stride|program_id)\(-?\d\)|\b(?:dim|axis)=-?\d|\btl\.(?:max|min|sum)\(\w+, \d\)", "", code
    )
    for name, number in _NAMED_NUMBERS.items():
        code = code.replace(name, number)
    return [float(text) for text in _NUMBER.findall(code)]


def holds(code: str, value: float) -> bool:
    return any(math.isclose(abs(number), abs(value), rel_tol=1e-6) for number in numbers_in(code))


def rounds_down(expression: str) -> bool:
    return bool(re.search(r"/|>>", expression)) and not re.search(r"[+-]|cdiv|ceil", expression)
