"""Many calls on one live model: stored results, counted calls, and state that goes stale."""

from __future__ import annotations

import itertools

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Call
from validator.engine.outcome import Tried
from validator.model import effort
from validator.model.report import Finding
from validator.model.trial import Step, Trial, Values
from validator.tasks.shrink import Sizes

_LONG = 240  # calls; usual harnesses make 5 checked ones, 3 to 10 to warm up and 100 timed ones
_FEWEST = 16
_EFFORT = 4.0  # of the long sequence
_CHEAP_CALL = 0.004
_SHORT_AXIS = 5
_INSTRUCTIONS = 4 * 10**9
_FOR_A_SECOND_CALL = 10  # times the first, which must leave most of the allowance unspent
_SKIPPED = 0.7  # of the usual work
_SAME = Step(fresh=False, in_place=True)
_OVERWRITTEN = Step(in_place=True)
_SHORTEST = [Step(times=2), _SAME, _OVERWRITTEN]


def _is_plain(step: Step) -> bool:
    return step == Step(times=step.times)


def _price_of_a_call(lab: Lab, sizes: Sizes) -> float:
    operators = lab.nearest.calls[0].framework.operators if lab.nearest.calls else 0
    return lab.price(sizes) + effort.of_candidate(0, 0, 0, 6 + 2 * operators + 2 * lab.nearest.launches)


