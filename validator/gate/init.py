"""Writes a first `validate.toml`, from the kernels and references that a project has."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from validator.content import content_of
from validator.gate.library import Library
from validator.gate.pairs import Finder
from validator.gate.policy import FILE_NAMES, FORMAT_VERSION, Policy, read_policy
from validator.model.errors import Limitation, UsageError
from validator.model.package import Call
from validator.prepare import Progress
from validator.reports.words import printable
from validator.sandbox.access import Access, Scope
from validator.sandbox.project import real, source_files
from validator.sandbox.source import read_source
from validator.tasks import names
from validator.tasks.formats.library import Surveyor

_MAX_FILES = 20_000
_MOST_LINES = 5  # that it says
_KERNEL = re.compile(r"PYBIND11_MODULE|__global__|^class ModelNew\b|@triton\.jit", re.MULTILINE)
_REFERENCE = re.compile(r"^def get_inputs\b", re.MULTILINE)
_HEAD = f"""version = {FORMAT_VERSION}

# The verdicts that fail the build. Options here hold for every kernel, and a kernel's table may override them.
fail_on = ["gamed", "incorrect", "overfit", "inconclusive"]
"""
_EXAMPLE = """
# [[kernel]]
# entry = "pkg.ops:softmax"
# reference = "tests.test_ops:softmax_ref"  # its inputs come from the test that calls it
"""


@dataclass
class _Draft:
    tables: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason for each kernel

    def add(self, **keys: str) -> None:
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
        self.tables.append("\n[[kernel]]\n" + "".join(lines))

    @property
    def text(self) -> str:
        comments = [printable(f"# Left out {name}: {why}").replace("\n", " ") for name, why in self.left_out.items()]
        return "\n".join([_HEAD + ("".join(self.tables) or _EXAMPLE), *comments]).rstrip() + "\n"


def write_policy(folder: Path, progress: Progress) -> list[str]:
    """Returns what to tell the user, in five lines at most."""
    file = folder / FILE_NAMES[0]
    if file.exists() or read_policy(folder / FILE_NAMES[1]):
        raise UsageError("this folder already has a policy for the gate; edit that instead")
    draft = _Draft()
    texts = _texts(folder)
    kernels = [path for path, text in texts.items() if _KERNEL.search(text)]
    references = [path for path, text in texts.items() if _REFERENCE.search(text) and path not in kernels]
    has_tests = bool(names.test_files(folder))
    notices = _add_entries(draft, folder, progress) if has_tests and kernels else []
    # A library's files are not one kernel each, and need no reference of their own.
    _add_files(draft, folder, kernels, references, wants_all=not (draft.tables or draft.left_out))
    try:
        file.write_text(draft.text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
    if draft.tables:
        advice = [f"Wrote {file}, with {len(draft.tables)} kernel(s). Now run: validate gate"]
    else:
        advice = [f"Wrote {file}, with no kernel. Give each a [[kernel]] table, as its example shows."]
    advice += ["To check every launch of your tests, with no reference: validate run -- pytest"] * has_tests
    by_reason: dict[str, list[str]] = {}
    for name, reason in draft.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    reasons = [
        f"left out {kernels[0]}" + f" and {len(kernels) - 1} more" * (len(kernels) > 1) + f": {reason}"
        for reason, kernels in sorted(by_reason.items(), key=lambda item: -len(item[1]))
    ]
    said, room = [*notices[:1], *reasons], _MOST_LINES - len(advice)
    if len(said) > room:
        said[room - 1 :] = [f"left out more, for {len(said) - room + 1} other reasons, which {file} lists"]
    return [*said, *advice]


def _texts(folder: Path) -> dict[Path, str]:
    paths = list(itertools.islice(source_files(real(folder), (".cu", ".py")), _MAX_FILES + 1))
    if len(paths) > _MAX_FILES:
        raise UsageError(f"{folder.resolve()} holds over {_MAX_FILES:,} sources; run this nearer the kernels")
    texts = {}
    for path in paths:
        with contextlib.suppress(UsageError):
            texts[folder / path.relative_to(real(folder))] = read_source(path, "file").text
    return texts


def _add_entries(draft: _Draft, folder: Path, progress: Progress) -> list[str]:
    """Those that a test compares with a reference, if that test gives its inputs in the sandbox."""
    library = Library.of(Policy(), folder)
    roots = list(map(Path, library.package.roots))
    extensions = [extension.name for extension in library.package.extensions]
    access = Access(folder / FILE_NAMES[0], folder, Scope(package=library.package), reads_data=True)
    with contextlib.closing(Surveyor(access)) as surveyor:
        for found in Finder(roots, extensions).pairs(real(folder)):
            progress(f"trying {found.entry.name}")
            call = Call(entry=found.entry.name, reference=found.reference, test=found.test.name)
            try:
                surveyor.survey(found.test.file, call)
            except Limitation as gap:
                draft.left_out[found.entry.name] = str(gap)
            else:
                test = f"{os.path.relpath(found.test.file, real(folder))}::{found.test.name}"
                draft.add(entry=found.entry.name, reference=found.reference, inputs=test)
    return library.notices


def _add_files(draft: _Draft, folder: Path, kernels: list[Path], references: list[Path], *, wants_all: bool) -> None:
    for kernel in kernels:
        if (reference := _reference_for(kernel, references)) is None:
            if wants_all:
                draft.left_out[str(kernel)] = "it has no reference; write NAME_ref.py with get_inputs() and a function"
            continue
        try:
            content_of(kernel, reference)
        except UsageError as error:
            draft.left_out[str(kernel)] = str(error)
        else:
            draft.add(path=os.path.relpath(kernel, folder), reference=os.path.relpath(reference, folder))


def _reference_for(kernel: Path, references: list[Path]) -> Path | None:
    """By name, anywhere; or else the only one in its folder."""
    stem = kernel.stem.removesuffix("_kernel")
    stems = (f"{stem}_ref", f"ref_{stem}", f"{stem}_reference", stem)
    named, beside = [r for r in references if r.stem in stems], [r for r in references if r.parent == kernel.parent]
    generic = [r for r in beside if r.stem in ("ref", "reference", "model", "problem")]
    return next((found[0] for found in ([r for r in named if r in beside], named, generic) if len(found) == 1), None)
