"""Replays a failing trial's trace with one mutant in it, and says which elements are then wrong."""

from __future__ import annotations

import math
from dataclasses import asdict, replace

import numpy as np
from numpy.typing import NDArray

from validator.culprit.mutants import Mutant
from validator.culprit.ptx import Launched, Listing
from validator.engine.compare import default_tolerance, magnitude, mismatches
from validator.engine.devices import Event
from validator.engine.lab import Lab
from validator.engine.observation import Observation
from validator.ptxsim.limits import Shape

Flags = NDArray[np.bool_]
_MOST_KERNELS, _FEWEST_FOR_A_FACTOR = 6, 8
_LONGEST_MODULE = 2_000_000  # characters
_LONGER, _SPARE_INSTRUCTIONS = 4, 5_000_000  # a mutant may have a loop that never ends


def kernels_of(seen: Observation) -> list[Launched]:
    """Each in its first launch."""
    modules = seen.modules
    listings: dict[int, Listing] = {}
    first: dict[tuple[int, str], Launched] = {}
    for launch in seen.launches:
        key = launch.module, launch.kernel
        if key not in first and len(first) < _MOST_KERNELS and len(modules[launch.module]) < _LONGEST_MODULE:
            if launch.module not in listings:
                listings[launch.module] = Listing(modules[launch.module])
            first[key] = Launched(listings[launch.module], *key, launch.shape, bytes.fromhex(launch.parameters))
    return list(first.values())


def wrong_elements(lab: Lab, seen: Observation) -> Flags | None:
    """Of all outputs in a row. None where they cannot be compared."""
    got = [output.array for call in seen.outputs for output in call]
    wanted = [array for call in seen.solution.outputs[: len(seen.outputs)] for array in call]
    if not got or seen.device.sampled or [array.shape for array in got] != [array.shape for array in wanted]:
        return None
    flags = []
    for ours, theirs in zip(got, wanted, strict=True):
        tolerance = lab.examiner.tolerances.for_type(default_tolerance(theirs, seen.solution.inputs))
        flags.append(mismatches(ours, theirs, tolerance.scaled(magnitude(theirs))))
    return np.concatenate(flags)


def common_factor(seen: Observation) -> float | None:
    """By which all of its first output differs from the reference's."""
    got, wanted = seen.outputs[0][0].array, seen.solution.outputs[0][0]
    if got.shape != wanted.shape or got.size < _FEWEST_FOR_A_FACTOR or "float" not in wanted.dtype:
        return None
    with np.errstate(all="ignore"):
        ratios = (got.values().astype(float) / wanted.values())[wanted.values() != 0]
        factor = float(np.median(ratios)) if ratios.size else 1
        is_common = np.isclose(ratios, factor, rtol=0.02).mean() > 0.95 if ratios.size else False
    return factor if is_common and abs(factor - 1) > 0.05 else None


def wrong_with(mutant: Mutant, lab: Lab, failed: Observation, *, may_fault: bool) -> Flags | None:
    seen = replayed_with(mutant, lab, failed)
    return wrong_elements(lab, seen) if may_fault or not any(x.result.faults for x in seen.launches) else None


def replayed_with(mutant: Mutant, lab: Lab, failed: Observation, longer: int = _LONGER) -> Observation:
    """`longer`: how many times its instructions the trial may then take."""
    assert failed.recording
    events, module = [], 0
    for event in failed.events:
        if event["kind"] == "module":
            if module == mutant.kernel.module and mutant.changes:
                event = event | {"ptx": mutant.kernel.listing.edited(mutant.changes)}
            module += 1
        elif event["kind"] == "launch" and _is_of(mutant.kernel, event):
            event = _relaunched(event, mutant)
        events.append(event)
    growth = _threads(mutant.shape) / max(1, _threads(mutant.kernel.shape)) if mutant.shape else 1
    instructions = min(int(longer * growth * failed.instructions) + _SPARE_INSTRUCTIONS, failed.trial.instructions)
    trial = failed.trial.but(extent="whole", instructions=instructions)
    return lab.runner.replay(replace(failed, trial=trial), events)


def _threads(shape: Shape) -> int:
    return shape.blocks * math.prod(shape.block)


def _is_of(kernel: Launched, launch: Event) -> bool:
    return (launch["module"], launch["kernel"]) == (kernel.module, kernel.name)


def _relaunched(launch: Event, mutant: Mutant) -> Event:
    parameters = bytearray.fromhex(launch["parameters"])
    for argument, value in mutant.arguments.items():
        span = slice(argument.offset, argument.offset + argument.size)
        if parameters[span] == mutant.kernel.parameters[span]:
            parameters[span] = (value % (1 << 8 * argument.size)).to_bytes(argument.size, "little")
    return launch | {"parameters": parameters.hex()} | ({"shape": asdict(mutant.shape)} if mutant.shape else {})
