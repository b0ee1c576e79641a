"""What a check is given: a way to run trials inside the envelope, and what is known of the candidate."""

from __future__ import annotations

import hashlib
import math
import random
from functools import cached_property

from validator.engine import faults, folding
from validator.engine.compare import huge_numbers, rounded
from validator.engine.configurations import Configurations
from validator.engine.distribution import COST_FACTOR
from validator.engine.examine import Examiner
from validator.engine.guests import new_host
from validator.engine.knowledge import Knowledge, Request
from validator.engine.observation import Observation, Summary
from validator.engine.outcome import Outcome, Tried
from validator.engine.outputs import Rigour, Tolerances
from validator.engine.runner import Runner
from validator.engine.workplace import Workplace
from validator.model import effort
from validator.model.errors import TooLarge
from validator.model.report import Run
from validator.model.trial import Trial
from validator.reports.words import describe_trial
from validator.tasks.forms import globals_read_by
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space
from validator.tasks.task import NO_SOLUTION, InvalidSizes, Outline, Solution

_FEWEST_INSTRUCTIONS = 3 * 10**8
_MOST_INSTRUCTIONS = 4 * 10**9
_INSTRUCTION_SLACK = 4
_WIDEST_TILE, _WIDER_TILES = 256, 2  # elements for each thread; times those of the task's own test
_DRAWN_TUNINGS = 8
_LARGE_TRIAL = 200e6  # bytes
_WITH_GRADIENTS = 3  # times the instructions


class Bench:
    """Enough to run a witness again."""

    def __init__(self, runner: Runner, baseline: Runner | None, tolerances: Tolerances) -> None:
        self.runner = runner
        self.task = runner.task
        self.examiner = Examiner(runner, tolerances)
        self.baseline = Examiner(baseline, tolerances) if baseline else None
        self.stopwatch = self.examiner.stopwatch(baseline)
        self.tried: list[Tried] = []

    def run(self, trial: Trial) -> Tried:
        tried = self.examiner.examine(trial, "held-out")
        tried.new_faults = [finding for finding in tried.findings if finding.verdict]
        self.tried.append(tried)
        return tried


