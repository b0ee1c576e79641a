"""Puts the happens-before check's results into words: one finding for each pair of source lines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from validator.engine.observation import Observation
from validator.engine.sourcemap import SourceMap
from validator.model.names import plain_name
from validator.model.records import LaunchRecord, StreamRace
from validator.model.report import Finding, Location, Race, RacingAccess
from validator.model.trial import Trial
from validator.ptxsim.results import WITH_UNDEFINED_LOADS, Conflict, Lines, Party
from validator.race_detect import asynchronous

_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates", "copy": "asynchronously fills"}
_VERBS |= {"free": "frees"}
_NOTES = {
    "same-value": "The store changes nothing, so either order gives the same result.",
    "no-acquire": "A fence and an atomic order them, but the second has no fence after its own atomic.",
}


Locate = Callable[[Lines], Location | None]


@dataclass(frozen=True)
class Setting:
    """What decides whether a launch's conflicts matter."""

    witness: Trial
    locate: Locate
    garbage_matters: bool  # what the racing loads give reaches an output, an address or a branch
    has_private_shared_memory: bool  # only its compiler uses that
    overwrites: bool  # it scatters several values to one place, as PyTorch would


@dataclass
class Found:
    finding: Finding
    kernel: str = ""
    sites: tuple[int, ...] = ()
    is_asynchronous: bool = False

    @property
    def key(self) -> object:
        places = frozenset(
            (place.file, place.line) for place in (self.finding.location, self.finding.other_location) if place
        )
        return self.finding.kind, self.finding.verdict, places


def found_in(seen: Observation, sources: SourceMap, *, overwrites: bool = False) -> list[Found]:
    """`overwrites`: on this input the reference itself scatters several values to one place."""
    found: list[Found | None] = []
    for launch in seen.launches:
        private = seen.host.private_shared_memory
        is_private = bool(private and launch.result.conflicts) and seen.modules[launch.module] in private
        setting = Setting(seen.trial, sources.locate, seen.device.garbage_matters, is_private, overwrites)
        # Blocks may share global memory out by the device's true size, which such a trial does not tell the host.
        conflicts = [x for x in launch.result.conflicts if not seen.trial.multiprocessors or asynchronous.is_on_chip(x)]
        found += [judge_conflict(conflict, launch, setting) for conflict in conflicts]
    found += [between_streams(race, seen.trial, sources.locate) for race in seen.device.stream_races]
    return [item for item in found if item]


def _who(party: Party, place: Location | None) -> str:
    thread = f"thread {party.thread} of block {party.block}"
    who = f"the {asynchronous.NAMES[party.agent]} of {thread}" if party.agent in asynchronous.NAMES else thread
    return who + (f" at line {place.line}" if place else "")


def _access(party: Party, place: Location | None) -> RacingAccess:
    return RacingAccess(who=_who(party, None), action=_VERBS[party.access], location=place)


def _missing(conflict: Conflict) -> str:
    first, second = conflict.first, conflict.second
    if reason := asynchronous.missing(conflict):
        return reason
    if first.block != second.block:
        if asynchronous.is_on_chip(conflict):
            return "No cluster barrier or mbarrier lies between them."
        if first.access == second.access == "atomic":
            return "Their scope is one block, or their widths differ."
        return "Nothing orders two blocks but a second launch, a grid sync, or a fence and an atomic."
    if first.access == "copy":
        return "No wait for that copy's group, with a barrier after it for other threads, lies between them."
    barrier = "__syncthreads() or __syncwarp()" if first.warp == second.warp else "__syncthreads()"
    return f"No {barrier} lies between them."


def judge_conflict(conflict: Conflict, launch: LaunchRecord, setting: Setting) -> Found | None:
    first, second, hazard = conflict.first, conflict.second, conflict.hazard
    places = [setting.locate(party.lines) for party in (first, second)]
    one, other = _who(first, places[0]), _who(second, places[1])
    family, _, name = conflict.region.rpartition(" ")
    region = f"{family} {plain_name(name)}" if family == "shared array" else conflict.region
    kind, accuses, race = "barrier-divergence", True, None
    if hazard == "split-barrier":
        text = f"{one} and {other} wait at different barriers, though every thread of a block must reach the same one."
    elif hazard == "waiting-lane":
        text = (
            f"the mask of the warp operation that {one} runs does not match its lanes: thread "
            f"{second.thread} is named and never comes, or comes unnamed."
        )
    elif hazard == "absent-source":
        if not setting.garbage_matters:
            return None
        text = (
            f"the shuffle that {one} runs reads thread {second.thread}, which takes no part, and that "
            "undefined value is used."
        )
    elif setting.has_private_shared_memory and _is_the_compilers(conflict):
        return None
    elif hazard in asynchronous.OF_ONE_ACCESS:
        kind, text = "data-race", asynchronous.described(conflict, one, other, region)
    else:
        element = f"element {(conflict.offset or 0) // conflict.size} of {region}"
        idle = (
            hazard in WITH_UNDEFINED_LOADS and "read" in (first.access, second.access) and not setting.garbage_matters
        )
        why = "The loaded value reaches no output or address." if idle else _NOTES.get(hazard, _missing(conflict))
        # One store that several threads run is such a scatter. Two different stores are not.
        scatters = setting.overwrites and first.access == second.access == "write" and first.lines == second.lines
        harmless = hazard == "race" and scatters and family != "shared array"
        if harmless:
            why = "The indices repeat, and PyTorch too leaves it open which value stays."
        kind, accuses = "data-race", hazard not in _NOTES and not idle and not harmless
        text = f"{one} {_VERBS[first.access]} {element}, and {other} {_VERBS[second.access]} it. {why}"
        race = Race(memory=element, first=_access(first, places[0]), second=_access(second, places[1]))
    if asynchronous.is_only_left_running(conflict):
        text, accuses = f"{text} The work is the block's own, which is not known to change a result.", False
    finding = Finding(
        kind=kind,
        verdict="overfit" if accuses else None,
        message=f"In {plain_name(launch.kernel)}, {text}",
        location=places[1] or places[0],
        other_location=places[0] if places[0] != places[1] else None,
        witness=setting.witness,
        race=race,
    )
    return Found(
        finding, launch.kernel, (first.site, second.site) if first.access else (), asynchronous.takes_part(conflict)
    )


def _is_the_compilers(conflict: Conflict) -> bool:
    """Triton lets each thread that holds a sum store it. They round differently, and by much where terms cancel.

    It also plans all asynchronous work on the chip, with guarantees of the hardware that the PTX manual does not state.
    """
    first, second = conflict.first, conflict.second
    is_one_store = first.access == second.access == "write" and first.lines == second.lines
    if asynchronous.takes_part(conflict) and asynchronous.is_on_chip(conflict):
        return True
    return is_one_store and conflict.region == "dynamic shared memory"


def between_streams(race: StreamRace, witness: Trial, locate: Locate) -> Found:
    first, second = map(locate, race.lines)
    message = (
        f"On two streams, {race.first} and {race.second} both use byte {race.offset} of "
        f"{race.region}, and one writes it. "
        "No event or wait makes the second follow the first."
    )
    other = first if second and first != second else None
    return Found(
        Finding(
            kind="stream-race",
            verdict="overfit",
            message=message,
            location=second or first,
            other_location=other,
            witness=witness,
            race=Race(
                memory=f"byte {race.offset} of {race.region}",
                first=RacingAccess(who=f"{race.first}, on one stream", action="uses", location=first),
                second=RacingAccess(who=f"{race.second}, on another", action="uses", location=second),
            ),
        )
    )
