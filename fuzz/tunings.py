"""Runs every configuration of an autotuned kernel, since any of them may win on another machine."""

from __future__ import annotations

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
        self._with_timing_runs()
        sizes, drawn = self._sizes(), lab.drawn_tunings
        for tuning in lab.other_tunings:
            if len(self.findings) >= _MOST_FINDINGS:
                return
            self._try(tuning, sizes, everywhere=tuning in drawn)
        if not self.findings:
            self.summary = f"all {lab.runner.tunings(lab.nearest)} are right"

    def _try(self, tuning: int, sizes: list[Sizes], *, everywhere: bool) -> None:
        """At each of the sizes, or else until it is right at one."""
        lab = self.lab
        is_judged = False
        for where in sizes:
            tried = lab.run(lab.at(where, tuning=tuning))
            if tried.result == "too-large" and not is_judged and where is sizes[-1]:
                # Wider tiles take more than was predicted.
                tried = lab.run(lab.at(where, tuning=tuning, instructions=INSTRUCTIONS, widest_tile=0))
            is_judged |= tried.result != "too-large"
            if tried.result == "undecided":
                self.gap = Gap(f"configuration {tuning + 1}: {tried.message}")
            elif tried.result == "wrong":
                fault = {"kind": tried.new_faults[0].kind} if tried.new_faults else {}
                self.findings.append(finding_of(tried, "tuning").model_copy(update=fault))
                return
            elif tried.result == "right" and not everywhere:
                return
        if not is_judged:
            self.gap = self.gap or Gap(f"configuration {tuning + 1} is too large to simulate")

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

    def _sizes(self) -> list[Sizes]:
        """The largest cheap one of the ragged shapes that one configuration passed, and one near the measured size."""
        lab = self.lab
        near = lab.nearest_affordable(_AFFORDABLE)
        passed = [seen.trial.sizes for seen in lab.shapes_that_passed if lab.price(seen.trial.sizes) <= _AFFORDABLE]
        ragged = max(passed, key=lambda sizes: (sum(n % 2 for n in sizes.values()), lab.price(sizes)), default=near)
        return [near] if ragged == near else [ragged, near]
