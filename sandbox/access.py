"""Which of the user's files a reference or a candidate may read, and which it did.

A confined process can open none of them itself. It asks the judge, so the record here is complete.
"""

from __future__ import annotations

import ast
import errno
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.package import Call, Extension, Package
from validator.ptxsim.cache import cache_folder
from validator.sandbox import project
from validator.sandbox.project import real
from validator.sandbox.source import MAX_SOURCE_BYTES, SOURCE_SUFFIXES, decode, parse_python
from validator.sandbox.view import View

CODE_SUFFIXES = (*SOURCE_SUFFIXES, ".so")  # a package may have compiled modules
# Libraries open these from native code, which cannot ask the judge.
_NATIVELY_READ_SUFFIXES = (".safetensors", ".parquet", ".h5", ".hdf5")
_TENSOR_SUFFIXES = (*_NATIVELY_READ_SUFFIXES, ".pt", ".pth", ".npy", ".npz", ".bin", ".pkl")
_TEXT_DATA_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".toml", ".yml", ".yaml")  # as credentials are too
DATA_SUFFIXES = (*_TENSOR_SUFFIXES, *_TEXT_DATA_SUFFIXES)
_MADE_BY_INSTALLING = ("_version.py", "version.py")  # a package does not import without them
_MAX_NATIVELY_READ = 100
_ADVICE = "to allow it, name its folder with --read, or under `read` in the gate's policy"


