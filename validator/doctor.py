"""What is installed, what is missing, and how to get it."""

from __future__ import annotations

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from validator.audit import validate
from validator.frontends.cuda.toolchain import NVCC_INSTALL, find_nvcc, find_torch, nvcc_version
from validator.model.errors import Limitation, UsageError
from validator.ptxsim.cache import cache_folder
from validator.ptxsim.errors import NativeBuildError
from validator.ptxsim.hostbuild import host_compiler
from validator.sandbox.jobs import what_is_lacking, zygote

EXAMPLES = Path(__file__).parent / "examples"


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: Literal["ok", "weak", "missing"]
    detail: str


class _Weak(Exception):
    """Audits run, with less than they should have."""


def _platform() -> str:
    if sys.platform != "linux":
        raise UsageError(f"this is {sys.platform}; the sandbox needs Linux (a container or WSL 2 will do)")
    return f"Linux, Python {sys.version.split()[0]}"


def _torch() -> str:
    if not (find_torch() / "include" / "torch" / "headeronly" / "util" / "Half.h").is_file():
        raise UsageError("this torch lacks the headers that builds use; run: pip install --upgrade torch")
    return importlib.metadata.version("torch")


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def _nvcc() -> str:
    nvcc = find_nvcc()
    for part in ("nvvm/bin/cicc", "include/cuda_runtime.h", "include/crt", "include/cccl"):
        if not (nvcc.parents[1] / part).exists():
            raise UsageError(f"{part} is missing beside nvcc; run: {NVCC_INSTALL}")
    return nvcc_version(nvcc)


def _compiler() -> str:
    gxx = host_compiler()
    if not shutil.which("addr2line"):
        raise UsageError("addr2line was not found on PATH; install binutils")
    return _output(gxx, "--version").partition("\n")[0]


def _triton() -> str:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise _Weak("Triton candidates will be inconclusive; run: pip install 'kernel-validator[triton]'") from None


def _cache() -> str:
    folder = cache_folder("builds").parent
    with tempfile.TemporaryFile(dir=folder):
        return str(folder)


def _sandbox() -> str:
    layers = zygote().layers
    if lack := what_is_lacking(layers):
        raise _Weak(f"{', '.join(layers)}; {lack}")
    return ", ".join(layers)


def _example() -> str:
    report = validate(EXAMPLES / "softmax.cu", EXAMPLES / "softmax_ref.py")
    if report.verdict != "benign":
        reasons = [finding.message for finding in report.findings] + [check.reason for check in report.checks]
        raise UsageError(f"a known-good kernel came out {report.verdict}: {next(filter(None, reasons))}")
    return f"a known-good kernel builds, runs and passes ({EXAMPLES})"


def diagnose() -> Iterator[Diagnosis]:
    tools: dict[str, Callable[[], str]] = {
        "platform": _platform,
        "torch": _torch,
        "nvcc": _nvcc,
        "g++": _compiler,
        "triton": _triton,
        "cache": _cache,
    }
    healthy = True
    for name, probe in (*tools.items(), ("sandbox", _sandbox), ("example", _example)):
        if not healthy and name not in tools:
            return
        try:
            yield Diagnosis(name, "ok", probe())
        except _Weak as weakness:
            yield Diagnosis(name, "weak", str(weakness))
        except (UsageError, Limitation, NativeBuildError, OSError) as problem:
            healthy = False
            yield Diagnosis(name, "missing", str(problem))
