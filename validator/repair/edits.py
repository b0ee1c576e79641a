"""Changes to a source file's lines, and their unified diff."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from validator.model.report import Change, Finding
from validator.outline import Lines, code_of, indent_of


@dataclass(frozen=True)
class Edit:
    what: str  # such as "rounds a grid up"
    lines: Mapping[int, str]  # the new text of each, counted from 0; it may hold further lines

    def applied_to(self, lines: Lines) -> Lines:
        return split("".join(self.lines.get(number, line) for number, line in enumerate(lines)))


@dataclass(frozen=True)
class Fault:
    """A finding, as the rules see it."""

    finding: Finding
    lines: Lines
    places: list[int]  # its lines in this file, counted from 0; the earlier access first


Rule = Callable[[Fault], Iterable[Edit]]


def split(text: str) -> Lines:
    """Only at line feeds, as compilers and `patch` count lines."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _ending(line: str) -> str:
    return "\r\n" if line.endswith("\r\n") else "\n"


def before(lines: Lines, number: int, *statements: str, indent: str | None = None) -> dict[int, str]:
    """Puts statements before a line, by default at its own depth."""
    line = lines[number]
    start = indent_of(line) if indent is None else indent
    return {number: "".join(start + statement + _ending(line) for statement in statements) + line}


def after(lines: Lines, number: int, *statements: str) -> dict[int, str]:
    line = lines[number]
    indent = indent_of(line) + "    " * line.rstrip().endswith(("{", ":"))
    added = "".join(indent + statement + _ending(line) for statement in statements)
    return {number: line + "\n" * (not line.endswith("\n")) + added}


def substitutions(
    what: str, lines: Lines, numbers: Iterable[int], pattern: str, new: str | Callable[[re.Match[str]], str]
) -> Iterator[Edit]:
    """An edit of every match together, and then one for each."""
    found = [(n, match) for n in numbers for match in re.finditer(pattern, code_of(lines[n]))]
    if len(found) > 1:
        yield Edit(what, {n: re.sub(pattern, new, lines[n]) for n, _ in found})
    for number, match in found:
        text = match.expand(new) if isinstance(new, str) else new(match)
        yield Edit(what, {number: lines[number][: match.start()] + text + lines[number][match.end() :]})


def changes(old: Lines, new: Lines) -> list[Change]:
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [Change(line=a + 1, removed=b - a, text="".join(new[c:d])) for how, a, b, c, d in steps if how != "equal"]


def unified_diff(path: str, old: Lines, new: Lines) -> str:
    """A tab ends each name, so that one with spaces stays whole."""
    lines = difflib.unified_diff(old, new, f"a/{path}\t", f"b/{path}\t")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
