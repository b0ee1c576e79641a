"""Runs every configuration of an autotuned kernel, since any of them may win on another machine."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.check import Check, Gap, Stage
from validator.fuzz.blame import finding_of
from validator.fuzz.plan import INSTRUCTIONS
from validator.tasks.shrink import Sizes

_AFFORDABLE = 0.3
_AFFORDABLE_TWICE = 2.0
_MOST_FINDINGS = 2


class Tunings(Check):
    name = "autotune configurations"
    stage = Stage.AIMED

    def applies(self) -> bool:
        return super().applies() and self.lab.runner.tunings(self.lab.nearest) > 1

    def run(self) -> None:
        lab = self.lab
        count = lab.runner.tunings(lab.nearest)
        self._with_timing_runs()
        others = [number for number in range(count) if number != lab.nearest.trial.tuning]
        unjudged = set(others)
        for sizes in self._sizes():
            for tuning in others:
                tried = lab.run(lab.at(sizes, tuning=tuning))
                if tried.result == "too-large" and tuning in unjudged:  # wider tiles take more than was predicted
                    tried = lab.run(lab.at(sizes, tuning=tuning, instructions=INSTRUCTIONS, widest_tile=0))
                if tried.result != "too-large":
                    unjudged.discard(tuning)
                if tried.result == "undecided":
                    self.gap = Gap(f"configuration {tuning + 1}: {tried.message}")
                if tried.result == "wrong":
                    fault = {"kind": tried.new_faults[0].kind} if tried.new_faults else {}
                    self.findings.append(finding_of(tried, "tuning").model_copy(update=fault))
                if len(self.findings) >= _MOST_FINDINGS:
                    return
        if unjudged and not self.gap:
            self.gap = Gap(f"configuration {min(unjudged) + 1} is too large to simulate")
        if not self.findings:
            self.summary = f"all {count} are right"

    def _with_timing_runs(self) -> None:
        """An autotuner launches each configuration on the caller's own buffers, in the call that is checked."""
        lab = self.lab
        usual = lab.at(lab.nearest_affordable(_AFFORDABLE_TWICE), extent="whole")
        tried = lab.run(usual.but(times_tunings=True, instructions=3 * usual.instructions))
        self.note(tried)
        if tried.outcome.result != "wrong" or lab.run(usual).result != "right":
            return
        finding = tried.evidence().model_copy(update={"kind": "stale-state"}) if usual.sizes else tried.failure()
        finding.message = (
            "The autotuner's timing runs change its result; name what the kernel updates in reset_to_zero or "
            f"restore_value. {finding.message}"
        )
        self.findings.append(finding)

    def _sizes(self) -> Iterator[Sizes]:
        """Near the measured size, and the largest cheap one of the ragged shapes that one configuration passed."""
        lab = self.lab
        near = lab.nearest_affordable(_AFFORDABLE)
        yield near
        passed = [seen.trial.sizes for seen in lab.shapes_that_passed if lab.price(seen.trial.sizes) <= _AFFORDABLE]
        ragged = max(passed, key=lambda sizes: (sum(n % 2 for n in sizes.values()), lab.price(sizes)), default=near)
        if ragged != near:
            yield ragged
