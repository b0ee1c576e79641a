"""Words for the hazards of asynchronous work and of clusters, and for the wait that each one lacks."""

from __future__ import annotations

from validator.ptxsim.results import Conflict, Party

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
    "copy_in": "wait for the copy's mbarrier (in the right phase, with all its bytes expected)",
    "copy_out_reads": "cp.async.bulk.wait_group for the store",
    "copy_out_writes": "cp.async.bulk.wait_group without .read for the store",
    "warpgroup": "wgmma.wait_group for the product",
    "tensor_core": "wait for the mbarrier of a tcgen05.commit (in the right phase)",
    "tensor_load": "tcgen05.wait::ld",
    "tensor_store": "tcgen05.wait::st",
}
_SIGNAL = ("copy_in", "tensor_core")  # any thread can wait for these
OF_ONE_ACCESS = ("early-use", "outlives-block", "before-block")


def takes_part(conflict: Conflict) -> bool:
    return conflict.hazard in OF_ONE_ACCESS or conflict.first.agent in NAMES or conflict.second.agent in NAMES


def is_on_chip(conflict: Conflict) -> bool:
    is_shared = conflict.region.startswith("shared array") or conflict.region == "dynamic shared memory"
    return is_shared or conflict.region == "tensor memory" or conflict.hazard == "early-use"


def is_only_left_running(conflict: Conflict) -> bool:
    """Whether a block merely ends before its own work has.

    The PTX manual asks for a wait. But Triton's own GEMMs exit with copies in flight, and no result is known to change.
    """
    first, second = conflict.first, conflict.second
    ends = conflict.hazard == "outlives-block" or (first.agent == "tensor_core" and second.access == "free")
    return ends and first.block == second.block


def missing(conflict: Conflict) -> str:
    """What would order two accesses, if asynchronous work is what makes them race."""
    first, second = conflict.first, conflict.second
    if conflict.hazard == "no-proxy-fence":
        return "No fence.proxy.async lies between them, so the read may see what was there before."
    if first.agent not in _WAITS and second.agent not in _WAITS:
        return ""
    # Either may have been meant to come first.
    orders = dict.fromkeys((_what_follows(first, second), _what_follows(second, first)))
    return f"Nothing orders them: there is no {', and no '.join(orders)}."


def _what_follows(earlier: Party, later: Party) -> str:
    if earlier.agent not in _WAITS:
        return f"barrier before the {NAMES[later.agent]} is issued"
    is_of_others = (earlier.block, earlier.thread) != (later.block, later.thread)
    return _WAITS[earlier.agent] + " with a barrier after it" * (is_of_others and earlier.agent not in _SIGNAL)


def described(conflict: Conflict, one: str, other: str, region: str) -> str:
    """A hazard that is not between two accesses."""
    first, block = conflict.first, conflict.second.block
    if conflict.hazard == "early-use":
        return f"{one} fills registers, and {other} uses them. No {_WAITS['warpgroup']} lies between them."
    if conflict.hazard == "before-block":
        return f"{one} uses {region} of block {block}, which may not have started. No cluster barrier comes before it."
    wait = _WAITS.get(first.agent, "cluster barrier or mbarrier wait")
    return f"{one} may still use {region} when block {block} exits and gives it up. No {wait} comes before that exit."
