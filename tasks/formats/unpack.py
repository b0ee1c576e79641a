"""Puts sources that came inside another file on disk, where a compiler and an import can find them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from validator.model.errors import UsageError
from validator.ptxsim.cache import cache_folder, exclusive, mark_used
from validator.sandbox.build_request import MAX_FILES
from validator.sandbox.source import SourceFile


def unpacked(packed: SourceFile, texts: Mapping[str, str]) -> Path:
    if len(texts) > MAX_FILES:
        raise UsageError(f"{packed.path} holds more than the limit of {MAX_FILES} sources")
    folder = cache_folder("unpacked") / packed.sha256[:24]
    with exclusive(folder):
        for name, text in texts.items():
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise UsageError(f"{packed.path} has a source at {name!r}; its paths must stay inside the solution")
            try:
                if not (file := folder / name).is_file() or file.read_bytes() != text.encode(errors="replace"):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(text.encode(errors="replace"))
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot unpack {name!r} of {packed.path}: {error}") from None
        mark_used(folder)
    return folder
