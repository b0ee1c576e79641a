"""Decides which audits a change needs, and under whose rules."""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.gate.changes import Changes, content_or_none, in_revision
from validator.gate.job import Job, require_inside
from validator.gate.library import Library
from validator.gate.policy import FILE_NAMES, Kernel, Options, Pair, Policy, differences, read_policy
from validator.gate.revision import Revision
from validator.model.errors import UsageError
from validator.model.package import Package
from validator.sandbox import project
from validator.sandbox.access import CODE_SUFFIXES, DATA_SUFFIXES, Scope
from validator.sandbox.project import real
from validator.tasks.names import is_dotted

_COPIED_SUFFIXES = (*CODE_SUFFIXES, ".metal", ".toml", ".json", ".jsonl", ".yml", ".yaml")
_GIT_RULES = (".gitattributes", ".gitignore")
_CANNOT_LOOSEN = ("arch", "budget", "held_out", "require")  # what a new table may set


@dataclass
class Plan:
    witnesses: list[Path]  # folders; the working tree's is last
    jobs: list[Job] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    changed_files: set[Path] = field(default_factory=set)


def _find(folder: Path, names: tuple[str, ...], at: str = "") -> tuple[Path, Policy] | None:
    policies = ((folder / name, read_policy(folder / name, at and f"{name} at {at}")) for name in names)
    return next(((file, policy) for file, policy in policies if policy), None)


def plan(folder: Path, config_name: str | None, revision: Revision | None) -> Plan:
    names = (config_name,) if config_name else FILE_NAMES
    current = _find(folder, names)
    if current:
        current[1].require_matches(current[0])
    proposed = current[1] if current else None
    if revision and (change := _Change.of(folder, names, revision, proposed)):
        return change.plan()
    if proposed is None:
        wanted = config_name or "validate.toml, nor [tool.validate] in a pyproject.toml,"
        raise UsageError(f"there is no {wanted} in {folder.resolve()}; run `validate init` to write one")
    made = Plan([folder / proposed.witnesses])
    entries = proposed.entries(folder)
    package = _package(proposed, folder, made.notices)
    for pair, entry in entries.items():
        stated = proposed.stated() | entry.stated()
        if revision:  # else a change could open any folder of the machine to its own code
            stated.pop("read", None)
        made.jobs.append(_job(folder, revision, pair, stated, proposed.waivers(pair.kernel), list(entries), package))
    if revision:
        made.notices.append(f"{revision.name} has no policy, so this change's own applies, but for any `read`.")
    return made


def _package(policy: Policy, folder: Path, notices: list[str]) -> Package:
    """A policy of lone files needs none."""
    if not (
        policy.roots or policy.extension or any(table.entry or is_dotted(table.reference) for table in policy.kernel)
    ):
        return Package()
    library = Library.of(policy, folder)
    notices += library.notices
    return library.package


def _job(
    folder: Path,
    revision: Revision | None,
    pair: Pair,
    stated: dict[str, object],
    waivers: dict[str, str],
    every_pair: list[Pair],
    package: Package,
) -> Job:
    def place(name: str) -> Path:
        return Path(os.path.normpath(folder / name))

    options = Options.model_validate(stated)
    reference = place(pair.reference)
    references = dict.fromkeys(other.reference for other in every_pair if other.kernel == pair.kernel)
    others = tuple(place(other) for other in references if other != pair.reference)
    job = Job(pair.kernel, place(pair.kernel), reference, reference, options, waivers, other_references=others)
    scope = Scope(checkout=project.repository_of(folder), references=(reference, *others))
    if revision:
        versions = (*scope.references, *map(revision.earlier, scope.references))
        scope = Scope(checkout=revision.top, earlier=revision.root, references=versions)
    scope = replace(scope, package=package, call=pair.call)
    try:
        for path in (*package.roots, *(path for x in package.extensions for path in (*x.sources, *x.include))):
            if not any(Path(path).is_relative_to(real(place(name))) for name in options.read):
                require_inside(Path(path), scope)
        scope = replace(scope, folders=_folders_to_read([place(name) for name in options.read], scope, revision))
        require_inside(job.kernel, scope)
        require_inside(job.reference, scope)
    except UsageError as error:
        return replace(job, scope=Scope(call=pair.call), refusal=str(error))
    return replace(job, scope=scope)


