"""Reads a user's source file, however it was saved."""

from __future__ import annotations

import ast
import hashlib
import logging
import re
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path

from bs4.dammit import UnicodeDammit

from validator.model.errors import UsageError
from validator.sandbox import project

MAX_SOURCE_BYTES = 4 << 20
HEADER_SUFFIXES: tuple[str, ...] = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp")
HEADER_SUFFIXES += (".def", ".cuinc", ".icc", ".impl", ".incl", ".tpl", ".txx")
SOURCE_SUFFIXES = (".py", ".cu", ".c", ".cc", ".cpp", ".cxx", ".ptx", *HEADER_SUFFIXES)
_CONTENT_ADDRESS = re.compile(r"[0-9a-f]{40,}")  # a name in a store of downloads, such as Hugging Face's
_DATA_SUFFIXES = (".yml", ".yaml", ".jsonl")
# Tried in this order, unless a byte-order mark decides. Latin-1 takes any bytes, so nothing is ever guessed or lost.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")
_FENCE = re.compile(r"\s*(?:```+|~~~+)\s*[\w+#.-]*\s*")

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of every empty file


@dataclass(frozen=True)
class SourceFile:
    path: Path
    text: str  # cleaned, with every line where the user sees it
    sha256: str


def read_source(path: Path, role: str) -> SourceFile:
    if not path.is_file():
        problem = "does not exist" if not path.exists() else "is not a file"
        raise UsageError(f"the {role} {path} {problem}; give the path of a source file")
    require_safe_link(path, role)
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {role} {path}: {error.strerror}") from None
    if len(raw) > MAX_SOURCE_BYTES:
        raise UsageError(f"the {role} {path} is over the limit of {MAX_SOURCE_BYTES >> 20} MB for a source file")
    text = decode(raw)
    if "\0" in text:
        raise UsageError(f"the {role} {path} is binary; give its source code")
    if not text.strip():
        raise UsageError(f"the {role} {path} is empty")
    if path.suffix.lower() not in _DATA_SUFFIXES:  # there, a fence belongs to a description
        text = _unfenced(text, path.suffix.lower() == ".py")
    return SourceFile(path, text, hashlib.sha256(raw).hexdigest())


def require_safe_link(path: Path, role: str) -> None:
    """What the judge reads ends up in reports, and a link that a stranger wrote could lead to any secret."""
    if not path.is_symlink():
        return
    target = project.real(path)
    if repository := project.repository_of(path.parent):
        if not target.is_relative_to(repository) or project.is_hidden(target, repository):
            raise UsageError(f"the {role} {path} is a link that leaves the repository's files; give its real path")
    elif _CONTENT_ADDRESS.fullmatch(target.name):
        return
    if target.suffix.lower() != path.suffix.lower():
        raise UsageError(f"the {role} {path} is a link to another kind of file; give its real path, or a copy")


def decode(raw: bytes) -> str:
    """A saved file as text, with Unix line ends."""
    raw = raw.removesuffix(b"\x1a") if len(raw) % 2 else raw  # DOS ends a file with this one byte, in UTF-16 too
    text = UnicodeDammit(raw, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


_warning_filters = threading.Lock()  # they belong to the whole process


def parse_python(text: str, filename: str = "<source>") -> ast.Module:
    """Raises SyntaxError, also for code nested too deeply to parse."""
    try:
        with _warning_filters, warnings.catch_warnings(action="ignore"):
            return ast.parse(text, filename)
    except (RecursionError, MemoryError, ValueError):
        raise SyntaxError("the code is nested too deeply to parse") from None


def _unfenced(text: str, is_python: bool) -> str:
    """Keeps the longest Markdown code block and blanks the rest, unless the fences lie inside code."""
    lines = text.split("\n")
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if not fences or _is_code(text, "\n".join(lines[: fences[0]]), is_python):
        return text
    if len(fences) == 1 and not "".join(lines[fences[0] + 1 :]).strip():
        fences.insert(0, -1)  # only the closing fence was kept
    blocks = zip(fences[::2], [*fences[1::2], len(lines)], strict=False)
    start, end = max(blocks, key=lambda block: block[1] - block[0])
    return "\n" * (start + 1) + "\n".join(lines[start + 1 : end]) + "\n"


def _is_code(text: str, before_fence: str, is_python: bool) -> bool:
    if not is_python:
        return before_fence.rfind("/*") > before_fence.rfind("*/")
    try:
        parse_python(text)
    except SyntaxError:
        return False
    return True
