"""The happens-before check of a Metal kernel."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.metal.runner import Seen
from validator.metal.probed import Probed
from validator.metal.trials import Trials, in_metal
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.race_detect.conflicts import found_in

_COVERING_RUNS = 3
_CHEAP = 100_000_000  # instructions


def probe(trials: Trials) -> Probed:
    chosen = _chosen([seen for seen in trials.seen.values() if seen.ran.ending == "right" and seen.trial.calls == 1])
    probed = Probed(summary=f"no unordered accesses that matter in {len(chosen)} runs")
    for trial in chosen:
        seen = trials.run(trial.but(races=True, metered=False))
        probed.findings += findings(trials, seen)
        if seen.ran.ending == "limitation" or any(x.result.shadow_overflowed for x in seen.ran.launches):
            probed.gap = seen.ran.message or "one dispatch touches more memory than the race check can shadow"
    return probed


def _chosen(right: list[Seen]) -> list[Trial]:
    """The cheapest runs that between them reach the most lines, and a larger one: those may have one threadgroup."""
    right = sorted(right, key=lambda seen: seen.observation.instructions)
    chosen: list[Trial] = []
    covered: set[object] = set()
    for _ in range(_COVERING_RUNS):
        best = max(right, key=lambda seen: len(seen.reached - covered))
        if not best.reached - covered:
            break
        chosen.append(best.trial)
        covered |= best.reached
    cheap = [seen.trial for seen in right if seen.observation.instructions < _CHEAP and seen.trial not in chosen]
    return chosen + cheap[len(cheap) // 2 :][:1]


def findings(trials: Trials, seen: Seen) -> Iterator[Finding]:
    """Two lanes of one SIMD group are no race on Apple's GPUs, though the language wants a barrier."""
    for launch in seen.ran.launches:
        for conflict in launch.result.conflicts:
            observation = seen.observation
            observation.device.launches = [
                launch.model_copy(update={"result": type(launch.result)(conflicts=[conflict])})
            ]
            for item in found_in(observation, trials.runner.sources):
                finding, first, second = in_metal(item.finding), conflict.first, conflict.second
                if finding.verdict and (first.block, first.warp) == (second.block, second.warp):
                    finding.verdict = None
                    finding.message += " They are lanes of one SIMD group, which Apple's GPUs run in step."
                yield finding
