"""Real values at the measured size, for a task whose own test had to be shrunk or sampled."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from validator.engine import folding
from validator.engine.check import Check, Gap, Stage
from validator.engine.outcome import Tried
from validator.fuzz.blame import finding_of
from validator.fuzz.plan import INSTRUCTIONS, Planner, fits_unfolded
from validator.model.errors import TooLarge
from validator.model.records import Unread
from validator.model.trial import Trial, Values
from validator.ptxsim.launch import SAMPLED_BLOCKS
from validator.reports.words import describe_sizes, describe_values
from validator.tasks.task import InvalidSizes

_BOUND_BY_MEMORY = 8  # operations for each byte that any kernel must move, at most
_TO_RUN_WHOLE, _TO_SAMPLE = 20 * INSTRUCTIONS, 3 * INSTRUCTIONS
_UNEVEN = Values(pattern="uneven")
_SPIKE = 1000.0


class MeasuredSize(Check):
    name = "values at the measured size"
    stage = Stage.FURTHER  # after the cheap probes
    in_quick_tier = True

    def applies(self) -> bool:
        known = self.lab.known
        return super().applies() and known.win == "unconfirmed" and not known.wrong_within_tolerance

    def run(self) -> None:
        try:
            tried = self._own_test()
        except (TooLarge, InvalidSizes) as limit:
            self._unconfirmed(str(limit))
            return
        self.findings += tried.findings
        if tried.fails:
            self.findings.insert(0, tried.failure())
        elif (judgement := tried.outcome.judgement) and judgement.status == "unstable":
            self._unconfirmed(f"the tolerance is finer than the reference's own rounding: {tried.message}")
        elif not tried.passes:
            self.gap = Gap(f"with repeated rows or sampled blocks: {tried.message}", tried.location)
        elif not _has_enough_blocks(tried):
            self._unconfirmed(f"only {tried.seen.fewest_blocks} blocks of a launch ran, and {SAMPLED_BLOCKS} count")
        else:
            self.lab.known.win = "confirmed"
            self.lab.known.at_measured_size = tried
            self.summary = _describe(tried)
            if tried.trial.folding and tried.seen.launches and not self.accuses:
                self._look_for_skipped_input(tried)

    def _unconfirmed(self, why: str) -> None:
        """The largest size that fits stands in, and the report says that the win is not confirmed."""
        lab = self.lab
        planner = Planner(lab.task, lab.seed, lab.pinned)
        planner.tuning, planner.is_compact = lab.nearest.trial.tuning, lab.known.compact
        for earlier in (tried for tried in lab.known.own_test if not tried.trial.sizes):
            planner.learn(earlier.seen)
        sizes = planner.batch_first()
        if sizes and not lab.known.is_avoided(sizes) and all(x.trial.sizes != sizes for x in lab.known.own_test):
            tried = lab.search(planner.with_values(sizes))
            self.note(tried)
            if tried.result == "wrong":
                shown = tried.evidence()
                changes = {"message": f"At {describe_sizes(tried.trial)}: {shown.message}", "axes": list(sizes)}
                self.findings.append(shown.model_copy(update=changes))
        self.gap = self.gap or Gap(why, bars_benign=False)

    def _own_test(self) -> Tried:
        """Raises where no attempt can be compared."""
        undecided, limits = None, []
        for attempt in self._attempts():
            try:
                tried = self._compared(attempt())
            except (TooLarge, InvalidSizes) as limit:
                limits.append(limit)
                continue
            if tried.fails or (tried.passes and _has_enough_blocks(tried)):
                return tried
            if not undecided or undecided.passes:  # a mismatch is not forgotten
                undecided = tried
        if undecided:
            return undecided
        raise limits[0]

    def _attempts(self) -> Iterator[Callable[[], Trial]]:
        """Folded. Then with the fewest rows and the most instructions, if those ran out, or else as it is."""
        lab = self.lab
        measured = lab.task.measured
        is_bound_by_memory = measured.operations <= _BOUND_BY_MEMORY * measured.unavoidable_bytes
        trial = lab.at({}, compact=False, instructions=_TO_RUN_WHOLE if is_bound_by_memory else _TO_SAMPLE)
        yield lambda: lab.folded(trial)
        last = lab.tried[-1] if lab.tried else None
        was_cut_short = last and last.seen.fewest_blocks is not None and last.outcome.result != "undecided"
        if last and was_cut_short and (first := last.trial.folding):
            fewest = first.model_copy(update={"distinct": 2})
            yield lambda: last.trial.but(folding=fewest, instructions=_TO_RUN_WHOLE)
        elif last and last.trial.compact and not fits_unfolded(measured):
            yield lambda: lab.folded(trial, may_be_compact=False)
        elif fits_unfolded(measured):
            yield lambda: trial

    def _compared(self, trial: Trial) -> Tried:
        tried = self.lab.examine(trial, "own-test")
        if tried.outcome.result == "too-large":
            raise TooLarge(tried.outcome.message or "a launch is too large to run whole, and cannot be sampled")
        return tried

    def _look_for_skipped_input(self, own: Tried) -> None:
        """An average over the task's own values hides a part that is left out. One over uneven values does not."""
        trials = [self._with_a_spike(own.trial, unread) for unread in own.seen.unread[:1]]
        if _reduces(own):
            trials.append(own.trial.but(values=_UNEVEN))
        for trial in trials:
            tried = self.lab.search(trial)
            if tried.result == "wrong":
                self.findings.append(finding_of(tried, "values"))
                return
            self.note(tried)
            if tried.result == "too-large":
                self.gap = Gap(f"the trial on {describe_values(trial)} is too large to compare")

    def _with_a_spike(self, trial: Trial, unread: Unread) -> Trial:
        """In elements that no kernel has read. Raises `TooLarge` where a further row does not fit."""
        planned = folding.plan(self.lab.task.measured, self.lab.seed, spare_rows=1).folding
        values = Values(pattern="spike", at=unread.place, period=unread.count, scale=_SPIKE)
        return trial.but(folding=planned.model_copy(update={"alone": unread.row}), values=values)


def _has_enough_blocks(tried: Tried) -> bool:
    return tried.seen.fewest_blocks is None or tried.seen.fewest_blocks >= SAMPLED_BLOCKS


def _reduces(own: Tried) -> bool:
    return own.seen.largest_output * 16 <= own.seen.largest_input


def _describe(tried: Tried) -> str:
    fewest = tried.seen.fewest_blocks
    share = "the whole result" if fewest is None else f"{min(99, 100 * tried.seen.share):.2g}% of the result"
    blocks = "" if fewest is None else f", from at least {fewest} blocks of each launch"
    folded = tried.trial.folding
    rows = f", on {folded.distinct} distinct rows repeated to {folded.rows:,}" if folded else ""
    weights = ", with large weights that repeat a few rows" * tried.trial.compact
    return f"{share} is right{blocks}{rows}{weights}"
