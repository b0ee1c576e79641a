"""What the search can vary for this candidate, and the numbers in its code that it aims at."""

from __future__ import annotations

import random
import re
from functools import cached_property

from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.fuzz import aim
from validator.fuzz.draws import SizeDraws
from validator.model.trial import WEIGHT_SEED
from validator.tasks.reals import Real, reals_of
from validator.tasks.shrink import Sizes

_REAL_LITERAL = re.compile(r"(?<![\w.])(\d+\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)f?(?![\w.])")
_SMALLEST, _LARGEST = 5e-4, 4e3  # of the values that the envelope's scales give
_MOST_THRESHOLDS = 10
_MOST_PERIODS = 4
_LONG_SHAPES = 3
_WARP = 32
_SWEPT = 0.02  # the effort of a trial at which every recipe can be had


class Ground:
    def __init__(self, lab: Lab, draw: random.Random) -> None:
        self.lab = lab
        self.draw = draw
        self.sizes = SizeDraws(lab, draw)
        self.near = lab.nearest_affordable(3 * LIGHT)  # the measured size may have code of its own
        self.inputs = lab.nearest.inputs
        self.tunings = lab.runner.tunings(lab.nearest)
        witnesses = (found.witness for found in lab.known.accusations if found.witness)
        follows_weights = not any(witness.redrawn or witness.weight_seed != WEIGHT_SEED for witness in witnesses)
        self.weights = lab.nearest.paired_weights if follows_weights else []

    def scale(self, low: float, high: float) -> float:
        return float(f"{low * (high / low) ** self.draw.random():.2g}")

    @cached_property
    def passed(self) -> list[Sizes]:
        """The shapes that are known to be right and are cheap, the cheapest first."""
        right = [sizes for sizes, result in self.lab.known.shapes if result == "right"] or [self.lab.base]
        return sorted((sizes for sizes in right if self.lab.price(sizes) <= 3 * LIGHT), key=self.lab.price)

    @cached_property
    def cheap(self) -> Sizes:
        """The largest that can take every recipe."""
        if self.lab.price(self.near) <= _SWEPT:
            return self.near
        fitting = [sizes for sizes in self.passed if self.lab.price(sizes) <= _SWEPT]
        return fitting[-1] if len(fitting) > 2 else self.lab.base

    @cached_property
    def ragged(self) -> Sizes:
        """A padded tail meets the values there."""
        return self.lab.known.ragged or self.cheap

    @cached_property
    def long(self) -> list[Sizes]:
        return self.lab.space.long_ones(self.passed, self.lab.price)[:_LONG_SHAPES]

    @cached_property
    def reals(self) -> list[Real]:
        return reals_of(self.lab.task, self.lab.base, self.lab.space.pinned)

    @cached_property
    def has_integers(self) -> bool:
        inputs = self.lab.runner.solution(self.lab.at(self.cheap)).inputs
        return any("int" in array.dtype or array.dtype == "bool" for array in inputs)

    @cached_property
    def literals(self) -> set[int]:
        return aim.literals_of(self.lab.runner.candidate.live_text)

    @cached_property
    def periods(self) -> list[int]:
        """The strides at which one thread or one lane meets its next element."""
        blocks = {shape.block[0] for shape in self.lab.nearest.shapes}
        tiles = self.sizes.widths().tiles
        grids = {shape.block[0] * shape.grid[0] for shape in self.lab.nearest.shapes}
        ranked = [*sorted(blocks), _WARP, *sorted(tiles & self.literals, reverse=True), *sorted(grids)]
        return [period for period in dict.fromkeys(ranked) if period > 1][:_MOST_PERIODS]

    @cached_property
    def thresholds(self) -> list[float]:
        """What data may be compared with: the kernels' own constants, the source's literals, and the arguments."""
        compared = {abs(number) for number in self.sizes.widths().thresholds}
        written = {float(digits) for digits in _REAL_LITERAL.findall(self.lab.runner.candidate.live_text)}
        both = {number for number in compared if any(abs(number - other) < 1e-6 * other for other in written)}
        groups = (both, {abs(real.measured) for real in self.reals}, compared, written)
        ranked = {float(f"{n:.6g}"): n for group in groups for n in sorted(group) if _SMALLEST <= n <= _LARGEST}
        return list(ranked.values())[:_MOST_THRESHOLDS]
