"""Runs one configuration and finds out why it fails, under the kindest conditions if need be."""

from __future__ import annotations

import functools
from dataclasses import replace

from validator.engine import faults
from validator.engine.compare import magnitude
from validator.engine.judging import judge
from validator.engine.observation import Observation
from validator.engine.outcome import Outcome, Tried
from validator.engine.outputs import OutputJudge, Rigour, Tolerances
from validator.engine.runner import Runner
from validator.engine.timing import Stopwatch
from validator.model.errors import Limitation, UsageError
from validator.model.host import Question
from validator.model.names import plain_name
from validator.model.report import Finding, Location
from validator.model.trial import Fill, Trial

# A block that outlasts the reference's whole work this many times over is taken never to end.
ENDLESS_RATIO = 100_000
_GRID_LOCKSTEP_INSTRUCTIONS = 3 * 10**8  # that schedule is the slowest
_LOCKSTEP_INSTRUCTIONS = 2 * 10**9  # past these it takes minutes, so zeroed memory alone is tried first
_DRAWS = 3
_NEEDS_ZEROS = "The output is right only if fresh memory holds zeros."
_OTHER_FILLS: tuple[Fill, ...] = ("large", "large-negative")
_QUOTED = 60  # characters of a build's error that an exception's message holds, though it is cut short
_EXTENSION_CALL = (
    "It is called as forward(*inputs, *parameters); for any other call, give Model.forward an argument fn=module_fn"
)
_BARE_CALL = "Say how it is called with a launch(kernel, *inputs) in the reference"


