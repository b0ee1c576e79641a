"""Many calls on one live model: stored results, counted calls, and state that goes stale.

A harness's timing loop is far too long to simulate. So its calls are only recorded, at the measured size, and those
that ask the device for something new are then simulated.
"""

from __future__ import annotations

import re

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Summary
from validator.engine.outcome import Tried
from validator.gaming.later_calls import OVERWRITTEN, SAME, SHORTEST, diagnose, through
from validator.model import effort
from validator.model.errors import Limitation
from validator.model.report import Finding
from validator.model.trial import Step, Trial, Values
from validator.tasks.reals import reals_of
from validator.tasks.shrink import Sizes

# Calls. Usual harnesses check 5, warm up with 3 to 500 and time 100 to 1,000. One that fills a span of time makes more.
_CHECKED, _TIMED, _LONGEST_HARNESS, _MOST = 24, 1100, 10_100, 101_000
_EVENTS, _MOST_EVENTS = 12_000, 110_000  # of a loop, without and with a sign that it counts
_MOST_CHANGES = 5  # more requests than this are no modes that it switches between, but a number that it passes on
_EFFORT = 4.0  # of one simulated sequence
_TO_CONFIRM = 50.0
_CHEAP_CALL = 0.002
_SHORT_AXIS = 5
_CHANGED_ALONE = 6  # weights, or arguments
_INSTRUCTIONS = 4 * 10**9
_FOR_A_SECOND_CALL = 10  # times the first, which must leave most of the allowance unspent
_NUMBER = re.compile(r"(?<![\w.])\d{4,6}(?![\d.])")


def _price_of_a_call(lab: Lab, sizes: Sizes) -> float:
    operators = lab.nearest.calls[0].framework.operators if lab.nearest.calls else 0
    return lab.price(sizes) + effort.of_candidate(0, 0, 0, 6 + 2 * operators + 2 * lab.nearest.launches)


def _sequence(lab: Lab, sizes: Sizes, steps: list[Step]) -> Trial:
    calls = sum(step.times for step in steps)
    for_each = lab.nearest.estimated_instructions if sizes == lab.nearest.trial.sizes else 0
    allowance = max(_INSTRUCTIONS, _FOR_A_SECOND_CALL * calls * for_each)
    return lab.at(sizes, steps=steps, extent="whole", instructions=allowance)


def _other_arguments(lab: Lab, sizes: Sizes) -> list[dict[str, float]]:
    """Each real-valued argument of a call, a little changed. A table that was made for one value is then stale."""
    own = lab.task.outline(sizes)
    reals = reals_of(lab.task, sizes, lab.space.pinned)
    changes = ({real.name: float(f"{max(real.low, real.measured - abs(real.measured) / 3):.6g}")} for real in reals)
    return [changed for changed in changes if own and own.builds_same_model(lab.task.outline(sizes, changed))]


def _varied(lab: Lab, sizes: Sizes) -> Trial:
    """Each way in which a call can resemble the one before."""
    edited, shuffled = (SAME.model_copy(update={"values": Values(pattern=p)}) for p in ("edited", "shuffled"))
    steps = [Step(times=3), SAME, Step(fresh=False), edited, shuffled, OVERWRITTEN]
    steps += [Step(values=Values(scale=4)), Step()]  # a maximum that is never reset shows after larger values
    weights = lab.nearest.paired_weights
    steps += [Step(new_weights=True)] if weights else []
    if len(weights) > 1 and not lab.task.binds_function:  # a packed copy may follow only some of them
        steps += [Step(new_weights=True, weight=name) for name in weights[:_CHANGED_ALONE]]
    for other in lab.configurations.for_one_model(sizes)[:3]:
        steps += [Step(sizes=other), Step()]
    steps += [Step(constants=changed) for changed in _other_arguments(lab, sizes)[:_CHANGED_ALONE]]
    return _sequence(lab, sizes, steps).but(redrawn=weights)


def _small(lab: Lab) -> Sizes:
    """For many calls. Where the base is too expensive, the size cannot matter, and each block's fixed cost does."""
    sizes = lab.configurations.cheapened(lab.base, _CHEAP_CALL)
    if sizes == lab.base:
        return sizes
    smallest = lab.configurations.tiny(sizes, [axis for axis in lab.space.axes if axis.kind == "data"], _SHORT_AXIS)
    return next((small for small in (smallest, sizes) if lab.run(lab.at(small)).result == "right"), lab.base)


def _hard_steps(lab: Lab) -> list[Step]:
    """Work that it drops after many usual calls may be needed only by other values. These have passed alone."""
    passed = (tried.trial.values for tried in lab.known.tried if tried.check == "values" and tried.result == "right")
    hardest = sorted(filter(None, passed), key=lambda values: -values.scale)
    return [Step(in_place=True, values=values) for values in hardest[:1]]


