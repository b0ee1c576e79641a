"""Defines the CUDA calls that a library uses and the stand-in runtime lacks, so that only one that runs is a gap."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

_CUDA_CALL = re.compile(r"_*(cu|nv)[a-zA-Z]\w*")
_OF_TORCHS_CUDA_LIBRARIES = re.compile(r"_ZNK?(3c10|2at)4cuda\w+")
_STUB = 'extern "C" int {0}() {{ return kv_unsupported("the CUDA call {0}"); }}\n'


def _symbols(library: Path, option: str) -> set[str]:
    listing = subprocess.run(["nm", "--dynamic", option, str(library)], capture_output=True, text=True, check=False)
    return {line.split()[-1] for line in listing.stdout.splitlines()}


def source_of_stubs(library: Path, runtime: Path) -> str:
    """Empty if it needs none."""
    missing = _symbols(library, "--undefined-only") - _symbols(runtime, "--defined-only")
    stubs = [
        _STUB.format(name)
        for name in sorted(missing)
        if _CUDA_CALL.fullmatch(name) or _OF_TORCHS_CUDA_LIBRARIES.fullmatch(name)
    ]
    return "".join(['extern "C" int kv_unsupported(const char*);\n', *stubs]) if stubs else ""
