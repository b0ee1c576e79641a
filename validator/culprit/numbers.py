"""Suspects by what the wrong numbers look like: they are not finite, or they all fit a narrower type."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.culprit.mutants import Locate, Mutant
from validator.culprit.ptx import Launched, Statement, real_literal
from validator.culprit.rerun import replayed_with
from validator.culprit.suspects import Suspect
from validator.culprit.text import Text
from validator.engine.lab import Lab
from validator.engine.observation import Observation

_MAY_LEAVE_THE_REALS = ("add", "sub", "mul", "fma", "div", "rcp", "sqrt", "rsqrt", "ex2", "lg2")
_FEWEST_ELEMENTS = 4
_LONGER = 16  # the most instructions that take the place of one
# The narrowest first, each with its spellings.
_TYPES = {
    "bfloat16": r"bfloat16",
    "float16": r"\bfloat16|[hH]alf",
    "float32": r"float32|\bfloat\b(?!\()",
    "int32": r"int32|\(int\)|<int>",
}


def _not_finite(seen: Observation) -> int:
    return sum(int((~np.isfinite(output.array.values())).sum()) for call in seen.outputs for output in call)


def _kept_finite(statement: Statement) -> str:
    """A NaN that it makes of numbers becomes 0, and an infinity that it makes of finite ones 1e30."""
    target, kind = statement.operands[0], statement.name
    infinity, largest, least = (real_literal(number, kind) for number in (np.inf, 1e30, -1e30))
    tests = "".join(
        f"setp.num.and.f32 %kn, {x}, {x}, %kn; abs.f32 %kv, {x}; setp.lt.and.f32 %kf, %kv, {infinity}, %kf; "
        for _, x in statement.sources
    )
    return (
        f"{{ .reg .pred %kn, %kf; .reg .f32 %kv; setp.eq.u32 %kn, 0, 0; setp.eq.u32 %kf, 0, 0; {tests}{statement} "
        f"setp.nan.and.f32 %kn, {target}, {target}, %kn; @%kn mov.b32 {target}, 0; "
        f"@%kf min.f32 {target}, {target}, {largest}; @%kf max.f32 {target}, {target}, {least}; }}"
    )


def leaving_the_reals(lab: Lab, failed: Observation, kernels: list[Launched], locate: Locate) -> Iterator[Suspect]:
    """Many lines make a NaN that nothing uses. So it bisects for the first whose NaN the output would miss."""
    wanted = (array.values() for call in failed.solution.outputs[: len(failed.outputs)] for array in call)
    if (count := _not_finite(failed)) <= sum(int((~np.isfinite(values)).sum()) for values in wanted):
        return
    lines: dict[tuple[Launched, int], dict[int, str]] = defaultdict(dict)
    for kernel in kernels:
        for x in kernel.body:
            if x.opcode in _MAY_LEAVE_THE_REALS and x.name.endswith(".f32") and not x.guard and (place := locate(x)):
                lines[kernel, place.line - 1][x.number] = _kept_finite(x)
    suspects = list(lines)

    def helps(chosen: list[tuple[Launched, int]]) -> bool:
        for kernel in dict.fromkeys(kernel for kernel, _ in chosen):
            changes = {n: text for key in chosen if key[0] is kernel for n, text in lines[key].items()}
            seen = replayed_with(Mutant(kernel, "", "", changes=changes), lab, failed, _LONGER)
            if seen.outputs and _not_finite(seen) < count:
                return True
        return False

    if helps(suspects):
        first = bisect_left(range(len(suspects) - 1), True, key=lambda last: helps(suspects[: last + 1]))
        why = "A NaN or an infinity that reaches the output first arises there."
        yield Suspect(suspects[first][1], why, "Keep this line's result finite for every input.")


def _fits(values: NDArray[Any], type: str) -> bool:
    with np.errstate(all="ignore"):
        narrowed = values.astype("float32" if type == "bfloat16" else type)
        is_whole = type != "bfloat16" or not (narrowed.view(np.uint32) & 0xFFFF).any()
        return is_whole and bool((narrowed.astype(values.dtype) == values).all())


def narrowing(failed: Observation, text: Text, ran: list[int]) -> Iterator[Suspect]:
    got, wanted = failed.outputs[0][0].array.values(), failed.solution.outputs[0][0].values()
    if len(np.unique(got[:1000])) < _FEWEST_ELEMENTS:  # zeros fit any type
        return
    for type in (type for type in _TYPES if _fits(got, type) and not _fits(wanted, type)):
        why = f"It names {type}. Every element of the output fits that type, and those of the reference do not."
        found = (line for line in ran if re.search(_TYPES[type], text.code[line]))
        yield from (Suspect(line, why, "Keep this value in a wider type.") for line in found)
