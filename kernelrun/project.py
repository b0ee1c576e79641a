"""Where a user's project begins and ends, and which folders on Python's path are the user's own."""

from __future__ import annotations

import os
import stat
import subprocess
import sys
import sysconfig
from pathlib import Path

PRODUCT_HOME = Path(__file__).resolve().parents[1]  # the folder that holds our packages
PROJECT_MARKERS = ("validate.toml", "pyproject.toml", "setup.py")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def real(path: str | os.PathLike[str]) -> Path:
    """With every link followed. Unlike `Path.resolve`, it takes a loop of links quietly."""
    return Path(os.path.realpath(path))


def home() -> Path:
    return real(os.path.expanduser("~"))


def is_hidden(path: Path, root: Path) -> bool:
    """Whether the way down from `root` passes a name such as `.git` or `.env`."""
    return any(part.startswith(".") for part in path.relative_to(root).parts)


def _is_shared(folder: Path) -> bool:
    """The root, the home folder and the likes of /tmp hold many things that have nothing to do with each other."""
    try:
        return folder in (folder.parent, home()) or bool(folder.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return True


def _upwards(folder: Path) -> list[Path]:
    """A folder and those above it, short of the first that is shared."""
    found = []
    for place in (folder, *folder.parents):
        if _is_shared(place):
            break
        found.append(place)
    return found


def repository_of(folder: Path) -> Path | None:
    """The top of the git checkout. A submodule, whose `.git` is a file, belongs to the checkout around it."""
    checkouts = [place for place in _upwards(real(folder)) if os.path.exists(place / ".git")]
    whole = [place for place in checkouts if os.path.isdir(place / ".git")]
    return next(iter(whole + checkouts[::-1]), None)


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


def is_tracked(file: Path) -> bool:
    # The repository may be a stranger's, and `core.fsmonitor` in its configuration would name a program to run.
    options = ["--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "safe.directory=*"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", *options, "ls-files", "--error-unmatch", "--", file.name]
    try:
        return subprocess.run(command, cwd=file.parent, env=environment, capture_output=True).returncode == 0
    except OSError:
        return False


def is_installed(folder: Path) -> bool:
    """Whether a folder on Python's path holds installed packages, and not a user's sources."""
    folder = real(folder)
    if set(folder.parts) & set(_PACKAGE_FOLDERS) or folder.is_relative_to(real(sysconfig.get_path("stdlib"))):
        return True
    # As `pip install --target` and module systems leave it. In a repository, a change could put such a name there.
    return repository_of(folder) is None and (os.path.isfile(folder) or any(folder.glob("*.dist-info")))


def import_folders() -> list[Path]:
    """The user's own folders on the path, as PYTHONPATH and editable installs put them there."""
    folders = dict.fromkeys(real(entry) for entry in sys.path[1:] if entry and os.path.isdir(entry))
    return [folder for folder in folders if folder != PRODUCT_HOME and not is_installed(folder)]


def editable_packages() -> list[Path]:
    """The packages that setuptools has installed as editable through an import hook, and not through the path."""
    hooks = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
    return [real(place) for hook in hooks for place in getattr(hook, "MAPPING", {}).values()]
