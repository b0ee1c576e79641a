"""CUDA C++: nvcc compiles it against thin stand-ins for torch's headers, and its host code runs in the guest."""

from __future__ import annotations

import operator
import re
from collections.abc import Hashable

from validator.frontends.interface import FrontEnd
from validator.sandbox.build_request import NAMED_MATHS, BuildRequest

_ARCH_MACRO = re.compile(r"__CUDA_ARCH_")
_ONLY_IF_DEFINED = re.compile(r"(defined|ifn?def)[\s(]*__CUDA_ARCH__")
_COMPARISON = re.compile(r"__CUDA_ARCH__\s*([<>]=?|[=!]=)\s*(\d+)")
_RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def _has_loops_or_maths(request: BuildRequest) -> bool:
    names = re.findall(r"^#define (\w+)\(\.\.\.\)", NAMED_MATHS.read_text(), re.MULTILINE)
    call = re.compile(rf"(?<![\w.])(?<!torch::)(?<!at::)(for|while|{'|'.join(names)})\s*\(")
    return any(call.search(text) for text in request.files.values())


def _told_of_target(text: str, arch: int) -> Hashable:
    """Its side of each number that it compares the architecture with; or all, for any other use."""
    comparisons = _COMPARISON.findall(text)
    if len(_ARCH_MACRO.findall(_ONLY_IF_DEFINED.sub("", text))) > len(comparisons):
        return arch
    return tuple(_RELATIONS[relation](10 * arch, int(number)) for relation, number in comparisons)


FRONT_END = FrontEnd(
    "cuda", compiler=f"{__name__}.compile", needs_proof_build=_has_loops_or_maths, told_of_target=_told_of_target
)
