"""Decides which audits a change needs, and under whose rules."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelrun.errors import UsageError
from kernelrun.sandbox.view import SOURCE_SUFFIXES
from validator.content import Content, content_of
from validator.gate.policy import FILE_NAMES, Kernel, Options, Policy, read_policy
from validator.gate.revision import Revision

_COPIED_SUFFIXES = (*SOURCE_SUFFIXES, ".metal", ".toml", ".json", ".jsonl", ".yml", ".yaml")
_CANNOT_LOOSEN = ("arch", "budget", "held_out", "require")  # what a new kernel's own table may set


@dataclass(frozen=True)
class Job:
    name: str  # the kernel's path, as the policy spells it
    kernel: Path
    reference: Path
    shown_reference: Path  # its place in the working tree
    options: Options
    waivers: dict[str, str]
    baseline: Path | None = None
    remarks: tuple[str, ...] = ()


@dataclass
class Plan:
    witnesses: list[Path]  # folders; the working tree's is last
    jobs: list[Job] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def _find(folder: Path, names: tuple[str, ...], at: str = "") -> tuple[Path, Policy] | None:
    policies = ((folder / name, read_policy(folder / name, at and f"{name} at {at}")) for name in names)
    return next(((file, policy) for file, policy in policies if policy), None)


def _job(folder: Path, policy: Policy, name: str, entry: Kernel, own: dict[str, object]) -> Job:
    reference = Path(os.path.normpath(folder / entry.reference_of(name)))
    options = Options.model_validate(policy.stated() | own)
    return Job(name, Path(os.path.normpath(folder / name)), reference, reference, options, policy.waivers(name))


def plan(folder: Path, config_name: str | None, revision: Revision | None) -> Plan:
    names = (config_name,) if config_name else FILE_NAMES
    current, earlier = _find(folder, names), None
    if revision:
        revision.copy(
            lambda path: path.suffix.lower() in _COPIED_SUFFIXES or path.name in names or path.name == ".gitattributes"
        )
        earlier = _find(revision.folder, names, revision.name)
    if current:
        current[1].require_matches(current[0])
    if revision and earlier:
        return _Change(folder, revision, earlier[1], current[1] if current else None).plan()
    if current is None:
        wanted = config_name or "validate.toml, nor [tool.validate] in a pyproject.toml,"
        raise UsageError(f"there is no {wanted} in {folder.resolve()}; run `validate init` to write one")
    policy = current[1]
    jobs = [_job(folder, policy, name, entry, entry.stated()) for name, entry in policy.entries(folder).items()]
    notices = [f"{revision.name} has no policy, so this change's own applies to every kernel."] if revision else []
    return Plan([folder / policy.witnesses], jobs, notices=notices)


class _Change:
    def __init__(self, folder: Path, revision: Revision, policy: Policy, proposed: Policy | None) -> None:
        self.folder, self.revision, self.policy, self.proposed = folder, revision, policy, proposed
        self.made = Plan([revision.folder / policy.witnesses, folder / policy.witnesses])

    def plan(self) -> Plan:
        revision, policy, made = self.revision, self.policy, self.made
        before, governed = policy.entries(revision.folder), policy.entries(self.folder)
        proposed = self.proposed.entries(self.folder) if self.proposed else {}
        homes = {(revision.folder / entry.reference_of(name)).parent for name, entry in before.items()}
        revision.copy(lambda path: path.parent in homes)  # the data that a reference may load
        if changes := list(_differences(policy, self.proposed)):
            made.notices.append(f"The policy changed ({'; '.join(changes)}). This run applies that of {revision.name}.")
        made.notices += [
            f"{name} was removed." for name in before if name not in governed and not (self.folder / name).exists()
        ]
        for name, entry in sorted((proposed | governed).items()):
            if name in before and name in governed:
                self._known(name, entry, proposed.get(name, entry))
            else:
                self._new(name, governed.get(name), proposed.get(name, entry))
        return made

    def _earlier(self, path: Path) -> Path:
        return Path(os.path.normpath(self.revision.folder / os.path.relpath(path, self.folder)))

    def _new(self, name: str, governing: Kernel | None, proposed: Kernel) -> None:
        own = governing.stated() if governing else {k: v for k, v in proposed.stated().items() if k in _CANNOT_LOOSEN}
        for key in ("held_out", "require") if not governing else ():
            own[key] = [*getattr(self.policy, key), *own.get(key, [])]
        job = _job(self.folder, self.policy, name, proposed, own)
        remark = f"It is new since {self.revision.name}"
        if (earlier := self._earlier(job.reference)).exists():
            job = replace(job, reference=earlier, remarks=(f"{remark}, and is held to the reference there.",))
        else:
            job = replace(job, remarks=(f"{remark}, and so is its reference, {job.reference}. Review that too.",))
        self.made.jobs.append(job)

    def _known(self, name: str, entry: Kernel, proposed: Kernel) -> None:
        job, at = _job(self.folder, self.policy, name, entry, entry.stated()), self.revision.name
        now = _job(self.folder, self.policy, name, proposed, entry.stated())
        kernel, reference = self._earlier(job.kernel), self._earlier(job.reference)
        old, new = _content(kernel, reference), _content(now.kernel, now.reference)
        kernel_changed = not old or not new or old.candidate != new.candidate
        if kernel_changed:
            self.made.jobs.append(replace(job, reference=reference, baseline=kernel if old else None))
        if new and (not old or old.task != new.task):
            self.made.notices.append(f"The reference of {name} changed. A changed kernel must also pass that of {at}.")
            self.made.jobs.append(
                replace(now, remarks=(f"This audit is against its changed reference, {now.reference}.",))
            )
        elif not kernel_changed:
            self.made.unchanged.append(name)
        elif not now.reference.exists():
            self.made.notices.append(f"The reference of {name}, {now.reference}, was removed.")


def _content(kernel: Path, reference: Path) -> Content | None:
    try:
        return content_of(kernel, reference)
    except UsageError:  # its audit will say why
        return None


def _differences(policy: Policy, proposed: Policy | None) -> Iterator[str]:
    if proposed is None:
        yield "it was removed"
        return
    old, new = _settings(policy), _settings(proposed)
    for key in dict.fromkeys([*old, *new]):
        if old.get(key) != new.get(key):
            yield f"{key}: {old.get(key, 'unset')} to {new.get(key, 'unset')}"


def _settings(policy: Policy) -> dict[str, object]:
    found: dict[str, object] = policy.model_dump(exclude={"kernel", "waiver"}, exclude_defaults=True)
    for entry in policy.kernel:
        found |= {
            f"{key} of {entry.path}": v for key, v in entry.model_dump(exclude_unset=True, exclude={"path"}).items()
        }
    return found | {f"waiver {waiver.id} of {waiver.path}": repr(waiver.reason) for waiver in policy.waiver}
