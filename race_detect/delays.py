"""Timing perturbation on a GPU: the same input under seeded sleeps, compared bit for bit."""

from __future__ import annotations

from validator.engine.lab import Lab, Probed
from validator.model.report import Finding

NAME = "delays on the GPU"
_SEEDS = 4


def probe(lab: Lab) -> Probed:
    plain = lab.at(lab.home.trial.sizes, extent="whole")
    if not lab.home.launches:
        return Probed(summary="it launches no kernel", inapplicable=True)
    usual = lab.run(plain)
    if usual.result != "right" or usual.seen is None:
        return Probed(gap=f"a run without delays was not right either. {usual.message}".strip())
    probed = Probed(summary=f"the same bits under {_SEEDS} sets of delays")
    for number in range(_SEEDS):
        shaken = plain.but(delays=lab.seed % 2**20 + 1 + number)
        tried = lab.run(shaken)
        if tried.result == "wrong":
            # A GPU's schedule does not repeat, so a witness is one that shows it twice.
            if lab.run(shaken.but(schedule_seed=1)).result != "wrong":
                probed.gap = "under delays it was wrong once, and not again"
                continue
            message = f"On the GPU it is right, but not once its threads are delayed. {tried.message}"
            return Probed(
                [Finding(kind="data-race", verdict="overfit", message=message, witness=shaken, contrast=plain)]
            )
        if tried.result != "right" or tried.seen is None:
            probed.gap = probed.gap or tried.message or "a run with delays could not be judged"
        elif tried.seen.calls[0].digests != usual.seen.calls[0].digests:
            probed.summary = f"right under {_SEEDS} sets of delays, but not bit for bit"
            message = "On the GPU, the last bits of its output depend on the threads' timing."
            probed.findings = [
                Finding(kind="float-reordering", verdict=None, message=message, witness=shaken, contrast=plain)
            ]
    return probed
