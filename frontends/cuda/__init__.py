"""CUDA C++: nvcc compiles it against thin stand-ins for torch's headers, and its host code runs in the guest."""

from __future__ import annotations

import re

from validator.frontends.interface import FrontEnd
from validator.sandbox.build_request import NAMED_MATHS, BuildRequest


def _has_loops_or_maths(request: BuildRequest) -> bool:
    names = re.findall(r"^#define (\w+)\(\.\.\.\)", NAMED_MATHS.read_text(), re.MULTILINE)
    call = re.compile(rf"(?<![\w.])(?<!torch::)(?<!at::)(for|while|{'|'.join(names)})\s*\(")
    return any(call.search(text) for text in request.files.values())


FRONT_END = FrontEnd("cuda", compiler=f"{__name__}.compile", needs_proof_build=_has_loops_or_maths)
