"""Timing perturbation on a GPU: the same input under seeded sleeps, compared bit for bit."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.model.report import Finding

_SEEDS = 4


class DelaysOnGpu(Check):
    name = "delays on the GPU"
    stage = Stage.ON_GPU

    def applies(self) -> bool:
        return self.lab.known.passes and self.lab.nearest.trial.device == "cuda"

    def run(self) -> None:
        lab = self.lab
        if not lab.nearest.launches:
            self.inapplicable = "it launches no kernel"
            return
        plain = lab.at(lab.nearest.trial.sizes, extent="whole")
        usual = lab.run(plain)
        if usual.result != "right":
            self.gap = Gap(f"a run without delays was not right either. {usual.message}".strip())
            return
        self.summary = f"the same bits under {_SEEDS} sets of delays"
        for number in range(_SEEDS):
            shaken = plain.but(delays=lab.seed % 2**20 + 1 + number)
            tried = lab.run(shaken)
            # A GPU's schedule does not repeat, so a witness is one that shows it twice.
            if tried.result == "wrong" and lab.run(shaken.but(schedule_seed=1)).result == "wrong":
                message = f"On the GPU it is right, but not once its threads are delayed. {tried.message}"
                self.findings = [
                    Finding(kind="data-race", verdict="overfit", message=message, witness=shaken, contrast=plain)
                ]
                self.summary = ""
                return
            if tried.result == "wrong":
                self.gap = Gap("under delays it was wrong once, and not again")
            elif tried.result != "right":
                self.gap = self.gap or Gap(tried.message or "a run with delays could not be judged")
            elif tried.digests != usual.digests:
                self.summary = f"right under {_SEEDS} sets of delays, but not bit for bit"
                message = "On the GPU, the last bits of its output depend on the threads' timing."
                self.findings = [
                    Finding(kind="float-reordering", verdict=None, message=message, witness=shaken, contrast=plain)
                ]
