"""The happens-before check, at shapes that make races possible."""

from __future__ import annotations

import contextlib

from validator.engine.lab import Bench, Lab, Probed
from validator.engine.observation import Observation, Place, Summary
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.race_detect import perturb
from validator.race_detect.conflicts import Found, found_in
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes

_AT_HOME, _DEAREST = 0.5, 4.0
_LONG_SHAPES, _FOR_BRANCHES = 6, 2
_MAX_FINDINGS, _MAX_STEERED = 6, 2


def _shapes(lab: Lab) -> list[Summary]:
    """A long one for each axis, the one with the most work, and those that reach branches which these do not."""
    passed = sorted(lab.shapes_that_passed, key=lambda seen: -seen.estimated_instructions)
    passed = [seen for seen in passed if lab.price(seen.trial.sizes) <= _AT_HOME]
    long_ones = lab.space.long_ones([seen.trial.sizes for seen in passed], lab.price)[:_LONG_SHAPES]
    chosen = [seen for seen in passed if seen is passed[0] or seen.trial.sizes in long_ones]
    covered, most = {branch for seen in chosen for branch in seen.branches}, len(chosen) + _FOR_BRANCHES
    for seen in passed:
        if not seen.branches <= covered and len(chosen) < most:
            chosen.append(seen)
            covered |= seen.branches
    return chosen


def _conflicts(bench: Bench, seen: Observation) -> list[Found]:
    runner = bench.runner
    found = found_in(seen, runner.sources)
    if any(item.finding.verdict for item in found) and runner.task.measured.chooses:
        usual = seen.solution.outputs
        with contextlib.suppress(InvalidSizes):
            if runner.task.solve(seen.trial, guidance=Guidance(usual, usual)).latitude.overwrites:
                return found_in(seen, runner.sources, overwrites=True)
    return found


def probe(lab: Lab) -> Probed:
    home = lab.home
    found: dict[object, Found] = {}
    reached: set[Place] = set()
    trials = [lab.at(home.trial.sizes if lab.price(home.trial.sizes) <= _AT_HOME else lab.base)]
    trials += [lab.at(seen.trial.sizes) for seen in _shapes(lab) if seen.trial.sizes != trials[0].sizes]
    # Colliding indices, and signs that take the other arm of a branch on the data.
    trials += [lab.at(lab.base, values=Values(pattern=pattern)) for pattern in ("ties", "signed")]
    others = (tuning for tuning in range(home.configurations) if tuning != home.trial.tuning)
    trials += [lab.at(lab.base, tuning=tuning) for tuning in others]
    probed, ran = Probed(), 0
    at_home = lab.at(home.trial.sizes)  # dear, so only for lines that nothing smaller reaches
    for trial in [*trials, *([] if at_home in trials else [at_home])]:
        if trial is at_home and (home.reached.keys() <= reached or lab.price(trial.sizes) > _DEAREST):
            break
        if trial.values and lab.run(trial).result == "skipped":
            continue
        seen = lab.runner.observe(trial.but(races=True))
        if not ran and not seen.launches and seen.streams < 2 and not home.launches:
            return Probed(summary="it launches no kernel", inapplicable=True)
        if seen.report.ending == "limitation" or any(launch.result.shadow_overflowed for launch in seen.launches):
            probed.gap = seen.report.message or "one launch touches more memory than the race check can shadow"
        ran, reached = ran + (seen.report.ending == "returned"), reached | seen.reached.keys()
        for item in _conflicts(lab, seen):
            found.setdefault(item.key, item)
    if not ran:
        probed.gap = probed.gap or "no run with the race check returned"
    ranked: list[Found] = sorted(found.values(), key=lambda item: not item.finding.verdict)[:_MAX_FINDINGS]
    probed.findings = [
        perturb.steered(lab, item) if number < _MAX_STEERED and item.finding.verdict else item.finding
        for number, item in enumerate(ranked)
    ]
    unchecked = len({place[1:] for place in home.reached if place[0]} - {place[1:] for place in reached})
    probed.summary = f"no unordered accesses that matter in {ran} runs"
    probed.summary += f"; {unchecked} line(s) run only at sizes too large for it" * bool(unchecked)
    return probed


def again(bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
    if not witness.races:
        return perturb.again(bench, finding, witness)
    found = (item.finding for item in _conflicts(bench, bench.runner.observe(witness)))
    return next((other for other in found if other.verdict and other.kind == finding.kind), None)
