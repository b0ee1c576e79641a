"""A task of a Metal suite, as the judge sees it: `<package>/tasks/<name>.py`, with its `spec`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from validator.engine.metal.messages import Ran, Spec, Value
from validator.engine.metal.scale import Scale, scale_of
from validator.model.errors import UsageError
from validator.model.trial import Trial
from validator.sandbox.access import NO_SCOPE, Access, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.series import KeptJobs
from validator.sandbox.source import read_source
from validator.sandbox.wire import Message

_INSTRUCTIONS = 1_500_000_000  # for one command buffer; past that, threadgroups are sampled


def is_metal(kernel: str | os.PathLike[str]) -> bool:
    return Path(kernel).suffix.lower() == ".metal"


def package_of(reference: Path) -> Path:
    """The task imports its harness from there."""
    folders = Path(os.path.abspath(reference)).parents
    package = next((folder for folder in folders[:3] if (folder / "harness.py").is_file()), None)
    if package is None or reference.suffix != ".py" or not (package / "__init__.py").is_file():
        raise UsageError(
            f"the reference {reference} is not a Metal task. Give <package>/tasks/<name>.py in a checkout of its "
            "suite, with the package's harness.py and hardware.py"
        )
    return package


def files_of_suite(reference: Path) -> list[Path]:
    package = package_of(reference)
    return [reference, *sorted(package.rglob("*.py")), *sorted(package.parent.glob(f"seeds/{reference.stem}.metal"))]


class Suite:
    def __init__(self, reference: Path, budget: Budget, scope: Scope = NO_SCOPE) -> None:
        self.source, self.package, self.budget = read_source(reference, "reference"), package_of(reference), budget
        self._module = ".".join(Path(os.path.abspath(reference)).relative_to(self.package.parent).with_suffix("").parts)
        self.answers: dict[object, Ran] = {}
        self.access = Access(reference, self.package, scope)
        self._job = KeptJobs("metal", budget, self.access)

    def close(self) -> None:
        self._job.close()

    def ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        with self._job.use() as job:
            return job.ask(Message({"package": str(self.package), "module": self._module, **request})).body

    @cached_property
    def spec(self) -> Spec:
        reply = self.ask({})
        try:
            spec = Spec.model_validate(reply)
        except ValidationError:
            raise UsageError(f"the reference {self.source.path} does not load: {reply.get('failure')}") from None
        if not spec.measured:
            raise UsageError(f"the reference {self.source.path} has no sizes in its spec; add one")
        return spec

    @cached_property
    def scale(self) -> Scale:
        return scale_of(self.spec)

    @property
    def axes(self) -> dict[str, int]:
        return self.sizes(self.declared(next(iter(self.spec.measured))))

    def parameters(self, trial: Trial) -> dict[str, Value]:
        configurations = self.spec.measured | self.spec.held_out
        if trial.configuration not in configurations:
            raise UsageError(f"the reference {self.source.path} has no configuration {trial.configuration!r}")
        return configurations[trial.configuration] | trial.sizes

    def sizes(self, trial: Trial) -> dict[str, int]:
        return {name: x for name, x in self.parameters(trial).items() if type(x) is int and "seed" not in name}

    def declared(self, label: str) -> Trial:
        """The task seeds its own inputs."""
        trial = Trial(configuration=label, seed=0, extent="sampled", instructions=_INSTRUCTIONS)
        too_large = any(self.sizes(trial).get(axis, 0) > most for axis, most in self.scale.compared.items())
        return trial.but(extent="survey") if too_large else trial

    def shrunk(self, trial: Trial) -> Trial:
        """It runs whole, since its first threadgroups may be far dearer than the rest."""
        small = self.resized(trial, self.scale.shrunk(self.parameters(trial)))
        return small if small.extent == "survey" else small.but(extent="whole")

    def resized(self, trial: Trial, sizes: Mapping[str, int]) -> Trial:
        declared = self.parameters(trial.but(sizes={}))
        return trial.but(sizes={name: x for name, x in {**trial.sizes, **sizes}.items() if x != declared.get(name)})
