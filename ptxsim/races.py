"""The race observer, for one launch."""

from __future__ import annotations

import ctypes
from collections.abc import Container, Iterator
from typing import get_args

import numpy as np

from validator.ptxsim import abi, runtime
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.jit import units
from validator.ptxsim.jit.access import OPCODES
from validator.ptxsim.jit.translate import Translation
from validator.ptxsim.memory import Allocation, Bytes
from validator.ptxsim.results import Hazard
from validator.ptxsim.syntax import Instruction, Register, access_size, space_of

HAZARDS: tuple[Hazard, ...] = get_args(Hazard)
READ, WRITTEN, UPDATED = 1, 2, 4  # the bits of a footprint
_WEAK, _VOLATILE, _STRONG, _POLLED = range(4)
_MAX_SITES = 1 << 16
_FLOATS = frozenset(("f16", "f16x2", "bf16", "bf16x2", "f32", "f64"))


def _is_blind(instruction: Instruction, read: Container[Register]) -> bool:
    """It teaches its thread nothing, being an atomic whose result nobody reads."""
    unread = instruction.opcode == "atom" and instruction.operands[0] not in read
    return unread or instruction.opcode == "red"


def _site(instruction: Instruction, polled: bool, read: Container[Register]) -> abi.Site:
    opcode, modifiers = instruction.opcode, set(instruction.modifiers)
    if opcode == units.BARRIER:
        return abi.Site(size=access_size(instruction), access=2, strength=_STRONG, device_wide=True, blind=True)
    if opcode not in OPCODES or not instruction.types:
        return abi.Site(aligned=opcode == "bar" or "aligned" in modifiers)
    access = {"st": 1, "atom": 2, "red": 2}.get(opcode, 0)
    strength = _STRONG if access == 2 or modifiers & {"relaxed", "acquire", "release"} else _WEAK
    if modifiers & {"volatile", "cv"}:  # by the letter it never races, which would hide every warp-synchronous tail
        strength = _VOLATILE
    agent = units.agent_of(instruction)
    return abi.Site(
        size=0 if agent and access == 2 else access_size(instruction),
        agent=agent,
        needs_proxy_fence=bool(agent) and not access,
        access=access,
        strength=_POLLED if polled and strength else strength,
        device_wide="cta" not in modifiers,
        asynchronous="async" in modifiers,
        blind=_is_blind(instruction, read),
        sums=_is_blind(instruction, read) and not _FLOATS.isdisjoint(modifiers),
        acquires=bool(modifiers & {"acquire", "acq_rel"}),
        releases=bool(modifiers & {"release", "acq_rel"}),
    )


class RaceObserver:
    def __init__(
        self,
        translation: Translation,
        read: Container[Register],
        guesses: list[Instruction],
        garbled: tuple[int, ...],
        garbage: int,
        garbled_sites: Container[int] | None,
        *,
        warps_stay_together: bool,
    ) -> None:
        """`read`: the registers that any instruction reads. `guesses`: the loads that count as atomic."""
        if len(translation.sites) >= _MAX_SITES:
            raise Unsupported(f"a race check of more than {_MAX_SITES} memory instructions in one kernel")
        polled = set(translation.polled)
        sites = [_site(site, number in polled, read) for number, site in enumerate(translation.sites)]
        for site, instruction in zip(sites, translation.sites, strict=True):
            if site.strength < _STRONG and any(instruction is guess for guess in guesses):
                site.strength = _STRONG
        for number, site in enumerate(sites):
            site.spared = garbled_sites is not None and number not in garbled_sites
        # Each of Triton's atomics releases. That takes a clock for each address, of no use unless something acquires.
        if not any(site.strength and site.access != 1 and not site.blind for site in sites):
            for site in sites:
                site.releases = False
        shared = (
            site for site, i in zip(sites, translation.sites, strict=True) if space_of(i) not in ("local", "param")
        )
        narrowest = min([4, *(site.size for site in shared if site.access and site.size)])
        keys, self.native = np.array(garbled, np.uint64), runtime.library()
        table = (abi.Site * len(sites))(*sites)
        self.handle = self.native.ptx_race_open(
            table, len(sites), narrowest.bit_length() - 1, keys.ctypes.data, keys.size, garbage, warps_stay_together
        )

    def close(self) -> None:
        self.native.ptx_race_close(self.handle)

    def results(self, *, needs_every_read: bool) -> tuple[list[abi.Pair], tuple[int, ...], int, bool]:
        """The pairs, the keys of the loads that race, the bytes of shadow, and whether a limit was reached."""
        counts = (ctypes.c_uint64 * 5)()
        self.native.ptx_race_counts(self.handle, counts)
        pairs, loads = (abi.Pair * counts[0])(), np.zeros(counts[1], np.uint64)
        self.native.ptx_race_results(self.handle, pairs, loads.ctypes.data)
        return list(pairs), tuple(loads.tolist()), counts[2], bool(counts[3] or (needs_every_read and counts[4]))

    def footprints(self, allocations: list[Allocation]) -> Iterator[tuple[int, Bytes]]:
        for allocation in allocations:
            uses = np.zeros(allocation.data.size, np.uint8)
            if self.native.ptx_race_footprint(self.handle, allocation.address, uses.size, uses.ctypes.data):
                yield allocation.id, uses
