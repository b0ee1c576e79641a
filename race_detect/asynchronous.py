"""Words for the hazards of asynchronous work and of clusters, and for the wait that each one lacks."""

from __future__ import annotations

from validator.ptxsim.results import Conflict

NAMES = {
    "copy_in": "asynchronous copy",
    "copy_out_reads": "bulk store",
    "copy_out_writes": "bulk store",
    "warpgroup": "wgmma",
    "tensor_core": "tcgen05 operation",
    "tensor_load": "tcgen05.ld",
    "tensor_store": "tcgen05.st",
}
_WAITS = {
    "copy_in": "wait for the right phase of its mbarrier, with all its bytes expected,",
    "copy_out_reads": "cp.async.bulk.wait_group for its group",
    "copy_out_writes": "cp.async.bulk.wait_group without .read for its group",
    "warpgroup": "wgmma.wait_group for its group",
    "tensor_core": "tcgen05.commit, and wait for the right phase of that mbarrier,",
    "tensor_load": "tcgen05.wait::ld",
    "tensor_store": "tcgen05.wait::st",
}
OF_ONE_ACCESS = ("early-use", "outlives-block", "before-block")


def takes_part(conflict: Conflict) -> bool:
    return conflict.hazard in OF_ONE_ACCESS or conflict.first.agent in NAMES or conflict.second.agent in NAMES


def is_on_chip(conflict: Conflict) -> bool:
    is_shared = conflict.region.startswith("shared array") or conflict.region == "dynamic shared memory"
    return is_shared or conflict.region == "tensor memory" or conflict.hazard == "early-use"


def missing(conflict: Conflict) -> str:
    """What would order two accesses, if asynchronous work is what makes them race."""
    first, second = conflict.first, conflict.second
    if conflict.hazard == "no-proxy-fence":
        return "No fence.proxy.async lies between them, so the read may see what was there before."
    if first.agent in _WAITS:
        passed_on = (first.block, first.thread) != (second.block, second.thread) and first.agent != "copy_in"
        return f"No {_WAITS[first.agent]} lies between them" + ", or no barrier after that wait" * passed_on + "."
    if second.agent in NAMES and is_on_chip(conflict):
        return f"The {NAMES[second.agent]} is issued with no barrier or mbarrier wait after the first."
    return ""


def described(conflict: Conflict, one: str, other: str, region: str) -> str:
    """A hazard that is not between two accesses."""
    first, block = conflict.first, conflict.second.block
    if conflict.hazard == "early-use":
        return f"{one} fills registers, and {other} uses them. No {_WAITS['warpgroup']} lies between them."
    if conflict.hazard == "before-block":
        return f"{one} uses {region} of block {block}, which may not have started. No cluster barrier comes before it."
    wait = _WAITS.get(first.agent, "cluster barrier or mbarrier wait")
    return f"{one} may still use {region} when block {block} exits and gives it up. No {wait} comes before that exit."
