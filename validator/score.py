"""One number from 0 to 1 for a search to maximise."""

from __future__ import annotations

import statistics

from validator.model.report import Report, ScoreBasis, Speed

FLOOR = 0.1  # of any benign candidate, however slow


def assign(report: Report) -> None:
    """Sets its score and what that rests on.

    An inconclusive audit scores as an accused one does. With more, a wrong kernel could gain by being hard to audit.
    """
    speed = report.speed if report.verdict == "benign" else None
    speedups = _speedups(speed) if speed else []
    merit = _merit(speedups)
    report.score = round(FLOOR + (1 - FLOOR) * merit, 4) if report.verdict == "benign" else 0.0
    if speed and merit:
        report.score_basis = ScoreBasis(times=speed.source, speedup=merit / (1 - merit), sizes=len(speedups))
    elif report.verdict == "benign":
        report.score_basis = ScoreBasis(why_no_time=(speed and speed.why_uncounted) or "its time is not known")
    else:
        report.score_basis = ScoreBasis()


def _speedups(speed: Speed) -> list[float]:
    """At the measured size first. A Metal suite has no PyTorch, so there they are over the seed kernel."""
    by_role = sorted(speed.scores, key=lambda score: score.role == "held-out")
    return [score.speedup for score in by_role] or speed.counted


def _merit(speedups: list[float]) -> float:
    """From 0 towards 1, and a half at PyTorch's speed. The measured size and the held-out ones each give half of it.

    A held-out size counts for no more than the measured one, since its outputs may not have been compared.
    """
    if not speedups:
        return 0
    measured, *held_out = (speedup / (1 + speedup) for speedup in speedups)
    return (measured + statistics.fmean(min(measured, merit) for merit in held_out or [measured])) / 2
