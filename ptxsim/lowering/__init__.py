"""Rewrites compound instructions as plain ones, so that every observer and the prover understand them as they are.

Four primitives remain: `mma` and `exchange`, which a warp does together; `unit`, for the hardware beside the threads;
and `async`, which only the race check heeds.
"""

from __future__ import annotations

from collections.abc import Sequence

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering import (
    atomics,
    barriers,
    clusters,
    copies,
    fragments,
    hints,
    reductions,
    tensor_maps,
    tensor_memory,
    warpgroups,
    wide,
)
from validator.ptxsim.lowering.code import Code, Rule
from validator.ptxsim.syntax import Instruction, Label, refusal

_RULES: dict[str, Rule] = {
    name: rule
    for part in (barriers, clusters, copies, fragments, hints, tensor_maps, tensor_memory, warpgroups)
    for name, rule in part.RULES.items()
}
_OPCODES = {name.partition(".")[0] for name in _RULES} | {"atom", "red", "mma", "redux"}


def lowered(
    body: list[Instruction | Label], shared_arrays: Sequence[str], *, is_ranked: bool
) -> list[Instruction | Label]:
    """`is_ranked`: a shared address names a block of the cluster too."""
    result: list[Instruction | Label] = []
    for place, item in enumerate(body):
        if isinstance(item, Label) or not (rule := _rule_for(item)):
            result.append(item)
            continue
        code = Code(item, f"!{place}", shared_arrays, is_ranked=is_ranked)
        try:
            with code.when(item.guard):
                rule(code, item)
            result += code.body
        except (Unsupported, LookupError, ValueError, StopIteration):
            result.append(refusal(f"the PTX instruction {item.name}", item))
    return result


def _rule_for(instruction: Instruction) -> Rule | None:
    """That of the longest prefix of its name."""
    if (rule := wide.rule_for(instruction)) or instruction.opcode not in _OPCODES:
        return rule
    if atomics.is_vector(instruction):
        return atomics.split
    if instruction.opcode == "redux":
        return reductions.rule_for(instruction)
    if instruction.opcode == "mma":
        return fragments.rule_for_product(instruction)
    parts = instruction.name.split(".")
    return next(filter(None, (_RULES.get(".".join(parts[:end])) for end in range(len(parts), 0, -1))), None)
