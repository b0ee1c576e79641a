"""Tries mutants on a failing trial, the likeliest first, and falls back on suspects."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

import numpy as np

from validator.culprit import numbers, sizes
from validator.culprit.mutants import Mutant, Mutator
from validator.culprit.ptx import Statement
from validator.culprit.rerun import common_factor, kernels_of, wrong_elements, wrong_with
from validator.culprit.suspects import Suspect, Suspects
from validator.culprit.text import Text, numbers_in
from validator.culprit.untouched import untouched
from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.observation import Observation, Summary
from validator.model.errors import Limitation, OutOfTime
from validator.model.report import Culprit, Finding, Location
from validator.model.trial import Trial
from validator.reports.words import describe_sizes
from validator.tasks.task import InvalidSizes

_KINDS = ("wrong-output", "shape-overfit", "value-overfit", "not-equivalent", "unwritten-output")
_EFFORT, _MOST_FINDINGS = 8.0, 3  # for each, and in one audit
_PRICE_LIMIT = 10 * LIGHT
_LARGEST_CONSTANT = 1e38


def with_lines_at_fault(lab: Lab, findings: list[Finding]) -> list[Finding]:
    """A wrong value is seen only in the output, so its finding points at a whole kernel until this finds better."""
    vague = [finding for finding in findings if finding.verdict and finding.kind in _KINDS and finding.witness]
    found = list(findings)
    with contextlib.suppress(OutOfTime):
        for finding in vague[:_MOST_FINDINGS] if lab.known.nearest else ():
            # A candidate can load any text as PTX, and a misreading of it must not cost the verdict.
            with contextlib.suppress(Limitation, InvalidSizes, ArithmeticError, LookupError, ValueError):
                if trial := _failing_trial(lab, finding, is_alone=len(vague) == 1):
                    lab.progress("looking for the line at fault")
                    found[findings.index(finding)] = _Search(lab, finding, lab.runner.observe(trial)).located()
    return found


def _failing_trial(lab: Lab, finding: Finding, *, is_alone: bool) -> Trial | None:
    """A witness is shrunk to sizes such as 1, where many a change would cure it by chance. So others go first."""
    witness = finding.witness
    if witness is None or witness.device != "sim" or witness.extent == "survey":
        return None
    may_move = is_alone and finding.cause != "values" and not witness.own_test
    wrong = [tried for tried in lab.known.tried if tried.outcome.result == "wrong" and tried.outcome.judgement]
    alike = [tried.trial for tried in wrong if not tried.new_faults and _differs_only_in_size(tried.trial, witness)]
    light = [trial for trial in alike if may_move and trial.sizes and lab.price(trial.sizes) <= LIGHT]
    best = max([witness, *light], key=lambda trial: len({*(lab.task.axes | trial.sizes).values()} - {1}))
    return best.but(races=False, watched=False) if lab.price(best.sizes) <= _PRICE_LIMIT and not best.folding else None


def _differs_only_in_size(trial: Trial, other: Trial) -> bool:
    """Or in how it is run."""
    left_out = {"sizes", "instructions", "fill", "schedule"}
    return trial.model_dump(exclude=left_out) == other.model_dump(exclude=left_out)


def _in_turn(kinds: Iterable[Iterable[Mutant]]) -> Iterator[Mutant]:
    return (mutant for turn in zip_longest(*kinds) for mutant in turn if mutant)


class _Search:
    def __init__(self, lab: Lab, finding: Finding, failed: Observation) -> None:
        self.lab, self.finding, self.failed, self.sources = lab, finding, failed, lab.runner.sources
        self.kernels = kernels_of(failed)
        # Such as an access out of bounds. Only a cure is better evidence.
        self.has_a_line = finding.location not in (None, *failed.kernels)
        self.wrong = wrong_elements(lab, failed)
        self.of_values = bool(failed.trial.values or failed.trial.redrawn) or finding.kind == "not-equivalent"
        constants = lab.task.constants
        self.reals = {name: (constants[name], new) for name, new in failed.trial.constants.items()}
        passed = (
            lab.runner.observe(lab.at(lab.base)) if lab.known.passes and lab.price(lab.base) <= _PRICE_LIMIT else None
        )
        self.passed = passed
        self.passing = kernels_of(passed) if passed else []
        self.sizes = self._sizes(passed) if passed else []
        self.text = Text(self.sources.listings[self.sources.name])
        self.ran = self._own_lines(failed)
        self.suspects = Suspects(self.text, self.ran, self.sizes)

    def _sizes(self, passed: Observation) -> list[sizes.Size]:
        def shapes(seen: Observation) -> list[tuple[int, ...]]:
            outline, solution = self.lab.task.outline(seen.trial.sizes), seen.solution
            arrays = [*solution.inputs, *(array for call in solution.outputs[:1] for array in call)]
            return [*(array.whole_shape for array in arrays), *map(tuple, outline.weights if outline else ())]

        measured = self.lab.task.axes
        axes = sizes.of_axes(measured | passed.trial.sizes, measured | self.failed.trial.sizes)
        axes.sort(key=lambda axis: axis.name.strip("`") not in self.finding.axes)
        return list(dict.fromkeys([*axes, *sizes.of_tensors(shapes(passed), shapes(self.failed), axes)]))

    def _own_lines(self, seen: Observation | Summary) -> set[int]:
        lines = {line - 1 for _, file, line in seen.reached if file == self.sources.name}
        return {line for line in lines if 0 <= line < len(self.text.code)}

    def _locate(self, statement: Statement) -> Location | None:
        """Of one in the main file that ran."""
        place = self.sources.locate(statement.lines)
        is_own = place and place.file == self.sources.name and 0 < place.line <= len(self.text.code)
        return place if place and is_own and (place.file, place.line) not in self.failed.unreached else None

    def located(self) -> Finding:
        # Triton skips a launch whose grid is empty.
        is_unwritten = any(output.record.unwritten for call in self.failed.outputs for output in call)
        skipped = self.passing if is_unwritten and not self.failed.launches else []
        for kernel in [*(kernel for kernel in self.kernels if not kernel.shape.blocks), *skipped]:
            if (line := self.suspects.behind_shape(kernel, of_grid=True)) is not None:
                return self._at(line, "The grid comes from it, and no block runs.", "Round the grid up.")
        if not (self.failed.outputs and self.failed.outputs[0] and self.failed.report.ending == "returned"):
            return self.finding
        best, wrong = self._best_mutant()
        if best and not wrong and (line := self._line_of(best)) is not None:
            return self._at(line, f"it is right once {best.what}.", best.advice, is_tested=True)
        if self.has_a_line:
            return self.finding
        for suspect in self._strong_suspects():
            return self._at(suspect.line, suspect.why, suspect.advice)
        if best and (line := self._line_of(best)) is not None:
            return self._at(line, f"Most wrong elements become right once {best.what}.", best.advice)
        for suspect in self._weak_suspects():
            return self._at(suspect.line, suspect.why, suspect.advice)
        return self.finding

    def _at(self, line: int, why: str, advice: str, *, is_tested: bool = False) -> Finding:
        opening = f"Line {line + 1} is a suspect."
        if is_tested:
            opening = f"The fault leads to line {line + 1}: at {describe_sizes(self.failed.trial)},"
        culprit = Culprit(is_tested=is_tested, advice=advice, seen_at=self.finding.location)
        message, location = f"{self.finding.message} {opening} {why}", self.sources.own_line(line + 1)
        return self.finding.model_copy(update={"message": message, "location": location, "culprit": culprit})

    def _line_of(self, mutant: Mutant) -> int | None:
        if mutant.location is None:
            return self.suspects.behind_launch(mutant)
        line = mutant.location.line - 1
        spelled = self.text.constant(line, mutant.number) if mutant.number is not None else None
        return line if spelled is None else spelled

    def _best_mutant(self) -> tuple[Mutant | None, int]:
        """The first that cures it, or else the one that leaves fewest elements wrong, and how many."""
        if self.wrong is None or not self.wrong.any():
            return None, 0
        best, fewest = None, (int(self.wrong.sum()) + 1) // 2
        may_fault = not any(launch.result.faults for launch in self.failed.launches)  # else a cure must end that too
        ends, tried = self.lab.task.effort + _EFFORT, set()
        for mutant in self._mutants():
            key = ascii([mutant.kernel.name, mutant.changes, mutant.shape, mutant.arguments])
            if self.lab.task.effort > ends:
                break
            flags = None if key in tried else wrong_with(mutant, self.lab, self.failed, may_fault=may_fault)
            tried.add(key)
            if flags is not None and not flags.any():
                return mutant, 0
            if flags is not None and flags.shape == self.wrong.shape and not np.any(flags & ~self.wrong):
                best, fewest = (mutant, int(flags.sum())) if flags.sum() < fewest else (best, fewest)
        return best, fewest

    def _mutants(self) -> Iterator[Mutant]:
        """Where two would cure it, the first wins. So a larger grid comes before a kernel that makes up for it."""
        twins = {kernel.name: kernel for kernel in self.passing}
        mutators = [Mutator(kernel, twins.get(kernel.name), self.sizes, self._locate) for kernel in self.kernels]
        spelled = set(numbers_in(self.lab.task.source.text)) - set(self.lab.task.axes.values())
        constants = sorted(number for number in spelled if abs(number) < _LARGEST_CONSTANT)
        kinds = []
        for m in mutators:
            of_values = [m.without_limits(), m.infinite_starts(), m.forced_tests(of_floats=True)]
            of_values.append(m.other_edges(of_floats=True))
            of_sizes = [m.larger_launches(), m.confused_sizes(of_arguments=True), m.other_arguments()]
            of_sizes += [m.baked_sizes(), m.rounded_up(), m.other_edges(), m.confused_sizes(of_arguments=False)]
            rarer = [m.confused_twice(), m.other_operations(), m.moved_by_one(), m.forced_tests(of_floats=False)]
            rarer += [m.other_constants(constants), m.other_coordinates(), m.missing_strides(), m.moved_loads()]
            if self.reals:
                kinds.append(m.baked_reals(self.reals))
            elif self.of_values:
                kinds.append(chain(*of_values, m.other_constants(constants), m.other_operations()))
            elif self.sizes:
                kinds.append(chain(*of_sizes, m.infinite_starts(), _in_turn(rarer)))
            else:
                kinds.append(_in_turn([*of_sizes, *of_values, *rarer]))
        return _in_turn(kinds)

    def _strong_suspects(self) -> Iterator[Suspect]:
        if self.wrong is None and self.failed.outputs:
            yield from self.suspects.of_a_wrong_shape()
        if self.wrong is not None:
            yield from numbers.leaving_the_reals(self.lab, self.failed, self.kernels, self._locate)
            yield from numbers.narrowing(self.failed, self.text, self.suspects.inner)
        if not self.of_values:
            yield from self.suspects.with_constants(self.reals)
            yield from self.suspects.ignoring(self.finding.axes)

    def _last_store(self, why: str) -> Iterator[Suspect]:
        stores = (
            x for kernel in self.kernels[-1:] for x in kernel.body[::-1] if re.match(r"(st|red|atom)\.global", x.name)
        )
        for place in filter(None, map(self._locate, stores)):
            yield Suspect(place.line - 1, why, "Look for a missing or a needless factor.")

    def _weak_suspects(self) -> Iterator[Suspect]:
        right = [tried.seen for tried in self.lab.known.tried if tried.passes and tried.compared != "nothing"]
        faults = (fault for launch in self.failed.launches for fault in launch.result.faults)
        for place in (self.sources.locate(fault.lines) for fault in faults):
            if place and place.file == self.sources.name:
                yield Suspect(place.line - 1, "Its access faults in that trial.", "Check this line's indices.")
        if factor := common_factor(self.failed):
            yield from self._last_store(
                f"It stores the result, which is {factor:.4g} times the reference's throughout."
            )
        if self.of_values:
            outputs = (output.array.values() for call in self.failed.outputs for output in call)
            yield from self.suspects.unstable(overflows=not all(np.isfinite(values).all() for values in outputs))
        else:
            yield from self.suspects.summing_padding()
        if not self.of_values and any(size.passing != size.failing for size in self.sizes):
            yield from self.suspects.with_remainders(self.kernels, self.passing, self._locate)
        if not self.of_values:
            yield from untouched(self.lab, self.failed, self.passed, self.kernels, self._locate)
        if right:
            yield from self.suspects.run_only_when_wrong(set().union(*map(self._own_lines, right)))
        if not self.of_values:
            yield from self.suspects.bounding(self.kernels, self._locate)