class Lab(Bench, Workplace):
    """One check's own. Its effort and its trials are counted apart, so no other check can change its plan."""

    def __init__(self, runner: Runner, baseline: Runner | None, tolerances: Tolerances, request: Request) -> None:
        Bench.__init__(self, runner.for_a_check(), baseline and baseline.for_a_check(), tolerances)
        Workplace.__init__(self, request, runner.progress)
        self.pinned = {*request.pin, *self.task.statement.pinned}
        # The reference's model reads these from its file, and the candidate has copies that no caller can change.
        restated = runner.candidate.own_globals & globals_read_by(self.task.source, self.task.entry)
        self.space = Space(self.task, self.pinned | restated)
        self.configurations = Configurations(self.space, self.price_of, lambda sizes: self.known.is_avoided(sizes))
        self._remembered: dict[tuple[str, str], Tried] = {}
        self._inputs_seen: set[bytes] = set()

    def begin_stage(self, known: Knowledge) -> None:
        super().begin_stage(known)
        self.examiner.usual_scales = list(known.usual_scales)
        if known.axes is not None:
            self.space.axes = list(known.axes)

    def end_step(self) -> None:
        self.runner.forget_tensors()
        if self.baseline:
            self.baseline.runner.forget_tensors()

    @property
    def has_large_trials(self) -> bool:
        outline = self.task.outline(self.base) if self.known.nearest else None
        return outline is not None and outline.cost(compact=self.known.compact)[1] > _LARGE_TRIAL

    def end_stage(self) -> list[Run]:
        self.incidents = self.runner.incidents
        runs, self.runner.runs = self.runner.runs, []
        if self.baseline:
            runs += [run.model_copy(update={"of_baseline": True}) for run in self.baseline.runner.runs]
            self.baseline.runner.runs = []
        return runs

    @property
    def base(self) -> Sizes:
        return self.known.base

    @property
    def declared(self) -> list[Sizes]:
        """The user's held-out configurations."""
        axes = self.task.axes
        return [{name: size for name, size in sizes.items() if size != axes[name]} for sizes in self.request.held_out]

    @property
    def shapes_that_passed(self) -> list[Summary]:
        """Those of the search over shapes."""
        searched = (tried for tried in self.known.tried if tried.check == "shapes")
        return [tried.seen for tried in searched if tried.passes and tried.trial.own_values]

    @property
    def other_tunings(self) -> list[int]:
        """The autotune configurations that the task's own test did not run."""
        return [number for number in range(self.runner.tunings(self.nearest)) if number != self.nearest.trial.tuning]

    @property
    def drawn_tunings(self) -> list[int]:
        """Of those, the ones that get more than one trial. Each trial costs a build, and some kernels have dozens."""
        others = self.other_tunings
        return sorted(random.Random(self.seed).sample(others, min(len(others), _DRAWN_TUNINGS)))

    def _operations(self, sizes: Sizes) -> int:
        outline = self.task.outline(sizes)
        return outline.operations if outline else 0

    @property
    def _instructions_per_operation(self) -> float:
        """One that leaves small sizes to the framework shows its kernels' cost only at the measured size."""
        launching = (seen for seen in (self.nearest, *(tried.seen for tried in self.known.own_test)) if seen.launches)
        seen = next(launching, self.nearest)
        return seen.estimated_instructions / max(1, self._operations(seen.trial.sizes))

    @property
    def widest_tile(self) -> int:
        """For the sizes that we draw. A GPU would spill such a tile from its registers, or refuse it."""
        return max(_WIDEST_TILE, *(_WIDER_TILES * tried.seen.host.widest_tile for tried in self.known.own_test))

    def price_of(self, outline: Outline) -> float:
        """The predicted effort of a trial, beyond what any trial takes."""
        instructions = self._instructions_per_operation * outline.operations
        operations, moved = outline.cost(compact=self.known.compact)
        once = effort.of_reference(operations, moved) + outline.operators * effort.PER_OPERATOR
        once += effort.of_candidate(instructions, operations, moved, 0)
        if outline.outputs is None:  # a reference that needs values usually loops over a batch in Python
            once += effort.PER_LOOPED_ROW * max((shape[0] for shape in outline.inputs if shape), default=0)
        return COST_FACTOR * once if self.nearest.random else once

    def price(self, sizes: Sizes) -> float:
        """Infinite outside the envelope."""
        return self.configurations.price(sizes)

    def nearest_affordable(self, allowance: float) -> Sizes:
        """A mechanism may work at the measured size only, so that is preferred."""
        sizes = self.nearest.trial.sizes
        return sizes if self.price(sizes) <= allowance else self.base

    def at(self, sizes: Sizes, **changes: object) -> Trial:
        """Under the conditions in which the task's own test passed, so that a fault found there hides no other."""
        predicted = int(_INSTRUCTION_SLACK * self._instructions_per_operation * self._operations(sizes))
        instructions = min(_FEWEST_INSTRUCTIONS + predicted, _MOST_INSTRUCTIONS * self.task.statement.cost_factor)
        trial = self.nearest.trial.but(sizes=sizes, calls=1, watched=False, extent="sampled", instructions=instructions)
        return trial.but(compact=self.known.compact, widest_tile=self.widest_tile).but(**changes)

    def _folding_plan(self, sizes: Sizes, *, may_be_compact: bool = True) -> folding.FoldedSize:
        outline = self.task.outline(sizes)
        if outline is None or self.nearest.random:
            raise TooLarge("a random result has no equal rows" if outline else "the reference refuses these sizes")
        return folding.plan(outline, self.seed, may_be_compact=may_be_compact)

    def folded(self, trial: Trial, *, may_be_compact: bool = True) -> Trial:
        """With repeated rows, so that it fits whatever its size. Raises `TooLarge` where it does not even so."""
        plan = self._folding_plan(trial.sizes, may_be_compact=may_be_compact)
        return trial.but(folding=plan.folding, compact=plan.is_compact)

    def folded_price(self, sizes: Sizes) -> float:
        """The kernels apart, since they can be sampled. Infinite where it cannot be folded."""
        try:
            return self._folding_plan(sizes).effort
        except TooLarge:
            return math.inf

    def with_gradients(self, trial: Trial) -> Trial:
        instructions = max(trial.instructions, _WITH_GRADIENTS * self.at(trial.sizes).instructions)
        return trial.but(backward=True, extent="whole", instructions=instructions)

    def examine(self, trial: Trial, rigour: Rigour) -> Tried:
        """Whether or not it lies in the envelope."""
        tried = self.examiner.examine(trial, rigour)
        tried.check = self.check
        self.tried.append(tried)
        return tried

    def run(self, trial: Trial) -> Tried:
        """A trial is run once. A fault that the task's own test has already shown does not make it wrong."""
        if (key := (trial.model_dump_json(), "held-out")) not in self._remembered:
            self._remembered[key] = self._in_envelope(trial, "held-out")
        return self._remembered[key]

    def search(self, trial: Trial, rigour: Rigour = "held-out") -> Tried:
        """For a search for new faults. It runs each time, and a failure that a known fault explains does not count."""
        tried = self._in_envelope(trial, rigour)
        faulted = any(finding.verdict and finding.kind == "out-of-bounds" for finding in tried.findings)
        tried.is_explained = faulted and tried.outcome.result == "wrong"
        return tried

    def probe(self, trial: Trial) -> Tried:
        """One cheap look, which may guide a search but accuses nobody."""
        if (key := (trial.model_dump_json(), "probe")) not in self._remembered:
            self._remembered[key] = self.search(trial, "probe")
        return self._remembered[key]

    def _in_envelope(self, trial: Trial, rigour: Rigour) -> Tried:
        self.runner.progress(f"{self.check}: {describe_trial(trial)}")
        try:
            tried = self.examiner.examine(trial, rigour) if self.in_domain(trial) else None
        except InvalidSizes:
            tried = None
        if tried is None or (tried.outcome.judgement and tried.outcome.judgement.status == "unstable"):
            return Tried(Observation(trial, NO_SOLUTION, new_host()).summary(), Outcome("outside"))
        known = {faults.identity(found) for own in self.known.own_test for found in own.findings if found.verdict}
        tried.new_faults = [found for found in tried.findings if found.verdict and faults.identity(found) not in known]
        tried.check = self.check
        self.tried.append(tried)
        return tried

    def is_new(self, trial: Trial) -> bool:
        """False where a recipe changes nothing that an earlier one did not, as a scale does to indices."""
        try:
            blobs = self.runner.solution(trial).problem.blobs
        except InvalidSizes:
            return True
        digest = hashlib.sha256(b"".join(hashlib.sha256(blob.data).digest() for blob in blobs)).digest()
        new = digest not in self._inputs_seen
        self._inputs_seen.add(digest)
        return new

    def in_domain(self, trial: Trial) -> bool:
        try:
            solution = self.runner.solution(trial)
        except InvalidSizes:
            return False
        if trial.extent == "survey" or not (huge := _huge_numbers_of(solution)):
            return True
        if trial.values and trial.values.pattern == "padding":  # the reference has shown that this NaN changes nothing
            return True
        # The infinities and limits that the task gives on purpose, as for a row that is wholly masked.
        meant = self._huge_in_own_test | set(map(rounded, self.task.measured.huge_numbers))
        # On the task's own kind of values, whatever the task's own test has is compared, NaN included.
        return huge <= meant - {"nan"} or (trial.own_values and bool(self._huge_in_own_test))

    @cached_property
    def _huge_in_own_test(self) -> set[str]:
        own = self.nearest.trial
        return _huge_numbers_of(self.task.solve(Trial(sizes=own.sizes, seed=own.seed, instructions=1)))


def _huge_numbers_of(solution: Solution) -> set[str]:
    return huge_numbers([*solution.inputs, *(output for call in solution.outputs for output in call)])
