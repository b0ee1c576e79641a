"""Runs the aimed trials, and then changes those that reach new code for as long as that goes on reaching more."""

from __future__ import annotations

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from validator.engine.check import Gap, Stage, Step
from validator.engine.lab import Lab
from validator.engine.observation import Summary
from validator.engine.outcome import Result, Tried
from validator.fuzz.blame import blame, finding_of, traits
from validator.fuzz.draws import SizeDraws
from validator.fuzz.held_out import HeldOutCheck
from validator.fuzz.large_sizes import is_certain
from validator.fuzz.search import aims, sweep
from validator.fuzz.search.ground import Ground
from validator.fuzz.search.limits import Limits
from validator.fuzz.search.mutations import Mutator
from validator.model import effort
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.reports.words import describe_conditions, describe_sizes, describe_trial

MINIMUM_TRIALS = 2
_RECORDED, _REPLAYED = 0.08, 0.003  # the effort of a trial that needs the host code, and of one that does not
_EFFORT = 0.9  # for changed trials; each that reaches new code earns half as much again
_MOST_EFFORT = 5.0
_EXPENSIVE_EVERY = 6  # changed trials
_MOST_CHANGES = 400
_PRICE_LIMIT_OF_A_CHANGE = 0.3
_PRICE_LIMIT_OF_AN_EDGE = 4.0
_ON_OTHER_TARGETS = 1.5  # which they share
_MAX_CAUSES = 2
_CHANGED_ALONE = 4  # inputs
_OFTEN_WITHOUT_EFFECT = ("integers", "padding", "edges", "rescaled")
_KEEP_THE_TRACE = {"values", "seed", "instructions", "extent"}


def _features(seen: Summary) -> set[object]:
    """Basic blocks, outcomes of comparisons, and branches of host code."""
    return {*seen.branches, *seen.host.branches}


