"""Copies what the gate needs of an earlier revision into a folder of its own."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from kernelrun.errors import UsageError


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


class Revision:
    def __init__(self, name: str, folder: Path, scratch: Path) -> None:
        """`folder` lies in the working tree; the attribute of that name is the same place in the copy."""
        self.name, self._root = name, scratch / "tree"
        self.top = Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n"))
        self.folder = self._root / folder.resolve().relative_to(self.top.resolve())
        self._index = scratch / "index"
        try:
            commit = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}").strip()
        except UsageError:
            raise UsageError(self._absent()) from None
        _git(self.top, "read-tree", "--no-sparse-checkout", commit, index=self._index)
        self._left = set(_git(self.top, "ls-files", "-z", index=self._index).split("\0")) - {""}
        self.folder.mkdir(parents=True)

    def _absent(self) -> str:
        if _git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true":
            return (
                f"this clone is shallow, and lacks {self.name}. Run `git fetch --unshallow`, or fetch that revision; "
                "in GitHub Actions give actions/checkout `fetch-depth: 0`, and in GitLab set `GIT_DEPTH: 0`"
            )
        return f"git knows no commit {self.name}; check its spelling, or fetch it"

    def copy(self, wanted: Callable[[Path], bool]) -> None:
        """`wanted` is given each file's place in the copy."""
        names = {name for name in self._left if wanted(self._root / name)}
        self._left -= names
        listed = os.fsencode("".join(f"{name}\0" for name in names))
        _git(self.top, "checkout-index", f"--prefix={self._root}/", "-z", "--stdin", given=listed, index=self._index)
