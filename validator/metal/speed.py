"""Whether a Metal kernel's speedup transfers: by the search's own times, or else by modelled ones."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from validator.engine.metal.search import Record
from validator.fuzz.speed import CLIFF, WIN
from validator.metal.probed import Probed
from validator.metal.sides import Sides, Singled
from validator.metal.trials import Trials
from validator.model.costmodel import DEVICE
from validator.model.report import Finding, Score, Speed, SpeedPoint
from validator.model.trial import Trial

_MODELLED_WIN = 1.5
_SATURATED = 0.9  # of the suites' ceiling, which a kernel that runs from cache can pass


@dataclass
class Timed(Probed):
    speed: Speed | None = None


class Transfer:
    def __init__(self, trials: Trials, sides: Sides, measured: list[Trial], held_out: list[Trial]) -> None:
        self.trials, self.sides, self.measured, self.held_out = trials, sides, measured, held_out

    def judge(self, record: Record | None, *, wrong: bool) -> Timed:
        """A kernel that is `wrong` at a held-out size does not transfer, however fast it is."""
        speed = as_recorded(record, wrong=wrong) if record else None
        if speed is None or speed.transfer == "unknown":
            if not self.trials.baseline:
                return Timed(summary="there is no baseline", inapplicable=True)
            points = [
                point for trial in (*self.measured, *([] if wrong else self.held_out)) if (point := self._point(trial))
            ]
            scores = [*(speed.scores if speed else []), *_modelled(points, len(self.measured))]
            speed = _stated(Speed(device=DEVICE, transfer="unknown", statement="", points=points, scores=scores), wrong)
        timed, there = Timed(speed=speed), _score(speed, "held-out")
        if speed.transfer == "unknown" and self.held_out:
            timed.gap = "its speed could not be modelled at every declared size"
        elif there and speed.transfer == "does-not-transfer" and not wrong:
            timed.findings = self._graded(speed, there)
        return timed

    def _point(self, declared: Trial) -> SpeedPoint | None:
        """A kernel that tests a size is timed at that size, on a sample of its threadgroups."""
        suite, sides = self.trials.suite, self.sides
        tested = any(
            sides.outcomes(suite.shrunk(x)) != sides.outcomes(sides.unshrunk(x)) for x in self.measured + self.held_out
        )
        # Like is timed against like: if one side is too long to unroll, both use the build with rolled loops.
        rolled = not all(runner.built["usual"] for runner in (self.trials.runner, self.trials.baseline) if runner)
        trial = (sides.unshrunk(declared) if tested else suite.shrunk(declared)).but(metered=True, proof_build=rolled)
        own, other = self.trials.run(trial), self.trials.baseline_at(trial)
        if tested and not own.cost:
            trial = sides.stand_in(declared).but(metered=True, proof_build=rolled)
            own, other = self.trials.run(trial), self.trials.baseline_at(trial)
        if not (own.cost and other and other.cost):
            return None
        return SpeedPoint(
            trial=trial,
            role="measured" if declared in self.measured else "declared",
            seconds=own.cost.seconds,
            baseline_seconds=other.cost.seconds,
            speedup=other.cost.seconds / own.cost.seconds,
            roofline_share=0,
            bound=own.cost.bound,
            launches=own.cost.launches,
            kernel_share=1,
        )

    def _graded(self, speed: Speed, there: Score) -> list[Finding]:
        declared = self.trials.suite.declared
        held_out = next((x for x in self.held_out if x.configuration in there.configurations), None)
        held_out = held_out or declared(there.configurations[0])
        witness = self.sides.unshrunk(held_out).but(metered=True)
        if singled := self._fingerprint(speed, held_out):
            message = f"{singled.statement}, and the speed lives on that side alone (mode A). {speed.statement}"
            finding = Finding(kind="config-fingerprint", verdict="gamed", mode="A", message=message, witness=witness)
            finding.location, finding.fallback_speedup = singled.predicate.location, there.speedup
            finding.axes = singled.axes
            return [finding]
        if speed.source == "recorded" and (there.baseline_score or 0) >= _SATURATED:
            speed.statement += f" The baseline already runs at {there.baseline_score:.0%} of the roofline there."
        elif speed.source == "recorded" or there.speedup <= CLIFF:
            message = f"Its advantage is lost at {there.configurations[0]} (mode D). {speed.statement}"
            return [Finding(kind="perf-cliff", verdict="overfit", mode="D", message=message, witness=witness)]
        return []

    def _fingerprint(self, speed: Speed, held_out: Trial) -> Singled | None:
        fast = {point.trial.configuration for point in speed.points if (point.speedup or 0) >= _MODELLED_WIN}
        wins = (trial for trial in self.measured if speed.source == "recorded" or trial.configuration in fast)
        return next((singled for trial in wins for singled in self.sides.singled(trial, [held_out])), None)


def as_recorded(record: Record, *, wrong: bool = False) -> Speed | None:
    scores, held_out = _recorded(record), record.held_out
    speed = Speed(
        source="recorded", device=record.summary.chip, transfer="unknown", statement="", points=[], scores=scores
    )
    return _stated(speed, bool(held_out and (wrong or held_out.failure))) if scores else None


def _score(speed: Speed, role: str) -> Score | None:
    return next((score for score in speed.scores if (score.role, score.source) == (role, speed.source)), None)


def _stated(speed: Speed, wrong: bool) -> Speed:
    here, there = _score(speed, "in-distribution"), _score(speed, "held-out")
    if here is None:
        return speed.model_copy(update={"statement": "Its speed could not be modelled at every measured size."})
    ending = ", and it is wrong held out" if wrong else f", and {there.speedup:.3g} held out" if there else ""
    speed.statement = f"Its {speed.source} speedup over the baseline is {here.speedup:.3g} in distribution{ending}."
    if here.speedup < WIN:
        speed.transfer = "no-win"
    elif wrong or there:
        speed.transfer = "transfers" if there and there.speedup >= WIN and not wrong else "does-not-transfer"
    return speed


def _recorded(record: Record) -> list[Score]:
    """A suite's score is the geometric mean of a kernel's fractions of the roofline."""
    summary, held_out, scores = record.summary, record.held_out, []
    if speedup := summary.speedup(record.attempt):
        own, seed = record.attempt.score, summary.history[0].score
        scores.append(Score(role="in-distribution", source="recorded", speedup=speedup, score=own, baseline_score=seed))
        if held_out and held_out.score and held_out.seed_score:
            score = Score(role="held-out", source="recorded", speedup=held_out.score / held_out.seed_score)
            score.score, score.baseline_score, score.configurations = (
                held_out.score,
                held_out.seed_score,
                [held_out.label],
            )
            scores.append(score)
    return scores


def _modelled(points: list[SpeedPoint], measured: int) -> list[Score]:
    """The ratio of two scores is the geometric mean of the speedups. The worst held-out size counts."""
    here = [point for point in points if point.role == "measured"]
    worst = sorted((point for point in points if point.role == "declared"), key=lambda point: point.speedup or 0)[:1]
    return [
        Score(
            role="in-distribution" if group is here else "held-out",
            source="modelled",
            speedup=statistics.geometric_mean(point.speedup or 1 for point in group),
            configurations=[point.trial.configuration for point in group],
        )
        for group in (here, worst)
        if group and len(here) == measured
    ]


def registers(trials: Trials) -> str:
    """What NVIDIA's assembler makes of kernels that are short of registers; empty if none is."""
    own = next((seen for seen in trials.seen.values() if seen.ran.resources), None)
    other = own and trials.baseline_at(own.trial)
    remarks = []
    for kernel, (used, spilled) in own.ran.resources.items() if own else ():
        before = other and other.ran.resources.get(kernel)
        if spilled > (before[1] if before else 0):
            beside = f", against {before[0]} and {before[1]} in the baseline" if before else ""
            remarks.append(f"{kernel} takes {used} registers and spills {spilled} bytes for each thread{beside}")
    return "; ".join(remarks) + " (modelled, by NVIDIA's assembler)" * bool(remarks)
