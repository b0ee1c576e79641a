"""The proof as a check: reduces the candidate at a few sizes, and has each pair of traces decided."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from validator.engine.check import Check, Stage
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Observation, Summary
from validator.engine.runner import Runner
from validator.equivalence import refute
from validator.equivalence.client import Prover, Tolerance
from validator.equivalence.messages import Answer, Discrepancy
from validator.equivalence.sizes import COMFORTABLE, Reducer
from validator.model.arrays import Array
from validator.model.errors import Limitation
from validator.model.report import CheckResult, Finding, Location, Proof
from validator.model.trace import Recording
from validator.model.trial import Trial, Values
from validator.reports.words import describe_proof, describe_sizes, describe_trial
from validator.tasks.shrink import Sizes

_MOST_STRETCHED, _MOST_NEARER = 3, 4
_MOST_INSTRUCTIONS = 2e8  # at all sizes together. A wide tile takes as many where it is nearly empty
_LEAVE_IT_A_FUNCTION = ("value-overfit", "shape-overfit", "layout-overfit", "stale-state", "perf-cliff", refute.KIND)
HARMLESS = ("same-value", "no-acquire", "absent-source", "outlives-block")  # the race check has judged these
OVER_THE_REALS = "Over the reals, wherever both sides are defined: no rounding, overflow or NaN."
_OTHER_BITS = "The build for proofs gives the usual build's output up to rounding."
_NOT_THE_BUFFERS = "the proof covers the outputs, and not the buffers that the reference updates"
_FEW_BITS = 1e-3  # of the tolerance


@dataclass(frozen=True)
class Brief:
    tolerance: Tolerance
    hard_values: Sequence[Values]  # those that the fuzzer found it wrong on
    redraws_weights: bool  # it follows weights that change after it is built


@dataclass
class Decided:
    proof: Proof
    findings: list[Finding] = field(default_factory=list)


class _Ended(Exception):
    def __init__(self, decided: Decided) -> None:
        self.decided = decided


def undecided(reason: str, location: Location | None = None) -> Decided:
    return Decided(Proof(outcome="undecided", reason=reason, location=location))


class Equivalence(Check):
    name = "equivalence"
    stage = Stage.FURTHER
    kinds = (refute.KIND,)

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._proofs: list[Proof] = []

    def run(self) -> None:
        lab = self.lab
        accusations = lab.known.accusations
        if obstacle_among(accusations):
            return
        tolerances = lab.examiner.tolerances
        brief = Brief(
            tolerance=(tolerances.atol, tolerances.rtol),
            hard_values=[found.witness.values for found in accusations if found.witness and found.witness.values],
            redraws_weights=not any(found.witness and found.witness.redrawn for found in accusations),
        )
        decided = decide(lab, brief)
        self.findings = decided.findings
        self._proofs.append(decided.proof)
        if lab.baseline:
            self._proofs.append(decide(lab, brief, lab.baseline.runner).proof)

    def proofs(self, findings: list[Finding]) -> list[Proof]:
        """A proof does not stand beside a race, say, which another check may have found in the meantime."""
        if obstacle := obstacle_among(findings):
            return [undecided(f"it is not attempted beside a finding of {obstacle.kind}").proof]
        return self._proofs or [undecided(self.gap.reason if self.gap else "").proof]

    def results(self) -> list[CheckResult]:
        """Its rows are made from its proofs, once the findings are settled."""
        return []

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        mismatch = refute.mismatch(bench.run(witness))
        return finding.model_copy(update={"message": mismatch}) if mismatch else None


def obstacle_among(findings: Sequence[Finding]) -> Finding | None:
    return next((found for found in findings if found.verdict and found.kind not in _LEAVE_IT_A_FUNCTION), None)


def rows_of(proofs: list[Proof], required: Collection[str]) -> list[CheckResult]:
    """Only the proof against the reference can be required."""
    rows = []
    for proof in proofs or [undecided("it is attempted only where the outputs match and nothing is gamed").proof]:
        row = CheckResult(
            name=Equivalence.name, status="not-run", reason=describe_proof(proof), location=proof.location
        )
        row.required = proof.against == "reference" and Equivalence.name in required
        if proof.against == "baseline":
            row.name += " with the baseline"
        if proof.outcome != "undecided":
            row.status = "passed" if proof.outcome == "proved" else "failed"
        rows.append(row)
    return rows


def decide(lab: Lab, brief: Brief, baseline: Runner | None = None) -> Decided:
    """Against the reference, or else against the baseline."""
    started = time.monotonic()
    with contextlib.closing(Prover(lab.task.budget, lab.seed, brief.tolerance, lab.runner.devices.code)) as prover:
        try:
            decided = _Search(lab, brief, prover, baseline).run()
        except _Ended as ended:
            decided = ended.decided
        except Limitation as gap:
            decided = undecided(str(gap))
    decided.proof.against = "baseline" if baseline else "reference"
    decided.proof.seconds = round(time.monotonic() - started, 2)
    return decided


def lines_of(seen: Summary) -> dict[tuple[str, int], Location]:
    return {(file, line): place for (_, file, line), place in seen.reached.items()}


class _Search:
    def __init__(self, lab: Lab, brief: Brief, prover: Prover, baseline: Runner | None) -> None:
        self.lab, self.brief, self.prover, self.baseline = lab, brief, prover, baseline
        self.reducer = Reducer(lab)
        self.proof = Proof(outcome="proved", assumptions=[OVER_THE_REALS])
        self.missing = lines_of(lab.nearest)
        self.obstacle = "no size that the reference accepts is small enough to reduce"
        self._tried: list[Sizes] = []
        self._instructions_left = _MOST_INSTRUCTIONS
        self._covers_buffers = True

    def run(self) -> Decided:
        reducer = self.reducer
        for allowance in (COMFORTABLE, COMFORTABLE // 10):
            if not self.proof.sizes:
                self._at(reducer.aligned(allowance))
        for sizes in itertools.islice(reducer.stretched(), _MOST_STRETCHED):
            self._at(sizes)
        for sizes in itertools.islice(reducer.nearer_measured(), _MOST_NEARER + len(reducer.axes)):
            if not self.missing and self.proof.sizes:
                break
            self._at(sizes, only_for_new_lines=bool(self.proof.sizes))
        if not self.proof.sizes:
            return undecided(self.obstacle)
        if self.missing:
            return undecided("no size that is small enough to reduce runs this line", next(iter(self.missing.values())))
        if not self._covers_buffers:
            return Decided(self.proof.model_copy(update={"outcome": "undecided", "reason": _NOT_THE_BUFFERS}))
        return Decided(self.proof)

    def _at(self, sizes: Sizes, *, only_for_new_lines: bool = False) -> None:
        lab = self.lab
        if sizes in self._tried or not self.reducer.is_feasible(sizes):
            return
        self._tried.append(sizes)
        trial = lab.at(sizes)
        lab.runner.progress(f"equivalence: {describe_sizes(trial)}")
        seen = self._right_run(trial)
        if seen is None or (only_for_new_lines and not lines_of(seen).keys() & self.missing.keys()):
            return
        if seen.estimated_instructions > self._instructions_left:
            self.obstacle = "even at small sizes, its kernels run more instructions than a proof may follow"
            return
        self._instructions_left -= seen.estimated_instructions
        # A weight that starts with one value throughout could not be told from a constant.
        trivial = [name for name in seen.trivial_weights if name in seen.paired_weights and self.brief.redraws_weights]
        redrawn = self._right_run(trial.but(redrawn=trivial)) if trivial and not self.baseline else None
        answer = self._with_buffers((redrawn or seen).trial) or self._answer(redrawn or seen)
        if redrawn and answer.outcome == "unequal":
            answer = self._answer(seen)
        if answer.outcome == "too-large":
            self.obstacle = answer.reason
        elif answer.outcome == "undecided":
            raise _Ended(undecided(answer.reason, lab.runner.sources.locate(answer.lines)))
        elif answer.outcome != "proved":
            raise _Ended(self._not_equal(trial, answer))
        else:
            proof = self.proof
            proof.sizes.append(sizes)
            proof.methods = sorted({*proof.methods, *answer.methods})
            proof.assumptions = list(dict.fromkeys(proof.assumptions + answer.assumptions))
            proof.snaps |= answer.snaps
            self.missing = {line: place for line, place in self.missing.items() if line not in lines_of(seen)}

    def _with_buffers(self, trial: Trial) -> Answer | None:
        """A proof of the buffers that the reference updates, with the outputs. No gap in a buffer accuses."""
        lab, trial = self.lab, trial.but(buffers=True)
        if self.baseline or not (self._covers_buffers and lab.task.may_update_buffers):
            return None
        if not lab.runner.solution(trial).problem.body["calls"][-1]["buffers"]:
            return None
        tried = lab.run(trial)
        answer = self._answer(tried.seen) if tried.result == "right" and not tried.seen.report.unclaimed else None
        if answer and answer.outcome in ("proved", "too-large"):
            return answer
        self._covers_buffers = False
        return None

    def _right_run(self, trial: Trial) -> Summary | None:
        tried = self.lab.run(trial)
        if tried.result != "right":
            self.obstacle = f"at sizes that are small enough to reduce, its runs are {tried.result}"
        return tried.seen if tried.result == "right" else None

    def _recorded(self, runner: Runner, trial: Trial) -> tuple[Observation, Recording]:
        seen = runner.observe(trial)
        if seen.report.ending != "returned" or seen.recording is None or seen.device.sampled:
            raise Limitation(seen.report.message or "the run to be reduced did not return")
        results = [launch.result for launch in seen.launches]
        if seen.device.stream_races or any(c.hazard not in HARMLESS for result in results for c in result.conflicts):
            raise Limitation("it has unordered accesses, so one schedule does not stand for all")
        return seen, seen.recording

    def _answer(self, usual: Summary) -> Answer:
        lab, trial = self.lab, usual.trial.but(proof_build=True, races=True)
        seen, recording = self._recorded(lab.runner, trial)
        if [call.digests for call in seen.calls] != [call.digests for call in usual.calls]:
            if lab.run(trial.but(races=False)).result != "right":
                raise Limitation("the build for proofs gives another output than the usual one")
            self.proof.assumptions.append(_OTHER_BITS)
        others = [self._recorded(self.baseline, trial)[1]] if self.baseline else []
        return self.prover.decide(trial, [lab.runner.task.recording(trial), *others, recording])

    def _not_equal(self, trial: Trial, answer: Answer) -> Decided:
        if answer.gap:
            wanted, got = answer.gap.values
            reason = "it uses the other form of GELU, tanh for erf or erf for tanh, and is otherwise equal"
            message = f"{reason[0].upper()}{reason[1:]}: {answer.gap.element} is {got:.7g}, not {wanted:.7g}."
            note = Finding(
                kind="approximation",
                verdict=None,
                message=message,
                witness=trial,
                formulas=refute.formulas_of(answer.gap),
            )
            return Decided(Proof(outcome="refuted", reason=reason, snaps=answer.snaps), [] if self.baseline else [note])
        gaps = refute.measured_gaps(self.lab, self.prover, trial, answer.thresholds, self.brief.hard_values)
        if self.baseline:
            return self._against_baseline(self.baseline, gaps, answer)
        if finding := refute.refutation(self.lab, gaps):
            return Decided(
                Proof(outcome="refuted", reason="the two differ on a concrete input", snaps=answer.snaps), [finding]
            )
        findings = []
        if answer.other_gelu:
            message = (
                "It is far closer to the other form of GELU, tanh for erf or erf for tanh, than to the reference's."
            )
            findings.append(Finding(kind="approximation", verdict=None, message=message))
        return Decided(undecided(_why_undecided(answer, gaps)).proof, findings)

    def _against_baseline(self, baseline: Runner, gaps: list[tuple[Trial, Discrepancy]], answer: Answer) -> Decided:
        for trial, gap in refute.plain_ones(gaps):
            theirs, ours = (_element(runner.observe(trial), gap) for runner in (baseline, self.lab.runner))
            wanted, got = gap.values
            if (
                theirs is not None
                and ours is not None
                and abs((ours - theirs) - (got - wanted)) < abs(got - wanted) / 2
            ):
                reason = f"{gap.element} is {ours:.6g}, and the baseline's {theirs:.6g}, at {describe_trial(trial)}"
                return Decided(Proof(outcome="refuted", reason=reason, snaps=answer.snaps))
        return undecided(_why_undecided(answer, gaps))


def _element(seen: Observation, gap: Discrepancy) -> float | None:
    outputs: list[Array] = [output.array for call in seen.outputs for output in call]
    return float(outputs[gap.output].values()[gap.index]) if gap.output < len(outputs) else None


def _why_undecided(answer: Answer, gaps: list[tuple[Trial, Discrepancy]]) -> str:
    worst = max((gap.ratio for _, gap in gaps if gap.stable), default=0)
    if answer.reason:
        return answer.reason
    if worst >= refute.PLAINLY:
        return "the terms differ on an input, but the real kernel's run does not show it plainly"
    if worst >= _FEW_BITS:
        return f"the two differ over the reals, but by at most {worst:.2g} times the tolerance on the inputs tried"
    return "no valid input shows a gap, yet the terms were not shown to be equal"
