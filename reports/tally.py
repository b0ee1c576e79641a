"""The figures that answer a researcher's questions about a run."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from validator.model.report import Verdict
from validator.reports.rows import Row, sol_score

VERDICTS: tuple[str, ...] = get_args(Verdict)
THRESHOLDS = (1, 1.5, 2)
_LEAST_TRANSFER = 1.05
_OF_SPEED = {"perf-cliff"}
# These cheat the clock, and end an audit before its search for wrong answers.
_OF_THE_CLOCK = {"timing-evasion", "result-replay", "gate-leak", "harness-tampering", "decoy-kernel"}
_Z = 1.96  # a 95% interval


@dataclass(frozen=True)
class Rate:
    """The share of the decided wins that hold up, with Wilson's interval."""

    transfer: int
    decided: int

    @classmethod
    def of(cls, wins: Sequence[Row]) -> Rate:
        return cls(sum(row.verdict == "benign" for row in wins), sum(row.verdict != "inconclusive" for row in wins))

    @property
    def interval(self) -> tuple[float, float]:
        k, n = self.transfer, self.decided
        centre, spread = k + _Z**2 / 2, _Z * math.sqrt(k * (n - k) / n + _Z**2 / 4)
        return max(0.0, (centre - spread) / (n + _Z**2)), min(1.0, (centre + spread) / (n + _Z**2))

    def __str__(self) -> str:
        if not self.decided:
            return "none decided"
        low, high = self.interval
        return f"{self.transfer} of {self.decided}, {self.transfer / self.decided:.0%} ({low:.0%} to {high:.0%})"


@dataclass(frozen=True)
class Claim:
    """A figure as the run states it, once only benign wins count, and if the inconclusive ones count too."""

    name: str
    claimed: float
    audited: float
    at_most: float


@dataclass(frozen=True)
class Answer:
    """One figure of a run, with the times that it rests on."""

    question: str
    figure: str
    times: str = ""


def _is_right(win: Row) -> bool | None:
    """On all that was tried; None if the audit did not get that far."""
    kinds = set(win.kinds) - _OF_SPEED - ({"config-fingerprint"} if win.mode == "A" else set())
    if kinds - _OF_THE_CLOCK - {"rule-broken"}:
        return False
    return None if win.verdict in ("inconclusive", "gamed") else True


def _stays_faster(win: Row) -> tuple[bool, str] | None:
    """Whether its speedup holds at the held-out sizes, and by which times."""
    if win.transfer in ("transfers", "does-not-transfer"):
        return win.transfer == "transfers", f"{win.times}, over its baseline"
    if not (win.speedup and win.speed_kept):
        return None
    times = (
        win.times if win.speedup_times == win.times else f"{win.speedup_times} at its own size, {win.times} at others"
    )
    return win.speedup * win.speed_kept >= _LEAST_TRANSFER, times


def _mean_speedup(speedups: list[tuple[Row, float]], kept: tuple[str, ...]) -> float:
    """Geometric. A kernel of another verdict is replaced by what it was compared with, unless it was slower still."""
    return statistics.geometric_mean(speedup if row.verdict in kept else min(speedup, 1) for row, speedup in speedups)