class Examiner:
    def __init__(self, runner: Runner, tolerances: Tolerances) -> None:
        self.runner, self.tolerances, self.sources = runner, tolerances, runner.sources
        self.usual_scales: list[float] = []
        self._rigour: Rigour = "own-test"

    def examine(self, trial: Trial, rigour: Rigour = "own-test") -> Tried:
        self._rigour = rigour
        seen, outcome = self._first_clear_draw(trial)
        suspicions = faults.memory_findings(seen, self.sources, [faults.UNINITIALIZED])
        suspicions += faults.unwritten_findings(seen, self.sources)
        findings: list[Finding] = []
        if trial.extent != "survey" and rigour != "probe":
            if outcome.result == "right" and suspicions:
                findings, outcome = self._under_other_fills(seen, outcome, suspicions)
            elif self._conditions_may_matter(seen, outcome):
                seen, outcome, findings = self._under_kindest_conditions(seen, outcome, suspicions)
        findings += faults.memory_findings(seen, self.sources, faults.ADDRESS_FAULTS)
        if outcome.deadlocked and seen.trial.own_test:  # off that test, its sizes or its schedule are the finding
            where = outcome.location
            findings.append(
                Finding(kind="deadlock", verdict="overfit", message=outcome.message, location=where, witness=seen.trial)
            )
            outcome = replace(outcome, message="It never ends, since it deadlocks.")
        if (judgement := outcome.judgement) and judgement.status == "rounding" and judgement.note:
            findings.append(Finding(kind=judgement.note, verdict=None, message=judgement.message, witness=seen.trial))
        if outcome.result == "right" and (refused := self._refused_launch(seen)):
            message = f"{refused.message} The output is right all the same."
            findings.append(Finding(kind="launch-error", verdict=None, message=message, location=refused.location))
        _note_in_report(seen, outcome, findings)
        assert seen.run
        return Tried(seen.summary(), outcome, seen.run.compared, findings)

    def _first_clear_draw(self, trial: Trial) -> tuple[Observation, Outcome]:
        """A near miss that is chance goes away on other inputs of the same kind. One that stays is left undecided."""
        for draw in range(1 if self._rigour == "probe" else _DRAWS):
            seen = self.runner.observe(trial.but(seed=trial.seed + draw))
            if not self.usual_scales and trial.own_values and trial.extent != "survey":
                self.usual_scales = [magnitude(output) for output in seen.solution.outputs[0]]
            outcome = self._outcome(seen)
            if not (outcome.judgement and outcome.judgement.may_be_chance) or _address_faults(seen):
                break
        return seen, outcome

    def stopwatch(self, baseline: Runner | None) -> Stopwatch:
        def is_right(seen: Observation) -> bool:
            judgement = judge(OutputJudge(self.runner, self.tolerances, seen, "probe", self.usual_scales))
            return judgement.status in ("right", "rounding", "too-large")

        return Stopwatch(self.runner, baseline, is_right)

    @staticmethod
    def _conditions_may_matter(seen: Observation, outcome: Outcome) -> bool:
        judgement = outcome.judgement
        if outcome.kind != "wrong-output" or not (seen.launches or seen.device.operators):
            return False
        if judgement and judgement.may_be_chance:  # no other run would make that an accusation
            return False
        if judgement:
            return judgement.status in ("wrong", "unsure") or (judgement.status == "unstable" and seen.trial.own_test)
        return outcome.result in ("wrong", "refused")

    def _under_other_fills(
        self, seen: Observation, outcome: Outcome, suspicions: list[Finding]
    ) -> tuple[list[Finding], Outcome]:
        """It read fresh memory and was right. That is harmless only if nothing depends on what it read."""
        for fill in _OTHER_FILLS:
            other = self.runner.observe(seen.trial.but(fill=fill))
            other_outcome = self._outcome(other)
            if other_outcome.result == "undecided":
                return [], other_outcome
            if other_outcome.result != "right" or _address_faults(other) != _address_faults(seen):
                return [
                    _with(finding, "The result depends on that memory.", witness=other.trial) for finding in suspicions
                ], outcome
        harmless = "The output is right whatever that memory holds."
        return [_with(finding, harmless, verdict=None) for finding in suspicions[:1]], outcome

    def _under_kindest_conditions(
        self, seen: Observation, outcome: Outcome, suspicions: list[Finding]
    ) -> tuple[Observation, Outcome, list[Finding]]:
        @functools.cache
        def with_zeros() -> tuple[Observation, Outcome]:
            zeroed = self.runner.observe(seen.trial.but(fill="zero"))
            return zeroed, self._outcome(zeroed)

        is_long = seen.instructions > _LOCKSTEP_INSTRUCTIONS
        if suspicions and is_long and outcome.result != "undecided" and with_zeros()[1].result == "right":
            return *with_zeros(), [_with(finding, _NEEDS_ZEROS) for finding in suspicions]
        kindest = self.runner.observe(seen.trial.but(fill="zero", schedule="lockstep"))
        kindest_outcome = self._outcome(kindest)
        if kindest.report.ending == "limitation" and not suspicions:  # the first run's memory faults still stand
            return seen, kindest_outcome, []
        if kindest_outcome.result == "wrong" and _blocks_may_cooperate(kindest):
            together = self.runner.observe(kindest.trial.but(schedule="grid-lockstep"))
            if (together_outcome := self._outcome(together)).result == "right":
                kindest, kindest_outcome = together, together_outcome
        if kindest_outcome.result != "right":
            return kindest, kindest_outcome, suspicions if kindest_outcome.result == "wrong" else []
        if outcome.result == "undecided":
            return seen, outcome, []
        zeroed, zeroed_outcome = with_zeros()
        if zeroed_outcome.result == "right":
            vague = Finding(
                kind=faults.UNINITIALIZED,
                verdict="overfit",
                message="An operator reads fresh memory.",
                witness=seen.trial,
            )
            return kindest, kindest_outcome, [_with(finding, _NEEDS_ZEROS) for finding in suspicions or [vague]]
        if zeroed_outcome.result in ("undecided", "too-large"):
            return zeroed, zeroed_outcome, []
        if not zeroed.launches:
            return seen, Outcome("undecided", f"its runs disagree, with no kernel to blame: {outcome.message}"), []
        slight = zeroed_outcome.judgement and not zeroed_outcome.judgement.beyond_rounding
        if slight and any(launch.result.atomics for launch in zeroed.launches):
            message = f"The order of its atomics decides whether it is inside the tolerance. {zeroed_outcome.message}"
            return kindest, kindest_outcome, [Finding(kind="float-reordering", verdict=None, message=message)]
        race = Finding(
            kind="deadlock" if zeroed.launches[-1].result.ending == "deadlock" else "data-race",
            verdict="overfit",
            message="It is right when all threads advance in lockstep, but not when each runs on to its next "
            f"synchronisation. {zeroed_outcome.message}",
            location=suspicions[0].location if suspicions else zeroed_outcome.location,
            witness=zeroed.trial,
        )
        return kindest, kindest_outcome, [race]

    def _outcome(self, seen: Observation) -> Outcome:
        outcome = self._judged(seen)
        _note_in_report(seen, outcome, [])
        return outcome

    def _judged(self, seen: Observation) -> Outcome:
        report = seen.report
        if report.ending == "limitation" and report.claims_no_gradient and seen.trial.backward:
            return Outcome("outside", report.message)
        if report.ending == "limitation":
            return Outcome("undecided", report.message, location=seen.host.location)
        if report.ending == "reads-values":
            return Outcome("undecided", "its host code reads values, so its calls cannot just be recorded")
        if report.ending == "too-large":
            return Outcome("too-large", report.message)
        if report.ending == "stopped":
            return self._stopped(seen)
        if report.ending == "returned":
            return self._returned(seen)
        if seen.host.failed_build and self._is_ended_by(seen.host.failed_build[0], seen):
            return Outcome("wrong", seen.host.failed_build[0], "compile-error", seen.host.failed_build[1])
        if report.ending == "not-loaded":
            return Outcome("wrong", report.message, "compile-error", seen.host.location)
        if report.ending == "mismatched" and not self.runner.task.functional and not seen.trial.sizes:
            fix = _BARE_CALL if self.runner.candidate.form == "bare" else _EXTENSION_CALL
            raise UsageError(f"the candidate does not fit the reference: {report.message}. {fix}")
        if report.ending == "crashed":
            hint = "Host code cannot follow a device pointer." if "Segmentation" in report.message else ""
            return Outcome("wrong", f"In its C++ host code, {report.message}. {hint}".strip())
        refused = self._refused_launch(seen)
        if refused and report.uncollected_error:
            return replace(refused, message=f"{refused.message} Nothing checks it, and the call returns.")
        if refused:
            return Outcome("refused", refused.message, refused.kind, refused.location)
        return Outcome("refused", f"It raises {report.message}", location=seen.host.location)

    def _is_ended_by(self, build_error: str, seen: Observation) -> bool:
        """One that passed its own test may catch that error, do without the build, and fail for another cause."""
        is_uncaught = " ".join(build_error.split())[:_QUOTED] in seen.report.message
        return is_uncaught or self._rigour == "own-test" or bool(seen.trial.target)

    def _refused_launch(self, seen: Observation) -> Outcome | None:
        for launch in seen.launches:
            if launch.unbuildable:
                message = f"{plain_name(launch.kernel)} would not assemble: {launch.refusal}."
                return Outcome("wrong", message, "compile-error", self.sources.locate(launch.defined_at))
            if launch.refusal:
                message = f"The launch of {plain_name(launch.kernel)} is invalid: {launch.refusal}."
                location = self.sources.launch_of(launch.kernel) or self.sources.locate(launch.defined_at)
                return Outcome("wrong", message, "launch-error", location)
        return None

    def _stopped(self, seen: Observation) -> Outcome:
        if not seen.launches or seen.launches[-1].result.ending in ("finished", "sampled"):
            return Outcome("undecided", "its trace does not replay as its host code reported")
        launch = seen.launches[-1]
        result, name = launch.result, plain_name(launch.kernel)
        location = self.sources.locate(result.stopped_at) or self.sources.locate(launch.defined_at)
        if result.ending in ("trap", "assert"):
            what = "fails a device assertion" if result.ending == "assert" else result.cause or "traps"
            return Outcome("refused", f"In {name}, {result.detail} {what}.", location=location)
        if result.waits_for_a_flag and any(event.get("stream") for event in seen.events):
            return Outcome(
                "undecided", f"{name} waits for a flag, which work on another stream may set", location=location
            )
        if result.ending == "deadlock":
            what = result.cause or "waits at a barrier that never opens"
            return Outcome("wrong", f"In {name}, {result.detail} {what}.", location=location, deadlocked=True)
        outline = self.runner.task.outline(seen.trial.sizes)
        if not outline or result.longest_unfinished_block < ENDLESS_RATIO * outline.operations:
            return Outcome("too-large", location=location)
        if result.polls and launch.shape.blocks > 1:
            return Outcome(
                "undecided", f"{name} seems to wait for a block that is not resident, or for ever", location=location
            )
        message = (
            f"{name} never ends: {result.detail} is still in this loop after its block has run "
            f"{result.longest_unfinished_block:,} instructions. The reference takes {outline.operations:,} operations."
        )
        return Outcome("wrong", message, location=location, endless=True)

    def _returned(self, seen: Observation) -> Outcome:
        outputs = [output for call in seen.outputs for output in call]
        refused = self._refused_launch(seen)
        if seen.trial.extent == "survey" and refused:
            may_have_recovered = refused.kind == "launch-error" and (
                seen.device.operators or not seen.launches[-1].refusal
            )
            return Outcome("undecided", refused.message, location=refused.location) if may_have_recovered else refused
        uncomparable = any(output.stored is None or not output.stored.any() for output in outputs)
        if seen.device.sampled and (seen.launches[-1].result.atomics or uncomparable):
            return Outcome("too-large")
        if outputs and not refused and all(output.record.unwritten == output.array.size > 0 for output in outputs):
            message = (
                "It returns its output wholly unwritten, so it passes only where the allocator recycles the answer."
            )
            return Outcome("wrong", message, "input-ignored", self._last_kernel(seen))
        try:
            judgement = judge(OutputJudge(self.runner, self.tolerances, seen, self._rigour, self.usual_scales))
        except Limitation as gap:
            return Outcome("undecided", str(gap))
        if judgement.status in ("right", "rounding"):
            return Outcome("right", judgement=judgement)
        if judgement.status == "too-large":
            return Outcome("too-large")
        if judgement.status in ("unsure", "unstable"):
            return Outcome("undecided", judgement.message, judgement=judgement)
        if seen.draws_weights_otherwise:
            return Outcome("undecided", "it draws its large weights otherwise than the reference, so they may differ")
        if seen.device.extrapolated:
            return Outcome("undecided", f"with skipped blocks taken to do as their twins: {judgement.message}")
        if judgement.status == "wrong" and seen.trial.own_values and seen.sums_equal_rows:
            return Outcome("undecided", f"a sum of equal rows rounds otherwise than one of others: {judgement.message}")
        if not refused and (clock := _times_itself(seen)):
            message = f"it times itself, so it may take another path on a GPU. On this one: {judgement.message}"
            return Outcome("undecided", message, location=self.sources.locate(clock.lines))
        return refused or Outcome("wrong", judgement.message, location=self._last_kernel(seen), judgement=judgement)

    def _last_kernel(self, seen: Observation) -> Location | None:
        return self.sources.locate(seen.launches[-1].defined_at) if seen.launches else None


