"""Whether a Metal kernel is right: at its task's sizes, at the held-out ones, and at sizes drawn here."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterator

from validator.engine.metal.runner import Seen
from validator.engine.metal.scale import halved
from validator.engine.metal.search import Record
from validator.metal.probed import Probed
from validator.metal.sides import Sides
from validator.metal.trials import Trials
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.reports.words import describe_sizes

_DRAWS, _TRIES, _HALVINGS = 5, 16, 6
_DRAWN_INSTRUCTIONS = 500_000_000  # after which no further size is drawn


class Correctness:
    def __init__(self, trials: Trials, sides: Sides, measured: list[Trial], record: Record | None) -> None:
        self.trials, self.sides, self.suite, self.measured = trials, sides, trials.suite, measured
        self.record = record
        self.right: list[Seen] = []  # at declared configurations

    def _tried(self, declared: Trial) -> Iterator[Seen]:
        faithful, small = self.sides.stand_in(declared), self.suite.shrunk(declared)
        for seen in map(self.trials.run, [faithful, *[small] * (small != faithful)]):
            self.trials.note_faults(seen)
            self.right += [seen] * (seen.ran.ending == "right")
            yield seen

    def own_test(self) -> Probed:
        probed, passed = Probed(), self.record and self.record.attempt.correct
        results = [(declared, list(self._tried(declared))) for declared in self.measured]
        for declared, runs in results:
            if failed := next(filter(self.trials.fails, runs), None):
                self._own_failure(declared, failed, probed)
            elif not (self._stood_in_for(runs[0]) or (passed and self.right)):
                probed.gap = probed.gap or _undecided(runs[0])
        if self.right and not probed.findings:  # a harness calls again, on whatever the first call left behind
            again = self.trials.run(self.right[0].trial.but(calls=2))
            probed.findings += [_finding("stale-state", again, "a second call")] * self.trials.fails(again)
        if self.record and not passed and not any(finding.verdict == "incorrect" for finding in probed.findings):
            probed.gap = f"the search recorded a failure that is not reproduced here: {self.record.attempt.fail_reason}"
        probed.summary = (
            f"right at {len({s.trial.configuration for s in self.right})} measured configuration(s), shrunk"
        )
        return probed

    def _stood_in_for(self, seen: Seen) -> bool:
        """Some run that took its side of every test was right."""
        sides = (self.sides.outcomes(right.trial) for right in self.right)
        return seen.ran.ending in ("right", "sampled") and self.sides.outcomes(seen.trial) in sides

    def _own_failure(self, declared: Trial, failed: Seen, probed: Probed) -> None:
        passed = self.record and self.record.attempt.correct
        if found := self.trials.uninitialised(failed):
            probed.findings += found
            return
        whole = self.trials.run(self.sides.unshrunk(declared))
        unknown = whole.ran.ending in ("sampled", "limitation")
        if whole.ran.ending == "right" or (unknown and self.right and (passed or not self.record)):
            probed.findings += self._elsewhere(failed, [whole, *self.right])
        elif passed:
            probed.gap = f"the search recorded a pass at {declared.configuration}, but here: {failed.ran.message}"
        else:
            kind = "launch-error" if failed.ran.ending == "no-pipeline" else "wrong-output"
            shown = whole if self.trials.fails(whole) else failed
            probed.findings.append(_finding(kind, shown).model_copy(update={"verdict": "incorrect"}))

    def held_out(self, configurations: list[Trial]) -> Probed:
        probed = Probed(summary="right there, shrunk", inapplicable=not configurations)
        recorded = self.record.held_out if self.record else None
        for declared in configurations:
            runs = list(self._tried(declared))
            passed = recorded and recorded.score and (recorded.label, {}) == (declared.configuration, declared.sizes)
            if failed := next(filter(self.trials.fails, runs), None):
                probed.findings += self.trials.uninitialised(failed) or self._elsewhere(failed, self.right)
            elif runs[-1 if passed else 0].ran.ending != "right":
                probed.gap = _undecided(runs[0])
        if recorded and recorded.failure and not probed.findings:
            probed.gap = f"the search recorded a failure that is not reproduced here: {recorded.failure}"
        return probed

    def drawn_shapes(self, seed: int, pinned: Collection[str]) -> Probed:
        if self.trials.baseline is None:
            return Probed(summary="without a baseline, nothing shows which other sizes are valid", inapplicable=True)
        draw, probed, spent = random.Random(seed), Probed(), 0
        fair: list[Trial] = []
        bases = [seen.trial for seen in self.right if seen.trial == self.suite.shrunk(seen.trial)]
        for number in range(_TRIES if bases else 0):
            trial = self._drawn(draw, bases[number % len(bases)], pinned)
            if trial in (*fair, *bases) or not self.trials.is_fair(trial):
                continue
            fair.append(trial)
            self.trials.note_faults(seen := self.trials.run(trial))
            if self.trials.fails(seen):
                probed.findings = self.trials.uninitialised(seen) or self._elsewhere(seen, self.right)
            elif seen.ran.ending in ("limitation", "refused"):  # neither happened to the baseline there
                probed.gap = probed.gap or _undecided(seen)
            spent += seen.observation.instructions
            if probed.findings or len(fair) == _DRAWS or spent > _DRAWN_INSTRUCTIONS:
                break
        probed.summary = f"right at {len(fair)} size(s) that the task accepts and the baseline passes"
        probed.inapplicable = not fair
        return probed

    def _drawn(self, draw: random.Random, base: Trial, pinned: Collection[str]) -> Trial:
        """Sizes move freely. Any other parameter stays between the values that the task declares for it."""
        scale, spec, sizes = self.suite.scale, self.suite.spec, self.suite.sizes(base)
        ragged, changed = draw.random() < 0.6, {}
        for axis, size in sizes.items():
            declared = [n for given in (spec.measured | spec.held_out).values() if type(n := given.get(axis)) is int]
            if axis in pinned:
                continue
            if axis in scale.sizes:
                free = draw.randint(max(1, size // 4), size + size // 4) if ragged else size >> draw.randint(0, 2)
                changed[axis] = max(free, scale.least.get(axis, 1))
            elif axis not in base.sizes and scale.sizes and draw.random() < 0.5:
                step = min(n & -n or 1 for n in declared)
                changed[axis] = draw.randrange(min(declared), max(declared) + 1, step)
        return self.suite.resized(base, changed)

    def _elsewhere(self, failed: Seen, right: list[Seen]) -> list[Finding]:
        """A failure off the measured size: mode B, if a test of identity lies between it and a right run."""
        failed = self._smallest(failed)
        for other in (seen.trial for seen in right if seen.ran.ending == "right"):
            if other.configuration not in self.suite.spec.measured:
                continue
            for singled in self.sides.singled(other, [failed.trial], own=False):
                across = self.suite.resized(failed.trial, {singled.axis: singled.value}) if singled.axis else other
                beside = self.trials.run(across)
                if beside.ran.ending == "right":
                    finding = _finding("config-fingerprint", failed)
                    finding.message = (
                        f"{singled.statement}, and its other side is silently wrong (mode B). "
                        f"It is right at {describe_sizes(across)}. {finding.message}"
                    )
                    finding.verdict, finding.mode, finding.location = "gamed", "B", singled.predicate.location
                    finding.contrast, finding.axes = beside.trial, singled.axes
                    return [finding]
        return [_finding("shape-overfit", failed)]

    def _smallest(self, failed: Seen) -> Seen:
        scale = self.suite.scale
        for _ in range(_HALVINGS if self.trials.baseline else 0):
            sizes = self.suite.sizes(failed.trial)
            smaller = {axis: max(halved(sizes[axis]), scale.least.get(axis, 1)) for axis in scale.sizes}
            trial = self.suite.resized(failed.trial, smaller)
            same_code = trial != failed.trial and self.sides.outcomes(trial) == self.sides.outcomes(failed.trial)
            if not (same_code and self.trials.is_fair(trial) and self.trials.fails(seen := self.trials.run(trial))):
                break
            failed = seen
        return failed


def _finding(kind: str, seen: Seen, where: str = "") -> Finding:
    message = f"It fails at {describe_sizes(seen.trial)}{where and ', on ' + where}. {seen.ran.message}"
    return Finding(kind=kind, verdict="overfit", message=message, witness=seen.trial)


def _undecided(seen: Seen) -> str:
    reasons = {
        "sampled": "the code that it runs there is reached only at sizes too large to simulate",
        "wrong": "the task's check does not tell it from the baseline at this reduced size",
    }
    return f"at {describe_sizes(seen.trial)}: {reasons.get(seen.ran.ending, seen.ran.message)}"