def _folders_to_read(named: list[Path], scope: Scope, revision: Revision | None) -> tuple[Path, ...]:
    """With the copies of those that lie in the repository."""
    copies = []
    for folder in named:
        if scope.checkout and Path(os.path.abspath(folder)).is_relative_to(scope.checkout):
            require_inside(folder, scope)  # a change could have put a link in its place
            if revision:
                copies.append(revision.earlier(folder))
    if revision and copies:
        revision.copy(lambda path: any(map(path.is_relative_to, copies)))
    return (*Scope.of(named).folders, *copies)


def _with_further_parts(latest: Policy, proposed: Policy | None, folder: Path) -> Policy:
    """A change may add roots, extensions and kernels. It cannot have another module imported in place of its own."""
    if proposed is None:
        return latest
    named = {extension.name for extension in latest.extension}
    usual = [name for name in (".", "src") if proposed.roots and (folder / name).is_dir()]
    further = {
        "roots": list(dict.fromkeys([*(latest.roots or usual), *proposed.roots])),
        "extension": [*latest.extension, *(x for x in proposed.extension if x.name not in named)],
        "kernel": [*latest.kernel, *proposed.kernel],
    }
    return latest.model_copy(update=further)


class _Change:
    """Files are compared with the merge base. The rules are those of the named revision, which may be newer."""

    def __init__(
        self, folder: Path, revision: Revision, began_with: Policy, latest: Policy, proposed: Policy | None
    ) -> None:
        self.folder = folder
        self.revision = revision
        self.began_with = began_with
        self.latest = latest
        self.proposed = proposed
        self.made = Plan([revision.folder / latest.witnesses, folder / latest.witnesses], notices=revision.notices)
        self._wanted = proposed.entries(folder) if proposed else {}
        self._package = _package(_with_further_parts(latest, proposed, folder), folder, self.made.notices)
        self._copy_data()
        inherited = began_with.entries(revision.folder)
        self._before = self._at_merge_base(inherited)
        for pair in inherited.keys() - self._before.keys():  # the named revision has replaced it, not this change
            self._wanted.pop(pair, None)
        # A change takes a kernel off the list only by removing it.
        self._governed = {pair: table for pair, table in self._before.items() if (folder / pair.kernel).exists()}
        known = {pair.kernel for pair in self._before}
        self._governed |= {pair: table for pair, table in latest.entries(folder).items() if pair.kernel not in known}

    def _at_merge_base(self, inherited: dict[Pair, Kernel]) -> dict[Pair, Kernel]:
        """The latest tables. A kernel whose references there are newer than the merge base keeps its old tables."""
        base = self.revision.folder
        pairs = {pair: table for pair, table in self.latest.entries(base).items() if (base / pair.reference).exists()}
        covered = {pair.kernel for pair in pairs}
        return pairs | {pair: table for pair, table in inherited.items() if pair.kernel not in covered}

    @classmethod
    def of(cls, folder: Path, names: tuple[str, ...], revision: Revision, proposed: Policy | None) -> _Change | None:
        """None if the revision has no policy."""
        revision.copy(lambda path: path.suffix.lower() in _COPIED_SUFFIXES or path.name in (*names, *_GIT_RULES))
        revision.copy_links()
        for name in names:
            revision.copy_from_tip(name)
        found = [_find(place, names, revision.name) for place in (revision.folder, revision.tip_folder)]
        policies = [policy for _, policy in filter(None, found)]
        if not policies:
            return None
        change = cls(folder, revision, policies[0], policies[-1], proposed)
        began_earlier = found[0] is None and proposed is None  # than the policy, so it removed nothing
        if not began_earlier and (changed := "; ".join(differences(policies[0], proposed))):
            change.made.notices.append(f"The policy changed ({changed}). This run applies that of {revision.name}.")
        return change

    def plan(self) -> Plan:
        revision, made = self.revision, self.made
        known = {pair.kernel for pair in self._before}
        made.notices += [f"{name} was removed." for name in sorted(known) if not (self.folder / name).exists()]
        names = sorted({pair.kernel for pair in (*self._governed, *self._wanted)})
        made.changed_files = revision.changed_files() - {real(self.folder / name) for name in FILE_NAMES}
        changes = Changes(revision, made.changed_files, {self.folder / name for name in names})
        for name in names:
            jobs_before = len(made.jobs)
            for old, new in self._old_and_new(name):
                if old in self._before:
                    self._known(old, new, changes)
                else:
                    self._new(old, new, kernel_is_known=name in known)
            if len(made.jobs) == jobs_before:
                made.unchanged.append(name)
            else:
                self._newer_references(name)
        return made

    def _newer_references(self, name: str) -> None:
        """Those that the named revision has given a kernel since the change began, and that are not here to be run."""
        at, base = self.revision.name, self.revision.folder
        pairs = {pair: table for pair, table in self.latest.entries(base).items() if pair.kernel == name}
        absent = [pair for pair in pairs if not any((top / pair.reference).exists() for top in (base, self.folder))]
        for pair in absent:
            lack = f"{at} holds {name} to {pair.reference}, which this branch lacks; merge {at} into it"
            if len(absent) == len(pairs):  # it has moved, most likely, and the one from before was run
                self.made.notices.append(f"{lack}.")
            else:
                self.made.jobs.append(replace(self._job(pair, pairs[pair]), refusal=lack))

    def _copy_data(self) -> None:
        """What a reference may load."""
        base = self.revision.folder
        pairs = [*self.began_with.entries(base), *self.latest.entries(base), *self._wanted]
        folders = {Path(os.path.normpath(base / pair.reference)).parent for pair in pairs}
        self.revision.copy(
            lambda path: path.parent in folders or (path.suffix in DATA_SUFFIXES and bool(folders & {*path.parents}))
        )
        self.revision.copy_generated((*CODE_SUFFIXES, *DATA_SUFFIXES))

    def _old_and_new(self, name: str) -> list[tuple[Pair, Pair]]:
        """Each reference that the rules give a kernel, with the one that the change puts in its place."""
        governed = [pair for pair in self._governed if pair.kernel == name]
        wanted = [pair for pair in self._wanted if pair.kernel == name]
        dropped = [pair for pair in governed if pair not in wanted]
        added = [pair for pair in wanted if pair not in governed]
        kept = [(pair, pair) for pair in governed if pair in wanted]
        return kept + [(old or new, new or old) for old, new in itertools.zip_longest(dropped, added)]

    def _job(self, pair: Pair, table: Kernel | None) -> Job:
        """Without a `table` of the revision's, only those keys of the change's own count that loosen nothing."""
        stated = self.latest.stated()
        if table:
            stated |= table.stated()
        else:
            stated |= {key: value for key, value in self._wanted[pair].stated().items() if key in _CANNOT_LOOSEN}
            for key in ("held_out", "require"):
                stated[key] = [*getattr(self.latest, key), *getattr(self._wanted[pair], key)]
        every_pair = list(self._governed | self._wanted)
        job = _job(
            self.folder, self.revision, pair, stated, self.latest.waivers(pair.kernel), every_pair, self._package
        )
        return replace(job, any_target=table is None and "arch" in self._wanted[pair].stated())

    def _new(self, old: Pair, new: Pair, *, kernel_is_known: bool) -> None:
        at = self.revision.name
        table = self._governed.get(old)
        pairs = [old, new] if old != new and (self.revision.folder / old.reference).exists() else [new]
        for job in (self._job(pair, table) for pair in pairs):
            earlier = self.revision.earlier(job.reference)
            if kernel_is_known:
                self.made.notices.append(f"{job.name} has a further reference, {job.reference}.")
                remark = f"This audit is against its further reference, {job.reference}."
            elif earlier.exists():
                remark = f"It is new since {at}, and is held to the reference there."
            else:
                remark = f"It is new since {at}, and so is its reference, {job.reference}. Review that too."
            self.made.jobs.append(
                replace(job, reference=earlier if earlier.exists() else job.reference, remarks=(remark,))
            )

    def _known(self, old: Pair, new: Pair, changes: Changes) -> None:
        at = self.revision.name
        job = self._job(old, self._governed[old])
        now = self._job(new, self._governed[old])
        if job.refusal or now.refusal:
            self.made.jobs.append(job if job.refusal else now)
            return
        earlier = in_revision(job, self.revision)
        kernel, reference = changes.effects(now, earlier)
        if kernel:
            has_baseline = content_or_none(earlier.kernel, earlier.reference, job.scope) is not None
            remarks = (f"It may have changed: {kernel.doubt}.",) if kernel.doubt else ()
            baseline = earlier.kernel if has_baseline else None
            self.made.jobs.append(replace(job, reference=earlier.reference, baseline=baseline, remarks=remarks))
        if reference:
            changed = f"may have changed: {reference.doubt}" if reference.doubt else "changed"
            self.made.notices.append(
                f"The reference of {job.name} {changed}. A changed kernel must also pass that of {at}."
            )
            remark = f"This audit is against its changed reference, {now.reference}."
            self.made.jobs.append(replace(now, remarks=(remark,)))
        elif not now.reference.exists():
            self.made.notices.append(f"The reference of {job.name}, {now.reference}, was removed.")
