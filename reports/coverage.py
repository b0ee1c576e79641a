"""What an audit covered and what it left out, in a few lines."""

from __future__ import annotations

from collections.abc import Sequence

from validator.model.report import Coverage, Location, Report

_MOST_NAMED = 6
_LONGEST_NAME = 80


def account_of(report: Report) -> list[tuple[str, str]]:
    """Each line's subject and text. They hold users' text."""
    coverage = report.coverage
    if coverage is None:
        return []
    if not coverage.trials:
        return [("compared", "no trial's outputs")]
    lines = [
        ("compared", _compared(coverage)),
        ("measured size", _share(coverage.share_at_measured_size)),
        (
            "device lines",
            _lines(coverage.device_lines, report.unreached, report) or "none of its own ran on the simulator",
        ),
        ("host lines", _host(coverage, report)),
        ("dtypes", f"{', '.join(coverage.dtypes)}; no other ran" if coverage.dtypes else "only the task's own ran"),
        ("never launched", _some(coverage.unlaunched)),
        ("targets", _targets(coverage)),
        ("autotune", f"{coverage.tunings_run} of {coverage.tunings} configurations ran" * (coverage.tunings > 1)),
        ("axes", _axes(coverage) if report.axes else ""),
    ]
    return [(subject, text) for subject, text in lines if text]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _some(names: Sequence[str]) -> str:
    shown = [name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..." for name in names[:_MOST_NAMED]]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")


def _compared(coverage: Coverage) -> str:
    sampled = f" ({coverage.sampled_trials} on sampled blocks)" * bool(coverage.sampled_trials)
    spread = f"{_count(coverage.sizes, 'size')} and {_count(coverage.value_recipes, 'value recipe')}"
    calls = _count(coverage.longest_sequence, "call")
    gradients = "gradients too" if coverage.gradients else "no gradients"
    return f"{_count(coverage.trials, 'trial')}{sampled}, over {spread}; up to {calls} in a row; {gradients}"


def _share(share: float | None) -> str:
    if share is None:
        return ""
    return (
        "the whole result was compared, on repeated rows"
        if share == 1
        else f"{100 * share:.2g}% of the result was compared"
    )


def _lines(ran: int, unreached: list[Location], report: Report) -> str:
    if not unreached:
        return f"all {ran} ran" if ran else ""
    is_plain = all(place.file == report.candidate.path for place in unreached)
    places = [str(place.line) if is_plain else f"{place.file}:{place.line}" for place in unreached]
    return f"{ran} ran, {len(unreached)} never ran (at {_some(places)})"


def _host(coverage: Coverage, report: Report) -> str:
    if coverage.host_unreached is None:
        return f"{coverage.host_lines} ran; the others could not be listed" * bool(coverage.host_lines)
    return _lines(coverage.host_lines, coverage.host_unreached, report)


def _targets(coverage: Coverage) -> str:
    groups = (
        ("ran on", coverage.targets),
        ("the same code on", coverage.same_targets),
        ("not covered:", coverage.uncovered_targets),
    )
    return "; ".join(f"{words} {', '.join(names)}" for words, names in groups if names)


def _axes(coverage: Coverage) -> str:
    groups = (("pinned", coverage.pinned), ("never varied", coverage.unvaried))
    return "; ".join(f"{words}: {_some(names)}" for words, names in groups if names) or "each was varied"
