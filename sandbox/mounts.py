"""Confinement by a mount namespace: read-only mounts and, where there is no Landlock, a root folder of its own."""

from __future__ import annotations

import contextlib
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

from validator.sandbox.syscalls import libc

_NEW_USER, _NEW_MOUNTS, _NEW_IPC = 0x10000000, 0x20000, 0x8000000
_MS_BIND, _MS_RECURSIVE, _MS_PRIVATE, _AT_RECURSIVE, _AT_FDCWD = 0x1000, 0x4000, 0x40000, 0x8000, -100
_MOUNT_SETATTR, _READ_ONLY = 442, 1
_MAX_NAMES = 50_000  # that a private root shows of the folders that may only be listed


@dataclass(frozen=True)
class Files:
    scratch: Path
    readable: list[Path] = field(default_factory=list)
    listable: list[Path] = field(default_factory=list)
    links: dict[Path, Path] = field(default_factory=dict)  # other names of those, such as /bin for /usr/bin
    writable: list[Path] = field(default_factory=list)  # among the readable; nothing can be made in them


def _set_attributes(path: Path, *, on: int = 0, off: int = 0, propagation: int = 0, flags: int = 0) -> None:
    attributes = struct.pack("4Q", on, off, propagation, 0)
    libc("syscall", _MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))


def _bind(source: Path, target: Path) -> None:
    libc("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND | _MS_RECURSIVE, None)


def _mount_empty_folder(folder: Path) -> None:
    libc("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", 0, None)


def _make_writable(path: Path) -> None:
    _bind(path, path)
    _set_attributes(path, off=_READ_ONLY)


def make_read_only(files: Files) -> None:
    """Every mount but the scratch folder."""
    uid, gid = os.getuid(), os.getgid()
    libc("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_IPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        Path("/proc/self", name).write_text(text)
    _set_attributes(Path("/"), on=_READ_ONLY, propagation=_MS_PRIVATE, flags=_AT_RECURSIVE)
    for path in (files.scratch, *files.writable):
        _make_writable(path)


def enter_private_root(files: Files) -> None:
    """After `make_read_only`. The new root holds what may be read, and the names of what may be listed."""
    scratch = os.open(files.scratch, os.O_PATH)
    root = files.scratch / "root"
    root.mkdir()
    _mount_empty_folder(root)

    def inside(path: Path) -> Path:
        return root / path.relative_to("/")

    readable = {path for path in files.readable if os.path.exists(path) and not path.is_relative_to("/proc")}
    _copy_names(files.listable, readable | {files.scratch}, root)
    # Every mount point is made before any is used, since what is mounted is read-only.
    mounted = [Path("/proc"), *sorted(path for path in readable if readable.isdisjoint(path.parents))]
    for path in (*mounted, files.scratch):
        inside(path).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            inside(path).mkdir(exist_ok=True)
        else:
            inside(path).touch()
    for link, target in files.links.items():
        if files.links.keys().isdisjoint(link.parents):
            with contextlib.suppress(FileExistsError):
                inside(link).parent.mkdir(parents=True, exist_ok=True)
                inside(link).symlink_to(target)
    for path in mounted:
        _bind(path, inside(path))
    for name in os.listdir("/proc"):  # the judge's command line may hold the seed
        if name.isdigit() and int(name) != os.getpid():
            with contextlib.suppress(OSError):  # it has ended
                _bind(inside(files.scratch), inside(Path("/proc", name)))
    _set_attributes(root, on=_READ_ONLY, flags=_AT_RECURSIVE)
    libc("mount", f"/proc/self/fd/{scratch}".encode(), os.fsencode(inside(files.scratch)), None, _MS_BIND, None)
    os.close(scratch)
    for path in files.writable:
        _make_writable(inside(path))
    os.chroot(root)


def _copy_names(folders: list[Path], skipped: set[Path], root: Path) -> None:
    """Each file becomes an empty one that cannot be read, so that opening it is refused as Landlock would refuse it."""
    pending = [folder for folder in folders if skipped.isdisjoint(folder.parents)]
    seen = set(skipped)
    for folder in pending:  # which grows, so the nearest come first
        if folder in seen or len(seen) > _MAX_NAMES:
            continue
        seen.add(folder)
        copy = root / folder.relative_to("/")
        copy.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if not entry.name.startswith(".")):
                if entry.is_symlink():
                    (copy / entry.name).symlink_to(os.readlink(entry))
                elif entry.is_dir():
                    pending.append(Path(entry))
                else:
                    seen.add(Path(entry))
                    (copy / entry.name).touch(0)
