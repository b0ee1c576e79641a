"""A task of a Metal suite, as the judge sees it: `<package>/tasks/<name>.py`, with its `spec`."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from validator.model.errors import Limitation, UsageError
from validator.model.trial import Extent, Trial
from validator.ptxsim import cache
from validator.ptxsim.errors import NativeBuildError
from validator.ptxsim.memory import Bytes
from validator.sandbox.access import NO_SCOPE, Access, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.project import real
from validator.sandbox.series import KeptJobs
from validator.sandbox.source import read_source
from validator.sandbox.wire import Message
from validator.tasks.dependencies import digest
from validator.tasks.metal.messages import Parameters, Plan, Ran, Spec, axes_of
from validator.tasks.metal.scale import Calibration, Scale
from validator.tasks.metal.search import SEED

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
        self.source = read_source(reference, "reference")
        self.package = package_of(reference)
        self.budget = budget
        self.access = Access(reference, self.package, scope)
        self.scale = Scale()  # until it is calibrated
        self._module = ".".join(Path(os.path.abspath(reference)).relative_to(self.package.parent).with_suffix("").parts)
        self._answers: dict[object, Ran] = {}
        self._jobs = KeptJobs("metal", budget, self.access)

    def close(self) -> None:
        self._jobs.close()

    def _ask(self, **request: Any) -> Message:
        with self._jobs.use() as job:
            return job.ask(Message({"package": str(self.package), "module": self._module, **request}))

    @cached_property
    def spec(self) -> Spec:
        reply = self._ask().body
        try:
            spec = Spec.model_validate(reply)
        except ValidationError:
            raise UsageError(f"the reference {self.source.path} does not load: {reply.get('failure')}") from None
        if not spec.measured:
            raise UsageError(f"the reference {self.source.path} has no sizes in its spec; add one")
        return spec

    def seed_for(self, kernel: Path) -> Path | None:
        """That of the kernel's run, or else the task's own."""
        seeds = [kernel.with_name(SEED)]
        # The task's own code names this one, and may not name just any file. Suites keep it beside their package.
        named = Path(self.spec.seed_path)
        if self.access.reaches(named) or real(named).is_relative_to(real(self.package).with_name("seeds")):
            seeds.append(named)
        return next((seed for seed in seeds if is_metal(seed) and seed.is_file()), None)

    def run(self, ptx: str, trial: Trial, ptxas: str) -> Ran:
        return self._run(ptx, trial, self.parameters(trial), self.scale.constants, ptxas)

    def _run(self, ptx: str, trial: Trial, parameters: Parameters, constants: Mapping[str, int], ptxas: str) -> Ran:
        # Shrunk, several configurations are often the same.
        key = (ptx, ascii(parameters), trial.model_dump_json(exclude={"configuration", "sizes"}))
        if key not in self._answers:
            request = {"parameters": parameters, "constants": dict(constants), "trial": trial.model_dump()}
            reply = self._ask(ptx=ptx, ptxas=ptxas, **request).body
            failure = reply.get("failure")
            self._answers[key] = Ran(ending="limitation", message=failure) if failure else Ran(**reply)
        return self._answers[key]

    def plan(self, ptx: str, trial: Trial) -> tuple[Plan, list[Bytes]]:
        """With what each buffer holds at the start."""
        request = {"parameters": self.parameters(trial), "constants": self.scale.constants}
        reply = self._ask(ptx=ptx, dry="detailed", trial=trial.model_dump(), **request)
        if "failure" in reply.body:
            raise Limitation(reply.body["failure"])
        return Plan(**reply.body), reply.blobs

    def calibrate(self, ptx: str) -> None:
        """Finds the scale with this kernel, which should be a right one. It is kept for the task's next audit."""
        trial = Trial(seed=0, instructions=_INSTRUCTIONS)

        def plan(parameters: Parameters, constants: Mapping[str, int]) -> Plan | None:
            request = {"parameters": parameters, "constants": dict(constants), "trial": trial.model_dump()}
            reply = self._ask(ptx=ptx, dry="counts", **request).body
            return None if "failure" in reply else Plan(**reply)

        def run(parameters: Parameters, constants: Mapping[str, int]) -> Ran:
            return self._run(ptx, trial, parameters, constants, "")

        files = [*files_of_suite(self.source.path), *sorted(Path(__file__).parent.glob("*.py"))]
        key = hashlib.sha256(" ".join([*map(digest, files), ptx]).encode()).hexdigest()[:32]
        path = cache.cache_folder("builds") / f"{key}.scale"
        if stored := cache.load(path):
            self.scale = Scale.model_validate_json(stored)
            return
        self.scale = Calibration(self.spec, plan, run).scale()
        with contextlib.suppress(NativeBuildError):  # a cache that cannot be written costs only time
            cache.store(path, self.scale.model_dump_json().encode())

    @property
    def axes(self) -> dict[str, int]:
        return axes_of(next(iter(self.spec.measured.values())))

    def parameters(self, trial: Trial) -> Parameters:
        if trial.configuration not in self.spec.configurations:
            raise UsageError(f"the reference {self.source.path} has no configuration {trial.configuration!r}")
        return self.spec.configurations[trial.configuration] | trial.sizes

    def sizes(self, trial: Trial) -> dict[str, int]:
        return axes_of(self.parameters(trial))

    def declared(self, label: str, sample_seed: int) -> Trial:
        """The task seeds its own inputs."""
        extent: Extent = "survey" if label in self.scale.too_large else "sampled"
        return Trial(configuration=label, seed=0, extent=extent, instructions=_INSTRUCTIONS, sample_seed=sample_seed)

    def shrunk(self, trial: Trial) -> Trial:
        """It runs whole, since its first threadgroups may be far costlier than the rest."""
        small = self.resized(trial, self.scale.shrunk(self.sizes(trial), trial.configuration))
        return small if small.extent == "survey" else small.but(extent="whole", sample_seed=0)

    def halved(self, trial: Trial) -> Trial:
        return self.resized(trial, self.scale.halved(self.sizes(trial), trial.configuration))

    def with_few_steps(self, trial: Trial) -> Trial:
        return self.resized(trial, self.scale.with_few_steps(self.sizes(trial)))

    def resized(self, trial: Trial, sizes: Mapping[str, int]) -> Trial:
        declared = self.parameters(trial.but(sizes={}))
        return trial.but(sizes={name: x for name, x in {**trial.sizes, **sizes}.items() if x != declared.get(name)})
