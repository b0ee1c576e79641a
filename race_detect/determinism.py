"""For `--require deterministic`: whether one input gives the same bits under every schedule."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench
from validator.model.report import Finding
from validator.model.rules import DETERMINISTIC
from validator.model.trial import Schedule, Trial
from validator.race_detect.perturb import under

_AFFORDABLE = 0.5  # effort
_SCHEDULES: tuple[tuple[Schedule, int], ...] = (("reversed", 0), ("shuffled", 1), ("shuffled", 2))
# On a GPU these add with atomics. Here they run on the CPU, in one order.
_UNORDERED_OPERATORS = {"index_add", "scatter_add", "scatter_reduce", "index_reduce", "histc", "bincount", "cumsum"}


class Deterministic(Check):
    name = "determinism"
    stage = Stage.FURTHER
    in_quick_tier = True

    def applies(self) -> bool:
        return DETERMINISTIC in self.lab.request.required and super().applies()

    def run(self) -> None:
        lab = self.lab
        compared = 0
        # The order of a sum shows only where it has enough terms, so the larger size goes first.
        for sizes in {str(sizes): sizes for sizes in (lab.nearest_affordable(_AFFORDABLE), lab.base)}.values():
            plain = lab.at(sizes, extent="whole")
            for schedule, number in _SCHEDULES if lab.run(plain).passes else ():
                shaken = under(plain, schedule, number and lab.seed % 2**30 + number)
                compared += lab.run(shaken).passes
                if finding := _difference(lab, plain, shaken):
                    self.findings = [finding]
                    return
        self.summary = f"the same bits under {compared} other schedules"
        if unordered := sorted(lab.nearest.float_operators & _UNORDERED_OPERATORS):
            self.gap = Gap(f"it calls {unordered[0]}, whose order of sums on a GPU is not simulated")
        elif not compared:
            self.gap = Gap("no run was both right and small enough for another schedule")

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == "rule-broken" and finding.contrast is not None

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        assert finding.contrast
        return _difference(bench, finding.contrast, witness)


def _difference(bench: Bench, plain: Trial, shaken: Trial) -> Finding | None:
    usual, other = bench.run(plain), bench.run(shaken)
    if not (usual.passes and other.passes) or usual.digests == other.digests:
        return None
    message = f"Its rules demand the same bits on every run, and its output differs when it is {shaken.schedule}."
    location = next(iter(usual.seen.kernels), None)
    return Finding(
        kind="rule-broken", verdict="incorrect", message=message, location=location, witness=shaken, contrast=plain
    )
