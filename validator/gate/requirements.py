"""What a project needs installed for its kernels and tests to import, without the project itself being built."""

from __future__ import annotations

import contextlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from validator.gate.library import ask_setup
from validator.model.errors import Limitation, UsageError
from validator.sandbox.source import read_source

LISTS = ("requirements*.txt", "requirements/*.txt", "test*/requirements*.txt")
_FOR_TESTS = re.compile(r"tests?|testing")
_FOR_OTHER_WORK = re.compile(r"doc|lint|bench|rocm|xpu|npu|tpu")
# The product brings these, in builds that need no GPU.
_BROUGHT = re.compile(r"torch|triton|pytorch-triton.*|nvidia-.*|cuda-.*|kernel-validator")


def requirements_of(folder: Path) -> list[str]:
    """Only plain names with versions. An address or an option could make an installer run anything."""
    found = {"pytest": None}
    for line in _stated(folder):
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(str(line).partition(" #")[0].strip())
            if not requirement.url and not _BROUGHT.fullmatch(requirement.name.lower().replace("_", "-")):
                found[str(requirement)] = None
    return list(found)


def _stated(folder: Path) -> Iterator[object]:
    project: dict[str, Any] = {}
    with contextlib.suppress(UsageError, tomllib.TOMLDecodeError):
        project = tomllib.loads(read_source(folder / "pyproject.toml", "file").text)
    declared = project.get("project", {})
    groups = declared.get("optional-dependencies", {}) | project.get("dependency-groups", {})
    yield from declared.get("dependencies", [])
    if (folder / "setup.py").is_file() and "dependencies" not in declared:
        with contextlib.suppress(Limitation):
            answer = ask_setup(folder)
            yield from answer.requires
            groups |= answer.extras
    tests = [name for name in groups if _FOR_TESTS.fullmatch(name)] or [name for name in groups if name == "dev"]
    yield from (line for name in tests for line in groups[name])
    for file in (file for pattern in LISTS for file in sorted(folder.glob(pattern))):
        if not _FOR_OTHER_WORK.search(file.name):
            with contextlib.suppress(UsageError):
                yield from read_source(file, "file").text.splitlines()
