"""How a project's packages are imported and built: as its policy says, or else as its layout and `setup.py` show."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from validator.gate.policy import FILE_NAMES, Policy, read_policy
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.package import Extension, Package
from validator.sandbox.access import Access, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.project import project_of, real
from validator.sandbox.wire import Message
from validator.tasks.dependencies import python_text

_SECONDS_FOR_SETUP = 60


class SetupAnswer(BaseModel):
    """As `setup_script.survey` gives it."""

    extensions: list[Extension]
    requires: list[str]
    extras: dict[str, list[str]]


@dataclass
class Library:
    policy: Policy
    package: Package  # with absolute paths
    notices: list[str] = field(default_factory=list)

    @classmethod
    def at(cls, folder: Path, config: Path | None) -> Library:
        """By the policy in a folder, or else at the top of its project. It needs none."""
        top = project_of(folder)
        if config and not config.is_file():
            raise UsageError(f"--config {config} is not a file")
        files = [config] if config else [place / name for place in (folder, top) for name in FILE_NAMES]
        policies = ((file.parent, read_policy(file)) for file in files)
        home, policy = next(((place, policy) for place, policy in policies if policy), (top, Policy()))
        return cls.of(policy, home)

    @classmethod
    def of(cls, policy: Policy, folder: Path) -> Library:
        library = cls(policy, Package(roots=list(map(str, policy.roots_in(folder)))))
        for name in policy.roots:
            if not (folder / name).is_dir():
                raise UsageError(f"the policy's root {name!r} is no folder; correct it, or leave it out")
        extensions = policy.extension
        if not extensions and "CUDAExtension" in python_text(folder / "setup.py"):
            try:
                extensions = ask_setup(folder).extensions
            except Limitation as gap:
                library.notices.append(f"{gap}. Give each extension an [[extension]] table in validate.toml.")
        for extension in extensions:
            placed = extension.with_paths(lambda path: os.path.normpath(real(folder) / path))
            if missing := [source for source in placed.with_files().sources if not os.path.isfile(source)]:
                source = os.path.relpath(missing[0], folder)
                problem = f"the source {source!r} of the extension {extension.name} is no file"
                if policy.extension:
                    raise UsageError(f"{problem}; correct it in the policy")
                library.notices.append(f"In setup.py, {problem}, so that is not built.")
            else:
                library.package.extensions.append(placed)
        return library


def ask_setup(folder: Path) -> SetupAnswer:
    """Runs `setup.py` in the sandbox. Raises `Limitation` if it fails there."""
    script = real(folder) / "setup.py"
    request = Message({"function": "validator.frontends.cuda.setup_script.survey", "argument": str(script)})
    try:
        with Job("analysis", Budget(_SECONDS_FOR_SETUP), access=Access(script, folder, Scope.of([folder]))) as job:
            reply = job.ask(request).body
        if "error" in reply:
            raise Limitation(str(reply["error"]))
        return SetupAnswer.model_validate(reply)
    except (Limitation, OutOfTime, ValidationError) as error:
        raise Limitation(f"setup.py could not be asked for its extensions ({error!s:.300})") from None
