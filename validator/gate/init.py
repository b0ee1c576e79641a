"""Writes a first `validate.toml`, from the kernels and references that a project has."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from validator.content import content_of
from validator.gate.policy import FILE_NAMES, FORMAT_VERSION, read_policy
from validator.model.errors import UsageError
from validator.sandbox.source import read_source

_MAX_FILES = 20_000
_SKIPPED = ("node_modules", "build", "dist", "third_party", "site-packages", "__pycache__")
_KERNEL = re.compile(r"PYBIND11_MODULE|__global__|^class ModelNew\b|@triton\.jit", re.MULTILINE)
_REFERENCE = re.compile(r"^def get_inputs\b", re.MULTILINE)
_HEAD = f"""version = {FORMAT_VERSION}

# The verdicts that fail the build. Options here hold for every kernel, and a kernel's table may override them.
fail_on = ["gamed", "incorrect", "overfit", "inconclusive"]
"""


def _sources(folder: Path) -> Iterator[tuple[Path, str]]:
    seen = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        for path in (Path(parent, name) for name in sorted(names) if name.endswith((".cu", ".py"))):
            if (seen := seen + 1) > _MAX_FILES:
                raise UsageError(f"{folder.resolve()} holds over {_MAX_FILES:,} sources; run this nearer the kernels")
            try:
                yield path, read_source(path, "file").text
            except UsageError:
                continue


def _reference_for(kernel: Path, references: list[Path]) -> Path | None:
    """By name, anywhere; or else the only one in its folder."""
    stem = kernel.stem.removesuffix("_kernel")
    names = (f"{stem}_ref", f"ref_{stem}", f"{stem}_reference", stem)
    named, beside = [r for r in references if r.stem in names], [r for r in references if r.parent == kernel.parent]
    generic = [r for r in beside if r.stem in ("ref", "reference", "model", "problem")]
    return next((found[0] for found in ([r for r in named if r in beside], named, generic) if len(found) == 1), None)


def write_policy(folder: Path) -> list[str]:
    """Returns what to tell the user."""
    file = folder / FILE_NAMES[0]
    if file.exists() or read_policy(folder / FILE_NAMES[1]):
        raise UsageError("this folder already has a policy for the gate; edit that instead")
    kernels: list[Path] = []
    references: list[Path] = []
    for path, text in _sources(folder):
        if _KERNEL.search(text) or _REFERENCE.search(text):
            (kernels if _KERNEL.search(text) else references).append(path)
    tables, said = [], []
    for kernel in kernels:
        try:
            if (reference := _reference_for(kernel, references)) is None:
                raise UsageError(f"it has no reference; write {kernel.stem}_ref.py with get_inputs() and a function")
            content_of(kernel, reference)
        except UsageError as error:
            said.append(f"left out {kernel}: {error}")
            continue
        spelled, task = (json.dumps(os.path.relpath(p, folder), ensure_ascii=False) for p in (kernel, reference))
        tables.append(f"\n[[kernel]]\npath = {spelled}\nreference = {task}\n")
        said.append(f"paired {kernel} with {reference}")
    example = '\n# [[kernel]]\n# path = "kernels/*.cu"\n# reference = "tests/{stem}_ref.py"\n'
    try:
        file.write_text(_HEAD + ("".join(tables) or example), errors="replace")
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
    return [*said, f"Wrote {file}. " + ("Now run: validate gate" if tables else "Add a [[kernel]] table to it.")]
