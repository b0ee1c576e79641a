"""Draws sizes that are valid and affordable: awkward ones, long ones, and those that the candidate's code aims at."""

from __future__ import annotations

import random

from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.fuzz import aim
from validator.ptxsim.widths import Widths
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis


class SizeDraws:
    def __init__(self, lab: Lab, draw: random.Random) -> None:
        self.lab = lab
        self.configurations = lab.configurations
        self.draw = draw

    @property
    def allowance(self) -> float:
        return max(LIGHT, 2 * self.lab.price(self.lab.base))

    def widths(self) -> Widths:
        """Of all the code that has run."""
        widths = Widths()
        for tried in self.lab.all_tried:
            widths.update(tried.seen.widths)
        return widths

    def numbers(self) -> list[int]:
        return aim.numbers_of(self.widths(), self.lab.runner.candidate.source.text)

    def awkward(self, axes: list[Axis]) -> Sizes:
        """Unequal primes, a little under the base's sizes."""
        base = self.lab.base
        taken: set[int] = set()
        spans = [(axis, axis.of(base) // 2 + 1, min(axis.measured - 1, axis.of(base) * 5 // 4 + 2)) for axis in axes]
        wanted = [(axis, aim.awkward(min(low, high), high, self.draw, taken)) for axis, low, high in spans if high > 0]
        return self.configurations.towards(base, wanted)

    def around(self, axis: Axis, size: int, start: Sizes) -> Sizes:
        """One axis at a size, and the others as small as its price demands."""
        configurations = self.configurations
        return configurations.cheapened(configurations.towards(start, [(axis, size)]), self.allowance, [axis])

    def long(self, axis: Axis) -> Sizes:
        """As long as the envelope and the price allow, while the others are tiny."""
        base = self.lab.base
        others = [other for other in self.configurations.sizes_axes if other != axis]
        start = self.configurations.tiny(base, others, floor=2)
        high = axis.high
        while True:
            sizes = self.around(axis, aim.awkward(high - high // 16, high, self.draw, set()), start)
            if high <= axis.of(base) or self.configurations.price(sizes) <= 3 * self.allowance:
                return sizes
            high //= 2

    def queues(self) -> dict[str, list[int]]:
        """For `aimed`."""
        numbers = self.numbers()
        return {axis.names[0]: aim.targets(axis, numbers, self.draw) for axis in self.configurations.sizes_axes}

    def aimed(self, queues: dict[str, list[int]], turn: int) -> Sizes:
        """The axes take turns to go past their measured size. The others take targets that they are not short of."""
        base = self.lab.base
        axes = [axis for axis in self.configurations.sizes_axes if queues.get(axis.names[0])]
        if not axes:
            return self.drawn()
        leader = axes[turn % len(axes)]
        wanted = []
        for axis in axes:
            queue, limit = queues[axis.names[0]], min(axis.measured, 2 * axis.of(base) + 1)
            if axis != leader and (size := next((size for size in queue if size <= limit), None)):
                queue.remove(size)
                wanted.append((axis, size))
        return self.around(leader, queues[leader.names[0]].pop(0), self.configurations.towards(base, wanted))

    def drawn(self) -> Sizes:
        def size(low: int, high: int) -> int:
            return max(low, round((high + 0.5) ** self.draw.random() - 0.5))

        base, axes = self.lab.base, self.lab.space.axes
        leader = self.draw.choice(axes)
        others = [a for a in axes if a != leader and (a.kind != "option" or self.draw.random() < 0.3)]
        start = self.configurations.towards(base, [(a, size(a.low, min(a.measured, 2 * a.of(base)))) for a in others])
        return self.around(leader, size(leader.low, leader.high), start)

    def odd_multiples(self, tile: int) -> Sizes:
        """Whole tiles of this width on every axis that has room, and so a ragged tail for any wider tile."""
        axes = sorted(self.configurations.sizes_axes, key=lambda axis: -axis.measured)
        wanted = [(axis, 3 * tile if 3 * tile <= axis.measured or axis is axes[0] else tile) for axis in axes]
        return self.configurations.towards(
            self.lab.base, [(a, n) for a, n in wanted if n <= a.measured or a is axes[0]]
        )
