"""Compiles the project's own C++ on first use, into a cache keyed on content."""

from __future__ import annotations

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from ptxsim.errors import NativeBuildError

CACHE_VARIABLE = "KERNEL_VALIDATOR_CACHE"


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("kernel-validator")).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NativeBuildError(f"cannot create {folder} ({error.strerror}); set {CACHE_VARIABLE}") from None
    return folder


def host_compiler() -> str:
    found = shutil.which("g++")
    if not found:
        raise NativeBuildError("g++ was not found on PATH; install it (Debian, Ubuntu: apt install g++)")
    return found


def digest(paths: Sequence[Path], *extra: str) -> str:
    parts = [path.name.encode() + path.read_bytes() for path in paths] + [text.encode() for text in extra]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


@contextmanager
def exclusive(entry: Path) -> Iterator[None]:
    """Lets one process at a time fill a cache entry. The lock dies with its holder."""
    try:
        lock = open(f"{entry}.lock", "w")  # noqa: SIM115
    except OSError as error:
        raise NativeBuildError(f"cannot write to {entry.parent} ({error.strerror}); set {CACHE_VARIABLE}") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def shared_library(name: str, inputs: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """Builds the `.cpp` files among `inputs`; the others only take part in the key."""
    library = cache_folder("native") / f"lib{name}-{digest(inputs, *flags, platform.machine())}.so"
    if library.exists():
        return library
    with exclusive(library):
        if not library.exists():
            partial = library.with_suffix(".partial")
            sources = [str(path) for path in inputs if path.suffix == ".cpp"]
            command = [host_compiler(), "-std=c++17", "-shared", "-fPIC", *flags, *sources, "-o", str(partial)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise NativeBuildError(f"g++ could not build {name}:\n{done.stderr[-2000:]}")
            partial.rename(library)
    return library
