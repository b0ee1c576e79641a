"""One audit that the gate is to run."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from validator.gate.policy import Options
from validator.model.errors import UsageError
from validator.sandbox import project
from validator.sandbox.access import NO_SCOPE, Scope
from validator.sandbox.project import real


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
    scope: Scope = NO_SCOPE
    other_references: tuple[Path, ...] = ()  # that other tables give this kernel
    any_target: bool = False  # its `arch` is the change's own, so that switches off no other GPU
    refusal: str = ""  # why it may not be run

    @property
    def title(self) -> str:
        """Tells it from the other audits of its file, but for those against other references."""
        return f"{self.name} {self.scope.call.label}".strip()


def require_inside(path: Path, scope: Scope) -> None:
    """Refuses a link that leaves the repository, and under `--since` any path that does. A change can write both."""
    if scope.checkout is None:
        return
    spelled, target = Path(os.path.abspath(path)), real(path)
    top = scope.earlier if scope.earlier and spelled.is_relative_to(scope.earlier) else scope.checkout
    if any(target.is_relative_to(folder) and not project.is_hidden(target, folder) for folder in scope.folders):
        return
    if target.is_relative_to(top):
        through_a_link = spelled != target and spelled.is_relative_to(top)
        if not (through_a_link and project.is_hidden(target, top)):
            return
    elif scope.earlier is None and not spelled.is_relative_to(top):
        return
    shown = os.path.relpath(spelled, top)
    raise UsageError(f"{shown} leads out of the repository's files; to allow that, name its folder under `read`")
