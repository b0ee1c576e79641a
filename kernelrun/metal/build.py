"""Compiles a Metal source to PTX. `compiled` runs in the build's own process."""

from __future__ import annotations

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from kernelrun.build.diagnostics import first_complaint
from kernelrun.build.request import INCLUDE_LINE, BuildRequest, BuildResult
from kernelrun.build.toolchain import toolchain
from kernelrun.metal.rewrite import to_cuda
from kernelrun.metal.tokens import Malformed
from kernelrun.wire import Message
from ptxsim.hostbuild import digest

UNIT = "kernel.metal"
_HERE = Path(__file__).parent
_MARKER = re.compile(r'^# (\d+) ("[^"]*").*', re.MULTILINE)


@cache
def _recipe() -> str:
    return digest(
        [*sorted(_HERE.glob("include/*.h")), *(_HERE / f"{n}.py" for n in ("build", "entries", "rewrite", "tokens"))]
    )


def request_for(text: str) -> BuildRequest:
    return BuildRequest(name=_recipe(), files={UNIT: text}, units=[UNIT], language="metal", for_torch=False)


def compiled(request: BuildRequest, root: Path) -> Message:
    """JSON: the CUDA source and its PTX. Only Apple's compiler could say that a failure is the candidate's."""
    tools, unit, translated = toolchain(), root / UNIT, root.parent / "kernel.cu"
    root.mkdir()
    unit.write_text(INCLUDE_LINE.sub("", request.files[UNIT]), errors="replace")
    expand = [tools.gxx, "-E", "-x", "c++", "-undef", "-nostdinc", "-w", "-D__METAL_VERSION__=310", str(unit)]
    done = subprocess.run(expand, capture_output=True, text=True, errors="replace", check=False)
    if not done.returncode:
        expanded = done.stdout[done.stdout.index(f'# 1 "{unit}"') :]
        try:
            cuda = _MARKER.sub(r"#line \1 \2", to_cuda(expanded))
        except Malformed as error:
            return _failed(str(error), _original_line(expanded, error.line))
        translated.write_text(f'#include "arguments.h"\nnamespace msl {{\n{cuda}\n}}\n')
        # Fast maths is Metal's default.
        flags = ["-ptx", "-std=c++17", "-arch=sm_80", "--use_fast_math", "-lineinfo", "-w", "-ccbin", tools.gxx]
        command = [str(tools.nvcc), *flags, f"-I{_HERE / 'include'}", str(translated), "-o", "kernel.ptx"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        complaint = first_complaint(done.stderr, str(root))
        return _failed(complaint.message, complaint.line)
    built = json.dumps({"cuda": cuda, "ptx": Path("kernel.ptx").read_text(errors="replace")})
    return Message(BuildResult(status="built").model_dump(), [np.frombuffer(built.encode(), np.uint8)])


def _failed(message: str, line: int) -> Message:
    return Message(BuildResult(status="undecided", message=message, file=UNIT, line=line).model_dump())


def _original_line(expanded: str, line: int) -> int:
    original = 0
    for text in expanded.split("\n")[:line]:
        original = int(marker[1]) - 1 if (marker := _MARKER.match(text)) else original + 1
    return original
