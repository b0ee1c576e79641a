"""Finds where a change began, and copies what the gate needs of that revision into a folder of its own."""

from __future__ import annotations

import contextlib
import difflib
import os
import shutil
import subprocess
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from validator.model.errors import UsageError
from validator.sandbox.project import real
from validator.sandbox.source import SOURCE_SUFFIXES, decode


def _git(folder: Path, *arguments: str, given: bytes = b"", index: Path | None = None) -> str:
    environment = {"GIT_INDEX_FILE": str(index)} if index else {}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, input=given, capture_output=True, env=os.environ | environment, check=False
        )
    except FileNotFoundError:
        raise UsageError("--since needs git, which was not found on PATH; install it") from None
    if done.returncode:
        raise UsageError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[:400]}")
    return os.fsdecode(done.stdout)


def _names(listing: str) -> set[str]:
    return set(listing.split("\0")) - {""}


class Revision:
    def __init__(self, name: str, folder: Path, scratch: Path) -> None:
        """`folder` lies in the working tree; the attribute of that name is the same place in the copy."""
        self.name = name
        self.top = real(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n"))
        self.root = real(scratch) / "tree"
        self.folder = self.root / real(folder).relative_to(self.top)
        self.notices: list[str] = []
        self.tip_folder = scratch / "tip"
        self._index = scratch / "index"
        try:
            self._tip = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        except UsageError:
            raise UsageError(self._absent()) from None
        self._tip = self._tip.strip()
        self._base = self._merge_base()
        _git(self.top, "read-tree", "--no-sparse-checkout", self._base, index=self._index)
        self._tracked = _names(_git(self.top, "ls-files", "-z", index=self._index))
        self._left = set(self._tracked)
        self.folder.mkdir(parents=True)
        self.tip_folder.mkdir()
        (self.root / ".git").mkdir()  # which makes the copy one project, as the working tree is

    def _absent(self) -> str:
        if _git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true":
            return (
                f"this clone is shallow, and lacks {self.name}. Run `git fetch --unshallow`, or fetch that revision; "
                "in GitHub Actions give actions/checkout `fetch-depth: 0`, and in GitLab set `GIT_DEPTH: 0`"
            )
        return f"git knows no commit {self.name}; check its spelling, or fetch it"

    def _merge_base(self) -> str:
        with contextlib.suppress(UsageError):
            return _git(self.top, "merge-base", self._tip, "HEAD").strip()
        # A shallow clone hides a commit's parents from git, but the commit still names them.
        with contextlib.suppress(UsageError):
            if f"\nparent {self._tip}\n" in _git(self.top, "cat-file", "commit", "HEAD").partition("\n\n")[0]:
                return self._tip
        self.notices.append(
            f"This clone holds no common ancestor of HEAD and {self.name}, so every difference from {self.name} counts "
            "as a change. If the clone is shallow, run `git fetch --unshallow`."
        )
        return self._tip

    def earlier(self, path: Path) -> Path:
        """The place in the copy of something in the working tree."""
        return Path(os.path.normpath(self.root / os.path.relpath(path, self.top)))

    def had(self, file: Path) -> bool:
        return os.path.relpath(file, self.top) in self._tracked

    def knows(self, file: Path) -> bool:
        """Whether the merge base says what a file held: itself, or through the submodule that it lies in."""
        return any(map(self.had, (file, *file.parents)))

    @cached_property
    def ignored(self) -> set[str]:
        """Files, and whole folders, whose names end in a slash."""
        listing = _git(self.top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")
        return _names(listing) - self._tracked

    def changed_files(self) -> set[Path]:
        """Edited, added or removed since the merge base, whether committed or not."""
        edited = _git(self.top, "diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", self._base)
        added = _git(self.top, "ls-files", "--others", "--exclude-standard", "-z")
        return {self.top / name for name in _names(edited) | _names(added)}

    def changed_lines(self) -> dict[Path, set[int]]:
        """Of each source file that has changed: the lines that are new or edited."""
        changed = {}
        for file in self.changed_files():
            if file.suffix.lower() in SOURCE_SUFFIXES and file.is_file():
                name = os.path.relpath(file, self.top)
                earlier = _git(self.top, "cat-file", "blob", f"{self._base}:{name}") if self.had(file) else ""
                old, new = (decode(content).split("\n") for content in (os.fsencode(earlier), file.read_bytes()))
                edits = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
                changed[file] = {n + 1 for tag, _, _, start, end in edits if tag != "equal" for n in range(start, end)}
        return changed

    def copy(self, wanted: Callable[[Path], bool]) -> None:
        """`wanted` is given each file's place in the copy."""
        names = {name for name in self._left if wanted(self.root / name)}
        self._left -= names
        listed = os.fsencode("".join(f"{name}\0" for name in names))
        _git(self.top, "checkout-index", f"--prefix={self.root}/", "-z", "--stdin", given=listed, index=self._index)

    def copy_links(self) -> None:
        """One may stand for a folder of sources, and then its name does not say so."""
        entries = (entry.partition("\t") for entry in _names(_git(self.top, "ls-files", "-sz", index=self._index)))
        links = {self.root / name for mode, _, name in entries if mode.startswith("120000")}
        self.copy(lambda path: path in links)

    def copy_generated(self, suffixes: tuple[str, ...]) -> None:
        """Ignored files such as `_version.py`, without which the copy of a package would not import."""
        for name in self.ignored:
            file, copy = self.top / name, self.root / name
            if name.endswith(suffixes) and not file.is_symlink() and real(copy) == copy and copy.parent.is_dir():
                shutil.copyfile(file, copy)

    def copy_from_tip(self, name: str) -> None:
        """Puts a file of `folder` in `tip_folder`, as the named revision itself has it, if it does."""
        copy = self.tip_folder / name
        with contextlib.suppress(UsageError):
            stored = (self.folder / name).relative_to(self.root)
            listing = _git(self.top, "--literal-pathspecs", "ls-tree", self._tip, "--", str(stored))
            if listing.startswith("100"):  # a regular file
                copy.write_bytes(os.fsencode(_git(self.top, "cat-file", "blob", f"{self._tip}:{stored}")))
