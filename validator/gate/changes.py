"""Whether a change reaches a kernel or its reference. What cannot be ruled out counts as a change."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from validator.content import Content, content_of
from validator.gate.job import Job
from validator.gate.revision import Revision
from validator.model.errors import UsageError
from validator.opened import Opened, opened_by
from validator.ptxsim.gpus import DEFAULT_ARCH
from validator.sandbox.access import CODE_SUFFIXES, DATA_SUFFIXES, Scope
from validator.sandbox.lookups import lookups_in
from validator.sandbox.project import real
from validator.tasks.dependencies import digest, named_by, python_text
from validator.tasks.names import definition_of

_IMPORTED_PACKAGE = re.compile(r"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)
_BY_TOOLS = re.compile(r"(^|/)(\.|__pycache__/)|\.egg-info/")  # nothing in them is open to a kernel


@dataclass(frozen=True)
class Effect:
    """On one kernel, or on one reference."""

    certain: bool = False
    doubt: str = ""  # why it may have changed, though nothing that it was seen to open has

    def __bool__(self) -> bool:
        return self.certain or bool(self.doubt)


def content_or_none(kernel: Path, reference: Path, scope: Scope) -> Content | None:
    try:
        return content_of(kernel, reference, scope)
    except UsageError:  # its audit will say why
        return None


class Changes:
    def __init__(self, revision: Revision, files: set[Path], kernels: set[Path]) -> None:
        self._revision = revision
        self._kernels = set(map(real, kernels))
        # The sandbox records the file that a link leads to, so a changed link counts as a change to that.
        links = [link for file in files for link in (file, revision.earlier(file)) if link.is_symlink()]
        self._files = files | {self._in_working_tree(real(link)) for link in links}
        self._removed = {file for file in files if not os.path.exists(file) or revision.earlier(file).is_symlink()}
        self._added = {file for file in files if not revision.had(file)}

    def effects(self, job: Job, earlier: Job) -> tuple[Effect, Effect]:
        """On the kernel, and on the reference. `earlier` is the same job in the revision's copy."""
        old = content_or_none(earlier.kernel, earlier.reference, earlier.scope)
        new = content_or_none(job.kernel, job.reference, job.scope)
        if old is None or new is None:
            edited = job.reference.exists() and digest(job.reference) != digest(earlier.reference)
            return Effect(certain=True), Effect(certain=new is not None or edited)
        # What the texts name settles most cases, and needs nothing to run.
        kernel = Effect(old.candidate != new.candidate)
        reference = Effect(old.task != new.task)
        if (kernel and reference) or not self._may_matter(job):
            return kernel, reference
        # A test imports the kernel that it tests, which makes that no part of its reference.
        under_test = set(map(real, new.candidate_files)) if job.scope.call.test and not reference else set()
        if reference_file := definition_of(job.scope.call.reference, list(map(Path, job.scope.package.roots))):
            under_test.discard(real(reference_file.file))
        # Only the earlier version can show that it read a file which is gone now.
        for version in (job, earlier) if self._removed else (job,):
            try:
                by_kernel, by_reference = self._open(version, skip_kernel=bool(kernel))
            except UsageError:
                return Effect(certain=True), reference or Effect(certain=not self._reference_loads(job))
            kernel = kernel or (self._effect(by_kernel) if by_kernel else Effect())
            reference = reference or self._effect(by_reference, unlikely=self._kernels, ignored=under_test)
        return kernel, reference

    def _may_matter(self, job: Job) -> bool:
        """Whether the sandbox would let anything read a file that changed."""
        kinds = (*CODE_SUFFIXES, *DATA_SUFFIXES)
        # Any file may be what an ignored one is generated from.
        ignored = (name for name in self._revision.ignored if not _BY_TOOLS.search(name))
        anything = job.scope.folders or any(name.endswith((*kinds, "/")) for name in ignored)
        return any(anything or file.suffix.lower() in kinds or file.is_dir() for file in self._files)

    def _reference_loads(self, job: Job) -> bool:
        try:
            self._open(job, skip_kernel=True)
        except UsageError:
            return False
        return True

    def _in_working_tree(self, path: Path) -> Path:
        revision = self._revision
        return revision.top / path.relative_to(revision.root) if path.is_relative_to(revision.root) else path

    @staticmethod
    def _open(job: Job, *, skip_kernel: bool) -> tuple[Opened | None, Opened]:
        options = job.options
        arch = options.arch or DEFAULT_ARCH
        return opened_by(job.kernel, job.reference, options.profile, arch, options.budget, job.scope, skip_kernel)

    def _effect(self, opened: Opened, unlikely: set[Path] | None = None, ignored: Collection[Path] = ()) -> Effect:
        """`unlikely`: changed files that count only if it is seen to open them."""
        access = opened.access
        # What those name is added, for an import or an include on a path that this one call did not take.
        files = named_by([access.entry, *sorted(access.opened)], [access.folder, *access.import_folders], access)
        counted = (real(file) for file in files if not access.refusal(file))
        if any(self._differs(file) for file in counted if self._in_working_tree(file) not in ignored):
            return Effect(certain=True)
        for file in map(self._in_working_tree, map(real, access.opened)):
            if file.is_relative_to(self._revision.top) and not self._revision.knows(file):
                return Effect(doubt=f"it opens {file.name}, which git ignores, so its earlier version is unknown")
        own_version = self._revision.earlier if access.entry.is_relative_to(self._revision.root) else Path
        readable = {
            file
            for file in self._files - {*(unlikely or ()), *ignored}
            if file.is_dir() or not access.refusal(own_version(file))
        }
        return Effect(doubt=self._doubt(opened, files, readable) if readable else "")

    def _differs(self, file: Path) -> bool:
        revision = self._revision
        file = self._in_working_tree(file)
        if not file.is_relative_to(revision.top):
            return False
        if any(place in self._files for place in (file, *file.parents)):  # a parent is a submodule, or a link's target
            return True
        copy = revision.earlier(file)
        return copy.is_file() and digest(copy) != digest(file)

    def _doubt(self, opened: Opened, files: list[Path], changed: set[Path]) -> str:
        if not opened.loaded:
            return "it does not load here, so the files that it opens are unknown"
        imported: set[str] = set()
        for file in files:
            text = python_text(file)
            imported.update(_IMPORTED_PACKAGE.findall(text))
            for lookup in lookups_in(text):
                ran = file == opened.access.entry and lookup.line in opened.lines_run
                opens_others = lookup.in_function and (lookup.has_parameters or not ran)
                if changed & (self._added | self._removed) if lookup.lists else opens_others:
                    return f"line {lookup.line} of {file.name} may look for a file that changed"
        # A package of this repository may have been installed as a copy, whose files the sandbox reads unseen.
        unseen = imported - {part for file in files for part in file.with_suffix("").parts}
        packages = {folder.name for file in changed for folder in file.parents if (folder / "__init__.py").is_file()}
        if installed := sorted(unseen & packages):
            return f"it imports an installed copy of {installed[0]}, whose source changed"
        return ""


def in_revision(job: Job, revision: Revision) -> Job:
    return replace(job, kernel=revision.earlier(job.kernel), reference=revision.earlier(job.reference))
