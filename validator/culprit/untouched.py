"""Suspects the accesses that leave a part of their tensor untouched, as one does whose index has lost a term."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from validator.culprit.mutants import Locate
from validator.culprit.ptx import Launched, Statement
from validator.culprit.suspects import Suspect
from validator.engine.lab import Lab
from validator.engine.observation import Observation

Shares = dict[tuple[str, int], float]  # by kernel, and by the place of a pointer among its parameters
_ADVICE = "Check this index for a missing or a wrong term."


@dataclass(frozen=True)
class _Partly:
    share: float
    kernel: Launched
    accesses: list[Statement]


def _shares(lab: Lab, seen: Observation) -> Shares:
    watched = lab.runner.replay(replace(seen, trial=seen.trial.but(races=True, footprints=True)), seen.events)
    return {(launch.kernel, place): share for launch in watched.launches for place, share in launch.touched.items()}


def untouched(
    lab: Lab, failed: Observation, passed: Observation | None, kernels: list[Launched], locate: Locate
) -> Iterator[Suspect]:
    """A tensor that is not touched whole where the kernel passes either says nothing."""
    if not failed.recording:
        return
    usual = _shares(lab, passed) if passed and passed.recording else {}
    partly = [
        _Partly(share, kernel, accesses)
        for (name, place), share in _shares(lab, failed).items()
        if share < usual.get((name, place), 1) == 1
        for kernel in kernels
        if kernel.name == name and (accesses := [*filter(locate, kernel.accesses_through(place))])
    ]
    partly.sort(key=lambda found: found.share)
    if len(partly) > 1 and len(shared := _lines_behind_all(partly, locate)) == 1:
        yield Suspect(
            shared.pop(), "Several tensors are touched only in part, and their indices come from it.", _ADVICE
        )
    for found in partly:
        is_load = found.accesses[0].opcode == "ld"
        if (place := locate(found.accesses[0])) and (is_load or len(partly) == 1):
            verb = "read" if is_load else "written"
            yield Suspect(place.line - 1, f"Only {min(found.share, 0.99):.0%} of its tensor is ever {verb}.", _ADVICE)


def _lines_behind_all(partly: list[_Partly], locate: Locate) -> set[int]:
    """The lines of the sums that all their addresses rest on."""

    def lines(found: _Partly) -> set[int]:
        places = (locate(x) for x in found.kernel.behind(found.accesses) if x.opcode in ("add", "sub", "mad"))
        return {place.line - 1 for place in places if place}

    return set.intersection(*map(lines, partly))
