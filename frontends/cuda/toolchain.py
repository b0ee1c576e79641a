"""Finds nvcc, the host compiler and torch's headers, without importing torch."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from validator.model.errors import UsageError
from validator.ptxsim.hostbuild import digest, host_compiler, shared_library

_GUEST = Path(__file__).parents[2] / "guest"
INCLUDE = _GUEST / "include"
REAL_HEADERS = _GUEST / "real_headers"
_BUILD_NOTHING = ("driver", "setup_script")
NVCC_INSTALL = "pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm,cudart,curand]==13.0.3'"


@dataclass(frozen=True)
class Toolchain:
    nvcc: Path
    cuda_include: Path
    gxx: str
    torch_include: Path
    torch_folder: Path
    torch_version: str
    runtime: Path  # the stand-in CUDA runtime and the bridge
    fingerprint: str
    extra_includes: tuple[Path, ...]  # of CUTLASS and tvm-ffi, if those extras are installed


def find_nvcc() -> Path:
    """That of the wheels, or else of an installed toolkit."""
    spec = importlib.util.find_spec("nvidia")
    for wheels in (spec and spec.submodule_search_locations) or []:
        if (nvcc := Path(wheels, "cu13", "bin", "nvcc")).is_file():
            return nvcc
    if (installed := shutil.which("nvcc")) and "release 13." in nvcc_version(Path(installed)):
        # That may be a script which starts the real one, so ask where it lies.
        steps = subprocess.run([installed, "--dryrun", "-E", "x.cu"], capture_output=True, text=True, check=False)
        if folder := re.search(r"_HERE_=(.+)", steps.stderr):
            return Path(folder[1], "nvcc").resolve()
    raise UsageError(f"nvcc's wheels are not installed, and PATH has no nvcc of CUDA 13; run: {NVCC_INSTALL}")


def nvcc_version(nvcc: Path) -> str:
    listing = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    return next((line for line in listing.splitlines() if "release" in line), str(nvcc))


def find_torch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise UsageError("PyTorch is not installed; run: pip install torch (a CPU build is enough)")
    return Path(spec.origin).parent


def _find_torch_headers() -> Path:
    """A wheel holds them, and conda puts them with its environment's other headers."""
    own, shared = find_torch() / "include", Path(sys.prefix, "include")
    return shared if (shared / "ATen").is_dir() and not (own / "ATen").is_dir() else own


def _find_cutlass() -> tuple[Path, ...]:
    spec = importlib.util.find_spec("cutlass_library")
    source = Path(spec.origin).parent / "source" if spec and spec.origin else None
    return (source / "include", source / "tools/util/include") if source else ()


def _find_tvm_ffi() -> tuple[Path, ...]:
    spec = importlib.util.find_spec("tvm_ffi")
    return (Path(spec.origin).parent / "include",) if spec and spec.origin else ()


@cache
def toolchain() -> Toolchain:
    nvcc, gxx, here = find_nvcc(), host_compiler(), Path(__file__).parent
    torch_include, cuda_include = _find_torch_headers(), nvcc.parents[1] / "include"
    inputs = [
        *sorted((_GUEST / "runtime").iterdir()),
        INCLUDE / "kv/bridge.h",
        *sorted(INCLUDE.glob("libraries/cublas*")),
    ]
    includes = [f"-I{folder}" for folder in (INCLUDE, INCLUDE / "libraries", cuda_include, cuda_include / "cccl")]
    # -Bsymbolic keeps its calls to itself, where a CUDA build of torch has loaded the real runtime.
    runtime = shared_library("runtime", inputs, [*includes, "-Wl,-Bsymbolic"])
    versions = [importlib.metadata.version("torch"), nvcc_version(nvcc)]
    cutlass, tvm_ffi = _find_cutlass(), _find_tvm_ffi()
    recipe = [*(folder / "cutlass/version.h" for folder in cutlass[:1]), *(x / "tvm/ffi/c_api.h" for x in tvm_ffi)]
    compilers = [path for path in here.parent.rglob("*.py") if path.stem not in _BUILD_NOTHING]  # of every language
    recipe += [*sorted(INCLUDE.rglob("*.h")), *sorted(REAL_HEADERS.iterdir()), *sorted(compilers)]
    compiler = Path(gxx).resolve()
    fingerprint = digest(recipe, *versions, str(runtime), str(compiler), str(compiler.stat().st_mtime_ns))
    return Toolchain(
        nvcc, cuda_include, gxx, torch_include, find_torch(), versions[0], runtime, fingerprint, cutlass + tvm_ffi
    )
