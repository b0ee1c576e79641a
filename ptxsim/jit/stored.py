"""Translations as plain bytes, so that a caller can carry them to other processes."""

from __future__ import annotations

import json
from typing import Any

from ptxsim.jit.translate import Translation
from ptxsim.syntax import Instruction, Label, Location, Symbol, refusal

STORED: dict[str, bytes] = {}  # by a digest of all that a translation depends on


def packed(translation: Translation, body: list[Instruction | Label]) -> bytes:
    places = {id(item): place for place, item in enumerate(body)}

    def instruction(item: Instruction) -> Any:
        """Its place in the body; or, for one that the translator made up, what it is and where."""
        reason = item.operands[0].name if item.operands and isinstance(item.operands[0], Symbol) else ""
        return places.get(id(item), [item.opcode, reason, item.location])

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
        made_up = Instruction(plain[0], location=location(plain[2]))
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
