"""What a check needs from the audit: a way to run a trial and learn whether it was right."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from validator.engine.observation import Summary
from validator.engine.runner import Runner
from validator.engine.timing import Stopwatch
from validator.model.report import Check, Finding, Location
from validator.model.trial import Trial
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis, Space


@dataclass(frozen=True)
class Tried:
    result: Literal["right", "wrong", "refused", "skipped", "undecided"]
    message: str = ""
    location: Location | None = None
    seen: Summary | None = None  # None outside the envelope
    call: int = 0  # the first wrong one
    fails_own_tolerance: bool = False
    excused: str = ""  # for a run that is right only because rounding could explain its error: that error
    faults: tuple[Finding, ...] = ()  # of memory, and new


class Bench(Protocol):
    """Enough to run a witness again."""

    runner: Runner
    stopwatch: Stopwatch

    def run(self, trial: Trial) -> Tried: ...


class Lab(Bench, Protocol):
    space: Space
    home: Summary  # the run with values that is nearest to the measured size
    base: Sizes  # cheap, and right
    seed: int

    @property
    def shapes_that_passed(self) -> list[Summary]: ...

    def at(self, sizes: Sizes, **changes: object) -> Trial: ...

    def price(self, sizes: Sizes) -> float:
        """A trial's effort; infinite where the reference refuses the sizes."""

    def cheapened(self, sizes: Sizes, allowance: float, keep: Collection[Axis] = ()) -> Sizes: ...

    def towards(self, sizes: Sizes, wanted: Iterable[tuple[Axis, int]]) -> Sizes:
        """As many of the changes as the reference accepts, clear of what is known to fail."""

    def tiny(self, sizes: Sizes, axes: Iterable[Axis], floor: int) -> Sizes: ...


@dataclass
class Probed:
    findings: list[Finding] = field(default_factory=list)
    summary: str = ""
    gap: str = ""  # why it could not be finished
    inapplicable: bool = False

    def as_check(self, name: str) -> Check:
        if any(finding.verdict for finding in self.findings):
            return Check(name=name, status="failed")
        if self.gap:
            return Check(name=name, status="not-run", reason=self.gap)
        return Check(name=name, status="not-applicable" if self.inapplicable else "passed", reason=self.summary)


def nearest_affordable(lab: Lab, allowance: float) -> Sizes:
    """A mechanism may work at the measured size only, so that is preferred."""
    home = lab.home.trial.sizes
    return home if lab.price(home) <= allowance else lab.base