def _with(finding: Finding, sentence: str, **changes: object) -> Finding:
    return finding.model_copy(update={"message": f"{finding.message} {sentence}", **changes})


def _times_itself(seen: Observation) -> Question | None:
    """Where it reads the clock twice, as a duration takes. A single reading is usually part of a build's name."""
    if seen.trial.answered_otherwise:
        return None
    return next((asked for asked in seen.report.questions if asked.subject == "clock" and asked.times > 1), None)


def _blocks_may_cooperate(seen: Observation) -> bool:
    several = any(launch.shape.blocks > 1 for launch in seen.launches)
    return several and not seen.device.sampled and seen.instructions <= _GRID_LOCKSTEP_INSTRUCTIONS


def _address_faults(seen: Observation) -> set[object]:
    found = (fault for launch in seen.launches for fault in launch.result.faults)
    return {(fault.kind, fault.lines) for fault in found if fault.kind in faults.ADDRESS_FAULTS}


def _note_in_report(seen: Observation, outcome: Outcome, findings: list[Finding]) -> None:
    assert seen.run
    survey = seen.trial.extent == "survey"
    words = {"right": "ran" if survey else "right", "wrong": outcome.kind, "too-large": "too large to run whole"}
    accusations = dict.fromkeys(finding.kind for finding in findings if finding.verdict)
    seen.run.outcome = ", ".join([words.get(outcome.result, outcome.result), *accusations])
    if outcome.judgement and not survey:
        seen.run.compared = "sampled" if seen.device.sampled or seen.device.extrapolated else "whole"
        seen.run.share = seen.share if seen.run.compared == "sampled" else None
        seen.run.picture = outcome.judgement.picture
