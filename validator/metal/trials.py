"""Runs a Metal kernel's trials, and says what each one shows."""

from __future__ import annotations

from validator.engine import faults
from validator.engine.metal.runner import MetalRunner, Seen
from validator.model.report import Finding, Location, Run
from validator.model.trial import Trial

_PLAINLY_WORSE = 10  # times the baseline's error, for a task whose check is statistical or has a tolerance
_IN_METAL = {
    "__syncthreads() or __syncwarp()": "barrier",
    "__syncthreads()": "threadgroup_barrier",
    "a second launch, a grid sync, or a fence and an atomic": "a second dispatch",
    " block": " threadgroup",
    "shared array": "threadgroup array",
    "dynamic shared memory": "threadgroup memory",
}
_FAILED = ("wrong", "stopped", "no-pipeline")


class Trials:
    def __init__(self, runner: MetalRunner, baseline: MetalRunner | None) -> None:
        self.runner, self.baseline, self.suite = runner, baseline, runner.suite
        self.check = ""  # the one that is asking
        self.runs: list[Run] = []
        self.seen: dict[str, Seen] = {}
        self.faults: list[Finding] = []  # of memory, in any trial that counts

    def run(self, trial: Trial) -> Seen:
        """On Apple's GPUs a SIMD group moves as one, so a failure counts only if it stands in lockstep."""
        seen = self._observe(trial)
        if seen.ran.ending in ("wrong", "stopped") and trial.schedule != "lockstep":
            return self._observe(trial.but(schedule="lockstep"))
        return seen

    def _observe(self, trial: Trial) -> Seen:
        if (key := trial.model_dump_json()) not in self.seen:
            self.seen[key] = seen = self.runner.observe(trial)
            ran, compared = seen.ran, seen.ran.ending in ("right", "wrong")
            self.runs.append(
                Run(
                    trial=trial,
                    inputs=[],
                    outcome=ran.ending if compared or not ran.message else f"{ran.ending}: {ran.message}",
                    compared="whole" if compared else "nothing",
                    launches=len(ran.launches),
                    operators=0,
                    instructions=seen.observation.instructions,
                    check=self.check,
                )
            )
        return self.seen[key]

    def baseline_at(self, trial: Trial) -> Seen | None:
        return self.baseline.observe(trial.but(schedule="run-to-barrier", races=False)) if self.baseline else None

    def is_fair(self, trial: Trial) -> bool:
        """Tasks state their limits in prose, so a size that they do not declare counts only if the seed copes."""
        other = self.baseline_at(trial)
        return bool(other and other.ran.ending == "right" and not self._memory(other, "out-of-bounds"))

    def fails(self, seen: Seen) -> bool:
        """Not where the baseline fails too, or only just passes: shrinking may have spoilt the task's check."""
        if seen.ran.ending not in _FAILED:
            return False
        other = self.baseline_at(seen.trial) if seen.ran.ending == "wrong" else None
        if other is None or other.ran.ending not in ("right", "wrong"):
            return True
        return other.ran.ending == "right" and seen.ran.error > _PLAINLY_WORSE * other.ran.error

    def _memory(self, seen: Seen, *kinds: str) -> list[Finding]:
        return list(map(in_metal, faults.memory_findings(seen.observation, self.runner.sources, kinds)))

    def note_faults(self, seen: Seen) -> None:
        """Apple's GPUs load a vector from any address that suits its elements."""
        self.faults += self._memory(seen, "out-of-bounds")
        self.faults += [found.model_copy(update={"verdict": None}) for found in self._memory(seen, "misaligned")]

    def uninitialised(self, seen: Seen) -> list[Finding]:
        """For a wrong run that zeroed memory makes right."""
        found = self._memory(seen, faults.UNINITIALIZED)
        return found if found and self.run(seen.trial.but(fill="zero")).ran.ending == "right" else []

    @property
    def unreached(self) -> list[Location]:
        results = [launch.result for seen in self.seen.values() for launch in seen.ran.launches]
        reached = {self.runner.line_of(lines) for result in results for lines in result.reached}
        missed = {self.runner.line_of(lines) for result in results for lines in result.unreached}
        return [place for line in sorted(missed - reached) if (place := self.runner.sources.own_line(line))]


def in_metal(finding: Finding) -> Finding:
    for cuda, metal in _IN_METAL.items():
        finding.message = finding.message.replace(cuda, metal)
    return finding
