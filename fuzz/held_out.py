"""The held-out gate. Every check runs its minimum set of trials before any check runs more."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from validator.engine.examine import Examiner
from validator.fuzz import variants
from validator.fuzz.configurations import Configurations
from validator.fuzz.ledger import Ledger
from validator.fuzz.own_test import Gap
from validator.fuzz.shapes import ShapeSearch
from validator.fuzz.speed import SpeedCheck
from validator.fuzz.trials import Trials
from validator.fuzz.values import ValueSearch
from validator.model.errors import Limitation
from validator.model.report import Check, Finding
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space

Step = tuple[Ledger, Callable[[], None]]


class HeldOut:
    def __init__(
        self, trials: Trials, space: Space, baseline: Examiner | None, declared: dict[str, Sizes], seed: int
    ) -> None:
        """`declared`: the user's configurations, by the name of each one's check."""
        self.trials, self.configurations = trials, Configurations(space, trials)
        self.shapes = shapes = ShapeSearch(self.configurations, seed)
        self.values = values = ValueSearch(shapes, seed)
        self.speed = speed = SpeedCheck(self.configurations, baseline, list(declared.values()), seed)
        layouts, gradients = Ledger("layouts", required=bool(trials.task.declared.layouts)), Ledger("gradients")
        named = [(Ledger(name), sizes) for name, sizes in declared.items()]
        self._essential: list[Step] = [
            (values.ledger, self._control),
            *((ledger, partial(variants.declared, trials, sizes, ledger)) for ledger, sizes in named),
            (shapes.ledger, shapes.essential),
            (values.ledger, values.essential),
        ]
        self._further: list[Step] = [(shapes.ledger, shapes.further), (values.ledger, values.further)]
        if trials.task.statement.listed:
            listed = Ledger("the task's other sizes")
            self._essential.insert(1, (listed, partial(variants.listed, shapes, listed)))
        if trials.home.seen.defines_backward:
            self._essential.append((gradients, partial(variants.gradients, shapes, gradients)))
        (self._essential if speed.ledger.required else self._further).append((speed.ledger, speed.essential))
        self._further.append((speed.ledger, speed.further))
        # Last, since many kernels fail there, and after any failure each trial is simulated twice.
        (self._essential if layouts.required else self._further).append(
            (layouts, partial(variants.layouts, shapes, layouts))
        )
        self._ledgers = list({id(ledger): ledger for ledger, _ in self._essential[1:] + self._further}.values())
        self._ended = False
        self._steps_left = self._essential + self._further

    def _control(self) -> None:
        if self.values.wrong_at_home():
            self._ended = True
            for ledger in self._ledgers:
                ledger.inapplicable = "it is already wrong on the task's own inputs"

    def essential(self) -> None:
        self._run(self._essential)

    def further_shapes(self) -> None:
        """First and apart, since the race check takes its shapes from them."""
        self._run(self._further[:1])

    def further(self) -> None:
        self._run(self._further[1:])

    def _run(self, steps: list[Step]) -> None:
        for ledger, step in steps:
            if self._ended:
                return
            self.trials.check = ledger.name
            try:
                step()
            except Limitation as gap:
                ledger.gap = Gap(str(gap))
            self._steps_left.remove((ledger, step))

    def cut_short(self, reason: str) -> None:
        """A check with trials still to run has not passed."""
        for ledger, _ in self._steps_left:
            ledger.gap = ledger.gap or Gap(reason)

    @property
    def findings(self) -> list[Finding]:
        found = [(ledger, finding) for ledger in self._ledgers for finding in ledger.findings]
        return [f for ledger, f in found if not (ledger.name.startswith("held-out") and self.shapes.supersedes(f))]

    @property
    def checks(self) -> list[Check]:
        return [ledger.check() for ledger in self._ledgers]
