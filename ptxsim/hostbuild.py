"""Compiles the project's own C++ on first use, into a cache keyed on content."""

from __future__ import annotations

import hashlib
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from validator.ptxsim import cache
from validator.ptxsim.errors import NativeBuildError


def host_compiler() -> str:
    found = shutil.which("g++")
    if not found:
        raise NativeBuildError("g++ was not found on PATH; install it (Debian, Ubuntu: apt install g++)")
    return found


def digest(paths: Sequence[Path], *extra: str) -> str:
    parts = [path.name.encode() + path.read_bytes() for path in paths] + [text.encode() for text in extra]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def shared_library(name: str, inputs: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """Builds the `.cpp` files among `inputs`; the others only take part in the key."""
    library = cache.cache_folder("native") / f"lib{name}-{digest(inputs, *flags, platform.machine())}.so"
    if cache.load(library):
        return library
    with cache.exclusive(library), tempfile.TemporaryDirectory() as scratch:
        if not cache.load(library):
            built = Path(scratch, library.name)
            sources = [str(path) for path in inputs if path.suffix == ".cpp"]
            command = [host_compiler(), "-std=c++17", "-shared", "-fPIC", *flags, *sources, "-o", str(built)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise NativeBuildError(f"g++ could not build {name}:\n{done.stderr[-2000:]}")
            cache.store(library, built.read_bytes())
    return library
