"""Confines the calling process, which must not have started a thread."""

from __future__ import annotations

import contextlib
import os
import resource
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelrun.sandbox import seccomp
from kernelrun.sandbox.limits import Limits
from kernelrun.sandbox.syscalls import libc

_PR_SET_NO_NEW_PRIVS = 38
_NEW_USER, _NEW_MOUNTS, _NEW_IPC = 0x10000000, 0x20000, 0x8000000
_MS_BIND, _MS_PRIVATE, _AT_RECURSIVE, _AT_FDCWD = 0x1000, 0x40000, 0x8000, -100
_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 442, 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _MAKE_DEVICES, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x840, 0x2000, 0x4000
_READ_FILE, _LIST, _NO_DEVICES = 0x4, 0x8, 0x4
_SCOPE_SOCKETS_AND_SIGNALS = 3
_CAPABILITY_VERSION = 0x20080522


@dataclass(frozen=True)
class Files:
    scratch: Path
    readable: list[Path]
    listable: list[Path]
    hidden: list[str]


def _namespaces(files: Files) -> None:
    """Every mount but the scratch folder becomes read-only, and hidden files become unreadable."""
    scratch = files.scratch
    uid, gid = os.getuid(), os.getgid()
    libc("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_IPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        Path("/proc/self", name).write_text(text)
    folder = os.fsencode(scratch)
    libc("syscall", _MOUNT_SETATTR, _AT_FDCWD, b"/", _AT_RECURSIVE, struct.pack("4Q", 1, 0, _MS_PRIVATE, 0), 32)
    for path in filter(os.path.isfile, files.hidden):
        libc("mount", os.fsencode(os.devnull), os.fsencode(path), None, _MS_BIND, None)
        libc("syscall", _MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), 0, struct.pack("4Q", _NO_DEVICES, 0, 0, 0), 32)
    libc("mount", folder, folder, None, _MS_BIND, None)
    libc("syscall", _MOUNT_SETATTR, _AT_FDCWD, folder, 0, struct.pack("4Q", 0, 1, 0, 0), 32)


def _landlock(files: Files) -> None:
    version = libc("syscall", _LANDLOCK_CREATE, None, 0, 1)
    truncate = _TRUNCATE if version >= 3 else 0
    rights = _READ_FILE | _LIST | _WRITE_FILE | _REMOVE_AND_MAKE | truncate | (_REFER if version >= 2 else 0)
    handled = struct.pack("3Q", rights, 0, _SCOPE_SOCKETS_AND_SIGNALS) if version >= 6 else struct.pack("Q", rights)
    ruleset = libc("syscall", _LANDLOCK_CREATE, handled, len(handled), 0)
    rules = [(files.scratch, rights & ~_MAKE_DEVICES), (Path(os.devnull), _WRITE_FILE | truncate)]
    rules += [(path, _READ_FILE | (_LIST if os.path.isdir(path) else 0)) for path in files.readable]
    for path, allowed in (*rules, *((folder, _LIST) for folder in files.listable)):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(path, os.O_PATH)
            libc("syscall", _LANDLOCK_ADD, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    libc("syscall", _LANDLOCK_RESTRICT, ruleset, 0)
    os.close(ruleset)


_LAYERS: dict[str, Callable[[Files], None]] = {
    "namespaces": _namespaces,
    "landlock": _landlock,
    "seccomp": lambda files: seccomp.install(),
}


def available_layers() -> list[str]:
    """Tries each layer in a throwaway child, since one that fails half-way cannot be undone."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, apply in _LAYERS.items():
            if (pid := os.fork()) == 0:
                try:
                    libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
                    apply(Files(Path(scratch), [], [], []))
                    Path(scratch, name).write_text("")
                    os._exit(0)
                finally:
                    os._exit(1)
            if os.waitpid(pid, 0)[1] == 0:
                found.append(name)
    return found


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
