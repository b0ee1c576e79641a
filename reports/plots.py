"""Lays out scatter plots on logarithmic axes, for the templates to draw as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

WIDTH, HEIGHT = 440, 280
LEFT, RIGHT, TOP, BOTTOM = 58, 424, 14, 234
Shape = Literal["dot", "cross", "ring", "star"]
_MOST_TICKS = 6


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    shape: Shape
    tone: str  # a class of the style sheet
    title: str


@dataclass(frozen=True)
class Plot:
    x_label: str
    y_label: str  # empty where height means nothing
    marks: list[Mark]  # in pixels
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    rule: tuple[float, float, float, float] | None


def compact(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


class _Scale:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = math.log10(min(values)), math.log10(max(values))
        margin = max(0.06 * (high - low), 0.12)
        self.low, self.high, self.start, self.end = low - margin, high + margin, start, end

    def __call__(self, value: float) -> float:
        return round(self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        decades = range(math.floor(self.low), math.ceil(self.high) + 1)
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,)):
            values = [s * 10.0**d for d in decades for s in steps if self.low <= math.log10(s) + d <= self.high]
            if len(values) <= _MOST_TICKS:
                break
        return [(self(value), compact(value)) for value in values[:: math.ceil(len(values) / _MOST_TICKS) or 1]]


def scatter(marks: Sequence[Mark], x_label: str, y_label: str, *, level: float | None = None) -> Plot | None:
    """`level` is a height to rule a line at. Marks that no such axis can show are left out."""
    marks = [mark for mark in marks if 1e-30 < mark.x < 1e30 and 1e-30 < mark.y < 1e30]
    if not marks:
        return None
    x = _Scale([mark.x for mark in marks], LEFT, RIGHT)
    y = _Scale([mark.y for mark in marks] + ([level] if level else []), BOTTOM, TOP)
    placed = [replace(mark, x=x(mark.x), y=y(mark.y)) for mark in marks]
    rule = (LEFT, y(level), RIGHT, y(level)) if level else None
    return Plot(x_label, y_label, placed, x.ticks(), y.ticks() if y_label else [], rule)
