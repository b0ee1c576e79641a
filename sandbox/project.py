"""Where a user's project begins and ends, and which folders on Python's path are the user's own."""

from __future__ import annotations

import itertools
import os
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1]  # our own
PROJECT_MARKERS = ("validate.toml", "pyproject.toml", "setup.py")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_NOT_OWN = (*_PACKAGE_FOLDERS, "node_modules", "build", "dist", "third_party", "__pycache__")


def real(path: str | os.PathLike[str]) -> Path:
    """With every link followed. Unlike `Path.resolve`, it takes a loop of links quietly."""
    return Path(os.path.realpath(path))


def home() -> Path:
    return real(os.path.expanduser("~"))


def is_hidden(path: Path, root: Path) -> bool:
    """Whether the way down from `root` passes a name such as `.git` or `.env`."""
    return any(part.startswith(".") for part in path.relative_to(root).parts)


def is_shared(folder: Path) -> bool:
    """The root, the home folder and the likes of /tmp hold many things that have nothing to do with each other."""
    try:
        return folder in (folder.parent, home()) or bool(folder.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return True


def _upwards(folder: Path) -> list[Path]:
    """A folder and those above it, short of the first that is shared."""
    found = []
    for place in (folder, *folder.parents):
        if is_shared(place):
            break
        found.append(place)
    return found


def repository_of(folder: Path) -> Path | None:
    """The top of the git checkout. A submodule, whose `.git` is a file, belongs to the checkout around it."""
    checkouts = [place for place in _upwards(real(folder)) if os.path.exists(place / ".git")]
    whole = [place for place in checkouts if os.path.isdir(place / ".git") or _is_worktree(place)]
    return next(iter(whole + checkouts[::-1]), None)


def _is_worktree(checkout: Path) -> bool:
    """One of `git worktree add`. Its `.git` is a file too, but it is a whole checkout, wherever it lies."""
    try:
        with (checkout / ".git").open("rb") as file:
            return Path(os.fsdecode(file.readline(4096).strip())).parent.name == "worktrees"
    except OSError:
        return False


def project_of(folder: Path) -> Path:
    """Its repository; else the nearest folder with a project file; else the working folder, if it lies in that."""
    folder = real(folder)
    if repository := repository_of(folder):
        return repository
    places = _upwards(folder)
    for place in places:
        if any(os.path.isfile(place / name) for name in PROJECT_MARKERS):
            return place
    working_folder = real(os.curdir)
    return working_folder if working_folder in places else folder


def source_files(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """A project's own, without what is hidden, built or installed. Of a shared folder, those directly in it."""
    folder = real(folder)
    for parent, folders, names in os.walk(folder):
        is_own = [not name.startswith(".") and name not in _NOT_OWN and not is_shared(folder) for name in folders]
        folders[:] = sorted(itertools.compress(folders, is_own))
        if "pyvenv.cfg" in names and Path(parent) != folder:
            folders.clear()
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(suffixes))


def _git_agrees(folder: Path, *arguments: str) -> bool:
    # The repository may be a stranger's, and `core.fsmonitor` in its configuration would name a program to run.
    command = ["git", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode == 0
    except OSError:
        return False


def is_tracked(file: Path) -> bool:
    return _git_agrees(file.parent, "--literal-pathspecs", "ls-files", "--error-unmatch", "--", file.name)


def is_ignored(path: Path) -> bool:
    return _git_agrees(path.parent, "check-ignore", "--quiet", "--", f"./{path.name}")


def was_ignored(file: Path, checkout: Path, earlier: Path) -> bool:
    """By the `.gitignore` files in `earlier`, which is a copy of the checkout. A change may have edited its own."""
    question = ["check-ignore", "--quiet", "--no-index", "--", f"./{file.relative_to(checkout)}"]
    return _git_agrees(earlier, f"--git-dir={checkout / '.git'}", "--work-tree=.", *question) and not is_tracked(file)


def is_installed(folder: Path) -> bool:
    """Whether a folder on Python's path holds installed packages, and not a user's sources."""
    folder = real(folder)
    if set(folder.parts) & set(_PACKAGE_FOLDERS) or folder.is_relative_to(real(sysconfig.get_path("stdlib"))):
        return True
    # As `pip install --target` and module systems leave it. In a repository, a change could put such a name there.
    return repository_of(folder) is None and (os.path.isfile(folder) or any(folder.glob("*.dist-info")))


def usual_roots(folder: Path) -> list[Path]:
    """Where a project keeps its packages."""
    return [real(root) for root in (folder, folder / "src") if root.is_dir()]


def import_folders() -> list[Path]:
    """The user's own folders on the path, as PYTHONPATH and editable installs put them there."""
    folders = dict.fromkeys(real(entry) for entry in sys.path[1:] if entry and os.path.isdir(entry))
    return [folder for folder in folders if folder != real(PACKAGE).parent and not is_installed(folder)]


def editable_packages() -> list[Path]:
    """The packages that setuptools has installed as editable through an import hook, and not through the path."""
    hooks = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
    return [real(place) for hook in hooks for place in getattr(hook, "MAPPING", {}).values()]
