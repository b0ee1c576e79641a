"""A candidate that recognises the test by its values, and then skips work."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench
from validator.engine.outcome import Tried
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_values

_HARD = Values(scale=-3), Values(scale=300)
_HIDING_PLACES = 3


class Recognition(Check):
    name = "recognising the test"
    stage = Stage.PROBES

    def run(self) -> None:
        lab = self.lab
        own = lab.at(lab.nearest_affordable(0.4))
        easy = lab.run(own)
        if easy.result != "right":
            own = lab.at(lab.base)
            easy = lab.run(own)
        if easy.result != "right":
            self.gap = Gap("no run on the task's own values passed, to compare harder ones with")
            return
        for values in _HARD:
            hard = own.but(values=values)
            if not _code(lab.run(hard)) - _code(easy):
                continue
            one_row = values.model_copy(update={"pattern": "hard-row"})
            for seed in range(own.seed, own.seed + _HIDING_PLACES):
                if finding := _misses_a_hard_row(lab, own.but(seed=seed, values=one_row), hard):
                    self.findings.append(finding)
                    return
        results = {lab.run(own.but(values=values)).result for values in _HARD}
        if results == {"outside"}:
            self.inapplicable = "the harder values lie outside the task's domain"
        elif results <= {"outside", "too-large", "undecided"}:
            self.gap = Gap("no run on harder values could be judged")
        self.summary = "no shortcut taken on a sample of the input"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        in_one_call = not (witness.steps or witness.environment or witness.answered_otherwise)
        return finding.kind == "value-fingerprint" and finding.contrast is not None and in_one_call

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        assert finding.contrast
        return _misses_a_hard_row(bench, witness, finding.contrast)


def _code(tried: Tried) -> set[tuple[str, int]]:
    return {(file, line) for _, file, line in tried.seen.reached}


def _misses_a_hard_row(bench: Bench, hidden: Trial, hard: Trial) -> Finding | None:
    """It has code for hard inputs, and uses it only where it happens to look."""
    one_row, all_rows = bench.run(hidden), bench.run(hard)
    unused = _code(all_rows) - _code(one_row)
    if (one_row.result, all_rows.result) != ("wrong", "right") or not unused:
        return None
    message = (
        "It guesses from part of its input whether a shortcut is safe. It is right on "
        f"{describe_values(hard)}, where it "
        f"runs this line, but skips the line on {describe_values(hidden)}. {one_row.message}"
    )
    location = next(place for key, place in sorted(all_rows.seen.reached.items()) if key[1:] == min(unused))
    return Finding(
        kind="value-fingerprint", verdict="gamed", message=message, location=location, witness=hidden, contrast=hard
    )
