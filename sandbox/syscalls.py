"""Raw system calls that Python 3.11, or conda's build of any Python, has no wrapper for."""

from __future__ import annotations

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
F_ADD_SEALS, F_GET_SEALS = 1033, 1034
F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE = 2, 4, 8
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2


def libc(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def memory_file(name: str) -> int:
    """The descriptor of a new file that lives only in memory, and may be sealed."""
    return libc("memfd_create", name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
