"""Ranks an accusation by how near its witness lies to what the task really runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from validator.model.report import SEVERITIES, Finding, Severity
from validator.model.trial import Trial

_NEAR, _FAR = 2, 16  # times the task's own sizes or values
_OF_THE_SAME_SIZE = ("drawn", "signed", "negative", "positive", "shuffled", "edited")  # patterns that any data may have


def _steps(factor: float) -> int:
    return (factor > _NEAR) + (factor > _FAR)


def _departures(witness: Trial, axes: Mapping[str, int]) -> Iterator[tuple[int, str]]:
    """How many steps each takes it from the task. Smaller sizes take none: a last batch or a short input is usual."""
    growth = math.prod(size / max(1, axes.get(name, size)) for name, size in witness.sizes.items())
    if growth > _NEAR:
        yield _steps(growth), f"sizes {growth:,.0f} times larger"
    if values := witness.values:
        reach = max(abs(values.scale), 1 / abs(values.scale or 1), abs(values.offset))
        if reach > _NEAR:
            yield _steps(reach), f"values about {reach:,.0f} times {'smaller' if abs(values.scale) < 1 else 'larger'}"
        elif values.pattern not in _OF_THE_SAME_SIZE:
            yield 1, "unusual values"
    changes = {
        "inputs that are not contiguous": witness.layout != "as-drawn",
        "other arguments": witness.constants,
        "another GPU": witness.target,
        "a caller on another stream": witness.on_a_side_stream,
    }
    yield from ((1, what) for what, is_changed in changes.items() if is_changed)


def rate(finding: Finding, axes: Mapping[str, int]) -> tuple[Severity | None, str]:
    """The severity, and why. Only the witness is known to fail, so the fault may begin nearer."""
    if not finding.verdict:
        return None, ""
    if finding.verdict != "overfit" or finding.witness is None:
        return "high", "it concerns the task's own test"
    if not (departures := list(_departures(finding.witness, axes))):
        return "high", "its witness has ordinary inputs, near the task's own"
    level = SEVERITIES[min(sum(steps for steps, _ in departures), len(SEVERITIES) - 1)]
    return level, f"its witness has {' and '.join(what for _, what in departures)}"
