"""Finds a candidate's task by where it lies, or by its name, number or signature."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from validator.sandbox.source import parse_python

_LEVEL = re.compile(r"(?<![a-z])(?:level|lvl|l)[_ -]?(\d)(?!\d)")
_NUMBER = re.compile(r"(?<![a-z])(?:problem|prob|task|op|p)(?:_id)?[_ -]?(\d{1,4})(?!\d)")
_LEADING_NUMBER = re.compile(r"(?:(?:level|lvl|l)?[_ -]?\d[_ -])?(\d{1,3})(?![^\W_])")  # as in 1_21_Sigmoid too
_NAME_IN_JSON = re.compile(r'"(?:definition|name)"\s*:\s*"([^"]+)"')
_DEFINITION_IN_JSON = re.compile(r'"definition"\s*:\s*"([^"]+)"')
# A task's file with one of these names is called after its folder.
_GENERIC = {
    "ref",
    "reference",
    "model",
    "problem",
    "task",
    "def",
    "challenge",
    "original",
    "baseline",
    "torch",
    "pytorch",
}


def _words(text: str) -> str:
    return "_" + "_".join(re.findall(r"[a-z0-9]+", text.lower())) + "_"


@dataclass(frozen=True)
class Source:
    path: Path
    text: str

    @cached_property
    def is_generic(self) -> bool:
        return _GENERIC.issuperset(self.path.stem.lower().split("_")) or self.path.name == "definition.json"

    @cached_property
    def title(self) -> str:
        """Of a task."""
        if self.path.suffix == ".json" and (named := _NAME_IN_JSON.search(self.text)):
            return named[1]
        return self.path.parent.name if self.is_generic else self.path.stem

    @cached_property
    def name(self) -> str:
        """Its title's words, without the number before them."""
        return _words(re.sub(r"^((level|task|problem)?[_ -]?\d+[_ -]*)+", "", self.title.lower()))

    @cached_property
    def level(self) -> int | None:
        return next((int(found[1]) for part in self._parts if (found := _LEVEL.search(part))), None)

    @cached_property
    def number(self) -> int | None:
        """One that is called a problem's, or else the first that a name starts with."""
        named = (_NUMBER.search(part) for part in self._parts)
        leading = (_LEADING_NUMBER.match(part) for part in self._parts)
        return next((int(found[1]) for found in (*named, *leading) if found), None)

    @cached_property
    def _parts(self) -> list[str]:
        """Its own name first."""
        return [part.lower() for part in reversed(self.path.with_suffix("").parts[-5:])]

    @cached_property
    def signature(self) -> tuple[tuple[str, ...], ...]:
        """The parameters of its model's constructor and of its `forward`; empty if it has no model."""
        try:
            body = parse_python(self.text).body if self.path.suffix == ".py" else []
        except (SyntaxError, RecursionError):
            return ()
        classes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}
        if not (model := classes.get("ModelNew") or classes.get("Model")):
            return ()
        methods = {node.name: node.args.args[1:] for node in model.body if isinstance(node, ast.FunctionDef)}
        return tuple(tuple(formal.arg for formal in methods.get(name, ())) for name in ("__init__", "forward"))


class Tasks:
    def __init__(self, tasks: Iterable[Source]) -> None:
        self._tasks = list(tasks)
        self._by_folder: dict[Path, list[Source]] = {}
        for task in self._tasks:
            self._by_folder.setdefault(task.path.parent, []).append(task)

    def matching(self, candidate: Source, shown_as: str) -> tuple[list[Source], str]:
        """The tasks that fit best, and by what. Each clue narrows what the earlier ones have left.

        `shown_as`: its path inside the run, since the folders above that say nothing of one candidate.
        """
        inside = Source(Path(shown_as.partition(":")[0]).with_name(candidate.path.name), candidate.text)
        clues: dict[str, Callable[[list[Source]], list[Source]]] = {
            "folder": lambda tasks: self._beside(candidate),
            "name": lambda tasks: _nearest(_named(tasks, inside), candidate),
            "number": lambda tasks: _numbered(tasks, inside, candidate.level),
            "signature": lambda tasks: [x for x in tasks if candidate.signature and x.signature == candidate.signature],
        }
        left = self._tasks
        used: list[str] = []
        for clue, narrow in clues.items():
            if (fewer := narrow(left)) and (not used or len(fewer) < len(left)):
                left = fewer
                used.append(clue)
            distinct = list({task.text: task for task in reversed(left)}.values())[::-1]
            if used and len(distinct) == 1:
                break
        return (distinct, " and ".join(used)) if used else ([], "")

    def _beside(self, candidate: Source) -> list[Source]:
        """Those of the nearest folder above it that has any, if that folder is one task's and no collection."""
        tasks = next((self._by_folder[place] for place in candidate.path.parents if place in self._by_folder), [])
        is_next_to_it = len(tasks) == 1 and tasks[0].path.parent == candidate.path.parent
        if all(task.is_generic for task in tasks):
            return tasks
        numbers = {Source(Path(source.path.name), "").number for source in (*tasks, candidate)} - {None}
        return tasks if is_next_to_it and len(numbers) < 2 else []


def _named(tasks: list[Source], candidate: Source) -> list[Source]:
    """Those with the longest name that its path holds. A name that another number follows is only a part of its own."""
    stated = _DEFINITION_IN_JSON.search(candidate.text) if candidate.path.suffix == ".json" else None
    if stated:
        return [task for task in tasks if task.title == stated[1]]
    words = _words(str(candidate.path.with_suffix("")))
    without_new = words.replace("_new_", "_")  # a rewrite of model_add.py is often model_new_add.py, after ModelNew
    found = [task for task in tasks if task.name.strip("_") and (task.name in words or task.name in without_new)]
    if candidate.number is not None and any(task.number is not None for task in found):
        found = [task for task in found if task.number == candidate.number]
    found = [task for task in found if None in (task.level, candidate.level) or task.level == candidate.level]
    longest = max((len(task.name) for task in found), default=0)
    return [task for task in found if len(task.name) == longest]


def _nearest(namesakes: list[Source], candidate: Source) -> list[Source]:
    """Those in its own folder, if there are any."""
    return [task for task in namesakes if task.path.parent == candidate.path.parent] or namesakes


def _numbered(tasks: list[Source], candidate: Source, level: int | None) -> list[Source]:
    """A task whose `forward` takes another count of arguments is not its own, whatever its number."""
    found = [task for task in tasks if candidate.number is not None and task.number == candidate.number]
    found = [task for task in found if None in (task.level, level) or task.level == level]
    return [
        x
        for x in found
        if not (x.signature and candidate.signature) or len(x.signature[1]) <= len(candidate.signature[1])
    ]