class Search(HeldOutCheck):
    name = "search"
    stage = Stage.PROBES
    further_stage = Stage.AIMED

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.draw = random.Random(lab.seed + 1)
        self._spent = 0.0
        self._results: Counter[Result] = Counter()
        self._done: set[str] = set()
        self._recorded: set[str] = set()
        self._covered: set[object] = set()
        self._corpus: list[Trial] = []  # each reached code that none before it had
        self._unreached_limits: list[str] = []

    def steps(self) -> dict[Stage, Step]:
        return super().steps() | ({Stage.CROSSED: self._on_other_targets} if self.lab.known.targets else {})

    def run_minimum(self) -> None:
        ground = self._begin()
        for trial in itertools.chain(aims.arguments(ground), aims.magnitudes(ground)):
            if self._concluded >= MINIMUM_TRIALS or self._has_enough:
                return
            self._try_each(trial)
        if not self._results:
            self.inapplicable = "no recipe both changes its inputs and stays where the reference is finite and stable"

    def run_beyond_minimum(self) -> None:
        ground = self._begin()
        for group, allowance in aims.ALLOWANCES.items():
            self._try_all(group(ground), allowance)
        for trial in sweep.suspects(ground) if not self._accusations else ():
            if self._try(trial) == "wrong":
                break
        if not self._accusations:
            self._at_limits(ground)
        self._explore(ground)

    def _begin(self) -> Ground:
        lab = self.lab
        for tried in lab.known.tried:
            if tried.result == "right" and tried.compared_whole and not (tried.trial.steps or tried.trial.target):
                self._recorded.add(tried.trial.model_dump_json(exclude=_KEEP_THE_TRACE))
                if tried.check in ("", "output", "shapes", "values"):
                    self._learn(tried)
        return Ground(lab, self.draw)

    @property
    def _concluded(self) -> int:
        return sum(self._results[result] for result in ("right", "wrong", "refused", "explained"))

    @property
    def _accusations(self) -> list[Finding]:
        """But for a refuted proof, whose witness may be far from the plainest one."""
        own = [finding for finding in self.findings if finding.verdict]
        return own + [finding for finding in self.lab.known.accusations if finding not in own and not finding.formulas]

    @property
    def _has_enough(self) -> bool:
        return sum(finding.cause not in ("data-size", None) for finding in self._accusations) >= _MAX_CAUSES

    def _is_explained(self, trial: Trial) -> bool:
        """Whether it is likely to fail for a cause that is already reported."""
        for witness in (finding.witness for finding in self._accusations if finding.witness):
            if trial.values and witness.values and traits(trial.values) & traits(witness.values):
                return True
            if trial.constants.keys() & witness.constants.keys() or (trial.tuning and witness.tuning):
                return True
        return self.lab.known.is_avoided(trial.sizes)

    def _try_all(self, trials: Iterable[Trial], allowance: float) -> None:
        ends = self._spent + allowance
        for trial in trials if not self._has_enough else ():
            if self._spent >= ends or self._has_enough:
                return
            if self.lab.price(trial.sizes) <= allowance:
                self._try_each(trial)

    def _try_each(self, trial: Trial) -> None:
        """Where a recipe takes the inputs out of the operation's domain, it is applied to one of them at a time."""
        values, inputs = trial.values, self.lab.nearest.inputs
        if self._try(trial) == "outside" and values and values.only is None and inputs > 1:
            for only in range(min(inputs, _CHANGED_ALONE)):
                self._try(trial.but(values=values.model_copy(update={"only": only})))

    def _try(self, trial: Trial) -> Result | None:
        """None if it is not worth a trial."""
        lab = self.lab
        key = trial.model_dump_json()
        if key in self._done or self._is_explained(trial):
            return None
        self._done.add(key)
        trace = trial.model_dump_json(exclude=_KEEP_THE_TRACE)
        is_replay = trace in self._recorded and not lab.nearest.read_values
        self._spent += _REPLAYED if is_replay else _RECORDED
        with self._counting_effort():
            if trial.values and trial == lab.at(trial.sizes, values=trial.values) and not self._changes_inputs(trial):
                return None
            self._recorded.add(trace)
            tried = lab.search(trial)
        if tried.result != "outside":
            self._take(tried)
        return tried.result

    @contextmanager
    def _counting_effort(self) -> Iterator[None]:
        """With the further runs that tell rounding from a fault. Those replay the trace, and are priced so."""
        task, runs = self.lab.task, self.lab.runner.runs
        spent, made = task.effort, len(runs)
        try:
            yield
        finally:
            self._spent += task.effort - spent - (len(runs) - made) * (effort.PER_RUN - _REPLAYED)

    def _changes_inputs(self, trial: Trial) -> bool:
        assert trial.values
        if trial.values.pattern in _OFTEN_WITHOUT_EFFECT:
            self.lab.is_new(trial.but(values=None))
        return self.lab.is_new(trial)

    def _take(self, tried: Tried) -> None:
        self.note(tried)
        self._results[tried.result] += 1
        self.inapplicable = ""
        self.summary = f"{self._results['right']} of {self._concluded} trials right"
        if tried.result == "right":
            self._learn(tried)
        elif tried.result == "wrong" and not (tried.trial.target and tried.outcome.kind == "launch-error"):
            self._accuse(tried)
        elif tried.result == "refused" and tried.trial.sizes in self._passed_sizes:
            message = f"It refuses loudly at {describe_conditions(tried.trial)}: {tried.message}"
            note = Finding(kind="declared-limit", verdict=None, message=message, location=tried.location)
            self.findings.append(note.model_copy(update={"witness": tried.trial}))

    @property
    def _passed_sizes(self) -> list[dict[str, int]]:
        return [self.lab.nearest.trial.sizes, *(sizes for sizes, result in self.lab.known.shapes if result == "right")]

    def _learn(self, tried: Tried) -> None:
        if new := _features(tried.seen) - self._covered:
            self._covered |= new
            self._corpus.append(tried.trial.but(watched=False))

    def _accuse(self, tried: Tried) -> None:
        self.findings.append(finding_of(tried, "values"))  # it stands if the time runs out while it is being explained
        finding = blame(self.lab, tried, SizeDraws(self.lab, self.draw).numbers())
        self.findings[-1:] = [finding] if finding else []
        if not finding:
            self.gap = Gap(f"it failed once at {describe_trial(tried.trial)}, and not again")

    def _at_limits(self, ground: Ground) -> None:
        lab = self.lab
        for survey in Limits(ground).surveys():
            sizes = survey.trial.sizes
            result = self._try(lab.at(sizes)) if lab.price(sizes) <= _PRICE_LIMIT_OF_AN_EDGE else None
            if result in (None, "too-large") and is_certain(lab, survey):
                shown = survey.evidence()
                changes = {"message": f"At {describe_sizes(survey.trial)}: {shown.message}", "cause": "data-size"}
                self.findings.append(shown.model_copy(update=changes))
            elif result in (None, "too-large"):
                self._unreached_limits.append(describe_sizes(survey.trial))
            if self._accusations:
                return

    def _explore(self, ground: Ground) -> None:
        mutator = Mutator(ground)
        start = self._spent
        ends = start + _EFFORT
        for turn in range(_MOST_CHANGES):
            parents = [trial for trial in self._corpus if self.lab.price(trial.sizes) <= _PRICE_LIMIT_OF_A_CHANGE]
            if self._spent >= min(ends, start + _MOST_EFFORT) or self._accusations:
                break
            known = len(self._corpus)
            # The latest have had the fewest changes, so they are drawn more often.
            parent = parents[max(self.draw.randrange(len(parents)) for _ in range(2))] if parents else None
            trial = mutator.mutated(parent or self.lab.at(self.lab.base), expensive=turn % _EXPENSIVE_EVERY == 0)
            if self.lab.price(trial.sizes) <= _PRICE_LIMIT_OF_A_CHANGE:
                self._try(trial)
            if len(self._corpus) > known:
                ends = max(ends, self._spent + _EFFORT / 2)
        if self._unreached_limits:
            self.summary += f"; other code runs at {self._unreached_limits[0]}, which is too large to compare"

    def _on_other_targets(self) -> None:
        """Every trial that reached new code, and the aimed values."""
        if self._accusations or not self._corpus:
            return
        ground = Ground(self.lab, self.draw)
        targets = self.lab.known.targets
        for target in targets:
            trials = [*self._corpus, *aims.magnitudes(ground), *aims.places(ground)]
            there = (trial.but(target=target) for trial in trials if not trial.steps)
            self._try_all(there, _ON_OTHER_TARGETS / len(targets))
