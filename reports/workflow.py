"""GitHub Actions' workflow commands, which put each problem on its line of a pull request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from validator.reports.results import Result
from validator.reports.words import printable

_IN_MESSAGE = {"%": "%25", "\n": "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {":": "%3A", ",": "%2C"}


def _escaped(text: str, escapes: dict[str, str]) -> str:
    return printable(text).translate(str.maketrans(escapes))


def render(results: Sequence[Result], notices: Sequence[str]) -> Iterator[str]:
    yield from (f"::warning title=kernel-validator::{_escaped(notice, _IN_MESSAGE)}" for notice in notices)
    for result in results:
        for problem in (problem for problem in result.problems if problem.level != "note"):
            file, line = result.place(problem.location)
            properties = {"file": file, "line": str(line or 1), "title": problem.rule}
            message = f"{problem.message}\n{problem.advice}".strip()
            stated = ",".join(f"{name}={_escaped(value, _IN_PROPERTY)}" for name, value in properties.items())
            yield f"::{problem.level} {stated}::{_escaped(message, _IN_MESSAGE)}"
