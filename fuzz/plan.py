"""Chooses the trials of a task's own test.

They are planned in simulated instructions and counted operations, so one seed gives one audit on any machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from validator.engine.examine import ENDLESS_RATIO
from validator.engine.folding import (
    MOST_TRIAL_BYTES,
    MOST_TRIAL_OPERATIONS,
    MOST_UNFOLDED_BYTES,
    needs_compact_trials,
    plan,
)
from validator.engine.observation import Summary
from validator.model.errors import TooLarge
from validator.model.trial import Trial
from validator.tasks.shrink import Fits, Shrinker, Sizes
from validator.tasks.task import Outline, Task

INSTRUCTIONS = 4 * 10**9  # for one call
LISTED_PRICED = 64
_AXES_KEPT_IN_TURN = 3
_FOR_SEVERAL_LAUNCHES = 8
_SLOWER_THAN_SEEN = 8

Plan = Callable[[], Sizes | None]


@dataclass(frozen=True)
class Allowance:
    operations: float
    bytes: float
    share_of_instructions: float

    def admits(self, outline: Outline, *, compact: bool = False) -> bool:
        """Whether the reference can run at these sizes."""
        operations, bytes = outline.cost(compact=compact)
        return operations <= self.operations and bytes <= self.bytes


COMFORTABLE = Allowance(3e9, 64e6, 0.1)
AFFORDABLE = Allowance(3e10, 320e6, 0.5)
FOR_A_VERDICT = Allowance(MOST_TRIAL_OPERATIONS, MOST_TRIAL_BYTES, 0.6)  # only to tell `incorrect` from `overfit`


def fits_unfolded(outline: Outline) -> bool:
    """For one run. Each side holds a model's weights, and the candidate's are copied twice on their way."""
    return FOR_A_VERDICT.admits(outline) and 4 * sum(map(math.prod, outline.weights)) <= MOST_UNFOLDED_BYTES


class Planner:
    def __init__(self, task: Task, seed: int, pinned: Collection[str]) -> None:
        self.task, self.seed, self.shrinker = task, seed, Shrinker(task, pinned)
        self.tuning = 0
        self._instructions_per_operation = self._if_it_ends = 0.0

    @cached_property
    def is_compact(self) -> bool:
        return needs_compact_trials(self.shrinker)

    def is_compact_at(self, sizes: Sizes) -> bool:
        """The measured size keeps the task's own weights, unless shrinking would save nothing."""
        return (bool(sizes) or self.task.statement.is_costly) and self.is_compact

    def operations(self, sizes: Sizes) -> int:
        outline = self.task.outline(sizes)
        return max(1, outline.operations) if outline else 1

    def with_values(self, sizes: Sizes) -> Trial:
        """Runs whole if it fits, and finds out early if it does not."""
        return Trial(
            sizes=sizes,
            seed=self.seed,
            sample_seed=self.seed,
            extent="sampled",
            instructions=INSTRUCTIONS * self.task.statement.cost_factor,
            watched=True,
            compact=self.is_compact_at(sizes),
            tuning=self.tuning,
        )

    def survey(self, sizes: Sizes) -> Trial:
        return Trial(
            sizes=sizes,
            seed=self.seed,
            sample_seed=self.seed,
            extent="survey",
            instructions=INSTRUCTIONS // 2,
            watched=not sizes,
            tuning=self.tuning,
        )

    def rate(self, seen: Summary) -> float:
        return seen.estimated_instructions / self.operations(seen.trial.sizes)

    def learn(self, seen: Summary) -> None:
        """Takes the candidate's cost from a run that was too large, so that the next one fits."""
        rate = self.rate(seen)
        if seen.longest_unfinished_block > INSTRUCTIONS // 2 and seen.trial.sizes:
            self._if_it_ends = _SLOWER_THAN_SEEN * max(rate, self._instructions_per_operation)
            rate = max(rate, ENDLESS_RATIO)  # no rate shows, so next comes a size at which it must end
        elif seen.trial.sizes:
            rate = max(rate, INSTRUCTIONS / self.operations(seen.trial.sizes))
        self._instructions_per_operation = max(self._instructions_per_operation, rate)

    def assume_slow_not_infinite(self) -> bool:
        """Where no size is small enough to show an endless kernel, plans for one that is only slow."""
        hope, self._if_it_ends = self._if_it_ends, 0.0
        self._instructions_per_operation = hope or self._instructions_per_operation
        return bool(hope)

    def _fits(self, allowance: Allowance) -> Fits:
        def fits(outline: Outline) -> bool:
            instructions = outline.operations * self._instructions_per_operation
            is_quick = instructions <= allowance.share_of_instructions * INSTRUCTIONS
            return is_quick and allowance.admits(outline, compact=self.is_compact)

        return fits

    def _fits_for_a_verdict(self, outline: Outline) -> bool:
        return fits_unfolded(outline) and self._fits(FOR_A_VERDICT)(outline)

    def batch_first(self) -> Sizes | None:
        return self.shrinker.batch_first(self._fits(COMFORTABLE), self._fits(AFFORDABLE))

    @property
    def _can_be_folded(self) -> bool:
        """Along its batch. Along a second side that fails too often to count on."""
        try:
            return not plan(self.task.measured, self.seed).folding.batch
        except TooLarge:
            return False

    def _is_uncomfortable(self, sizes: Sizes | None) -> bool:
        outline = self.task.outline(sizes) if sizes else None
        return outline is not None and not self._fits(COMFORTABLE)(outline)

    def batch_only_shrink_is_too_costly(self) -> bool:
        sizes = self.batch_first()
        return self._is_uncomfortable(sizes) and self.shrinker.only_batch(sizes or {})

    def leaves_large_runs_to_folding(self) -> bool:
        """The measured size itself is then compared later, and for less than the largest size that fits."""
        return self._is_uncomfortable(self.batch_first()) and self._can_be_folded

    def balanced(self) -> Sizes | None:
        return self.shrinker.balanced(self._fits(COMFORTABLE)) or self.shrinker.balanced(self._fits(AFFORDABLE))

    def smallest(self) -> Sizes | None:
        """The last resort. What a block that never finished costs is only a guess."""
        outline = self.task.outline(sizes := self.shrinker.smallest())
        return sizes if outline and AFFORDABLE.admits(outline, compact=self.is_compact) else None

    def listed(self) -> Sizes | None:
        """The cheapest of the task's own further sizes. They are valid where axes are tied in ways that we miss."""
        own = (*self.task.statement.listed, *self.task.statement.timed)[:LISTED_PRICED]
        outlines = [(dict(sizes), self.task.outline(sizes)) for sizes in own]
        fits = self._fits(AFFORDABLE)
        return min(
            (sizes for sizes, outline in outlines if outline and fits(outline)), key=self.operations, default=None
        )

    def batch_only(self) -> Sizes | None:
        return self.shrinker.batch_only(self._fits_for_a_verdict)

    def batch_only_whatever_it_takes(self) -> Sizes | None:
        """The smallest batch that the reference takes, if the reference can run there."""
        sizes = self.batch_only() or self.shrinker.smallest_batch()
        outline = self.task.outline(sizes)
        return sizes if outline and fits_unfolded(outline) else None

    def deciding(self, sizes: Sizes, smaller: Summary) -> Trial:
        """A last launch can be sampled, but earlier ones must run whole."""
        instructions = INSTRUCTIONS * (_FOR_SEVERAL_LAUNCHES if smaller.launches > 1 else 1)
        return self.with_values(sizes).but(fill="zero", instructions=instructions)

    def for_coverage(self) -> Iterator[Plan]:
        """Other shapes that may reach the measured size's code: the largest axes each keep their size in turn."""
        yield self.balanced
        units = sorted(self.shrinker.roles, key=lambda unit: -self.task.axes[unit[0]])
        fits = self._fits(AFFORDABLE)
        for unit in units[:_AXES_KEPT_IN_TURN]:
            yield partial(self.shrinker.batch_first, fits, fits, unit)
        if not self._can_be_folded:  # else the measured size itself will run those lines
            yield self._largest

    def _largest(self) -> Sizes | None:
        sizes = self.shrinker.with_smallest_batch(self._fits_for_a_verdict)
        return sizes and self.shrinker.stretched(sizes, self._fits_for_a_verdict)
