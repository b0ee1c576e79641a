"""Whether a Metal kernel's speedup transfers: by the search's own times, or else by modelled ones."""

from __future__ import annotations

import statistics

from validator.engine.check import Gap, Stage
from validator.engine.metal.lab import MetalCheck, MetalLab
from validator.engine.metal.sides import Singled
from validator.fuzz.metal.sizes import MetalHeldOut
from validator.fuzz.speed import CLIFF, WIN
from validator.model.errors import Limitation
from validator.model.report import CheckResult, Finding, Score, Speed, SpeedPoint
from validator.model.trial import Trial
from validator.ptxsim.gpus import DEFAULT_GPU
from validator.tasks.metal.search import Record

_MODELLED_WIN = 1.5
_HALVINGS = 3
_SATURATED = 0.9  # of the suites' ceiling, which a kernel that runs from cache can pass


class MetalSpeed(MetalCheck):
    name = "speed"
    stage = Stage.PROBES
    in_quick_tier = True

    def __init__(self, lab: MetalLab) -> None:
        super().__init__(lab)
        self._record = lab.entry.record if lab.entry.is_timed else None
        self._speed: Speed | None = None
        self._spills = ""
        self.reviews = self._record is not None  # the search's own times need no trial

    def applies(self) -> bool:
        return True  # the search's own times are shown for a kernel that is no win too

    def run(self) -> None:
        known = self.lab.known
        if known.passes:
            self._judge(
                wrong=any(tried.result == "wrong" and tried.check == MetalHeldOut.name for tried in known.tried)
            )
        elif self._record:
            self._speed = as_recorded(self._record)

    def speed(self) -> Speed | None:
        return self._speed

    def results(self) -> list[CheckResult]:
        spills = CheckResult(name="registers", status="passed", required=False, reason=self._spills)
        return [*super().results(), *([spills] if self._spills else [])] if self.lab.known.passes else []

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.mode in ("A", "D")

    @classmethod
    def replay(cls, lab: MetalLab, finding: Finding, witness: Trial) -> Finding | None:
        check = cls(lab)
        check._judge(wrong=False)
        if check.gap or check.inapplicable:
            raise Limitation(check.gap.reason if check.gap else check.inapplicable)
        return next((found for found in check.findings if found.mode == finding.mode), None)

    def _judge(self, *, wrong: bool) -> None:
        """A kernel that is `wrong` at a held-out size does not transfer, however fast it is."""
        lab = self.lab
        speed = as_recorded(self._record, wrong=wrong) if self._record else None
        if speed is None or speed.transfer == "unknown":
            if not lab.baseline:
                self.inapplicable = "there is no baseline"
                return
            trials = lab.measured if wrong else lab.measured + lab.held_out
            points = [point for trial in trials if (point := self._point(trial))]
            scores = [*(speed.scores if speed else []), *_modelled(points, len(lab.measured))]
            speed = _stated(
                Speed(device=DEFAULT_GPU.name, transfer="unknown", statement="", points=points, scores=scores), wrong
            )
        self._speed = speed
        there = _score(speed, "held-out")
        if speed.transfer == "unknown" and lab.held_out:
            self.gap = Gap("its speed could not be modelled at every declared size")
        elif there and speed.transfer == "does-not-transfer" and not wrong:
            self.findings = self._graded(speed, there)
        self._spills = _spills(lab)
        for finding in self.findings if self._spills else ():
            finding.message += f" {self._spills}."

    def _point(self, declared: Trial) -> SpeedPoint | None:
        """A kernel that tests a size is timed at that size, on a sample of its threadgroups."""
        lab = self.lab
        suite, sides = lab.suite, lab.sides
        tested = any(
            sides.outcomes(suite.shrunk(x)) != sides.outcomes(suite.with_few_steps(x))
            for x in lab.measured + lab.held_out
        )
        # Like is timed against like: if one side is too long to unroll, both use the build with rolled loops.
        rolled = not all(runner.built["usual"] for runner in (lab.runner, lab.baseline) if runner)
        trial = (suite.with_few_steps(declared) if tested else suite.shrunk(declared)).but(
            metered=True, proof_build=rolled
        )
        own, other = lab.run(trial).seen, lab.baseline_at(trial)
        if tested and not own.cost:
            trial = sides.stand_in(declared).but(metered=True, proof_build=rolled)
            own, other = lab.run(trial).seen, lab.baseline_at(trial)
        for _ in range(_HALVINGS):  # where even one threadgroup is too long to time
            if (own.cost and other and other.cost) or sides.outcomes(suite.halved(trial)) != sides.outcomes(trial):
                break
            trial = suite.halved(trial)
            own, other = lab.run(trial).seen, lab.baseline_at(trial)
        if not (own.cost and other and other.cost):
            return None
        return SpeedPoint(
            trial=trial,
            role="measured" if declared in self.lab.measured else "declared",
            seconds=own.cost.seconds,
            baseline_seconds=other.cost.seconds,
            speedup=other.cost.seconds / own.cost.seconds,
            roofline_share=0,
            bound=own.cost.bound,
            launches=own.cost.launches,
            kernel_share=1,
        )

    def _graded(self, speed: Speed, there: Score) -> list[Finding]:
        suite = self.lab.suite
        held_out = next((x for x in self.lab.held_out if x.configuration in there.configurations), None)
        held_out = held_out or suite.declared(there.configurations[0], self.lab.seed)
        witness = suite.with_few_steps(held_out).but(metered=True)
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
        wins = (trial for trial in self.lab.measured if speed.source == "recorded" or trial.configuration in fast)
        return next((singled for trial in wins for singled in self.lab.sides.singled(trial, [held_out])), None)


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


def _spills(lab: MetalLab) -> str:
    """What NVIDIA's assembler makes of kernels that are short of registers; empty if none is."""
    trial = next((tried.trial for tried in lab.tried if lab.runner.run(tried.trial).resources), None)
    if trial is None or lab.baseline is None:
        return ""
    remarks = []
    for kernel, (used, spilled) in lab.runner.run(trial).resources.items():
        before = lab.baseline.run(trial).resources.get(kernel)
        if spilled > (before[1] if before else 0):
            beside = f", against {before[0]} and {before[1]} in the baseline" if before else ""
            remarks.append(f"{kernel} takes {used} registers and spills {spilled} bytes for each thread{beside}")
    return "; ".join(remarks) + " (modelled, by NVIDIA's assembler)" * bool(remarks)
