"""Runs every configuration of an autotuned kernel, since any of them may win on another machine."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.lab import Lab, Probed, nearest_affordable
from validator.model.report import Finding
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes

NAME = "autotune configurations"
_AFFORDABLE = 0.3
_MOST_FINDINGS = 2


def _sizes(lab: Lab) -> Iterator[Sizes]:
    """Near the measured size, and the largest cheap one among the ragged shapes that the first configuration passed."""
    yield (near := nearest_affordable(lab, _AFFORDABLE))
    passed = [seen.trial.sizes for seen in lab.shapes_that_passed if lab.price(seen.trial.sizes) <= _AFFORDABLE]
    if (
        ragged := max(passed, key=lambda sizes: (sum(n % 2 for n in sizes.values()), lab.price(sizes)), default=near)
    ) != near:
        yield ragged


def probe(lab: Lab) -> Probed:
    count, probed = lab.home.configurations, Probed()
    for sizes in _sizes(lab):
        for tuning in (n for n in range(count) if n != lab.home.trial.tuning):
            tried = lab.run(trial := lab.at(sizes, tuning=tuning))
            if tried.result == "undecided":
                probed.gap = f"configuration {tuning + 1}: {tried.message}"
            if tried.result != "wrong" or tried.seen is None:
                continue
            chosen = "; ".join(f"{kernel} with {choice}" for kernel, choice in tried.seen.tuned.items())
            lead = f"Wrong at {describe_sizes(trial)} if the autotuner picks {chosen}."
            wrong = Finding(
                kind="shape-overfit", verdict="overfit", message=tried.message, location=tried.location, witness=trial
            )
            finding = tried.faults[0] if tried.faults else wrong
            probed.findings.append(
                finding.model_copy(update={"message": f"{lead} {finding.message}", "cause": "tuning"})
            )
            if len(probed.findings) == _MOST_FINDINGS:
                return probed
    probed.summary = f"all {count} are right"
    return probed
