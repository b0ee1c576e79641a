"""The files that a candidate or a task is made of, found without running it. It errs towards too many."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelrun.build.request import INCLUDE_LINE, MAX_FILES
from kernelrun.candidate import Candidate
from kernelrun.errors import UsageError
from kernelrun.sandbox.view import HEADER_SUFFIXES, SOURCE_SUFFIXES
from kernelrun.source import read_source
from kernelrun.task.statement import Statement

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.+)", re.MULTILINE)
_QUOTED_PATH = re.compile(r"""["']([\w.+/-]{1,200})["']""")
_INCLUDE_IN_STRING = re.compile(r"""#[ \t]*include[ \t]*\\?["<]([\w.+/-]+)""")
_MAX_FOLDERS = 32


def digest(path: Path) -> str:
    """Empty for a file that cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def files_of_candidate(candidate: Candidate) -> list[Path]:
    if candidate.is_packed:
        return [candidate.path]
    found = _closure([candidate.source.path, *candidate.units], Path(candidate.root or candidate.source.path.parent))
    return [path for path in found if path.suffix.lower() in SOURCE_SUFFIXES]


def files_of_task(statement: Statement) -> list[Path]:
    return _closure([statement.source.path, *statement.files], statement.source.path.parent)


def _closure(entries: Iterable[Path], root: Path) -> list[Path]:
    files, folders = list(dict.fromkeys(entries)), [root]
    for file in files:  # which grows
        if file.suffix.lower() not in SOURCE_SUFFIXES or len(files) > MAX_FILES:
            continue
        try:
            text = read_source(file, "file").text
        except UsageError:
            continue
        is_python = file.suffix.lower() == ".py"
        names = [*(_INCLUDE_IN_STRING if is_python else INCLUDE_LINE).findall(text)]
        quoted = [name.removeprefix("-I").lstrip("/") for name in _QUOTED_PATH.findall(text)] if is_python else []
        inner = (_normal(file.parent / name) for name in quoted)
        folders = list(dict.fromkeys([*folders, *filter(os.path.isdir, inner)]))[:_MAX_FOLDERS]
        for name in dict.fromkeys([*names, *quoted, *(_modules(text) if is_python else ())]):
            for path in (_normal(folder / name) for folder in (file.parent, *folders) if not os.path.isabs(name)):
                if path not in files and os.path.isfile(path):
                    files.append(path)
        for pattern in re.findall(r"""["'][\w./-]*(\*\.c\w*)["']""", text) if is_python else ():
            files += [path for path in sorted(file.parent.rglob(pattern))[:MAX_FILES] if path not in files]
    return files


def headers_of(candidate: Candidate) -> list[str]:
    """Those that its sandbox must show it, wherever they lie."""
    real = map(os.path.realpath, files_of_candidate(candidate))
    return [path for path in real if path.endswith(HEADER_SUFFIXES) and not path.startswith(candidate.folder + os.sep)]


def mentions(candidate: Candidate, words: str) -> bool:
    others = (path for path in files_of_candidate(candidate) if path.suffix == ".py")
    return words in candidate.source.text or any(words.encode() in path.read_bytes() for path in others)


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _modules(text: str) -> Iterator[str]:
    for package, imported in _IMPORT.findall(text):
        for name in re.findall(r"[\w.]+|\*", imported.partition("#")[0]):
            parts = [*filter(None, f"{package}.{name}".split("."))]
            up = "../" * max(0, len(package) - len(package.lstrip(".")) - 1)
            for stem in (up + "/".join(parts[:length]) for length in range(1, len(parts) + 1)):
                yield from (f"{stem}.py", f"{stem}/__init__.py")