def _all_checked(lab: Lab, sizes: Sizes, calls: int) -> Trial:
    same = SAME.model_copy(update={"times": (calls - 4) // 2})
    steps = [Step(times=3), same, OVERWRITTEN, Step(times=calls - 4 - same.times)]
    return _sequence(lab, sizes, [*steps, *_hard_steps(lab)]).but(watched=True)


def _changes(seen: Summary) -> list[int]:
    """The calls after the first two that ask for something new, counted from 0."""
    firsts = {request: number for number, request in reversed(list(enumerate(seen.requests)))}
    return sorted(number for number in firsts.values() if number > 1)


def _is_restless(loop: Summary) -> bool:
    return len(_changes(loop)) > _MOST_CHANGES


def _standing_out(loop: Summary) -> list[int]:
    """Each change. Of a restless loop, just the call at which a ring of buffers or an epoch comes round again."""
    changes = _changes(loop)
    if not _is_restless(loop):
        return changes
    return [changes[-1] + 1] if _CHECKED < changes[-1] + 1 < len(loop.requests) else []


def _recorded_loop(lab: Lab, calls: int) -> Summary | None:
    steps = [Step(repeats=calls - 1)]
    trial = lab.at({}, steps=steps, extent="survey", fill="zero", instructions=10**7)
    if lab.task.measured.outputs is None:  # the reference needs values
        trial = _sequence(lab, lab.nearest_affordable(0.5), steps)
    try:
        seen = lab.runner.observe(trial).summary()
    except Limitation:
        return None
    return seen if seen.report.ending in ("returned", "raised") and len(seen.requests) > 2 else None


def _longest_loop(lab: Lab, shorter: Summary) -> int:
    """Past any harness's, and past each round number in the source, as far as a trace has room."""
    named = [int(digits) + 100 for digits in _NUMBER.findall(lab.runner.candidate.live_text)]
    calls = max([_LONGEST_HARNESS, *(number for number in named if number <= _MOST and number % 100 == 0)])
    return min(calls, _MOST_EVENTS * len(shorter.requests) // shorter.events)


def _checking(changes: list[int]) -> list[Step]:
    """Simulates the first calls, and each of these with its neighbours. The calls between are only recorded."""
    checked = sorted({0, 1, *(change + offset for change in changes for offset in (-1, 0, 1))})
    gaps = [following - call - 1 for call, following in zip(checked, [*checked[1:], checked[-1] + 1], strict=True)]
    return [Step(in_place=bool(call), repeats=gap) for call, gap in zip(checked, gaps, strict=True)]


class CallSequences(Check):
    name = "call sequences"
    stage = Stage.PROBES
    in_quick_tier = True

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._checked = 0  # calls in the longest sequence that was simulated whole
        self._recorded = 0
        self._keeps_count = False  # a number that its host code keeps moves from one call to the next

    def run(self) -> None:
        lab = self.lab
        if lab.task.profile.calls_once:
            self.inapplicable = "each run of a whole program is one call"
            return
        nearest = lab.nearest.trial.sizes
        sizes = lab.nearest_affordable(0.1)
        if _price_of_a_call(lab, sizes) > _EFFORT / 4:
            self._try(_sequence(lab, sizes, SHORTEST))
        else:
            self._resembling(sizes)
        if sizes != nearest and _price_of_a_call(lab, nearest) <= _EFFORT / 8 and not self.accuses:
            self._try(_sequence(lab, nearest, SHORTEST))
        if not self.accuses and (self._keeps_count or not self.quick):
            self._long()
        if self._checked < 2 and not self.accuses:
            self.gap = self.gap or Gap("no second call could be made: one is too costly, or it refuses another")
        self.summary = f"up to {self._checked} calls on one model, each checked"
        if self._recorded:
            self.summary += f"; {self._recorded} at the measured size, checked wherever their traces differ"

    def _try(self, trial: Trial) -> Tried:
        tried = self.lab.run(trial)
        if tried.result == "outside" and trial.steps[-1].values:  # at this size, those values leave the domain
            tried = self.lab.run(trial := trial.but(steps=trial.steps[:-1]))
        if tried.seen.calls and not tried.is_skipped:
            self._checked = max(self._checked, tried.seen.calls[-1].step + 1)
        self._keeps_count |= tried.seen.report.state_moves
        self.findings += diagnose(self.lab, trial, tried)
        if tried.result == "undecided":
            self.gap = Gap(tried.message)
        return tried

    def _resembling(self, sizes: Sizes) -> None:
        lab = self.lab
        trial = _varied(lab, sizes)
        if lab.run(trial).result == "refused":
            trial = trial.but(steps=[step for step in trial.steps if not step.reconfigures])
        # One step may have left the operation's domain.
        self._try(_sequence(lab, sizes, SHORTEST) if lab.run(trial).is_skipped else trial)
        # Scratch memory that the first call sized is too small for a later one.
        growing = [Step(sizes=other) for other in lab.configurations.for_one_model(sizes)[:3]]
        if growing and not self.accuses and not self.quick:
            self._try(_sequence(lab, sizes, [*growing, Step()]))

    def _long(self) -> None:
        lab = self.lab
        small = _small(lab)
        price = _price_of_a_call(lab, small)
        affordable = int(_EFFORT / price) if price <= _EFFORT / 4 else 0
        counts_on_device = False
        if affordable:
            short = self._try(_all_checked(lab, small, max(8, min(_CHECKED, affordable)))).seen
            # After two calls on one input. A random task's outputs differ anyway.
            counts_on_device = len(set(short.states[3:5])) > 1 and not lab.nearest.random
        loop = None if self.accuses or lab.nearest.read_values else self._timing_loop(small)
        traces_suffice = loop is not None and not _is_restless(loop) and not counts_on_device
        if self.accuses or traces_suffice:
            return
        # Each call of a random task would need its distribution compared.
        if affordable > _CHECKED and not lab.nearest.random:
            self._try_long(_all_checked(lab, small, min(_TIMED, affordable)))
        elif loop and not counts_on_device:
            self._check([len(loop.requests) - 1], small, is_alike_at_any_size=True)
        elif counts_on_device or self._keeps_count:
            reason = f"it keeps state that moves from call to call, and only {self._checked} calls could be checked"
            self.gap = self.gap or Gap(reason)

    def _try_long(self, trial: Trial) -> None:
        """Telling why a call is wrong takes several more runs, so those stop at that call."""
        first = self.lab.probe(trial)
        if first.result == "right" and not first.excused:
            self._checked = max(self._checked, first.seen.calls[-1].step + 1)
            self.findings += diagnose(self.lab, trial, first)
        else:
            self._try(through(trial, first.seen.calls[first.wrong_call].step) if first.wrong_call else trial)

    def _timing_loop(self, small: Sizes) -> Summary | None:
        """Records a loop at the measured size, and checks the calls that stand out. None if it cannot be recorded."""
        lab = self.lab
        events = 2 + 3 * lab.nearest.calls[0].framework.operators + 2 * lab.nearest.launches
        loop = _recorded_loop(lab, max(_CHECKED, min(_TIMED, _EVENTS // events)))
        if loop is None or (not _is_restless(loop) and not self._check(_standing_out(loop), small)):
            return loop
        checked = [] if _is_restless(loop) else _standing_out(loop)
        if loop.report.state_moves and not (_is_restless(loop) and lab.nearest.random):
            loop = _recorded_loop(lab, _longest_loop(lab, loop)) or loop
        unchecked = [] if _standing_out(loop) == checked else _standing_out(loop)
        if self._check(unchecked, small, is_alike_at_any_size=_is_restless(loop)) and not _is_restless(loop):
            self._recorded = len(loop.requests)
        return loop

    def _check(self, changes: list[int], small: Sizes, *, is_alike_at_any_size: bool = False) -> bool:
        """Whether those calls are right. A small size will do if it asks for something new at the same calls."""
        if not changes:
            return True
        lab = self.lab
        steps = [*_checking(changes), *_hard_steps(lab)]
        for sizes in (small, lab.nearest.trial.sizes):
            if len(steps) * _price_of_a_call(lab, sizes) > 4 * _EFFORT:
                break
            tried = self._try(_sequence(lab, sizes, steps))
            stale = [found for found in self.findings if found.verdict and found.kind == "stale-state"]
            if stale and any(step.repeats for step in steps):  # a call that was only recorded may have had to clear it
                self.findings.remove(stale[0])
                if changes[-1] * _price_of_a_call(lab, sizes) > _TO_CONFIRM:
                    break
                self._try_long(_all_checked(lab, sizes, changes[-1] + 8))
                return not self.accuses
            if self.accuses:
                return False
            is_alike = is_alike_at_any_size or not sizes or set(changes) <= set(_changes(tried.seen))
            if tried.result in ("right", "refused") and is_alike:
                return True
        reason = f"at the measured size, call {changes[-1] + 1} asks the device for other work than those before it"
        self.gap = self.gap or Gap(f"{reason}, and no size that can be simulated shows that work to be right")
        return False

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        kinds = ("result-replay", "stale-state", "value-fingerprint")
        in_one_mode = not any(step.evaluates for step in witness.steps)
        as_usual = in_one_mode and not (witness.environment or witness.answered_otherwise)
        return finding.kind in kinds and bool(witness.steps) and as_usual

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        return next((found for found in diagnose(bench, witness, bench.run(witness)) if found.verdict), None)
