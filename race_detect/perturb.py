"""Runs one input under adversarial schedules, and compares the outputs bit for bit."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.lab import Bench, Lab, Probed, Tried
from validator.engine.observation import Observation
from validator.model.report import Finding
from validator.model.trial import Schedule, Trial
from validator.race_detect.conflicts import Found

_PREEMPTABLE = 0.01  # the effort of a plain run, which that schedule makes tens of times slower
_STEERABLE = 0.15
_INSTRUCTION_SLACK = 4  # a thread that polls may go round more often


def _under(trial: Trial, schedule: Schedule, seed: int = 0, held: tuple[str, int] | None = None) -> Trial:
    instructions = _INSTRUCTION_SLACK * trial.instructions
    return trial.but(
        schedule=schedule, schedule_seed=seed, held=held, extent="whole", races=False, instructions=instructions
    )


def _outputs(run: Tried | Observation) -> object:
    calls = run.calls if isinstance(run, Observation) else run.seen.calls if run.seen else []
    return [call.digests for call in calls]


def probe(lab: Lab) -> Probed:
    if not lab.home.launches:
        return Probed(summary="it launches no kernel", inapplicable=True)
    own, small, seed = lab.at(lab.base), lab.at(lab.cheapened(lab.base, _PREEMPTABLE)), lab.seed % 2**31 + 1
    pairs = [(own, _under(own, "reversed")), (own, _under(own, "shuffled", seed))]
    pairs += [(small, _under(small, "preempted", seed))] if lab.price(small.sizes) <= 4 * _PREEMPTABLE else []
    probed, compared, same_bits = Probed(), 0, True
    for plain, shaken in pairs:
        usual, tried = lab.run(plain), lab.run(shaken)
        if usual.result != "right" or tried.result == "skipped":
            continue
        compared += 1
        if _outputs(usual) == _outputs(tried):
            continue
        if tried.result == "undecided":
            probed.gap = tried.message
        elif tried.result == "right":
            same_bits = False
            message = (
                "The last bits of its output depend on the schedule, as the order of floating-point atomics makes them."
            )
            if any(launch.result.atomics for launch in lab.runner.observe(plain).launches) and not probed.findings:
                probed.findings = [
                    Finding(kind="float-reordering", verdict=None, message=message, witness=shaken, contrast=plain)
                ]
        else:
            stuck = "never opens" in tried.message or "never ends" in tried.message
            finding = Finding(
                kind="deadlock" if stuck else "data-race",
                verdict="overfit",
                message=f"It is right under one legal schedule, and not when it is {shaken.schedule}. {tried.message}",
                location=tried.location,
                witness=shaken,
                contrast=plain,
            )
            return Probed([finding])
    under = f"under {compared} adversarial schedules"
    probed.summary = f"the same bits {under}" if same_bits else f"right {under}, but not bit for bit"
    if not compared:
        probed.summary, probed.inapplicable = "no run was both right and small enough for another schedule", True
    return probed


def _aimed_at(found: Found, trial: Trial) -> Iterator[Trial]:
    if found.finding.kind == "stream-race":
        yield _under(trial, "late-streams")
    elif found.sites:
        yield from (_under(trial, "run-to-barrier"), _under(trial, "reversed"))
        yield from (_under(trial, "grid-lockstep", held=(found.kernel, site)) for site in found.sites)


def steered(lab: Lab, found: Found) -> Finding:
    """Tries to show two outputs. The unordered pair stands as the witness either way."""
    finding, witness = found.finding, found.finding.witness
    if witness is None or lab.price(witness.sizes) > _STEERABLE:
        return finding
    usual = None
    for trial in _aimed_at(found, witness):
        usual = usual or _outputs(lab.runner.observe(witness.but(races=False)))
        if trial.schedule != witness.schedule and _outputs(lab.runner.observe(trial)) not in (usual, []):
            message = f"{finding.message} The output differs between these two schedules."
            return finding.model_copy(update={"message": message, "contrast": trial})
    return finding


def again(bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
    return finding if bench.run(witness).result in ("wrong", "refused") else None
