"""The files that a confined process may open by itself: the installation, and next to nothing of the user's."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from validator.ptxsim.cache import cache_folder
from validator.sandbox.project import PACKAGE, is_installed, is_shared, real

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system", "/sys/fs/cgroup"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/nsswitch.conf", "/etc/os-release"),
    *("/etc/alternatives", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"),
    *("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"),
)
_PROJECTS_IN_THE_SYSTEM = ("/usr/src", "/usr/local/src")  # where container images keep them
# Of the prefix of Python or of a compiler. That may be a project's own folder, or ~/.local.
_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "*-linux-gnu", "nvvm", "targets")
_VIEWS_KEPT = 8  # job after job of an audit has the same one
_LIBRARIES = ("torch", "numpy", "triton")  # an editable one lies on no path


@dataclass(frozen=True)
class View:
    readable: list[str] = field(default_factory=list)  # files of the user's
    listed: list[str] = field(default_factory=list)  # folders of the user's, in which it sees the names
    closed: list[str] = field(default_factory=list)  # files, even where they lie inside the installation
    project: str = ""  # closed likewise
    import_folders: list[str] = field(default_factory=list)


class Installation:
    """The system's and Python's own files. Found once, before any job starts."""

    def __init__(self, home: str, working_project: str) -> None:
        """Both folders stay closed to every job."""
        self.python_path = packages = [entry for entry in sys.path if is_installed(Path(entry))]
        shared_libraries = [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
        tools = [real(found).parents[1] for found in map(shutil.which, ("g++", "addr2line", "nvcc")) if found]
        prefixes = [Path(sys.prefix), Path(sys.base_prefix), *tools]
        named: list[str | Path] = [
            *_SYSTEM,
            *(part for prefix in prefixes for pattern in _PARTS_OF_A_PREFIX for part in prefix.glob(pattern)),
            *packages,
            PACKAGE,
            *filter(os.path.islink, PACKAGE.iterdir()),  # in a checkout, its parts lie beside it
            *(os.path.dirname(spec.origin) for spec in map(find_spec, _LIBRARIES) if spec and spec.origin),
            *shared_libraries,
            cache_folder("native"),
        ]
        found = {Path(os.path.abspath(root)) for root in named if os.path.exists(root)}
        self.roots = sorted({real(root) for root in found} - {Path("/")})
        self.links = {root: real(root) for root in sorted(found) if root != real(root)}
        self._closed = [real(path) for path in (home, *_PROJECTS_IN_THE_SYSTEM) if os.path.exists(path)]
        self._closed.append(real(cache_folder("builds")))
        for folder in (*packages, *shared_libraries):
            self._closed += real(folder).glob(".*")
        self._working_project = working_project
        self._latest: dict[str, tuple[list[Path], list[Path]]] = {}
        # A project may lie in one of these. What is called one in any other root is a part of the installation.
        self._wide_roots = {real(root) for root in ("/usr", *shared_libraries)}

    def readable(self, view: View) -> tuple[list[Path], list[Path]]:
        """The files and folders that may be read whole, and further folders that may be listed."""
        if (key := repr(view)) not in self._latest:
            self._latest = dict(list(self._latest.items())[-_VIEWS_KEPT:]) | {key: self._readable(view)}
        return self._latest[key]

    def _readable(self, view: View) -> tuple[list[Path], list[Path]]:
        files = [Path(path) for path in view.closed]
        closed = [*self._closed, *files, *(file.parent / "__pycache__" for file in files)]
        projects = [Path(path) for path in (self._working_project, view.project) if path]
        whole = [Path("/proc/self"), *map(Path, view.readable)]
        for root in self.roots:
            whole += _around(root, closed + projects if root in self._wide_roots else closed)
        listed = [root for root in self.roots if root.is_dir() and root not in closed]
        return whole, [*listed, *map(Path, view.listed)]


def without_hidden_files(root: Path) -> Iterator[Path]:
    """All of a tree but the likes of `.git` and `.env`. Of a shared folder, only the files directly in it."""
    closed = []
    for parent, folders, names in os.walk(root):
        closed += [Path(parent, name) for name in (*folders, *names) if name.startswith(".")]
        if is_shared(root):
            closed += [Path(parent, name) for name in folders]
        folders[:] = [name for name in folders if Path(parent, name) not in closed]
    return _around(root, closed)


def _around(root: Path, closed: list[Path]) -> Iterator[Path]:
    """All of a tree but its closed parts."""
    if root in closed:
        return
    inside = [path for path in closed if str(path).startswith(os.path.join(root, ""))]
    if not inside:
        yield root
        return
    with contextlib.suppress(OSError):
        for entry in root.iterdir():
            if not entry.is_symlink():
                yield from _around(entry, inside)
