"""The happens-before check and the adversarial schedules, for a Metal kernel."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.check import Gap, Stage
from validator.engine.metal.lab import MetalCheck, MetalLab, in_metal
from validator.engine.observation import Place, Summary
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.ptxsim.results import Result
from validator.race_detect.conflicts import found_in
from validator.race_detect.perturb import depends_on_the_schedule

_COVERING_RUNS = 3
_CHEAP = 100_000_000  # instructions


def _chosen(lab: MetalLab) -> list[Trial]:
    """The cheapest runs that between them reach the most lines, and a larger one: those may have one threadgroup."""
    right: list[Summary] = [tried.seen for tried in lab.right if tried.trial.calls == 1]
    right.sort(key=lambda seen: seen.estimated_instructions)
    chosen: list[Trial] = []
    covered: set[Place] = set()
    for _ in range(_COVERING_RUNS):
        best = max(right, key=lambda seen: len(seen.reached.keys() - covered))
        if chosen and not best.reached.keys() - covered:
            break
        chosen.append(best.trial)
        covered |= best.reached.keys()
    cheap = [seen.trial for seen in right if seen.estimated_instructions < _CHEAP and seen.trial not in chosen]
    return chosen + cheap[len(cheap) // 2 :][:1]


class MetalHappensBefore(MetalCheck):
    name = "happens-before"
    stage = Stage.AIMED

    def run(self) -> None:
        lab = self.lab
        chosen = _chosen(lab)
        for trial in chosen:
            tried = lab.run(trial.but(races=True, metered=False))
            self.findings += _races(lab, tried.trial)
            self.note(tried)
            if any(launch.result.shadow_overflowed for launch in lab.runner.run(tried.trial).launches):
                self.gap = Gap("one dispatch touches more memory than the race check can shadow")
        self.summary = f"no unordered accesses that matter in {len(chosen)} runs"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return witness.races

    @classmethod
    def replay(cls, lab: MetalLab, finding: Finding, witness: Trial) -> Finding | None:
        found = _races(lab, lab.run(witness).trial)
        return next((other for other in found if other.verdict and other.kind == finding.kind), None)


def _races(lab: MetalLab, trial: Trial) -> Iterator[Finding]:
    """Two lanes of one SIMD group are no race on Apple's GPUs, though the language wants a barrier."""
    seen = lab.runner.observe(trial)
    for launch in list(seen.launches):
        for conflict in launch.result.conflicts:
            seen.device.launches = [launch.model_copy(update={"result": Result(conflicts=[conflict])})]
            first, second = conflict.first, conflict.second
            for item in found_in(seen, lab.runner.sources):
                finding = in_metal(item.finding)
                if finding.verdict and (first.block, first.warp) == (second.block, second.warp):
                    finding.verdict = None
                    finding.message += " They are lanes of one SIMD group, which Apple's GPUs run in step."
                yield finding


class MetalSchedules(MetalCheck):
    name = "schedules"
    stage = Stage.FURTHER

    def run(self) -> None:
        lab = self.lab
        right = 0
        for plain in _chosen(lab):
            if plain.extent != "whole":
                continue
            for shaken in (plain.but(schedule="reversed"), plain.but(schedule="shuffled", schedule_seed=lab.seed)):
                tried = lab.run(shaken)
                self.note(tried)
                if tried.result == "wrong":
                    self.findings = [depends_on_the_schedule(tried, plain, shaken)]
                    return
                right += tried.passes
        self.summary = f"right under {right} adversarial schedules"
        if not right:
            self.gap = self.gap or Gap("no run was both right and small enough for another schedule")
