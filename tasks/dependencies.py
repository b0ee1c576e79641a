"""The files that a candidate or a task names in its text. `Access.opened` has those that it really opens."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from validator.model.errors import UsageError
from validator.sandbox.access import Access, Scope
from validator.sandbox.build_request import INCLUDE_LINE, MAX_FILES
from validator.sandbox.source import SOURCE_SUFFIXES, read_source
from validator.tasks.candidate import Candidate
from validator.tasks.statement import Statement

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.+)", re.MULTILINE)
_QUOTED_PATH = re.compile(r"""["']([\w.+/-]{1,200})["']""")
_INCLUDE_IN_STRING = re.compile(r"""#[ \t]*include[ \t]*\\?["<]([\w.+/-]+)""")
_MAX_FOLDERS = 32


def digest(path: Path) -> str:
    """Empty for a file that cannot be read."""
    if not os.path.isfile(path):  # a link to a device would never end
        return ""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def access_of_candidate(candidate: Candidate, statement: Statement, scope: Scope) -> Access:
    references = [statement.source.path, *scope.references]
    return Access(candidate.source.path, Path(candidate.folder), scope, references=references)


def access_of_task(statement: Statement, scope: Scope) -> Access:
    return Access(statement.source.path, statement.root or statement.source.path.parent, scope, reads_data=True)


def files_of_candidate(candidate: Candidate, access: Access) -> list[Path]:
    if candidate.is_packed:
        return [candidate.path]
    root = Path(candidate.root or candidate.source.path.parent)
    built = [Path(source) for extension in access.extensions for source in extension.sources]
    headers = [Path(folder) for extension in access.extensions for folder in extension.include]
    found = named_by([candidate.source.path, *candidate.units, *built], [root, *headers], access)
    return [path for path in found if path.suffix.lower() in SOURCE_SUFFIXES]


def files_of_task(statement: Statement, access: Access) -> list[Path]:
    return named_by([statement.source.path, *statement.files], [statement.source.path.parent], access)


def named_by(entries: Iterable[Path], folders: list[Path], access: Access) -> list[Path]:
    """These files, and all that they import, include or quote, beside them or in `folders`. It errs towards more."""
    files = list(dict.fromkeys(entries))
    for file in files:  # which grows
        if file.suffix.lower() not in SOURCE_SUFFIXES or len(files) > MAX_FILES or not access.reaches(file):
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
                if path not in files and os.path.isfile(path) and access.reaches(path):
                    files.append(path)
        for pattern in re.findall(r"""["'][\w./-]*(\*\.c\w*)["']""", text) if is_python else ():
            matches = sorted(file.parent.rglob(pattern))[:MAX_FILES]
            files += [path for path in matches if path not in files and access.reaches(path)]
    return files


def mentions(candidate: Candidate, access: Access, words: Iterable[str]) -> list[str]:
    """Those of the words that its Python sources hold."""
    files = named_by([candidate.source.path], [Path(candidate.folder), *access.import_folders], access)
    texts = [candidate.source.text, *(python_text(path) for path in files[1:])]
    return [word for word in words if any(word in text for text in texts)]


def python_text(path: Path) -> str:
    """Empty for any other file, and for one that cannot be read."""
    try:
        return read_source(path, "file").text if path.suffix.lower() == ".py" else ""
    except UsageError:
        return ""


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _modules(text: str) -> Iterator[str]:
    for package, imported in _IMPORT.findall(text):
        for name in re.findall(r"[\w.]+|\*", imported.partition("#")[0]):
            parts = [*filter(None, f"{package}.{name}".split("."))]
            up = "../" * max(0, len(package) - len(package.lstrip(".")) - 1)
            for stem in (up + "/".join(parts[:length]) for length in range(1, len(parts) + 1)):
                yield from (f"{stem}.py", f"{stem}/__init__.py")