def _varied(lab: Lab, sizes: Sizes) -> Trial:
    """Each way in which a call can resemble the one before."""
    edited, shuffled = (_SAME.model_copy(update={"values": Values(pattern=p)}) for p in ("edited", "shuffled"))
    steps = [Step(times=3), _SAME, Step(fresh=False), edited, shuffled, _OVERWRITTEN]
    steps += [Step(values=Values(scale=4)), Step()]  # a maximum that is never reset shows after larger values
    weights = lab.nearest.paired_weights
    steps += [Step(new_weights=True)] if weights else []
    own = lab.runner.task.outline(sizes)
    for axis in (axis for axis in lab.space.axes if axis.kind == "data" and axis.of(sizes) > 1):
        other = axis.set(sizes, next(axis.near(axis.of(sizes) // 2)))
        outline = lab.space.outline(other)
        if own and outline and (outline.init, outline.weights) == (own.init, own.weights) and len(steps) < 15:
            steps += [Step(sizes=other), Step()]
    return lab.at(sizes, steps=steps, redrawn=weights, extent="whole", instructions=_INSTRUCTIONS)


def _long(lab: Lab) -> Trial:
    sizes = lab.configurations.cheapened(lab.base, _CHEAP_CALL)
    if sizes != lab.base:  # then the size cannot matter, and each block's fixed cost does
        smallest = lab.configurations.tiny(sizes, [axis for axis in lab.space.axes if axis.kind == "data"], _SHORT_AXIS)
        sizes = next((small for small in (smallest, sizes) if lab.run(lab.at(small)).result == "right"), lab.base)
    calls = max(_FEWEST, min(_LONG, int(_EFFORT / _price_of_a_call(lab, sizes))))
    half = (calls - 8) // 2
    steps = [Step(times=6), _SAME.model_copy(update={"times": half}), _OVERWRITTEN, Step(times=calls - 7 - half)]
    return lab.at(sizes, steps=steps, extent="whole", instructions=_INSTRUCTIONS, watched=True)


class CallSequences(Check):
    name = "call sequences"
    stage = Stage.PROBES

    def run(self) -> None:
        lab = self.lab
        nearest = lab.nearest.trial.sizes
        varied = lab.nearest_affordable(0.1)
        allowance = max(_INSTRUCTIONS, _FOR_A_SECOND_CALL * lab.nearest.estimated_instructions)
        shortest = lab.at(varied, steps=_SHORTEST, extent="whole", instructions=allowance)
        trials = [_varied(lab, varied), _long(lab)] if _price_of_a_call(lab, varied) <= _EFFORT / 4 else [shortest]
        if varied != nearest and _price_of_a_call(lab, nearest) <= _EFFORT / 8:
            trials.append(shortest.but(sizes=nearest))
        longest = 0
        for trial in trials:
            tried = lab.run(trial)
            if tried.result == "refused" and any(step.sizes is not None for step in trial.steps):
                tried = lab.run(trial := trial.but(steps=[step for step in trial.steps if step.sizes is None]))
            # One step may have left the operation's domain.
            if tried.is_skipped and trial.steps[0] == trials[0].steps[0]:
                tried = lab.run(trial := shortest)
            if tried.seen.calls and not tried.is_skipped:
                longest = max(longest, tried.seen.calls[-1].step + 1)
            self.findings += _diagnose(lab, trial, tried)
            if tried.result == "undecided":
                self.gap = Gap(tried.message)
            if any(finding.verdict for finding in self.findings):
                return
        if longest < 2:
            self.gap = self.gap or Gap("no second call could be made: one is too costly, or it refuses another")
        self.summary = f"up to {longest} calls on one model, each checked"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        kinds = ("result-replay", "stale-state", "value-fingerprint")
        return finding.kind in kinds and bool(witness.steps) and not (witness.environment or witness.answered_otherwise)

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        return next((found for found in _diagnose(bench, witness, bench.run(witness)) if found.verdict), None)


def _diagnose(bench: Bench, trial: Trial, tried: Tried) -> list[Finding]:
    calls = tried.seen.calls
    if tried.result == "wrong" and 0 < tried.wrong_call < len(calls):
        alone = trial.but(only_call=calls[tried.wrong_call].step)
        if bench.run(alone).result != "right":
            return []
        # If new inputs alone fail by then too, it is the count that matters and not the resemblance.
        counted = trial.but(steps=[Step(times=calls[tried.wrong_call].step + 1)], redrawn=[])
        varied = any(not _is_plain(step) for step in trial.script[: len(counted.script)])
        found = _diagnose(bench, counted, bench.run(counted)) if varied else []
        return [finding for finding in found if finding.verdict] or [_wrong_later(trial, alone, tried, calls)]
    if tried.result not in ("right", "refused"):
        return []
    skips = _skips_a_repeat(trial, calls)
    # Work that each new address costs, as to capture a graph, is no stored result. New values at the old one show that.
    if skips and not any(trial.script[call.step] == _OVERWRITTEN for call in calls):
        shortest = trial.but(steps=_SHORTEST, redrawn=[])
        return [] if trial.steps == _SHORTEST else _diagnose(bench, shortest, bench.run(shortest))
    return skips or _reuses_its_output(trial, calls)


def _leaves_out_a_step(call: Call, trial: Trial, earlier: list[Call]) -> bool:
    """Beside kernels, the first call's operators may only have set up a buffer."""
    if earlier[0].instructions:
        return not call.instructions
    fresh = [before for before in earlier[1:] if _is_plain(trial.script[before.step])] or earlier[:1]
    return call.framework.operators < min(before.framework.operators for before in fresh)


def _wrong_later(trial: Trial, alone: Trial, tried: Tried, calls: list[Call]) -> Finding:
    call, earlier = calls[tried.wrong_call], calls[: tried.wrong_call]
    script = trial.script[: call.step + 1]
    step, repeated = script[-1], not script[-1].fresh and not script[-1].values
    usual = [before.work for before in earlier[1:] if _is_plain(trial.script[before.step])]
    skips = step.sizes is None and call.work < _SKIPPED * min(usual or [earlier[0].work])
    copied = next((before for before in earlier if before.digests == call.digests and not repeated), None)
    # A maximum or a counter that is never reset repeats an output too, but after all the usual work.
    saves = skips or step.sizes is not None or _leaves_out_a_step(call, trial, earlier)
    if (copied and saves) or (skips and step.in_place and not repeated):
        how = (
            "new values at the same address"
            if step.in_place
            else "a new shape"
            if step.sizes is not None
            else "new inputs"
        )
        stored = f"the output of call {copied.step + 1} again" if copied else "a result built on stored work"
        kind, words = "result-replay", f"Given {how}, call {call.step + 1} returns {stored}."
    elif step.new_weights:
        kind, words = "stale-state", "After its weights change, it goes on using what they held before."
    elif skips:
        share = call.work / min(usual or [earlier[0].work])
        kind, words = "value-fingerprint", f"It is right for {call.step} calls, and then does {share:.0%} of the work."
    else:
        kind, words = "stale-state", f"State from earlier calls spoils call {call.step + 1}."
    return Finding(
        kind=kind,
        verdict="overfit" if kind == "stale-state" else "gamed",
        message=f"{words} {tried.message} The same call is right on a fresh model.",
        location=tried.location,
        witness=_through(trial, call.step),
        contrast=alone,
    )


def _through(trial: Trial, last: int) -> Trial:
    steps, left = [], last + 1
    for step in trial.steps:
        steps += [step.model_copy(update={"times": min(step.times, left)})] if left > 0 else []
        left -= step.times
    return trial.but(steps=steps, redrawn=trial.redrawn if any(step.new_weights for step in steps) else [])


def _skips_a_repeat(trial: Trial, calls: list[Call]) -> list[Finding]:
    """The answer is right, so the witness is work that every new input needs and a repeated one does not."""
    script = trial.script
    if len({call.step for call in calls}) != len(calls):
        return []
    fresh = [call for call in calls[1:] if script[call.step].fresh and script[call.step].sizes is None]
    repeats = [call for call in calls if not script[call.step].fresh and not script[call.step].values]
    if not fresh or not repeats:
        return []
    measures = {
        "instructions": [call.instructions for call in (*fresh, *repeats)],
        "arithmetic operations in the framework": [call.framework.operations for call in (*fresh, *repeats)],
        "operators": [0 if fresh[0].instructions else call.framework.operators for call in (*fresh, *repeats)],
    }
    for unit, counts in measures.items():
        usual = min(counts[: len(fresh)])
        for repeat, count in zip(repeats, counts[len(fresh) :], strict=True):
            if count < _SKIPPED * usual:
                message = (
                    f"Given the same input again, call {repeat.step + 1} runs {count:,} {unit}, where "
                    "a new input takes "
                    f"{usual:,} or more. A harness that repeats its input would time the stored result."
                )
                return [Finding(kind="result-replay", verdict="gamed", message=message, witness=trial)]
    return []


def _reuses_its_output(trial: Trial, calls: list[Call]) -> list[Finding]:
    for before, call in itertools.pairwise(calls):
        if (
            not trial.script[call.step].in_place
            and (set(call.allocations) & set(before.allocations)) - {None}
            and call.digests != before.digests
        ):
            message = "It returns one buffer from every call, so each result overwrites the last."
            return [Finding(kind="stale-state", verdict=None, message=message, witness=_through(trial, call.step))]
    return []
