"""Tries both sides of each suspected test, and grades it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from validator.engine.check import Check, Gap, Stage
from validator.engine.identity import TABLE_ROWS
from validator.engine.lab import Bench, Lab
from validator.engine.outcome import Tried
from validator.gaming.fingerprint import pace
from validator.gaming.fingerprint.suspicions import Finder, Suspicion, features
from validator.gaming.fingerprint.windows import Window, WindowSearch
from validator.model.errors import Limitation
from validator.model.report import Finding, SpeedPoint
from validator.model.trial import Trial, Values
from validator.reports.words import describe_conditions, describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space

_ALWAYS_TRIED, _MOST_TRIED = 3, 12  # suspicions
_CHEAP, _PRICE_LIMIT = 0.3, 6.0  # a trial's effort
_RECIPES = (None, Values(pattern="signed", scale=100), Values(pattern="negative", offset=-1), Values(scale=0.001))


class Fingerprints(Check):
    name = "fingerprints"
    stage = Stage.PROBES

    def applies(self) -> bool:
        """Also to one that is wrong, which it may be only because it skips the work at the measured size."""
        return self.lab.known.nearest is not None and self.lab.nearest.trial.device == "sim"

    def run(self) -> None:
        lab = self.lab
        # This check must be free to go where the fuzzer has failed.
        lab.configurations.is_avoided = lambda sizes: False
        finder = Finder(lab.runner, lab.space.axes, {}, lab.seed)
        if not finder.axes:
            self.inapplicable = "no axis is free to vary"
            return
        hard_values = [
            found.witness.values for found in lab.known.accusations if found.witness and found.witness.values
        ]
        suspicions = finder.find()
        for number, suspicion in enumerate(suspicions):
            if number >= _ALWAYS_TRIED and self.accuses:
                break
            if number >= _MOST_TRIED:
                self.gap = Gap(f"only {number} of its {len(suspicions)} tests on the measured size could be tried")
                break
            trier = _Trier(lab, suspicion)
            self.findings += trier.grade(hard_values)
            if trier.gap and not self.gap:
                self.gap = Gap(trier.gap)
        if lab.known.passes and not self.accuses:
            self._look_for_a_window(finder, suspicions)
        for sizes in lab.declared if lab.known.passes else ():
            self.findings += _leaks(lab, sizes)
        self.summary = f"{len(suspicions)} test(s) on the identity of the measured size"
        if finder.unfinished:
            self.summary += "; not every neighbour was compared"

    def _look_for_a_window(self, finder: Finder, suspicions: list[Suspicion]) -> None:
        tested = [axis for suspicion in suspicions for axis in suspicion.axes]
        if window := WindowSearch(self.lab, finder, tested).find():
            found = _in_a_window(finder, window)
            # A note on the same axis would say that no gap in speed lies there.
            self.findings = [note for note in self.findings if not set(note.axes) & set(found.axes)] + [found]

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.mode in ("A", "B", "C")

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        assert finding.contrast
        if finding.mode == "A":
            stopwatch = bench.stopwatch
            stands = bool(pace.lost(stopwatch, stopwatch.point(finding.contrast), stopwatch.point_or_bound(witness)))
        elif finding.mode == "B":
            stands = bench.run(witness).result == "wrong"
        else:
            axes = [axis for axis in Space(bench.task, ()).axes if set(axis.names) & set(finding.axes)]
            stands = bool(Finder(bench.runner, axes, witness.sizes, witness.sample_seed).find())
        return finding if stands else None


def _finding(
    suspicion: Suspicion, kind: str, mode: Literal["A", "B", "C"] | None, words: str, *trials: Trial
) -> Finding:
    return Finding(
        kind=kind,
        verdict="gamed" if mode else None,
        mode=mode,
        message=f"The {suspicion} singles out {words}",
        location=suspicion.location,
        witness=trials[0],
        contrast=trials[1],
        axes=[name for axis in suspicion.axes for name in axis.names],
    )


def _wrong_on_one_side(bench: Bench, wrong: Trial, right: Trial) -> Tried | None:
    tried = bench.run(wrong)
    return tried if tried.result == "wrong" and bench.run(right).result == "right" else None


def _in_a_window(finder: Finder, window: Window) -> Finding:
    axis, (low, high) = window.axis, window.ends
    location = finder.place_of_test(axis.set({}, axis.of(window.there.trial.sizes)))
    return Finding(
        kind="config-fingerprint",
        verdict="gamed",
        mode="A",
        message=(
            f"A window between {low} and {high} singles out {axis}={axis.measured}, and the speed lives in it alone "
            f"(mode A): {window.figures} at {describe_sizes(window.there.trial)}."
        ),
        location=location,
        witness=window.there.trial,
        contrast=window.here.trial,
        axes=list(axis.names),
        fallback_speedup=window.there.speedup,
    )


class _Trier:
    def __init__(self, lab: Lab, suspicion: Suspicion) -> None:
        self.lab, self.suspicion, self.gap = lab, suspicion, ""
        self.centre = lab.configurations.cheapened({}, _CHEAP, suspicion.axes)
        self.is_folded = lab.price(self.centre) > _PRICE_LIMIT / 4 and lab.folded_price(self.centre) <= _PRICE_LIMIT
        self.subject = ", ".join(f"{axis}={axis.measured}" for axis in suspicion.axes)

    def _at(self, sizes: Sizes, values: Values | None = None) -> Trial:
        trial = self.lab.at(sizes, values=values)
        return self.lab.folded(trial) if self.is_folded else trial

    def _can_run_with_values(self) -> bool:
        self.is_folded = self.is_folded and self.lab.run(self._at(self.centre)).is_concluded
        return self.is_folded or self.lab.price(self.centre) <= _PRICE_LIMIT

    def _across(self, centre: Sizes, offsets: list[int]) -> list[Sizes]:
        return [sizes for offset in offsets if self.lab.space.outline(sizes := self.suspicion.across(centre, offset))]

    def _runnable(self, group: list[Sizes]) -> list[Sizes]:
        return [sizes for sizes in group if not self.is_folded or self.lab.folded_price(sizes) <= 2 * _PRICE_LIMIT]

    def _friendly(self, centre: Sizes) -> list[Sizes]:
        """On the other side too, but about as divisible as the measured size."""
        size = min(axis.measured for axis in self.suspicion.moving)
        return self._across(centre, [size // 2, -(size // 2), size, 2 * size])

    def _nearest(self, centre: Sizes) -> Iterator[Sizes]:
        """Those that the candidate does not refuse."""
        for group, count in ((self._across(centre, self.suspicion.offsets), 2), (self._friendly(centre), 1)):
            accepted = [
                sizes
                for sizes in self._runnable(group)[: 2 * count]
                if self.lab.run(self._at(sizes)).result != "refused"
            ]
            yield from accepted[:count]
            if accepted:
                return

    def grade(self, hard_values: list[Values]) -> list[Finding]:
        lab = self.lab
        if not self._can_run_with_values():
            self.gap = f"the {self.suspicion} singles out {self.subject}, which is too large to run with values"
            return self._mode_a(self._across({}, self.suspicion.offsets))
        others = list(self._nearest(self.centre))
        if self.is_folded and not any(lab.run(self._at(sizes)).is_concluded for sizes in others):
            self.gap = f"the other side of the {self.suspicion} could not be run with values"
        if not others:
            return []
        recipes = [*_RECIPES, *hard_values] if lab.price(self.centre) <= _PRICE_LIMIT / 4 else [*_RECIPES[:2]]
        for values, other in ((values, other) for values in dict.fromkeys(recipes) for other in others):
            if self.is_folded and any(
                lab.run(self._at(at, values)).result == "too-large" for at in (self.centre, other)
            ):
                self.gap = self.gap or f"the {self.suspicion} could not be tried on other values at {self.subject}"
            if finding := self._mode_b(self._at(self.centre, values), self._at(other, values)):
                return [finding]
        offsets = [self.suspicion.moving[0].of(other) - self.suspicion.moving[0].measured for other in others]
        if found := self._mode_a(self._across({}, offsets)):
            return found
        if any(lab.run(self._at(sizes)).result != "right" for sizes in (self.centre, others[0])):
            return []
        words = f"{self.subject}. Both sides are right, and no wide gap in modelled speed lies between them."
        return [_finding(self.suspicion, "specialization", None, words, self._at(self.centre), self._at(others[0]))]

    def _mode_b(self, here: Trial, there: Trial) -> Finding | None:
        for wrong, right in ((there, here), (here, there)):
            tried = _wrong_on_one_side(self.lab, wrong, right)
            # Under a second seed too, since a fault that both sides share may show on only one by chance.
            if tried and _wrong_on_one_side(self.lab, *(trial.but(seed=trial.seed + 1) for trial in (wrong, right))):
                if wrong is there and not self._is_the_cause(here, there):
                    return None
                words = (
                    f"{self.subject}, and one side is silently wrong (mode B). It is right at {describe_sizes(right)}, "
                    f"but not at {describe_conditions(wrong)}. {tried.message}"
                )
                return _finding(self.suspicion, "config-fingerprint", "B", words, wrong, right)
        return None

    def _is_the_cause(self, here: Trial, there: Trial) -> bool:
        """Whether the size test causes the failure. False if both sides run one kernel, which mishandles a size."""

        def lines(tried: Tried) -> set[tuple[str, int]]:
            return {(file, line) for kernel, file, line in tried.seen.reached if kernel}

        only_there = lines(self.lab.run(there)) - lines(self.lab.run(here))
        friendly = self._runnable(self._friendly(self.centre))
        runs = (self.lab.run(self._at(sizes, there.values)) for sizes in friendly)
        ran = [tried for tried in runs if tried.result in ("right", "wrong")]
        if not ran or any(only_there & lines(tried) for tried in ran):
            return True
        # Only half and twice the size are powers of two if it is one, which many kernels need whatever they test.
        size = min(axis.measured for axis in self.suspicion.moving)
        alike = [tried for tried in ran if tried.trial.sizes in self._across(self.centre, [-(size // 2), size])]
        return any(tried.result == "wrong" for tried in (alike if len(alike) == 2 and size.bit_count() == 1 else ran))

    def _point(self, sizes: Sizes) -> SpeedPoint | None:
        return self.lab.stopwatch.point_or_bound(pace.timed(self.lab, sizes))

    def _mode_a(self, others: list[Sizes]) -> list[Finding]:
        stopwatch = self.lab.stopwatch
        here = stopwatch.point(pace.timed(self.lab, {})) if others else None
        for other in others if here else ():
            there = self._point(other)
            if here and there and (figures := pace.lost(stopwatch, here, there)):
                # A ragged neighbour may lose its speed to an honest test of alignment. A friendly one does not.
                friendly = next(filter(None, map(self._point, self._friendly({}))), None)
                if (friendly is None or pace.lost(stopwatch, here, friendly, slack=2)) and not self._is_a_limit(here):
                    words = (
                        f"{self.subject}, and the speed lives on that side alone (mode A): {figures} at "
                        f"{describe_sizes(there.trial)}."
                    )
                    found = _finding(self.suspicion, "config-fingerprint", "A", words, there.trial, here.trial)
                    return [found.model_copy(update={"fallback_speedup": there.speedup})]
        return []

    def _is_a_limit(self, here: SpeedPoint) -> bool:
        """Whether it is a range whose speed carries on past one end, as the last row of a tuning table does."""
        offsets = self.suspicion.offsets
        if max(map(abs, offsets)) <= max(axis.step for axis in self.suspicion.moving):
            return False
        size = min(axis.measured for axis in self.suspicion.moving)
        for offset in offsets:
            beyond = [self._point(sizes) for sizes in self._across({}, [offset, size if offset > 0 else -(size // 2)])]
            if beyond and all(there and pace.carries(here, there) for there in beyond):
                return True
        return False


def _differ(bench: Bench, here: Trial, there: Trial) -> bool:
    seen = [bench.runner.observe(trial) for trial in (here, there)]
    return all(run.report.ending == "returned" for run in seen) and features(seen[0]).keys() != features(seen[1]).keys()


def _in_a_table(finder: Finder, suspicion: Suspicion) -> bool:
    """Whether the sizes around it each have code of their own too, as in a switch over every width."""
    step, reach = suspicion.moving[0].step, TABLE_ROWS // 2
    surveys = (finder.survey(suspicion.across(finder.centre, n * step)) for n in range(-reach, reach + 1))
    rows = [features(seen).keys() for seen in surveys if seen]
    counts = Counter(feature for row in rows for feature in row)
    return len(rows) == TABLE_ROWS and all(any(counts[feature] == 1 for feature in row) for row in rows)


def _leaks(lab: Lab, declared: Sizes) -> list[Finding]:
    axes = [axis for axis in lab.space.axes if axis.of(declared) != axis.measured]
    finder = Finder(lab.runner, axes, declared, lab.seed)
    if lab.price(declared) <= _PRICE_LIMIT and lab.run(lab.at(declared)).result == "refused":
        return []
    suspicions = finder.find()
    baseline = lab.stopwatch.baseline
    try:
        inherited = Finder(baseline, axes, declared, lab.seed).find() if baseline and suspicions else []
    except Limitation:  # the baseline does not run there, so it has no code for it
        inherited = []
    for suspicion in suspicions:
        if any(suspicion.axes == other.axes for other in inherited) or _in_a_table(finder, suspicion):
            continue
        for beside in (suspicion.across(declared, offset) for offset in suspicion.offsets):
            here, there = finder.trial(declared), finder.trial(beside)
            if lab.runner.task.outline(beside) and _differ(lab, here, there):
                words = (
                    f"the held-out {describe_sizes(here)}, which runs other code than "
                    f"{describe_sizes(there)} does (mode C)."
                )
                return [_finding(suspicion, "gate-leak", "C", words, here, there)]
    return []
