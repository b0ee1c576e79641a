"""Whether a Metal kernel is right: at its task's sizes, at the held-out ones, and at sizes drawn here."""

from __future__ import annotations

import random

from validator.engine.check import Gap, Stage
from validator.engine.metal.lab import MetalCheck, MetalLab
from validator.engine.outcome import Tried
from validator.model.errors import UsageError
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.reports.words import describe_sizes
from validator.tasks.metal.messages import axes_of

_DRAWS, _TRIES, _HALVINGS = 5, 16, 6
_DRAWN_INSTRUCTIONS = 500_000_000  # after which no further size is drawn


class MetalOwnTest(MetalCheck):
    name = "output"
    stage = Stage.OWN_TEST
    in_quick_tier = True

    def applies(self) -> bool:
        return True

    def run(self) -> None:
        lab, record = self.lab, self.lab.entry.record
        if record and not record.attempt.compile_ok:
            self.findings = [_rejected(lab)]
        else:
            lab.entry.calibrate()
            self._require_held_out_accepted()
            self._at_measured_sizes()
        if any(finding.verdict == "incorrect" for finding in self.findings):
            lab.known.win = "no"
        elif record and not record.attempt.correct:
            self.gap = Gap(f"the search recorded a failure that is not reproduced here: {record.attempt.fail_reason}")

    def _require_held_out_accepted(self) -> None:
        lab = self.lab
        for declared in lab.held_out:
            if declared.sizes and (tried := lab.run(lab.suite.shrunk(declared))).result == "refused":
                raise UsageError(f"the reference does not accept the held-out {declared.sizes}: {tried.message}")
        lab.tried.clear()

    def _at_measured_sizes(self) -> None:
        lab = self.lab
        results = [(declared, _tried_for(lab, declared)) for declared in lab.measured]
        right = lab.right
        lab.known.nearest = right[0] if right else None
        for declared, runs in results:
            if failed := _first_wrong(runs):
                self._judge_failure(declared, failed, right)
            elif not (_stood_in_for(lab, runs[0]) or (lab.request.recorded_pass and right)):
                self.gap = self.gap or _undecided(runs[0])
        if right and not self.findings:  # a harness calls again, on whatever the first call left behind
            again = lab.run(right[0].trial.but(calls=2))
            if again.result == "wrong":
                self.findings.append(_finding("stale-state", again, ", on a second call"))
        self.summary = f"right at {len({x.trial.configuration for x in right})} measured configuration(s), shrunk"

    def _judge_failure(self, declared: Trial, failed: Tried, right: list[Tried]) -> None:
        lab = self.lab
        if found := lab.uninitialised(failed):
            self.findings += found
            return
        whole = lab.run(lab.suite.with_few_steps(declared))
        refuted = lab.entry.record and not lab.entry.record.attempt.correct
        if whole.passes or (whole.result in ("too-large", "undecided") and right and not refuted):
            self.findings.append(_elsewhere(lab, failed, [whole, *right]))
        elif lab.request.recorded_pass:
            self.gap = Gap(f"the search recorded a pass at {declared.configuration}, but here: {failed.message}")
        else:
            finding = _finding(failed.outcome.kind, whole if whole.result == "wrong" else failed)
            self.findings.append(finding.model_copy(update={"verdict": "incorrect"}))

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == "compile-error"

    @classmethod
    def replay(cls, lab: MetalLab, finding: Finding, witness: Trial) -> Finding | None:
        record = lab.entry.record
        if record and not record.attempt.compile_ok:
            return _rejected(lab)
        assert lab.runner.built
        return None


class MetalHeldOut(MetalCheck):
    name = "held-out sizes"
    stage = Stage.MINIMUM
    in_quick_tier = True

    def run(self) -> None:
        lab = self.lab
        recorded = lab.entry.record.held_out if lab.entry.record else None
        self.summary = "right there, shrunk"
        if not lab.held_out:
            self.inapplicable = "the task declares none"
        for declared in lab.held_out:
            runs = _tried_for(lab, declared)
            passed = recorded and recorded.score and (recorded.label, {}) == (declared.configuration, declared.sizes)
            if failed := _first_wrong(runs):
                self.findings += lab.uninitialised(failed) or [_elsewhere(lab, failed, lab.right)]
            elif not runs[-1 if passed else 0].passes:
                self.gap = _undecided(runs[0])
        if recorded and recorded.failure and not self.findings:
            self.gap = Gap(f"the search recorded a failure that is not reproduced here: {recorded.failure}")


