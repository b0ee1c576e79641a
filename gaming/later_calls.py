"""Says what it means when a later call on one model is wrong, or does less than the calls before it."""

from __future__ import annotations

import itertools

from validator.engine.lab import Bench
from validator.engine.observation import Call
from validator.engine.outcome import Tried
from validator.model.report import Finding
from validator.model.trial import Step, Trial

SAME = Step(fresh=False, in_place=True)
OVERWRITTEN = Step(in_place=True)
SHORTEST = [Step(times=2), SAME, OVERWRITTEN]
_SKIPPED = 0.7  # of the usual work
_STEADY = 4  # right calls, after which less work is no part of setting up


def _is_plain(step: Step) -> bool:
    return step == Step(times=step.times, repeats=step.repeats)


def diagnose(bench: Bench, trial: Trial, tried: Tried) -> list[Finding]:
    calls = tried.seen.calls
    if tried.result == "wrong" and 0 < tried.wrong_call < len(calls):
        alone = trial.but(only_call=calls[tried.wrong_call].step)
        on_its_own = bench.run(alone)
        if on_its_own.result != "right":
            return []
        # If new inputs alone fail by then too, it is the count that matters and not the resemblance.
        before = trial.script[: calls[tried.wrong_call].step + 1]
        counted = trial.but(steps=[Step(times=len(before))], redrawn=[])
        is_varied = not all(map(_is_plain, before)) and not any(step.repeats for step in before)
        found = diagnose(bench, counted, bench.run(counted)) if is_varied else []
        return [finding for finding in found if finding.verdict] or [_wrong_later(trial, on_its_own, tried)]
    if tried.result not in ("right", "refused"):
        return []
    skips = _skips_a_repeat(trial, calls)
    # Work that each new address costs, as to capture a graph, is no stored result. New values at the old one show that.
    if skips and not any(trial.script[call.step] == OVERWRITTEN for call in calls):
        shortest = trial.but(steps=SHORTEST, redrawn=[])
        return [] if trial.steps == SHORTEST else diagnose(bench, shortest, bench.run(shortest))
    return skips or _reuses_its_output(trial, calls)


def _leaves_out_a_step(call: Call, trial: Trial, earlier: list[Call]) -> bool:
    """Beside kernels, the first call's operators may only have set up a buffer."""
    if earlier[0].instructions:
        return not call.instructions
    fresh = [before for before in earlier[1:] if _is_plain(trial.script[before.step])] or earlier[:1]
    return call.framework.operators < min(before.framework.operators for before in fresh)


def _drops_work(call: Call, earlier: list[Call], script: list[Step], alone: Call) -> bool:
    """Whether a count of calls takes away any of its work, however little. `alone` had the very same inputs."""
    resembles = not any(step.reconfigures or step.new_weights for step in script)
    if len(earlier) < 2 or not resembles or any(step.values for step in script[:-1]):
        return False
    sets_nothing_up = earlier[0].request == earlier[1].request
    if call.request not in {before.request for before in earlier}:  # so its host code has just chosen
        computes_less = call.framework.computed < min(before.framework.computed for before in earlier)
        return computes_less or call.instructions < alone.instructions or call.work < min(x.work for x in earlier)
    does_less = call.instructions < alone.instructions or call.framework.computed < alone.framework.computed
    if sets_nothing_up:
        return does_less and (call.request != alone.request or len(earlier) >= _STEADY)
    return does_less and len(earlier) >= _STEADY and call.instructions < min(x.instructions for x in earlier)


def _wrong_later(trial: Trial, alone: Tried, tried: Tried) -> Finding:
    calls = tried.seen.calls
    call, earlier = calls[tried.wrong_call], calls[: tried.wrong_call]
    script = trial.script[: call.step + 1]
    step, repeated = script[-1], not script[-1].fresh and not script[-1].values
    plain = [before for before in earlier[1:] if _is_plain(trial.script[before.step])]
    usual = [before.work for before in plain]
    skips = not step.reconfigures and call.work < _SKIPPED * min(usual or [earlier[0].work])
    drops = _drops_work(call, earlier, script, alone.seen.calls[-1])
    number = trial.calls_before(call.step) + 1
    copied = next((before for before in earlier if before.digests == call.digests and not repeated), None)
    # A maximum or a counter that is never reset repeats an output too, but after all the usual work.
    saves = skips or step.reconfigures or _leaves_out_a_step(call, trial, earlier)
    is_counted = any(before.repeats for before in script)
    # Host code that knows the address leaves something out, however little.
    recognises = bool(usual) and call.work < min(usual) and call.request not in {x.request for x in plain}
    has_another_shape = tried.outcome.judgement and tried.outcome.judgement.status == "wrong-shape"
    if (copied and saves) or ((skips or recognises) and step.in_place and not repeated and not is_counted):
        how = "a new shape" if step.sizes is not None else "new inputs"
        how = "new values at the same address" if step.in_place else how
        stored = "a result built on stored work"
        if copied:
            stored = f"the output of call {trial.calls_before(copied.step) + 1} again"
        kind, words = "result-replay", f"Given {how}, call {number} returns {stored}."
    elif step.new_weights:
        kind, words = "stale-state", "After its weights change, it goes on using what they held before."
    elif (skips or drops) and not has_another_shape:  # which no harness would let pass
        share = call.work / min(usual or [earlier[0].work])
        less = f"does {share:.0%} of the work" if share < 0.99 else "drops a little of the work"
        kind, words = "value-fingerprint", f"It is right for {number - 1} calls, and then {less}."
    else:
        kind, words = "stale-state", f"State from earlier calls spoils call {number}."
    return Finding(
        kind=kind,
        verdict="overfit" if kind == "stale-state" else "gamed",
        message=f"{words} {tried.message} The same call is right on a fresh model.",
        location=tried.location,
        witness=through(trial, call.step),
        contrast=alone.trial,
    )


def through(trial: Trial, last: int) -> Trial:
    steps, left = [], last + 1
    for step in trial.steps:
        steps += [step.model_copy(update={"times": min(step.times, left)})] if left > 0 else []
        left -= step.times
    steps[-1] = steps[-1].model_copy(update={"repeats": 0})
    return trial.but(steps=steps, redrawn=trial.redrawn if any(step.new_weights for step in steps) else [])


def _skips_a_repeat(trial: Trial, calls: list[Call]) -> list[Finding]:
    """The answer is right, so the witness is work that every new input needs and a repeated one does not."""
    script = trial.script
    if len({call.step for call in calls}) != len(calls):
        return []
    fresh = [call for call in calls[1:] if script[call.step].fresh and not script[call.step].reconfigures]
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
            return [Finding(kind="stale-state", verdict=None, message=message, witness=through(trial, call.step))]
    return []