@dataclass(frozen=True)
class Scope:
    """What an audit is told of the user's files, beyond what their places show."""

    folders: tuple[Path, ...] = ()  # named by the user, and open to every side
    references: tuple[Path, ...] = ()  # other versions of the reference
    checkout: Path | None = None  # the gate's working tree
    earlier: Path | None = None  # and its copy of that tree at an earlier revision
    package: Package = field(default_factory=Package)  # with absolute paths, in which a source may be a pattern
    call: Call = field(default_factory=Call)

    @classmethod
    def of(cls, folders: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> Scope:
        named = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
        for folder in named:
            if not os.path.isdir(folder):
                raise UsageError(f"{folder} is named as a folder to read, but is none; correct it, or leave it out")
        return cls(tuple(map(real, named)))


NO_SCOPE = Scope()


class Access:
    def __init__(
        self, entry: Path, folder: Path, scope: Scope, *, reads_data: bool = False, references: Iterable[Path] = ()
    ) -> None:
        """`entry` is this side's main file, and `folder` holds its sources. It may read no copy of `references`."""
        self.entry = real(entry)
        self.folder = real(folder)
        self.project = project.project_of(folder)
        self.opened: set[Path] = set()
        self._scope = scope
        self._reads_data = reads_data
        self._references = [real(path) for path in references]
        self._home = project.home()
        self._in_earlier_tree = bool(scope.earlier and self.folder.is_relative_to(scope.earlier))
        self._refusals: dict[Path, str] = {}

    def _own_version(self, path: Path) -> Path:
        """An earlier revision must import its own packages, or a change could edit the reference that judges it."""
        checkout, earlier = self._scope.checkout, self._scope.earlier
        if not (self._in_earlier_tree and checkout and earlier and path.is_relative_to(checkout)):
            return path
        copy = earlier / path.relative_to(checkout)
        return copy if copy.exists() else path

    @cached_property
    def _editable_packages(self) -> list[Path]:
        return [self._own_version(package) for package in project.editable_packages()]

    @cached_property
    def import_folders(self) -> list[Path]:
        folders = [
            self._own_version(folder) for folder in (*map(real, self._scope.package.roots), *project.import_folders())
        ]
        return list(dict.fromkeys([*folders, *(package.parent for package in self._editable_packages)]))

    @cached_property
    def extensions(self) -> list[Extension]:
        """The project's, each with the sources of this side's own version."""
        checkout, earlier = self._scope.checkout, self._scope.earlier

        def own(path: str) -> str:
            is_copied = self._in_earlier_tree and checkout and earlier and Path(path).is_relative_to(checkout)
            return str(earlier / Path(path).relative_to(checkout)) if is_copied and checkout and earlier else path

        return [extension.with_paths(own).with_files() for extension in self._scope.package.extensions]

    @cached_property
    def _roots(self) -> list[Path]:
        return list(dict.fromkeys([self.folder, self.project, *self.import_folders]))

    def _lies_in(self, file: Path, root: Path) -> bool:
        if not file.is_relative_to(root) or project.is_hidden(file, root):
            return False
        if project.is_shared(root) or (file.is_relative_to(self._home) and self._home.is_relative_to(root)):
            return file.parent == root  # such a folder is no project, so what lies deeper is something else's
        return True

    def _is_named(self, file: Path) -> bool:
        return any(file.is_relative_to(root) and not project.is_hidden(file, root) for root in self._scope.folders)

    def reaches(self, path: Path) -> bool:
        """Whether a file lies in its project, on its import path or in a named folder, and is not hidden there."""
        file = real(path)
        return file == self.entry or self._is_named(file) or any(self._lies_in(file, root) for root in self._roots)

    def refusal(self, path: Path) -> str:
        """Why it may not read a file; empty if it may."""
        file = real(path)
        if file not in self._refusals:
            self._refusals[file] = self._refusal(file)
        return self._refusals[file]

    def _refusal(self, file: Path) -> str:
        if file == self.entry:
            return ""
        if not self.reaches(file):
            if any(file.is_relative_to(root) and project.is_hidden(file, root) for root in self._roots):
                return "hidden files are closed"
            return f"it lies outside the project {self.project}; {_ADVICE}"
        if file.is_relative_to(real(cache_folder("builds"))):
            return "the cache holds other candidates' builds"
        if self._is_reference(file):
            return "the reference and its copies are closed to a candidate"
        suffix = file.suffix.lower()
        if self._is_named(file):
            return ""
        if suffix in CODE_SUFFIXES:
            return f"git ignores it, so it may hold secrets; {_ADVICE}" if self._is_private(file) else ""
        if not (self._reads_data and suffix in DATA_SUFFIXES and self._lies_in(file, self.folder)):
            return f"it is no source file; {_ADVICE}"
        # In a checkout, whoever wrote the reference has seen what git tracks. The rest may be the machine's secrets.
        in_checkout = project.repository_of(self.folder) is not None and not self._in_earlier_tree
        if suffix in _TEXT_DATA_SUFFIXES and in_checkout and not project.is_tracked(file):
            return f"git does not track it; add it to git, or {_ADVICE}"
        return ""

    def _is_private(self, file: Path) -> bool:
        """Whether a source is one that the user keeps out of git, such as `local_settings.py`."""
        checkout, earlier = self._scope.checkout, self._scope.earlier
        if file.suffix.lower() == ".so" or file.name in _MADE_BY_INSTALLING:
            return False
        if checkout and earlier:  # a change chooses where its kernel lies, so lying beside it earns nothing
            file = checkout / file.relative_to(earlier) if file.is_relative_to(earlier) else file
            inside = file.is_relative_to(checkout) and file.exists()
            return inside and (project.is_ignored(file) or project.was_ignored(file, checkout, earlier))
        if file.is_relative_to(self.folder) or project.repository_of(file.parent) is None:
            return False
        # A search's whole folder is often ignored. What lies in it with the candidate is its own.
        return project.is_ignored(file) and not project.is_ignored(Path(os.path.commonpath([file, self.folder])))

    def _is_reference(self, file: Path) -> bool:
        if not self._references or file.suffix.lower() == ".so":
            return False
        if file in self._references or file.suffix.lower() == ".pyc":  # Python does without any bytecode
            return True
        text = _text_of(file)
        return any(_is_copy(text, reference) for reference in self._reference_texts)

    @cached_property
    def _reference_texts(self) -> list[str]:
        return [text for text in map(_text_of, self._references) if text]

    def open(self, path: Path) -> int:
        """A descriptor for reading. Raises OSError, which says why if the file is refused."""
        file = real(path)
        if reason := self.refusal(file):
            raise PermissionError(errno.EACCES, reason, str(path))
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        # A link on the way may have been swapped since the check.
        if not stat.S_ISREG(os.fstat(descriptor).st_mode) or os.readlink(f"/proc/self/fd/{descriptor}") != str(file):
            os.close(descriptor)
            raise PermissionError(errno.EACCES, "it is no regular file", str(path))
        self.opened.add(file)
        return descriptor

    @cached_property
    def view(self) -> View:
        """What its processes are told as they start."""
        native = self._natively_read()
        self.opened.update(native)  # nobody sees whether they are
        return View(
            readable=list(map(str, native)),
            listed=[str(folder) for folder in (*self._roots, *self._scope.folders)],
            closed=list(map(str, self._references)),
            project=str(self.project),
            import_folders=list(map(str, self.import_folders)),
        )

    def _natively_read(self) -> list[Path]:
        folders = [self.folder, *self._scope.folders] if self._reads_data else self._scope.folders
        files = [file for folder in folders for suffix in _NATIVELY_READ_SUFFIXES for file in folder.glob(f"*{suffix}")]
        return sorted(real(file) for file in files if file.is_file() and not self.refusal(file))[:_MAX_NATIVELY_READ]


def _text_of(file: Path) -> str:
    """Empty for what cannot be a source."""
    try:
        return decode(file.read_bytes()) if file.is_file() and file.stat().st_size <= MAX_SOURCE_BYTES else ""
    except OSError:
        return ""


def _is_copy(text: str, reference: str) -> bool:
    """Also with other comments or sizes, or with more in it. A solution that restates its task is none."""
    if text == reference:
        return True
    if "get_inputs" not in text:
        return False
    wanted, found = _definitions(reference), _definitions(text)
    return bool(wanted) and wanted.keys() <= found.keys() and "ModelNew" not in found.values()


def _definitions(text: str) -> dict[str, str]:
    """The name of each function and class, by its code."""
    try:
        nodes = parse_python(text).body
        return {ast.dump(node): node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    except (SyntaxError, RecursionError):
        return {}
