"""Keeps the simulator's machine code for a candidate from one audit to the next.

Each candidate has its own entry, so that a replay which one of them has subverted cannot reach another's audit.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Container
from pathlib import Path

import numpy as np

from validator.ptxsim.cache import cache_folder, load, store
from validator.ptxsim.errors import NativeBuildError
from validator.ptxsim.jit.engine import fingerprint
from validator.ptxsim.memory import Bytes

_MOST_BYTES = 16 << 20  # all of it goes to each of the device's processes


class StoredCode:
    def __init__(self, candidate_digest: str) -> None:
        key = hashlib.sha256(f"{fingerprint()} {candidate_digest}".encode()).hexdigest()[:32]
        self.path = cache_folder("builds") / f"{key}.code"
        self.code = _read(self.path)  # by each variant's digest
        self._stored = len(self.code)

    def add(self, code: dict[str, Bytes]) -> None:
        self.code.update(code)

    def without(self, held: Container[str]) -> dict[str, Bytes]:
        return {digest: code for digest, code in self.code.copy().items() if digest not in held}

    def save(self) -> None:
        """A cache that cannot be written costs only time."""
        if len(self.code) == self._stored or sum(code.size for code in self.code.values()) > _MOST_BYTES:
            return
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for digest, code in self.code.items():
                archive.writestr(digest, code.tobytes())
        with contextlib.suppress(NativeBuildError):
            store(self.path, packed.getvalue())
        self._stored = len(self.code)


def _read(path: Path) -> dict[str, Bytes]:
    packed = load(path)
    if packed is None:
        return {}
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {digest: np.frombuffer(archive.read(digest), np.uint8) for digest in archive.namelist()}
