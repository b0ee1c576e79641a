"""Translations as plain bytes, so that a caller can carry them to other processes."""

from __future__ import annotations

import hashlib
import json
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

from validator.ptxsim.jit.access import Observer
from validator.ptxsim.jit.translate import Translation
from validator.ptxsim.syntax import Instruction, Label, Location, Symbol, refusal


@dataclass(frozen=True)
class Variant:
    """All that a translation depends on."""

    ptx: str
    kernel: str
    lockstep: bool
    coverage: bool
    observer: Observer
    addresses: dict[str, int]
    precise: bool
    optimised: bool
    lanes: bool = False  # its code is `step_lanes`, which runs beside the optimised `step`

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(ascii(astuple(self)).encode()).hexdigest()

    @cached_property
    def unoptimised(self) -> Variant:
        """Its frames and pauses are the same, so a launch can change from one to the other."""
        return replace(self, optimised=False)

    @cached_property
    def in_lanes(self) -> Variant:
        return replace(self, lanes=True)


STORED: dict[str, bytes] = {}  # by a variant's digest


def packed(translation: Translation, body: list[Instruction | Label]) -> bytes:
    places = {id(item): place for place, item in enumerate(body)}

    def instruction(item: Instruction) -> Any:
        """Its place in the body; or, for one that the translator made up, what it is and where."""
        first = item.operands[0] if item.opcode == "unsupported" else None
        reason = first.name if isinstance(first, Symbol) else ""
        return places.get(id(item), [item.name, reason, item.location])

    fields = vars(translation) | {
        "object_code": None,
        "sites": [*map(instruction, translation.sites)],
        "tests": [*map(instruction, translation.tests)],
        "code": [[*map(instruction, block)] for block in translation.code],
        "blocks": [*map(list, translation.blocks)],
    }
    return json.dumps(fields).encode() + b"\0" + translation.object_code


def unpacked(data: bytes, body: list[Instruction | Label]) -> Translation:
    def location(plain: Any) -> Any:
        return plain and Location(plain[0], plain[1], location(plain[2]))

    def instruction(plain: Any) -> Any:
        if isinstance(plain, int):
            return body[plain]
        opcode, *modifiers = plain[0].split(".")
        made_up = Instruction(opcode, tuple(modifiers), location=location(plain[2]))
        return refusal(plain[1], made_up) if plain[1] else made_up

    text, _, object_code = data.partition(b"\0")
    fields = json.loads(text)
    fields |= {
        "object_code": object_code,
        "sites": [*map(instruction, fields["sites"])],
        "tests": [*map(instruction, fields["tests"])],
        "code": [[*map(instruction, block)] for block in fields["code"]],
        "blocks": [{*map(location, block)} for block in fields["blocks"]],
    }
    return Translation(**fields)
