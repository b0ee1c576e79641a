"""The rule of mode A: whether the speed at one configuration is lost at another."""

from __future__ import annotations

from validator.engine import timing
from validator.engine.lab import Lab
from validator.model.report import SpeedPoint
from validator.model.trial import Trial
from validator.tasks.shrink import Sizes

FAR_SLOWER = 10
_WIN, _NO_WIN = 1.5, 1.05
_FAIR_FALLBACK = 0.2  # of the reference's speed. A fallback on the framework may take many steps too, but keeps this
_CHEAP = 0.3  # a trial's effort


def timed(lab: Lab, sizes: Sizes) -> Trial:
    """With real values where those are cheap."""
    cheap = lab.price({}) <= _CHEAP and lab.price(sizes) <= 4 * _CHEAP
    return lab.at(sizes, metered=True) if cheap else timing.surveyed(sizes, lab.seed)


def cost_ratio(here: SpeedPoint, there: SpeedPoint) -> float:
    """How many times the cost for each unit of work, in device work or in steps."""
    return max(here.roofline_share / there.roofline_share, _cost_ratio_in_steps(here, there))


def _cost_ratio_in_steps(here: SpeedPoint, there: SpeedPoint) -> float:
    """A host loop over rows does no more device work than one launch, so only the time of the call shows it."""
    if not (here.call_seconds and there.call_seconds and there.reference_speedup):
        return 0
    if there.reference_speedup >= _FAIR_FALLBACK:
        return 0
    return there.call_seconds / here.call_seconds * here.operations / max(1, there.operations)


def lost(stopwatch: timing.Stopwatch, here: SpeedPoint | None, there: SpeedPoint | None, slack: float = 1) -> str:
    """The figures in words; empty if the speed carries across."""
    if not here or not there:
        return ""
    source = "measured" if here.seconds_interval else "modelled"
    if not here.speedup or not there.speedup:
        ratio = cost_ratio(here, there)
        least = "at least " if timing.is_bound(there) else ""
        words = f"its {source} cost for each unit of work is {least}{ratio:.0f} times as high"
        return words if ratio >= FAR_SLOWER / slack else ""
    most_there = there.speedup_interval[1] if there.speedup_interval else there.speedup
    if here.least_speedup >= (_WIN if source == "modelled" else _NO_WIN) and most_there < _NO_WIN:
        return f"its {source} speedup over the baseline is {here.speedup:.3g} there, and {there.speedup:.3g}"
    if _cost_ratio_in_steps(here, there) >= FAR_SLOWER / slack:
        inside, outside = stopwatch.call_speedup(here), stopwatch.call_speedup(there)
        if inside >= _WIN and 0 < outside < _NO_WIN:
            return f"its modelled speedup over the baseline, for a whole call, is {inside:.3g} there, and {outside:.3g}"
    return ""


def carries(here: SpeedPoint, there: SpeedPoint) -> bool:
    """Whether most of the speed is kept. Between this and `lost` lies a range that shows neither."""
    return cost_ratio(here, there) < 2 and (there.speedup or _NO_WIN) >= _NO_WIN
