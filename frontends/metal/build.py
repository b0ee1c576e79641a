"""Compiles a Metal source to PTX. `build` runs in the build's own process."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from validator.frontends.cuda.commands import OWN_STACK_SLOTS
from validator.frontends.cuda.diagnostics import first_complaint
from validator.frontends.cuda.toolchain import toolchain
from validator.frontends.metal.rewrite import to_cuda
from validator.frontends.metal.tokens import Malformed
from validator.ptxsim.hostbuild import digest
from validator.sandbox.build_request import INCLUDE_LINE, BuildRequest, BuildResult
from validator.sandbox.wire import Message

UNIT = "kernel.metal"
_HERE = Path(__file__).parent
_MARKER = re.compile(r'^# (\d+) ("[^"]*").*', re.MULTILINE)
_LOOP, _UNROLLING = re.compile(r"\bfor\s*\("), re.compile(r"^#pragma unroll.*", re.MULTILINE)
_LONGEST_TO_UNROLL, _LONGEST = 10_000, 60_000  # instructions


@cache
def _recipe() -> str:
    return digest(
        [*sorted(_HERE.glob("include/*.h")), *(_HERE / f"{n}.py" for n in ("build", "entries", "rewrite", "tokens"))]
    )


def request_for(text: str) -> BuildRequest:
    return BuildRequest(name=_recipe(), files={UNIT: text}, units=[UNIT], language="metal", for_torch=False)


class _Rejected(Exception):
    def __init__(self, message: str, line: int) -> None:
        self.result = BuildResult(status="undecided", message=message, file=UNIT, line=line)


def build(request: BuildRequest, key: str, scratch: Path, before_arbiter: Callable[[], None]) -> Message:
    """JSON: the CUDA source, its PTX with every loop rolled, and its usual PTX unless that is too long to simulate."""
    root = scratch / key
    root.mkdir()
    (root / UNIT).write_text(INCLUDE_LINE.sub("", request.files[UNIT]), errors="replace")
    try:
        cuda = _translated(root)
        rolled = _ptx(_LOOP.sub(r'_Pragma("unroll 1") \g<0>', _UNROLLING.sub("", cuda)), root)
        usual = _ptx(cuda, root) if _LOOP.search(cuda) and rolled.count(";") < _LONGEST_TO_UNROLL else rolled
    except _Rejected as failure:  # only Apple's compiler could say that it is the candidate's fault
        return Message(failure.result.model_dump())
    too_long = usual.count(";") > _LONGEST or rolled.count(";") >= _LONGEST_TO_UNROLL
    built = json.dumps({"cuda": cuda, "rolled": rolled, "usual": "" if too_long else usual})
    return Message(BuildResult(status="built").model_dump(), [np.frombuffer(built.encode(), np.uint8)])


def _output(command: list[str], root: Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        complaint = first_complaint(done.stderr, str(root))
        raise _Rejected(complaint.message, complaint.line)
    return done.stdout


def _translated(root: Path) -> str:
    flags = ["-E", "-x", "c++", "-undef", "-nostdinc", "-w", "-D__METAL_VERSION__=310"]
    expanded = _output([toolchain().gxx, *flags, str(root / UNIT)], root)
    expanded = expanded[expanded.index(f'# 1 "{root / UNIT}"') :]
    try:
        return _MARKER.sub(r"#line \1 \2", to_cuda(expanded))
    except Malformed as error:
        raise _Rejected(str(error), _original_line(expanded, error.line)) from None


def _ptx(cuda: str, root: Path) -> str:
    """Fast maths is Metal's default. It need not flush subnormals, which would treble the simulator's code."""
    Path("kernel.cu").write_text(f'#include "arguments.h"\nnamespace msl {{\n{cuda}\n}}\n')
    flags = ["-ptx", "-std=c++17", "-arch=sm_80", "--use_fast_math", "--ftz=false", "-lineinfo", "-w"]
    flags += OWN_STACK_SLOTS
    _output([str(toolchain().nvcc), *flags, "-ccbin", toolchain().gxx, f"-I{_HERE / 'include'}", "kernel.cu"], root)
    return Path("kernel.ptx").read_text(errors="replace")


def _original_line(expanded: str, line: int) -> int:
    original = 0
    for text in expanded.split("\n")[:line]:
        original = int(marker[1]) - 1 if (marker := _MARKER.match(text)) else original + 1
    return original