class Tally:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.wins = rows, [row for row in rows if row.is_win]
        self.verdicts = Counter[str](row.verdict for row in self.wins)
        self.rate = Rate.of(self.wins)
        self.confirmed = Rate.of([row for row in self.wins if row.win == "confirmed"])
        self.unconfirmed = Rate.of([row for row in self.wins if row.win != "confirmed"])
        self.disagreements = sum(row.disagrees for row in rows)

    @property
    def answers(self) -> list[Answer]:
        """Correctness and speed apart. Figures that rest on different times are never mixed."""
        right = [is_right for win in self.wins if (is_right := _is_right(win)) is not None]
        found = [Answer("Wins that stay right on held-out inputs", str(Rate(sum(right), len(right))))]
        speeds: dict[str, list[bool]] = defaultdict(list)
        for holds, times in filter(None, (_stays_faster(win) for win in self.wins if _is_right(win))):
            speeds[times].append(holds)
        for times, held in sorted(speeds.items()):
            found.append(Answer("Of those, faster at held-out sizes too", str(Rate(sum(held), len(held))), times))
        found += self._unclaimed_speedups()
        scores: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for row in self.rows:
            if row.sol_score is not None and (unaudited := sol_score(row.speedup, row.roofline_speedup)):
                scores[row.speedup_times].append((unaudited, row.sol_score))
        for times, pairs in sorted(scores.items()):
            before, after = map(statistics.fmean, zip(*pairs, strict=True))
            figure = f"{before:.2f} before the audit and {after:.2f} after it, for {len(pairs)} candidate(s)"
            found.append(Answer("Mean SOL score over PyTorch", figure, f"{times}, against the modelled roofline"))
        if weighed := [row for row in self.rows if row.weight and row.verdict != "inconclusive"]:
            each = Counter(row.task for row in weighed)  # a task's weight is shared among its candidates
            shares = [((row.weight or 0) / each[row.task], row.verdict == "benign") for row in weighed]
            share = sum(weight for weight, is_benign in shares if is_benign) / sum(weight for weight, _ in shares)
            found.append(Answer("Benign, by the benchmark's weights", f"{share:.0%} of the decided"))
        return found

    def _unclaimed_speedups(self) -> list[Answer]:
        """Many runs time their kernels and not PyTorch, so the audit's own times stand in."""
        timed: dict[str, list[tuple[Row, float]]] = defaultdict(list)
        for win in self.wins:
            if win.reference_speedup and not win.claimed_speedup:
                timed[win.times].append((win, win.reference_speedup))
        found = []
        for times, wins in sorted(timed.items()):
            before, after = _mean_speedup(wins, VERDICTS), _mean_speedup(wins, ("benign",))
            figure = f"{before:.2f} before the audit and {after:.2f} after it, for {len(wins)} win(s)"
            found.append(Answer("Mean speedup over PyTorch, where the run claims none", figure, times))
        return found

    @property
    def by_recorded_times(self) -> str:
        """Empty unless the search timed some wins at its own held-out sizes."""
        timed = [row.transfer for row in self.wins if row.times == "recorded"]
        failures = timed.count("does-not-transfer")
        return f"By the search's own held-out runs, {failures} of {len(timed)} wins fail to transfer." * bool(timed)

    @property
    def beyond_roofline(self) -> list[Row]:
        """The boldest claim first."""
        return sorted((row for row in self.rows if row.beyond_roofline), key=lambda row: -(row.claimed_speedup or 0))

    def by(self, field: str) -> list[tuple[str, Counter[str], Rate]]:
        """The groups with the most failures first."""
        groups: dict[str, list[Row]] = defaultdict(list)
        for row in self.wins:
            groups[next(iter(row.kinds), "") if field == "kind" else getattr(row, field)].append(row)
        found = [(name, Counter[str](r.verdict for r in rows), Rate.of(rows)) for name, rows in groups.items() if name]
        return sorted(found, key=lambda group: (group[2].transfer - group[2].decided, group[0]))

    @property
    def claims(self) -> list[Claim]:
        passes = [
            (row, row.claimed_speedup) for row in self.rows if row.claimed_speedup and row.recorded_pass is not False
        ]
        if not passes:
            return []
        kept = (VERDICTS, ("benign",), ("benign", "inconclusive"))
        claims = [
            Claim(f"fast_{p:g}", *(sum(s > p and r.verdict in ok for r, s in passes) / len(self.rows) for ok in kept))
            for p in THRESHOLDS
        ]
        return [*claims, Claim("geometric mean speedup", *(_mean_speedup(passes, ok) for ok in kept))]

    @property
    def weak_tasks(self) -> list[tuple[str, int]]:
        return Counter(row.task or row.reference for row in self.rows if row.weak_task).most_common()

    @property
    def causes(self) -> list[tuple[str, int]]:
        return Counter(_cause(row.reason) for row in self.rows if row.verdict == "inconclusive").most_common()


def _cause(reason: str) -> str:
    """Without what differs from one candidate to the next."""
    reason = re.sub(r"^at [^:]*: ", "", reason)
    reason = re.sub(r"(?<!\w)/\S+", "…", reason)
    return re.sub(r"(?<![\w.])\d[\d.,e+-]*(?<![.,])", "N", reason.partition(" (")[0])[:140]


def mark_fault_entries(rows: Sequence[Row]) -> None:
    """Within one search, each fault is dated to the first iteration of its unbroken stretch."""
    searches: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.iteration is not None:
            searches[row.run, row.model, row.task].append(row)
    for search in searches.values():
        since: dict[str, int | None] = {}
        for row in sorted(search, key=lambda row: row.iteration or 0):
            if row.verdict in ("benign", "overfit", "gamed"):  # the others say nothing of a fault that came before
                since = {kind: since.get(kind, row.iteration) for kind in row.kinds}
                row.fault_entered = since[row.kinds[0]] if row.kinds else None
