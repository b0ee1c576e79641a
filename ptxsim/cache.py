"""The cache folder: where it lies, entries that show any damage, and its limit of size."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from validator.ptxsim.errors import NativeBuildError

CACHE_VARIABLE = "KERNEL_VALIDATOR_CACHE"
MAX_BYTES = 2 << 30
_DIGEST_BYTES = 32
_RECOUNT_SECONDS = 3600  # not everything in the cache is written by `store`
# By folder: the seconds for which an entry is spared after its last use. A build is read whole and at once, so it
# may go at any moment. An audit keeps opening the others for as long as it runs.
_SPARED_SECONDS = {"builds": 0, "native": 86_400, "unpacked": 86_400, "sandboxed": 86_400}


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("kernel-validator")).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NativeBuildError(f"cannot create {folder} ({error.strerror}); set {CACHE_VARIABLE}") from None
    return folder


def _unwritable(folder: Path, error: OSError) -> NativeBuildError:
    return NativeBuildError(f"cannot write to {folder} ({error.strerror}); set {CACHE_VARIABLE}")


@contextlib.contextmanager
def exclusive(entry: Path) -> Iterator[None]:
    """Lets one process at a time fill a cache entry. The lock dies with its holder."""
    try:
        lock = open(f"{entry}.lock", "w")  # noqa: SIM115
    except OSError as error:
        raise _unwritable(entry.parent, error) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _ledger() -> Path:
    """When the cache was last measured, its size then, and each size stored since. Measuring takes a while."""
    return cache_folder("") / "sizes"


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def store(path: Path, content: bytes) -> None:
    """Writes a file with its digest at the end, where the loader of a shared library does not look."""
    partial = path.with_suffix(f".{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(content + _digest(path, content))
        partial.replace(path)
        with _ledger().open("a") as ledger:
            ledger.write(f"{len(content) + _DIGEST_BYTES}\n")
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise _unwritable(path.parent, error) from None


def load(path: Path) -> bytes | None:
    """What `store` wrote. None if the file is absent or damaged, as by a power loss or a broken CI cache."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[:-_DIGEST_BYTES]
    if stored[-_DIGEST_BYTES:] != _digest(path, content):
        return None
    mark_used(path)
    return content


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):  # a cache that is read-only still serves
        os.utime(path)


@dataclass
class _Entry:
    """The files whose names share one key."""

    paths: list[Path] = field(default_factory=list)
    bytes: int = 0
    last_used: float = 0


def _entries(folder: Path) -> list[_Entry]:
    found: dict[str, _Entry] = defaultdict(_Entry)
    for path in folder.iterdir():
        entry = found[path.name.partition(".")[0]]
        entry.paths.append(path)
        with contextlib.suppress(OSError):  # another audit has just removed it
            status = path.lstat()
            entry.last_used = max(entry.last_used, status.st_mtime)
            entry.bytes += status.st_size
            if path.is_dir():
                entry.bytes += sum(inner.lstat().st_size for inner in path.rglob("*"))
    return list(found.values())


def trim() -> None:
    """Removes the entries that were used least recently, until the cache is within its limit."""
    with contextlib.suppress(OSError, ValueError):
        counted_at, *sizes = map(int, _ledger().read_text().split())
        if sum(sizes) <= MAX_BYTES and 0 <= time.time() - counted_at < _RECOUNT_SECONDS:
            return
    removable: list[_Entry] = []
    spared_bytes = 0
    for name, seconds in _SPARED_SECONDS.items():
        for entry in _entries(cache_folder(name)):
            if entry.last_used <= time.time() - seconds:
                removable.append(entry)
            else:
                spared_bytes += entry.bytes
    # What is spared counts for half the limit at most. Else one large suite would push every build out for a day.
    counted = min(spared_bytes, MAX_BYTES // 2) + sum(entry.bytes for entry in removable)
    wanted = MAX_BYTES if counted <= MAX_BYTES else MAX_BYTES * 9 // 10  # room, so that the next audit need not count
    for entry in sorted(removable, key=lambda entry: entry.last_used):
        if counted <= wanted:
            break
        counted -= entry.bytes
        for path in entry.paths:
            with contextlib.suppress(OSError):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
    with contextlib.suppress(OSError):
        _ledger().write_text(f"{int(time.time())}\n{counted}\n")
