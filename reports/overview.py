"""A batch as one page."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

from markupsafe import Markup

from validator.model.report import SEVERITIES
from validator.reports.plots import Mark, Plot, scatter
from validator.reports.rows import Row
from validator.reports.tally import VERDICTS, Tally
from validator.reports.templating import template
from validator.reports.words import printable

_MOST_MARKS, _LONGEST_REASON = 1500, 240
_RANKS = {severity: rank for rank, severity in enumerate((*SEVERITIES, None))}


def render(title: str, rows: Sequence[Row], notes: Sequence[str]) -> str:
    script = (resources.files("validator.reports") / "templates" / "table.js").read_text(encoding="utf-8")
    ordered = sorted(rows, key=lambda row: (not row.disagrees, _RANKS[row.severity], -(row.claimed_speedup or 0)))
    return template("overview.html").render(
        title=title,
        notes=notes,
        tally=Tally(rows),
        verdicts=VERDICTS,
        severities=SEVERITIES,
        speeds=_speeds(rows),
        table=list(map(_cells, ordered)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _cells(row: Row) -> list[object]:
    """In the order of the page's columns; then its link, and whether the record disagrees."""
    recorded = {True: "pass", False: "fail", None: ""}[row.recorded_pass]
    reason = f"{', '.join(row.kinds)}: {row.reason}" if row.kinds else row.reason
    cells: list[object] = [row.id, row.task, row.model, recorded, row.verdict, row.severity]
    cells += [
        row.claimed_speedup,
        row.held_out_speedup,
        row.fault_entered,
        reason[:_LONGEST_REASON],
        row.report,
        row.disagrees,
    ]
    return [printable(cell) if isinstance(cell, str) else cell for cell in cells]


def _speeds(rows: Sequence[Row]) -> Plot | None:
    timed = [row for row in rows if row.held_out_speedup]
    marks = [
        Mark(
            row.claimed_speedup or 0,
            row.held_out_speedup or 0,
            "dot" if row.verdict == "benign" else "cross",
            row.verdict,
            row.id,
        )
        for row in timed[:: len(timed) // _MOST_MARKS + 1]
    ]
    sources = " or ".join(sorted({row.times or "modelled" for row in timed}))
    return scatter(marks, "claimed speedup", f"held-out speedup, {sources}", level=1)
