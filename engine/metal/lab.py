"""What a check of a Metal kernel is given: trials that the task's own code judges, under Metal's rules."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from validator.engine import faults
from validator.engine.check import Check, Stage
from validator.engine.knowledge import Request
from validator.engine.metal.runner import MetalRunner
from validator.engine.metal.sides import Sides
from validator.engine.observation import Observation
from validator.engine.outcome import Outcome, Tried
from validator.engine.workplace import Workplace
from validator.model.errors import Limitation
from validator.model.report import Finding, Run
from validator.model.trial import Trial
from validator.tasks.metal.messages import Ran
from validator.tasks.metal.search import Record

_PLAINLY_WORSE = 10  # times the baseline's error, for a task whose check is statistical or has a tolerance
_IN_METAL = {
    "__syncthreads() or __syncwarp()": "barrier",
    "__syncthreads()": "threadgroup_barrier",
    "a second launch, a grid sync, or a fence and an atomic": "a second dispatch",
    " block": " threadgroup",
    "shared array": "threadgroup array",
    "dynamic shared memory": "threadgroup memory",
}


@dataclass(frozen=True)
class Entry:
    """A kernel, as it was entered in its search."""

    runner: MetalRunner
    baseline: MetalRunner | None
    record: Record | None
    is_timed: bool  # the record's times are to be used

    def calibrate(self) -> None:
        """Raises `Limitation` unless both build."""
        ptx = self.runner.ptx()
        if self.baseline:
            try:
                ptx = self.baseline.ptx()
            except Limitation as failure:
                raise Limitation(f"its baseline {self.baseline.source.path}: {failure}") from None
        self.runner.suite.calibrate(ptx)


class MetalLab(Workplace):
    def __init__(self, entry: Entry, request: Request) -> None:
        super().__init__(request, entry.runner.progress)
        self.entry = entry
        self.runner = entry.runner
        self.baseline = entry.baseline
        self.suite = entry.runner.suite
        self._runs: list[Run] = []
        self._listed: set[tuple[MetalRunner, str]] = set()

    def end_stage(self) -> list[Run]:
        runs, self._runs = self._runs, []
        return runs

    @property
    def measured(self) -> list[Trial]:
        return [self.suite.declared(label, self.seed) for label in self.suite.spec.measured]

    @property
    def held_out(self) -> list[Trial]:
        """The task's own, and then the user's."""
        own = [self.suite.declared(label, self.seed) for label in self.suite.spec.held_out]
        return own + [self.suite.resized(self.measured[0], sizes) for sizes in self.request.held_out]

    @cached_property
    def sides(self) -> Sides:
        def accepts(trial: Trial) -> bool:
            return self._ran(self.runner, trial).ending != "refused"

        return Sides(self.runner, self.baseline, self.measured + self.held_out, self.request.pin, accepts)

    @property
    def right(self) -> list[Tried]:
        """With the task's own values, so far."""
        return [tried for tried in self.all_tried if tried.passes and tried.trial.own_values]

    @property
    def bases(self) -> list[Trial]:
        """The declared configurations, shrunk, at which it is right. Each set of parameters is there once."""
        shrunk = map(self.suite.shrunk, self.measured + self.held_out)
        right = {tried.trial.but(schedule="run-to-barrier").model_dump_json(): tried.trial for tried in self.right}
        trials = [right[key] for trial in shrunk if (key := trial.model_dump_json()) in right]
        return list({ascii(self.suite.parameters(trial)): trial for trial in trials}.values())

    def run(self, trial: Trial) -> Tried:
        """On Apple's GPUs a SIMD group moves as one, so a failure counts only if it stands in lockstep."""
        ran = self._ran(self.runner, trial)
        if ran.ending in ("wrong", "stopped") and trial.schedule == "run-to-barrier":
            return self.run(trial.but(schedule="lockstep"))
        tried = Tried(self.runner.observe(trial).summary(), self._outcome(trial, ran), check=self.check)
        tried.compared = "whole" if ran.ending in ("right", "wrong") else "nothing"
        self.tried.append(tried)
        return tried

    def examine(self, trial: Trial) -> Tried:
        """Its faults of memory count too. Apple's GPUs load a vector from any address that suits its elements."""
        tried = self.run(trial)
        notes = [found.model_copy(update={"verdict": None}) for found in self._faults(tried.trial, "misaligned")]
        found = self._faults(tried.trial, "out-of-bounds")
        is_resized = tried.trial.sizes.keys() & set(self.suite.scale.sizes)
        if not (found and is_resized and self.baseline and not self.is_fair(tried.trial)):
            tried.findings = found + notes
        return tried

    def baseline_at(self, trial: Trial) -> Observation | None:
        if self.baseline is None:
            return None
        self._ran(self.baseline, _plain(trial))
        return self.baseline.observe(_plain(trial))

    def is_fair(self, trial: Trial) -> bool:
        """Tasks state their limits in prose, so a trial that they do not declare counts only if the baseline copes."""
        if self.baseline is None:
            return False
        ran = self._ran(self.baseline, _plain(trial))
        kinds = {fault.kind for launch in ran.launches for fault in launch.result.faults}
        return ran.ending == "right" and "out-of-bounds" not in kinds

    def uninitialised(self, failed: Tried) -> list[Finding]:
        """For a wrong run that zeroed memory makes right."""
        found = self._faults(failed.trial, faults.UNINITIALIZED)
        return found if found and self._ran(self.runner, failed.trial.but(fill="zero")).ending == "right" else []

    def _faults(self, trial: Trial, kind: str) -> list[Finding]:
        return list(map(in_metal, faults.memory_findings(self.runner.observe(trial), self.runner.sources, [kind])))

    def _outcome(self, trial: Trial, ran: Ran) -> Outcome:
        match ran.ending:
            case "right" | "refused":
                return Outcome(ran.ending, ran.message)
            case "sampled":
                return Outcome(
                    "too-large", "the code that it runs there is reached only at sizes too large to simulate"
                )
            case "limitation":
                return Outcome("undecided", ran.message)
            case "wrong" if not self._is_plainly_worse(trial, ran):
                return Outcome("outside", "the task's check does not tell it from the baseline at this reduced size")
        return Outcome("wrong", ran.message, "launch-error" if ran.ending == "no-pipeline" else "wrong-output")

    def _is_plainly_worse(self, trial: Trial, ran: Ran) -> bool:
        """Not where the baseline fails too, or only just passes: shrinking may have spoilt the task's check."""
        other = self._ran(self.baseline, _plain(trial)) if self.baseline else None
        if other is None or other.ending not in ("right", "wrong"):
            return True
        return other.ending == "right" and ran.error > _PLAINLY_WORSE * other.error

    def _ran(self, runner: MetalRunner, trial: Trial) -> Ran:
        ran = runner.run(trial)
        if (key := (runner, trial.model_dump_json())) not in self._listed:
            self._listed.add(key)
            compared = ran.ending in ("right", "wrong")
            self._runs.append(
                Run(
                    trial=trial,
                    inputs=[],
                    outcome=ran.ending if compared or not ran.message else f"{ran.ending}: {ran.message}",
                    compared="whole" if compared else "nothing",
                    launches=len(ran.launches),
                    operators=0,
                    instructions=ran.instructions,
                    of_baseline=runner is not self.runner,
                )
            )
        return ran


class MetalCheck(Check[MetalLab]):
    works_in = MetalLab

    def __init__(self, lab: MetalLab) -> None:
        super().__init__(lab)
        self.reviews = self.stage == Stage.PROBES  # those read its code, and run a trial only on a suspicion


def _plain(trial: Trial) -> Trial:
    return trial.but(schedule="run-to-barrier", schedule_seed=0, races=False)


def in_metal(finding: Finding) -> Finding:
    for cuda, metal in _IN_METAL.items():
        finding.message = finding.message.replace(cuda, metal)
    return finding
