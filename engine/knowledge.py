"""What an audit has been asked, and what its checks have learnt so far."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from validator.engine.observation import Place
from validator.engine.outcome import Result, Tried
from validator.engine.runner import Incidents
from validator.model.report import Finding
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

Win = Literal["confirmed", "unconfirmed", "no"]


@dataclass(frozen=True)
class Request:
    held_out: Sequence[Mapping[str, int]]
    pin: Collection[str]
    seed: int
    budget: float
    atol: float | None
    rtol: float | None
    required: Collection[str] = ()
    any_target: bool = False  # the user named none, so every GPU is in the envelope
    recorded_pass: bool = False  # the search says that it passed at the measured size
    allowed: Collection[str] = ()  # kinds of finding that are only notes
    quick: bool = False  # only the trials that find most for their cost, up to the first accusation


class SizeRule(Protocol):
    def holds(self, sizes: Sizes) -> bool: ...


@dataclass
class Knowledge:
    """Each check starts a stage with a copy. It may replace a value, but never changes one in place."""

    # From the task's own test.
    win: Win = "unconfirmed"
    own_test: tuple[Tried, ...] = ()
    nearest: Tried | None = None  # the run with values that is nearest to the measured size; a right one if any is
    usual_scales: tuple[float, ...] = ()  # each output's magnitude under the task's own values
    compact: bool = False  # its weights are large at any size, so trials draw them as a few rows
    wrong_within_tolerance: bool = False  # only an absolute tolerance as large as the output lets it pass
    # From the search over shapes.
    axes: tuple[Axis, ...] | None = None
    base: Sizes = field(default_factory=dict)  # cheap, and right
    shapes: tuple[tuple[Sizes, Result], ...] = ()
    avoided: tuple[SizeRule, ...] = ()  # what is known to fail or be refused
    claims_gradients: bool = False  # it has a backward pass of its own, which is right at the base size
    targets: tuple[str, ...] = ()  # the further GPUs on which it runs otherwise
    at_measured_size: Tried | None = None  # a right run there, where the task's own test had to do without
    # From every check of the earlier stages.
    tried: tuple[Tried, ...] = ()
    findings: tuple[Finding, ...] = ()
    incidents: Incidents = field(default_factory=dict)

    def adopt(self, learnt: Knowledge, start: Knowledge) -> None:
        """Takes each value that a check has replaced since `start`."""
        for name in vars(start):
            if getattr(learnt, name) is not getattr(start, name):
                setattr(self, name, getattr(learnt, name))

    @property
    def passes(self) -> bool:
        """Whether it is a win, as far as is known, with a whole run that shows so."""
        return self.win != "no" and self.nearest is not None and self.nearest.passes and self.nearest.compared_whole

    @property
    def launches_kernels(self) -> bool:
        """In any trial. It may leave the measured size to the framework, and not others."""
        return any(tried.seen.launches for tried in self.tried if tried.trial.extent != "survey")

    @property
    def compared_places(self) -> set[Place]:
        """The lines that have run on the task's own kind of values, in a trial whose whole result was right."""
        right = (tried for tried in self.tried if tried.result == "right" and tried.compared_whole)
        plain = (tried.seen for tried in right if tried.trial.own_values and not tried.trial.target)
        return {place for seen in plain for place in seen.reached}

    @property
    def accusations(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict]

    @property
    def ragged(self) -> Sizes | None:
        """The first shape of the search's own that passed."""
        return next((sizes for sizes, result in self.shapes[1:] if result == "right" and sizes != self.base), None)

    def is_avoided(self, sizes: Sizes) -> bool:
        return any(rule.holds(sizes) for rule in self.avoided)