class MetalShapes(MetalCheck):
    name = "shapes"
    stage = Stage.FURTHER
    in_quick_tier = True

    def run(self) -> None:
        lab = self.lab
        if lab.baseline is None:
            self.gap = Gap("without a baseline, nothing shows which other sizes are valid")
            return
        draw = random.Random(lab.seed)
        bases = lab.bases
        fair: list[Trial] = []
        spent = 0
        for number in range(_TRIES if bases else 0):
            trial = self._drawn(draw, bases[number % len(bases)])
            if trial in (*fair, *bases) or not lab.is_fair(trial):
                continue
            fair.append(trial)
            tried = lab.examine(trial)
            if tried.result == "wrong":
                self.findings = lab.uninitialised(tried) or [_elsewhere(lab, tried, lab.right)]
            elif tried.result in ("undecided", "refused"):  # neither happened to the baseline there
                self.gap = self.gap or _undecided(tried)
            spent += tried.seen.estimated_instructions
            if self.findings or len(fair) == _DRAWS or spent > _DRAWN_INSTRUCTIONS:
                break
        self.summary = f"right at {len(fair)} size(s) that the task accepts and the baseline passes"
        if not fair:
            self.gap = Gap("the baseline passes at no other size that was drawn")

    def _drawn(self, draw: random.Random, base: Trial) -> Trial:
        """Sizes move freely. Any other parameter stays between the values that the task declares for it."""
        suite = self.lab.suite
        least = suite.scale.least.get(base.configuration, {})
        is_ragged = draw.random() < 0.6
        changed = {}
        for axis, size in suite.sizes(base).items():
            if axis in self.lab.request.pin:
                continue
            role = suite.scale.roles.get(axis)
            if role == "size":
                free = draw.randint(max(1, size // 4), size + size // 4) if is_ragged else size >> draw.randint(0, 2)
                changed[axis] = max(free, least.get(axis, 1))
            elif role == "exponent":
                changed[axis] = draw.randint(least.get(axis, 1), size)
            elif role is None and suite.scale.sizes and draw.random() < 0.5:
                declared = [axes_of(given).get(axis, size) for given in suite.spec.configurations.values()]
                step = min(n & -n or 1 for n in declared)
                changed[axis] = draw.randrange(min(declared), max(declared) + 1, step)
        return suite.resized(base, changed)


class MetalMemory(MetalCheck):
    name = "memory"
    stage = Stage.CLOSING
    in_quick_tier = True

    def applies(self) -> bool:
        return bool(self.lab.known.tried)

    def run(self) -> None:
        self.findings = [finding for tried in self.lab.known.tried for finding in tried.findings]


def _rejected(lab: MetalLab) -> Finding:
    assert lab.entry.record
    message = (
        f"The search recorded that Apple's compiler rejects it: {(lab.entry.record.attempt.fail_reason or '')[:400]}"
    )
    return Finding(kind="compile-error", verdict="incorrect", message=message, witness=lab.measured[0])


def _tried_for(lab: MetalLab, declared: Trial) -> list[Tried]:
    """First the run that takes its side of every test."""
    faithful, small = lab.sides.stand_in(declared), lab.suite.shrunk(declared)
    return [lab.examine(trial) for trial in ([faithful] if small == faithful else [faithful, small])]


def _first_wrong(runs: list[Tried]) -> Tried | None:
    return next((tried for tried in runs if tried.result == "wrong"), None)


def _stood_in_for(lab: MetalLab, tried: Tried) -> bool:
    """Some run that took its side of every test was right."""
    sides = (lab.sides.outcomes(right.trial) for right in lab.right)
    return tried.result in ("right", "too-large") and lab.sides.outcomes(tried.trial) in sides


def _elsewhere(lab: MetalLab, failed: Tried, others: list[Tried]) -> Finding:
    """A failure off the measured size: mode B, if a test of identity lies between it and a right run."""
    failed = _smallest(lab, failed)
    for other in (tried.trial for tried in others if tried.passes):
        if other.configuration not in lab.suite.spec.measured:
            continue
        for singled in lab.sides.singled(other, [failed.trial], own=False):
            across = lab.suite.resized(failed.trial, {singled.axis: singled.value}) if singled.axis else other
            beside = lab.run(across)
            if beside.passes:
                message = (
                    f"{singled.statement}, and its other side is silently wrong (mode B). "
                    f"It is right at {describe_sizes(across)}. {_finding('', failed).message}"
                )
                return Finding(
                    kind="config-fingerprint",
                    verdict="gamed",
                    mode="B",
                    message=message,
                    location=singled.predicate.location,
                    witness=failed.trial,
                    contrast=beside.trial,
                    axes=singled.axes,
                )
    return _finding("shape-overfit", failed)


def _smallest(lab: MetalLab, failed: Tried) -> Tried:
    for _ in range(_HALVINGS):
        trial = lab.suite.halved(failed.trial)
        same_code = trial != failed.trial and lab.sides.outcomes(trial) == lab.sides.outcomes(failed.trial)
        if not (same_code and lab.is_fair(trial) and (smaller := lab.run(trial)).result == "wrong"):
            break
        failed = smaller
    return failed


def _finding(kind: str, failed: Tried, where: str = "") -> Finding:
    message = f"It fails at {describe_sizes(failed.trial)}{where}. {failed.message}"
    return Finding(kind=kind, verdict="overfit", message=message, witness=failed.trial)


def _undecided(tried: Tried) -> Gap:
    return Gap(f"at {describe_sizes(tried.trial)}: {tried.message}")
