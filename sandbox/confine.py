"""Confines the calling process, which must not have started a thread."""

from __future__ import annotations

import contextlib
import os
import resource
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

from validator.sandbox import mounts, seccomp
from validator.sandbox.limits import Limits
from validator.sandbox.mounts import Files
from validator.sandbox.syscalls import libc

_PR_SET_NO_NEW_PRIVS = 38
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _MAKE_DEVICES, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x840, 0x2000, 0x4000
_READ_FILE, _LIST = 0x4, 0x8
_SCOPE_SOCKETS_AND_SIGNALS = 3
_CAPABILITY_VERSION = 0x20080522


def _landlock(files: Files) -> None:
    version = libc("syscall", _LANDLOCK_CREATE, None, 0, 1)
    truncate = _TRUNCATE if version >= 3 else 0
    rights = _READ_FILE | _LIST | _WRITE_FILE | _REMOVE_AND_MAKE | truncate | (_REFER if version >= 2 else 0)
    handled = struct.pack("3Q", rights, 0, _SCOPE_SOCKETS_AND_SIGNALS) if version >= 6 else struct.pack("Q", rights)
    ruleset = libc("syscall", _LANDLOCK_CREATE, handled, len(handled), 0)
    rules = [(files.scratch, rights & ~_MAKE_DEVICES), (Path(os.devnull), _WRITE_FILE | truncate)]
    rules += [(path, _WRITE_FILE | truncate) for path in files.writable]
    rules += [(path, _READ_FILE | (_LIST if os.path.isdir(path) else 0)) for path in files.readable]
    for path, allowed in (*rules, *((folder, _LIST) for folder in files.listable)):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(path, os.O_PATH)
            libc("syscall", _LANDLOCK_ADD, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    libc("syscall", _LANDLOCK_RESTRICT, ruleset, 0)
    os.close(ruleset)


_LAYERS: dict[str, Callable[[Files], None]] = {
    "namespaces": mounts.make_read_only,
    "private root": mounts.enter_private_root,
    "landlock": _landlock,
    "seccomp": lambda files: seccomp.install(),
}


def available_layers() -> list[str]:
    found = [name for name in ("namespaces", "landlock", "seccomp") if _works(name)]
    # It does Landlock's job, more slowly.
    if "namespaces" in found and "landlock" not in found and _works("namespaces", "private root"):
        found.insert(1, "private root")
    return found


def _works(*layers: str) -> bool:
    """Tries layers in a throwaway child, since one that fails half-way cannot be undone."""
    with tempfile.TemporaryDirectory() as scratch:
        if (pid := os.fork()) == 0:
            try:
                libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
                for name in layers:
                    _LAYERS[name](Files(Path(scratch).resolve()))
                Path(scratch, "written").resolve().write_bytes(b"")
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(pid, 0)[1] == 0


def confine(files: Files, limits: Limits, layers: list[str]) -> None:
    scratch = files.scratch
    # The process limit counts every thread of this user, so it is set above those that exist.
    tasks_running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    for kind, value in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, limits.disk_bytes),
        (resource.RLIMIT_NPROC, tasks_running + 4 * limits.processes),
        (resource.RLIMIT_DATA, 2 * limits.memory_bytes + limits.lazily_mapped_bytes),
    ):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (value if hard == resource.RLIM_INFINITY else min(value, hard),) * 2)
    libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for name in layers:
        _LAYERS[name](files)
    if "namespaces" in layers:  # there, capabilities would only serve to undo the mounts
        libc("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    os.chdir(scratch)
    os.environ.update(HOME=str(scratch), TMPDIR=str(scratch))
    tempfile.tempdir = None
