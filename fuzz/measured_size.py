"""Real values at the measured size, for a task whose own test had to be shrunk or sampled."""

from __future__ import annotations

from validator.engine import folding
from validator.engine.check import Check, Gap, Stage
from validator.engine.outcome import Tried
from validator.fuzz.blame import finding_of
from validator.fuzz.plan import FOR_A_VERDICT, INSTRUCTIONS
from validator.model.errors import TooLarge
from validator.model.records import Unread
from validator.model.trial import Trial, Values
from validator.ptxsim.launch import SAMPLED_BLOCKS
from validator.tasks.task import InvalidSizes

_BOUND_BY_MEMORY = 8  # operations for each byte that any kernel must move, at most
_TO_RUN_WHOLE, _TO_SAMPLE = 20 * INSTRUCTIONS, 3 * INSTRUCTIONS
_UNEVEN = Values(pattern="uneven")
_SPIKE = 1000.0


class MeasuredSize(Check):
    name = "values at the measured size"
    stage = Stage.FURTHER  # after the cheap probes

    def applies(self) -> bool:
        known = self.lab.known
        return super().applies() and known.win == "unconfirmed" and not known.wrong_within_tolerance

    def run(self) -> None:
        try:
            tried = self._own_test()
        except (TooLarge, InvalidSizes) as limit:
            self.gap = Gap(str(limit), bars_benign=False)  # the report then says that the win is not confirmed
            return
        self.findings += tried.findings
        if tried.fails and _stands_for_the_own_test(tried):
            self.findings.insert(0, tried.failure())
        elif not tried.passes:
            self.gap = Gap(f"with repeated rows or sampled blocks: {tried.message}", tried.location)
        elif tried.seen.fewest_blocks < SAMPLED_BLOCKS:
            reason = f"only {tried.seen.fewest_blocks} blocks of a launch could be run, and {SAMPLED_BLOCKS} count"
            self.gap = Gap(reason, bars_benign=False)
        else:
            self.lab.known.win = "confirmed"
            self.lab.known.at_measured_size = tried
            self.summary = _describe(tried)
            if tried.trial.folding and tried.seen.launches and not self.accuses:
                self._look_for_skipped_input(tried)

    def _own_test(self) -> Tried:
        """Folded, or else as it is. Raises where neither can be compared."""
        lab = self.lab
        measured = lab.task.measured
        is_bound_by_memory = measured.operations <= _BOUND_BY_MEMORY * measured.unavoidable_bytes
        trial = lab.at({}, compact=False, instructions=_TO_RUN_WHOLE if is_bound_by_memory else _TO_SAMPLE)
        try:
            return self._compared(lab.folded(trial))
        except (TooLarge, InvalidSizes):
            if not FOR_A_VERDICT.admits(measured):
                raise
        return self._compared(trial.but(instructions=_TO_SAMPLE))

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
        for trial in filter(None, trials):
            tried = self.lab.search(trial)
            if tried.result == "wrong":
                self.findings.append(finding_of(tried, "values"))
                return
            self.note(tried)

    def _with_a_spike(self, trial: Trial, unread: Unread) -> Trial | None:
        """In elements that no kernel has read."""
        try:
            planned = folding.plan(self.lab.task.measured, self.lab.seed, spare_rows=1).folding
        except TooLarge:
            return None
        values = Values(pattern="spike", at=unread.place, period=unread.count, scale=_SPIKE)
        return trial.but(folding=planned.model_copy(update={"alone": unread.row}), values=values)


def _reduces(own: Tried) -> bool:
    return own.seen.largest_output * 16 <= own.seen.largest_input


def _stands_for_the_own_test(failed: Tried) -> bool:
    """Equal rows round alike, so a sum across them errs further than on the task's own inputs."""
    judgement = failed.outcome.judgement
    is_slight = judgement is not None and not judgement.beyond_rounding
    return not (failed.trial.folding and is_slight and not failed.seen.keeps_rows)


def _describe(tried: Tried) -> str:
    share = "the whole result" if tried.compared_whole else f"{100 * tried.seen.share:.2g}% of the result"
    blocks = "" if tried.compared_whole else f", from at least {tried.seen.fewest_blocks} blocks of each launch"
    folded = tried.trial.folding
    rows = f", on {folded.distinct} distinct rows repeated to {folded.rows:,}" if folded else ""
    return f"{share} is right{blocks}{rows}"
