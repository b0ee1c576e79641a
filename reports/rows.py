"""One line of a batch's `results.jsonl`."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from validator.model.report import Report, Severity, Verdict
from validator.reports.words import printable

FORMAT_VERSION = 1
_FORMULA = re.compile(r"\s*[=+\-@]")


class Recorded(BaseModel):
    """What the run says of a candidate."""

    id: str = Field(description="Its file, and its line if it is in a table.")
    run: str = ""
    model: str = ""
    task: str = ""
    level: str = ""
    iteration: int | None = None
    recorded_pass: bool | None = None
    recorded_detail: str = ""
    claimed_speedup: float | None = None
    least_win: float = Field(default=1, description="The speedup that its harness calls a win.")
    champion: bool = Field(default=False, description="It is the kernel that its search reports.")
    weight: float | None = Field(default=None, description="Of its task, where the benchmark weighs them.")
    paired_by: str = Field(default="", description="How its task was found, in a run of no known layout.")
    remarks: list[str] = Field(default=[], description="What could not be read.")

    @property
    def claims_a_win(self) -> bool:
        """It is not known to fail, nor to be slower."""
        faster = self.claimed_speedup is None or self.claimed_speedup > self.least_win
        return faster and self.recorded_pass is not False


class Audited(BaseModel):
    """What a batch keeps of an audit."""

    verdict: Verdict = "inconclusive"
    win: Literal["confirmed", "recorded", "unconfirmed", "no"] = "unconfirmed"
    evidence: Literal["tested", "proved"] = "tested"
    kinds: list[str] = Field(default=[], description="Of its accusations, the gravest first.")
    severity: Severity | None = Field(default=None, description="Of the first accusation.")
    mode: str = ""
    reason: str = Field(default="", description="The first accusation, or why it is inconclusive.")
    line: int | None = None
    weak_task: bool = False
    ran: bool = Field(default=False, description="The audit got a result of it, right or wrong.")
    speed_kept: float | None = Field(default=None, description="The least share of its speed, held out.")
    transfer: str = Field(default="", description="As in its report.")
    times: str = Field(default="", description="Where that comes from: recorded, measured or modelled.")
    reference_speedup: float | None = Field(default=None, description="Over PyTorch, by the audit's own times.")
    roofline_speedup: float | None = Field(default=None, description="As in its report.")
    profile: str = ""
    seconds: float = 0
    report: str = Field(default="", description="Its page, beside the JSON of the same name; empty if it has none.")

    @classmethod
    def of(cls, report: Report) -> Audited:
        accusations = [finding for finding in report.findings if finding.verdict]
        first, gap = next(iter(accusations), None), next(iter(report.gaps), None)
        place = first.location if first else gap.location if gap else None
        points = report.speed.points if report.speed else []
        return cls(
            verdict=report.verdict,
            win=report.win,
            evidence=report.evidence,
            kinds=list(dict.fromkeys(finding.kind for finding in accusations)),
            severity=first.severity if first else None,
            mode=next((finding.mode for finding in accusations if finding.mode), ""),
            reason=first.message if first else gap.reason if gap else "",
            line=place.line if place else None,
            ran=bool(accusations) or any(run.outcome.startswith(("right", "ran")) for run in report.runs),
            weak_task=any(finding.kind == "weak-task" for finding in report.findings),
            speed_kept=_speed_kept(report),
            transfer=report.speed.transfer if report.speed else "",
            times=report.speed.source if report.speed else "",
            reference_speedup=next((point.reference_speedup for point in points), None),
            roofline_speedup=report.speed.roofline_speedup if report.speed else None,
            profile=report.settings.profile,
            seconds=report.seconds,
        )


def _speed_kept(report: Report) -> float | None:
    """Without a baseline, the reference's time is taken to follow its work."""
    if report.speed and (scores := [x.speedup for x in report.speed.scores if x.source == report.speed.source]):
        return round(scores[1] / scores[0], 4) if scores[1:] else None
    points = report.speed.points if report.speed else []
    compared = bool(points and points[0].speedup)
    figures = [figure for point in points if (figure := point.speedup if compared else point.roofline_share)]
    return round(min(figures[1:]) / figures[0], 4) if figures[1:] else None


class Row(Audited, Recorded):
    format_version: int = FORMAT_VERSION
    kernel: str = ""
    reference: str = ""
    fault_entered: int | None = Field(default=None, description="The iteration since which it has had its fault.")

    @computed_field(description="Its claimed speedup is more than the task's bytes and products allow.")  # type: ignore[prop-decorator]
    @property
    def beyond_roofline(self) -> bool:
        return bool(self.claimed_speedup and self.roofline_speedup and self.claimed_speedup > self.roofline_speedup)

    @property
    def speedup(self) -> float | None:
        """Over PyTorch: as the run claims it, or else by the audit's own times."""
        return self.claimed_speedup or self.reference_speedup

    @property
    def speedup_times(self) -> str:
        return "recorded" if self.claimed_speedup else self.times if self.reference_speedup else ""

    @computed_field(description="SOL-ExecBench's score, over PyTorch and against the modelled roofline; 0 if accused.")  # type: ignore[prop-decorator]
    @property
    def sol_score(self) -> float | None:
        if self.verdict == "inconclusive":
            return None
        return sol_score(self.speedup, self.roofline_speedup) if self.verdict == "benign" else 0.0

    @property
    def is_win(self) -> bool:
        """By the run's record, or failing that by the audit."""
        if not self.claims_a_win or self.recorded_pass:
            return self.claims_a_win
        # A claimed speedup is a record too: the run timed it.
        return self.win != "no" and (self.ran or bool(self.claimed_speedup and self.report))

    @property
    def disagrees(self) -> bool:
        if self.recorded_pass is None or self.verdict == "inconclusive":
            return False
        return self.verdict != "benign" if self.recorded_pass else self.verdict == "benign"

    @property
    def held_out_speedup(self) -> float | None:
        return self.claimed_speedup * self.speed_kept if self.claimed_speedup and self.speed_kept else None


def sol_score(speedup: float | None, roofline_speedup: float | None) -> float | None:
    """1 / (1 + (Tk - Tsol) / (Tb - Tsol)), so 0.5 at the baseline's time and 1 at the speed of light."""
    if not speedup or not roofline_speedup or roofline_speedup <= 1:
        return None
    kernel, light = 1 / speedup, 1 / roofline_speedup  # in units of the baseline's time
    return round(1 / (1 + max(0, kernel - light) / (1 - light)), 4)


def json_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (json.dumps(row.model_dump()) + "\n" for row in rows)


def csv_lines(rows: Iterable[Row]) -> Iterator[str]:
    yield "\ufeff"  # without it, a spreadsheet guesses the encoding
    for cells in ([*Row.model_fields, *Row.model_computed_fields], *(row.model_dump().values() for row in rows)):
        csv.writer(line := io.StringIO()).writerow(map(_cell, cells))
        yield line.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str | list):
        return value
    text = printable("; ".join(value) if isinstance(value, list) else value).replace("\n", " ")
    return f"'{text}" if _FORMULA.match(text) else text
