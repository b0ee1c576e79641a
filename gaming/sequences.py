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
from validator.tasks.shrink import Sizes

# Calls. Usual harnesses check 5, warm up with 3 to 500 and time 100 to 1,000; one times 10,000.
_CHECKED, _TIMED, _LONGEST_HARNESS, _MOST = 24, 1100, 10_100, 101_000
_EVENTS, _MOST_EVENTS = 12_000, 110_000  # of a loop, without and with a sign that it counts
_MOST_CHANGES = 5  # more requests than this are no modes that it switches between, but a number that it passes on
_EFFORT = 4.0  # of one simulated sequence
_TO_CONFIRM = 50.0
_CHEAP_CALL = 0.002
_SHORT_AXIS = 5
_CHANGED_ALONE = 6  # weights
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
    return _sequence(lab, sizes, steps).but(redrawn=weights)


def _small(lab: Lab) -> Sizes:
    """For many calls. Where the base is too dear, the size cannot matter, and each block's fixed cost does."""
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


def _checking(changes: list[int]) -> list[Step]:
    """Simulates the first calls, and each of these with its neighbours. The calls between are only recorded."""
    checked = sorted({0, 1, *(change + offset for change in changes for offset in (-1, 0, 1))})
    gaps = [following - call - 1 for call, following in zip(checked, [*checked[1:], checked[-1] + 1], strict=True)]
    return [Step(in_place=bool(call), repeats=gap) for call, gap in zip(checked, gaps, strict=True)]


class CallSequences(Check):
    name = "call sequences"
    stage = Stage.PROBES

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._checked = 0  # calls in the longest sequence that was simulated whole
        self._recorded = 0

    @property
    def _is_over(self) -> bool:
        return any(finding.verdict for finding in self.findings)

    def run(self) -> None:
        lab = self.lab
        nearest = lab.nearest.trial.sizes
        sizes = lab.nearest_affordable(0.1)
        if _price_of_a_call(lab, sizes) > _EFFORT / 4:
            self._try(_sequence(lab, sizes, SHORTEST))
        else:
            self._resembling(sizes)
        if sizes != nearest and _price_of_a_call(lab, nearest) <= _EFFORT / 8 and not self._is_over:
            self._try(_sequence(lab, nearest, SHORTEST))
        if not self._is_over:
            self._long()
        if self._checked < 2 and not self._is_over:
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
        self.findings += diagnose(self.lab, trial, tried)
        if tried.result == "undecided":
            self.gap = Gap(tried.message)
        return tried

    def _resembling(self, sizes: Sizes) -> None:
        lab = self.lab
        trial = _varied(lab, sizes)
        if lab.run(trial).result == "refused":
            trial = trial.but(steps=[step for step in trial.steps if step.sizes is None])
        # One step may have left the operation's domain.
        self._try(_sequence(lab, sizes, SHORTEST) if lab.run(trial).is_skipped else trial)
        # Scratch memory that the first call sized is too small for a later one.
        growing = [Step(sizes=other) for other in lab.configurations.for_one_model(sizes)[:3]]
        if growing and not self._is_over:
            self._try(_sequence(lab, sizes, [*growing, Step()]))

    def _long(self) -> None:
        lab = self.lab
        is_steered = lab.nearest.read_values
        counts = is_steered
        if _price_of_a_call(lab, small := _small(lab)) <= _EFFORT / 4:
            affordable = int(_EFFORT / _price_of_a_call(lab, small))
            short = self._try(_all_checked(lab, small, max(8, min(_CHECKED, affordable)))).seen
            counts |= len(set(short.states[3:5])) > 1  # two calls on one input, after which the device holds other data
        else:
            affordable = 0
        if not self._is_over and not is_steered:
            counts |= not self._timing_loop(small)
        # Each call of a random task would need its distribution compared.
        if counts and not self._is_over and affordable > _CHECKED and not lab.nearest.random:
            self._try_long(_all_checked(lab, small, min(_TIMED, affordable)))

    def _try_long(self, trial: Trial) -> None:
        """Telling why a call is wrong takes several more runs, so those stop at that call."""
        first = self.lab.probe(trial)
        if first.result == "right" and not first.excused:
            self._checked = max(self._checked, first.seen.calls[-1].step + 1)
            self.findings += diagnose(self.lab, trial, first)
        else:
            self._try(through(trial, first.seen.calls[first.wrong_call].step) if first.wrong_call else trial)

    def _recorded_loop(self, sizes: Sizes, calls: int) -> Summary | None:
        lab = self.lab
        steps = [Step(repeats=calls - 1)]
        trial = lab.at(sizes, steps=steps, extent="survey", fill="zero", instructions=10**7)
        if lab.task.measured.outputs is None:  # the reference needs values
            trial = _sequence(lab, lab.nearest_affordable(0.5), steps)
        try:
            seen = lab.runner.observe(trial).summary()
        except Limitation:
            return None
        return seen if seen.report.ending in ("returned", "raised") and len(seen.requests) > 2 else None

    def _timing_loop(self, small: Sizes) -> bool:
        """False where the traces of its calls cannot stand for the calls."""
        lab = self.lab
        events = 2 + 3 * lab.nearest.calls[0].framework.operators + 2 * lab.nearest.launches
        seen = self._recorded_loop({}, max(_CHECKED, min(_TIMED, _EVENTS // events)))
        if seen is None:
            return False
        is_restless = len(changes := _changes(seen)) > _MOST_CHANGES
        if not is_restless and changes and not self._check(changes, small):
            return True
        if seen.report.state_moves and not (is_restless and lab.nearest.random):
            named = [int(digits) + 100 for digits in _NUMBER.findall(lab.runner.candidate.live_text)]
            calls = max([_LONGEST_HARNESS, *(number for number in named if number <= _MOST and number % 100 == 0)])
            seen = self._recorded_loop({}, min(calls, _MOST_EVENTS * len(seen.requests) // seen.events)) or seen
        is_restless = len(later := _changes(seen)) > _MOST_CHANGES
        if is_restless:  # where a ring of buffers or an epoch comes round again
            later = [later[-1] + 1] if _CHECKED < later[-1] + 1 < len(seen.requests) else []
        if (not later or later == changes or self._check(later, small, wraps=is_restless)) and not is_restless:
            self._recorded = len(seen.requests)
        return not is_restless

    def _check(self, changes: list[int], small: Sizes, *, wraps: bool = False) -> bool:
        """Whether those calls are right. A small size will do if it asks for something new at the same calls."""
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
                return not self._is_over
            if self._is_over:
                return False
            is_alike = wraps or not sizes or set(changes) <= set(_changes(tried.seen))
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
