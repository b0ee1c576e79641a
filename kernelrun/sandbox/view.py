"""Which files a confined process may read."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from ptxsim.cache import cache_folder

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system", "/sys/fs/cgroup"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/nsswitch.conf", "/etc/os-release"),
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"),
)
_PACKAGES = ("torch", "numpy", "kernelrun")  # an editable one lies on no path
HEADER_SUFFIXES = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")
SOURCE_SUFFIXES = (".py", ".cu", ".c", ".cc", ".cpp", ".cxx", ".ptx", *HEADER_SUFFIXES)
_MAX_DEPTH, _MAX_ENTRIES = 3, 5000


@dataclass(frozen=True)
class View:
    sources: str = ""  # a folder whose source files it may read
    data: bool = False  # and its other files too
    hidden: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)  # that its sources include from elsewhere


class Installation:
    """The system's and Python's own files. Found once, before any job starts."""

    def __init__(self, home: str) -> None:
        self.home, self.builds = Path(home).resolve(), cache_folder("builds").resolve()
        tools = (Path(found).resolve().parents[1] for tool in ("g++", "addr2line") if (found := shutil.which(tool)))
        packages = (os.path.dirname(spec.origin) for spec in map(find_spec, _PACKAGES) if spec and spec.origin)
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        named: tuple[str | Path, ...] = (
            *_SYSTEM,
            sys.prefix,
            sys.base_prefix,
            *sys.path,
            *packages,
            *libraries,
            *tools,
            cache_folder("native"),
        )
        roots = {Path(root).resolve() for root in named if root and os.path.exists(root)} - {Path("/")}
        self.roots = sorted(roots)

    def readable(self, view: View) -> tuple[list[Path], list[Path]]:
        """The files and folders that may be read whole, and further folders that may be listed."""
        hidden = [Path(path).resolve() for path in view.hidden]
        secret = [self.home, self.builds, *hidden, *(path.parent / "__pycache__" for path in hidden)]
        whole = [Path("/proc/self").resolve(), *(path for root in self.roots for path in _around(root, secret))]
        listed = [root for root in self.roots if root.is_dir() and not self.home.is_relative_to(root)]
        if view.sources:
            folder = Path(view.sources).resolve()
            depth = 0 if self.home.is_relative_to(folder) else _MAX_DEPTH
            whole += _around(folder, secret) if view.data and depth else _sources(folder, depth, hidden)
            listed.append(folder)
        return [*whole, *map(Path, view.headers)], listed


def _around(root: Path, secret: list[Path]) -> Iterator[Path]:
    """All of a tree but its secret parts."""
    if root in secret:
        return
    inside = [path for path in secret if str(path).startswith(os.path.join(root, ""))]
    if not inside:
        yield root
        return
    with contextlib.suppress(OSError):
        for entry in root.iterdir():
            if not entry.is_symlink():
                yield from _around(entry, inside)


def _sources(folder: Path, depth: int, hidden: list[Path]) -> Iterator[Path]:
    """The nearest first. A link may not lead to a hidden file, nor to one that is no source."""
    secret = {(status.st_dev, status.st_ino) for status in (path.stat() for path in hidden if path.exists())}
    level, seen = [str(folder)], 0
    for _ in range(depth + 1):
        parents, level = level, []
        for parent in parents:
            with contextlib.suppress(OSError), os.scandir(parent) as entries:
                for entry in entries:
                    if (seen := seen + 1) > _MAX_ENTRIES:
                        return
                    if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                        level.append(entry.path)
                    elif entry.name.endswith(SOURCE_SUFFIXES) and entry.is_file():
                        status, target = entry.stat(), os.path.realpath(entry) if entry.is_symlink() else entry.path
                        if (status.st_dev, status.st_ino) not in secret and target.endswith(SOURCE_SUFFIXES):
                            yield Path(target)
