"""Runs one input under adversarial schedules, and compares the outputs bit for bit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Observation
from validator.engine.outcome import Tried
from validator.model.report import Finding
from validator.model.trial import Schedule, Trial
from validator.race_detect.conflicts import Found
from validator.tasks.shrink import Sizes

_PREEMPTABLE = 0.01  # the effort of a plain run, which that schedule makes tens of times slower
_STEERABLE = 0.15
_INSTRUCTION_SLACK = 4  # a thread that polls may go round more often


def under(trial: Trial, schedule: Schedule, seed: int = 0, held: tuple[str, int] | None = None) -> Trial:
    instructions = _INSTRUCTION_SLACK * trial.instructions
    return trial.but(
        schedule=schedule, schedule_seed=seed, held=held, extent="whole", races=False, instructions=instructions
    )


def _outputs(seen: Observation) -> object:
    return [call.digests for call in seen.calls]


class Schedules(Check):
    name = "schedules"
    stage = Stage.FURTHER

    def run(self) -> None:
        lab = self.lab
        launching = [seen.trial.sizes for seen in lab.shapes_that_passed if seen.launches]
        if not lab.nearest.launches and not launching:
            self.inapplicable = "it launches no kernel"
            return
        compared = self._compare(self._pairs(lab.base if lab.nearest.launches else min(launching, key=lab.price)))
        if not compared and lab.base != lab.nearest.trial.sizes:  # that one is known to be right, and to run whole
            own = lab.at(lab.nearest.trial.sizes)
            compared = self._compare([(own, under(own, "reversed"))])
        if not compared:
            self.gap = Gap("no run was both right and small enough for another schedule")

    def _compare(self, pairs: Iterable[tuple[Trial, Trial]]) -> int:
        """Gives the number that could be compared."""
        lab = self.lab
        compared = 0
        same_bits = True
        for plain, shaken in pairs:
            usual = lab.run(plain)
            tried = lab.run(shaken)
            if usual.result != "right" or tried.is_skipped:
                continue
            compared += 1
            if usual.digests == tried.digests:
                continue
            if tried.result == "undecided":
                self.gap = Gap(tried.message)
            elif tried.result == "right":
                same_bits = False
                self._note_reordering(plain, shaken)
            else:
                self.findings = [depends_on_the_schedule(tried, plain, shaken)]
                return compared
        under = f"under {compared} adversarial schedules"
        self.summary = f"the same bits {under}" if same_bits else f"right {under}, but not bit for bit"
        return compared

    def _pairs(self, sizes: Sizes) -> Iterator[tuple[Trial, Trial]]:
        lab = self.lab
        seed = lab.seed % 2**31 + 1
        own = lab.at(sizes)
        yield own, under(own, "reversed")
        yield own, under(own, "shuffled", seed)
        if lab.nearest.asynchronous:
            yield own, under(own, "late-async")
        small = lab.at(lab.configurations.cheapened(sizes, _PREEMPTABLE))
        if lab.price(small.sizes) <= 4 * _PREEMPTABLE:
            yield small, under(small, "preempted", seed)

    def _note_reordering(self, plain: Trial, shaken: Trial) -> None:
        if not self.findings and any(launch.result.atomics for launch in self.lab.runner.observe(plain).launches):
            message = (
                "The last bits of its output depend on the schedule, as the order of floating-point atomics makes them."
            )
            self.findings = [
                Finding(kind="float-reordering", verdict=None, message=message, witness=shaken, contrast=plain)
            ]

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind in ("data-race", "deadlock") and finding.contrast is not None and not witness.races

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        return finding if bench.run(witness).result in ("wrong", "refused") else None


def depends_on_the_schedule(tried: Tried, plain: Trial, shaken: Trial) -> Finding:
    return Finding(
        kind="deadlock" if tried.outcome.deadlocked or tried.outcome.endless else "data-race",
        verdict="overfit",
        message=f"It is right under one legal schedule, and not when it is {shaken.schedule}. {tried.message}",
        location=tried.location,
        witness=shaken,
        contrast=plain,
    )


def _aimed_at(found: Found, trial: Trial) -> Iterator[Trial]:
    if found.finding.kind == "stream-race":
        yield under(trial, "late-streams")
    elif found.is_asynchronous:
        yield from (under(trial, "late-async"), under(trial, "reversed"))
    elif found.sites:
        yield from (under(trial, "run-to-barrier"), under(trial, "reversed"))
        yield from (under(trial, "grid-lockstep", held=(found.kernel, site)) for site in found.sites)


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
