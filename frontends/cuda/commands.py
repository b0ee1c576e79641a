"""Compiler command lines: torch's own flags, and those of the candidate's that change what a kernel means."""

from __future__ import annotations

import re
import shlex
import sysconfig
from pathlib import Path

from validator.frontends.cuda.toolchain import INCLUDE, Toolchain
from validator.sandbox.build_request import NAMED_MATHS, BuildRequest

PYTHON_INCLUDE = sysconfig.get_path("include")
_TORCH_CUDA_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
)
# Each local array gets memory of its own. Two passes of nvcc 13.0 share it between arrays that are both still live,
# which makes a right kernel wrong. The second has no switch from sm_100 on, but it leaves long live ranges alone.
OWN_STACK_SLOTS = ("-Xcicc=--Xllc,-no-stack-coloring", "-Xcicc=--Xopt,-reuse-lmem-very-long-live-range=0")
# Line tables and a hook in each basic block show which host lines a run reaches.
_HOST_FLAGS = ("-fPIC", "-g1", "-fsanitize-coverage=trace-pc", "-w")
# These choose a target, tune code generation or add search paths; none of them changes PTX's meaning.
_DROPPED_WITH_VALUE = re.compile(
    r"--?(arch|code|gencode|gpu-architecture|gpu-code|generate-code|Xptxas|ptxas-options|Xcompiler|compiler-options"
    r"|Xlinker|maxrregcount|t|threads|ccbin|compiler-bindir|std|rdc|relocatable-device-code|I|default-stream)(=.*)?"
)
_HALF = re.compile(r"(?i)half|bfloat|bf16")
_DROPPED = re.compile(r"-(O\w*|[gG]|I.+|l.+|L.+|t\d+|dlto|-device-debug|-?Werror.*|march=.*|flto.*)")


def candidate_flags(given: list[str]) -> list[str]:
    words, kept = iter(shlex.split(" ".join(given))), []
    for word in words:
        if _DROPPED_WITH_VALUE.fullmatch(word):
            if "=" not in word:
                next(words, None)
        elif not _DROPPED.fullmatch(word):
            kept.append(word)
    return kept


def newer_targets(request: BuildRequest) -> set[int]:
    """Those that its own flags name."""
    named = map(int, re.findall(r"(?:sm|compute)_(\d{1,3})", " ".join(request.cuda_flags)))
    return {arch for arch in named if arch > request.arch}


def real_includes(tools: Toolchain) -> list[str]:
    folders = (tools.torch_include, tools.torch_include / "torch/csrc/api/include", PYTHON_INCLUDE)
    return ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *(f"-I{folder}" for folder in folders)]


def compile_command(
    tools: Toolchain, request: BuildRequest, unit: str, root: Path, headers: list[str], standard: str
) -> list[str]:
    """Without the flags that say what to produce."""
    common = [
        f"-std={standard}",
        f"-DTORCH_EXTENSION_NAME={request.name}",
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        *(f"-I{root / folder}" for folder in request.include_folders),
        *headers,
        *(() if any(_HALF.search(text) for text in request.files.values()) else ("-DKV_LIGHT_CUBLAS",)),
        f"-I{INCLUDE / 'libraries'}",
        *(f"-I{folder}" for folder in tools.extra_includes),
        str(root / unit),
    ]
    if not unit.endswith(".cu"):
        cuda = [f"-I{tools.cuda_include}", f"-I{tools.cuda_include / 'cccl'}"]
        return [tools.gxx, *common, *cuda, *_HOST_FLAGS, *candidate_flags(request.cflags)]
    arch = f"compute_{request.arch}{'a' * (request.arch >= 90)}"
    target = [f"-arch={arch}", f"-code={arch}", "--no-compress", "-lineinfo", "-w", "-ccbin", tools.gxx]
    host = ["-Xcompiler", ",".join(_HOST_FLAGS)]
    target += ["-include", str(NAMED_MATHS), "-Xcicc=--Xopt,-unroll-runtime=false"] if request.proof_build else []
    target += [*OWN_STACK_SLOTS, *(_TORCH_CUDA_FLAGS if request.for_torch else ())]
    return [str(tools.nvcc), *common, *target, *host, *candidate_flags(request.cuda_flags)]
