"""Many small sizes in one sequence of calls. Each costs a tenth of a trial of its own, which starts host code anew."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from validator.fuzz.search.ground import Ground
from validator.model.trial import Step, Trial
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

_SIZES = 48
_EFFORT = 0.5
_PRICE_LIMIT = 0.04
_SMALL, _MODERATE = 160, 40
_LONG_EVERY = 3
_RUNS = 8  # to narrow a failure down
_INSTRUCTIONS = 4 * 10**9


def suspects(ground: Ground) -> Iterator[Trial]:
    """For each size at which the sweep fails: that size alone, and then after the calls that came before it."""
    lab = ground.lab
    pending = [list(_drawn(ground)) if lab.price(lab.base) <= _EFFORT and not lab.nearest.random else []]
    for _ in range(_RUNS):
        if not pending or not (sizes := pending.pop()):
            return
        if len(sizes) == 1:
            yield lab.at(sizes[0])
            continue
        steps = [Step(sizes=at) for at in sizes]
        tried = lab.probe(lab.at(lab.base, steps=steps, extent="whole", instructions=_INSTRUCTIONS))
        made = tried.seen.calls
        if tried.outcome.judgement and (tried.fails or tried.excused):
            step = made[tried.wrong_call].step
            yield lab.at(sizes[step])
            yield lab.at(sizes[step], steps=steps[: step + 1], extent="whole", instructions=_INSTRUCTIONS)
            pending += filter(None, [sizes[step + 1 :]])
        elif tried.result == "refused":  # at the call after the last one that returned
            done = made[-1].step + 1 if made else 0
            pending += filter(None, [sizes[done + 1 :], sizes[:done]] if done > 1 else [sizes[done + 1 :]])
        elif tried.result in ("wrong", "undecided"):  # a fault or a gap, which names no call
            pending += [sizes[len(sizes) // 2 :], sizes[: len(sizes) // 2]]


def _drawn(ground: Ground) -> Iterator[Sizes]:
    """Each axis in turn takes any small size or a long one, while the others are moderate."""
    lab, draw = ground.lab, ground.draw
    own = lab.task.outline(lab.base)
    axes = [axis for axis in lab.space.axes if axis.kind == "data" and _leaves_the_model(ground, axis)]
    if axes:  # what a first call has sized or chosen must do for a longer one
        yield lab.base
    for axis in axes:
        longer = (axis.set(lab.base, next(axis.near(times * axis.of(lab.base) + 1))) for times in (16, 4))
        affordable = (at for at in longer if not lab.known.is_avoided(at) and lab.price(at) <= _PRICE_LIMIT)
        yield from itertools.islice(affordable, 1)
    spent = 0.0
    for turn in range(_SIZES) if axes and own else ():
        leader = axes[turn % len(axes)]
        sizes = lab.base
        for axis in axes:
            size = round(min(axis.measured, _MODERATE) ** draw.random())
            if axis is leader:
                size = draw.randint(1, axis.high if turn % _LONG_EVERY == 0 else _SMALL)
            sizes = axis.set(sizes, next(axis.near(size)))
        price = float("inf") if lab.known.is_avoided(sizes) else lab.price(sizes)
        if price <= _PRICE_LIMIT and spent + price <= _EFFORT:
            spent += price
            yield sizes


def _leaves_the_model(ground: Ground, axis: Axis) -> bool:
    lab = ground.lab
    own = lab.task.outline(lab.base)
    others = (axis.set(lab.base, axis.of(lab.base) + change) for change in (axis.step, -axis.step))
    other = next(filter(None, map(lab.task.outline, others)), None)
    return own is not None and own.builds_same_model(other)
