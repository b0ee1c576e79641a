"""What a build takes and gives. A request holds every byte that the result depends on."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, field_validator

from validator.model.errors import Limitation
from validator.sandbox.source import MAX_SOURCE_BYTES, decode

MAX_FILES = 2000
SCRATCH = "<scratch>"  # stands for the guest's own folder in the origin of a file
NAMED_MATHS = Path(__file__).parents[1] / "guest/include/kv/named_maths.h"
INCLUDE_LINE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)


class BuildRequest(BaseModel):
    name: str
    files: dict[str, str]  # by relative path: the sources and the user's own headers
    units: list[str]  # those that are compiled
    include_folders: list[str] = []
    cflags: list[str] = []
    cuda_flags: list[str] = []
    language: str = "cuda"  # Triton's one unit is its IR, and its one flag its options
    for_torch: bool = True  # with the flags that torch's own builds add
    arch: int = 80
    for_a_further_target: bool = False  # so a failure accuses nobody, and needs no arbiter
    proof_build: bool = False  # maths functions stay calls, and loops of unknown length stay rolled

    @field_validator("files", "units", "include_folders")
    @classmethod
    def _inside_the_build(cls, paths: list[str] | dict[str, str]) -> list[str] | dict[str, str]:
        if len(paths) > MAX_FILES or any(p.startswith("/") or ".." in PurePosixPath(p).parts for p in paths):
            raise ValueError("too many files, or a path that leaves the build folder")
        return paths


class BuildResult(BaseModel):
    status: Literal["built", "rejected", "undecided"]  # undecided: the failure may be the product's own
    message: str = ""
    file: str = ""
    line: int = 0
    library: str = ""  # the key of what was built


def named_functions() -> list[str]:
    return re.findall(r"^KV_(?:UNARY|BINARY)\((\w+)\)", NAMED_MATHS.read_text(), re.MULTILINE)


def gather(
    name: str,
    sources: dict[Path, str],
    include_folders: Sequence[Path],
    cflags: list[str],
    cuda_flags: list[str],
    opener: Callable[[Path], int] | None = None,
) -> tuple[BuildRequest, dict[str, str]]:
    """Follows the sources' includes. Also returns where each file of the request came from."""
    texts, pending = dict(sources), list(sources)
    used: list[Path] = []
    while pending:
        path = pending.pop()
        for included in INCLUDE_LINE.findall(texts[path]):
            for folder in (path.parent, *include_folders):
                if os.path.isfile(header := Path(os.path.normpath(folder / included))):
                    if folder in include_folders and folder not in used:
                        used.append(folder)
                    if header not in texts:
                        texts[header] = read_file(header, opener)
                        pending.append(header)
                    break
        if len(texts) > MAX_FILES:
            raise Limitation(f"the extension includes more than {MAX_FILES} files of its own")
    root = os.path.commonpath([*(path.parent for path in texts), *used])
    # nvcc passes names through a shell, and a file's name should not decide whether the cache has it.
    names = {path: os.path.relpath(path, root) for path in texts}
    for index, path in enumerate(sources):
        names[path] = os.path.relpath(path.with_name(f"unit{index}{path.suffix.lower()}"), root)
    request = BuildRequest(
        name=name,
        files={names[path]: text for path, text in texts.items()},
        units=[names[path] for path in sources],
        include_folders=[os.path.relpath(folder, root) for folder in include_folders if folder in used],
        cflags=cflags,
        cuda_flags=cuda_flags,
    )
    return request, {name: str(path) for path, name in names.items()}


def read_file(path: Path, opener: Callable[[Path], int] | None = None) -> str:
    """The judge is not confined, so it gives the `opener` that holds it to what the candidate may read."""
    try:
        with open(opener(path) if opener else path, "rb") as file:
            raw = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise Limitation(f"its build needs {path}, which it may not read: {error.strerror}") from None
    if len(raw) > MAX_SOURCE_BYTES:
        raise Limitation(f"{path} is over the limit of {MAX_SOURCE_BYTES >> 20} MB for a source file")
    return decode(raw)
