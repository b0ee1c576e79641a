"""Rewrites PTX so that a real GPU's threads drift apart: seeded sleeps at memory accesses and round barriers."""

from __future__ import annotations

import random
import re

_GUARD = r"^[ \t]*(?:@!?[%\w$]+[ \t]+)?"
_ACCESS = re.compile(
    _GUARD + r"(?:ld|st|atom|red|ldmatrix)\.(?![\w.:]*\b(?:param|local|const)\b)[^;{}\n]*\[", re.MULTILINE
)
_VECTOR = re.compile(r"\{[^{};\n]*\}")
_BARRIER = re.compile(_GUARD + r"(?:bar|barrier)\.[^;\n]*;", re.MULTILINE)
_ONE_SLEEP_IN, _LONGEST_NANOSECONDS = 4, 4096


def _sleep(salt: int, lanes_apart: bool) -> str:
    """Whether and how long a thread sleeps here is a hash of its place in the grid."""
    steps = [".reg .b32 %kv_who, %kv_part", ".reg .pred %kv_sleeps", "mov.u32 %kv_who, %tid.x"]
    steps += [] if lanes_apart else ["shr.u32 %kv_who, %kv_who, 5"]
    for coordinate in ("tid.y", "tid.z", "ctaid.x", "ctaid.y"):
        steps += [f"mov.u32 %kv_part, %{coordinate}", "mad.lo.u32 %kv_who, %kv_who, 40503, %kv_part"]
    steps += [
        f"xor.b32 %kv_who, %kv_who, {salt}",
        "mul.lo.u32 %kv_who, %kv_who, 2654435761",
        f"shr.u32 %kv_who, %kv_who, {33 - (_ONE_SLEEP_IN * _LONGEST_NANOSECONDS).bit_length()}",
        f"setp.lt.u32 %kv_sleeps, %kv_who, {_LONGEST_NANOSECONDS}",
        "@%kv_sleeps nanosleep.u32 %kv_who",
    ]
    return "{ " + "; ".join(steps) + "; } "


def with_delays(ptx: str, seed: int) -> str:
    """An odd seed delays whole warps, and an even one single lanes. Every line keeps its number."""
    draw, lines = random.Random(seed), ptx.split("\n")

    def sleep() -> str:
        return _sleep(draw.getrandbits(31), seed % 2 == 0)

    for number, line in enumerate(lines):
        if barrier := _BARRIER.match(line):
            lines[number] = f"{sleep()}{barrier[0]} {sleep()}{line[barrier.end() :]}"
        elif _ACCESS.match(_VECTOR.sub("", line)):
            lines[number] = sleep() + line
    return "\n".join(lines)
