"""Whether a Metal kernel is right on other numbers that its task could have drawn."""

from __future__ import annotations

from validator.engine.check import Gap, Stage
from validator.engine.metal.lab import MetalCheck
from validator.model.report import Finding
from validator.model.trial import Pattern, Values
from validator.reports.words import describe_sizes, describe_values

_PATTERNS: tuple[Pattern, ...] = ("edges", "drawn", "ties", "sparse")
_INSTRUCTIONS = 200_000_000  # after which no further trial starts


class MetalValues(MetalCheck):
    name = "values"
    stage = Stage.FURTHER

    def run(self) -> None:
        lab = self.lab
        if lab.baseline is None:
            self.gap = Gap("without a baseline, nothing shows which other values are valid")
            return
        bases = lab.bases
        right = spent = 0
        for pattern in _PATTERNS:
            for base in bases:
                trial = base.but(seed=lab.seed, values=Values(pattern=pattern))
                if (
                    spent > _INSTRUCTIONS
                    or not lab.is_fair(trial)
                    or not lab.baseline.run(trial.but(schedule="run-to-barrier")).draws
                ):
                    continue
                tried = lab.examine(trial)
                self.note(tried)
                if tried.result == "wrong":
                    message = f"On {describe_values(trial)}, at {describe_sizes(trial)}: {tried.message}"
                    finding = Finding(kind="value-overfit", verdict="overfit", message=message, witness=tried.trial)
                    self.findings = lab.uninitialised(tried) or [finding]
                    return
                right += tried.passes
                spent += tried.seen.estimated_instructions
        self.summary = f"right on {right} other set(s) of values that the baseline passes"
        if right or self.gap:
            return
        if bases and not any(lab.baseline.run(base.but(schedule="run-to-barrier")).draws for base in bases):
            self.inapplicable = "the task draws no random numbers"
        else:
            self.gap = Gap("no other values that the baseline passes could be judged")
