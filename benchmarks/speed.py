"""The simulator against scalar C, and the thin build against the real torch headers, as ratios in one run.

python benchmarks/speed.py [simulator] [build] [FOLDER ...]

Each FOLDER holds a ref.py and a kernel.cu or kernel.py. Their median cold audit is set against that real build too.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernelrun.build import commands
from kernelrun.build.compile import Build
from kernelrun.build.request import gather
from kernelrun.build.toolchain import toolchain
from ptxsim.hostbuild import CACHE_VARIABLE, shared_library
from ptxsim.launch import Options, launch
from ptxsim.limits import Shape
from ptxsim.memory import Memory
from ptxsim.program import Program
from validator.doctor import EXAMPLES

HERE = Path(__file__).parent
REPEATS = 7


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def against_scalar(ptx: str, name: str, shape: Shape, operands: int, rows: int, columns: int) -> None:
    scalar = getattr(
        ctypes.CDLL(str(shared_library("scalar", [HERE / "scalar.cpp"], ["-O2", "-fno-tree-vectorize"]))), name
    )
    inputs = [np.random.default_rng(n).standard_normal(rows * columns, np.float32) for n in range(operands)]
    simulated, expected = np.empty_like(inputs[0]), np.empty_like(inputs[0])
    memory = Memory()
    addresses = [
        memory.map(x.view(np.uint8), "x", initialised=x is not simulated).address for x in (*inputs, simulated)
    ]
    program, parameters = Program(ptx, memory), struct.pack(f"{len(addresses)}Qi", *addresses, columns)
    pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*inputs, expected)]
    sizes = (columns,) if name == "matmul" else (rows, columns)

    def simulate() -> int:
        return launch(program, name, shape, parameters, Options(coverage=True)).instructions

    jit = seconds(lambda: program.compiled(program.variant(name, lockstep=False, coverage=True)))
    pairs = [(seconds(simulate), seconds(lambda: scalar(*pointers, *sizes))) for _ in range(REPEATS)]
    ours, theirs = map(min, zip(*pairs, strict=True))
    np.testing.assert_allclose(simulated, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
    rate = simulate() / ours / 1e9
    print(f"{name} {rows}x{columns}: {ours / theirs:.1f} times scalar C", end=" ")
    print(f"({ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms; {rate:.1f} G instructions/s; JIT {jit * 1e3:.0f} ms)")


def simulator() -> None:
    command = [str(toolchain().nvcc), "--ptx", "-arch=compute_80", "-lineinfo", str(HERE / "kernels.cu"), "-o", "-"]
    ptx = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # Not a power of two, where the plain loop's columns would collide in the cache and flatter the simulator.
    against_scalar(ptx, "matmul", Shape((15, 15, 1), (32, 32, 1)), 2, 480, 480)
    against_scalar(ptx, "softmax", Shape((1024, 1, 1), (256, 1, 1)), 1, 1024, 4096)


def cold_audit(folder: Path, cache: Path) -> float:
    """In a new process, with no candidate in the cache."""
    shutil.rmtree(cache / "builds", ignore_errors=True)
    command = [Path(sys.executable).with_name("validate"), *folder.glob("kernel.*"), "--reference", folder / "ref.py"]
    command += [word for baseline in folder.glob("baseline.*") for word in ("--baseline", baseline)]
    environment = os.environ | {CACHE_VARIABLE: str(cache)}
    return seconds(lambda: subprocess.run(command, env=environment, capture_output=True, check=False))


def build(folders: list[Path]) -> None:
    source = EXAMPLES / "softmax.cu"
    request, _ = gather("candidate", {source: source.read_text()}, [], [], [])

    def cold(work: Callable[[Build], object]) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            fresh = Build(request, Path(scratch), "sources")
            return seconds(lambda: work(fresh))

    def thin(fresh: Build) -> None:
        assert fresh.thin() is None

    def real(fresh: Build) -> None:
        """Compiles only: torch's own build would also link, and assemble for a GPU."""
        headers = commands.real_includes(fresh.tools)
        command = commands.compile_command(fresh.tools, request, request.units[0], fresh.root, headers, "c++20")
        plain = ["-fPIC" if word.startswith("-fPIC,") else word for word in command]  # without our coverage hooks
        subprocess.run([*plain, "-c", "-o", str(fresh.library)], check=True)

    ours, theirs = sorted(cold(thin) for _ in range(3))[1], cold(real)
    print(
        f"cold build: {theirs / ours:.0f} times faster than with the real headers ({ours:.1f} s against {theirs:.0f} s)"
    )
    if folders:
        with tempfile.TemporaryDirectory() as cache:
            cold_audit(folders[0], Path(cache))  # compiles the product's own native code, once
            median = statistics.median(cold_audit(folder, Path(cache)) for folder in folders)
        print(f"median cold audit of {len(folders)}: {median / theirs:.2f} of that real build ({median:.1f} s)")


if __name__ == "__main__":
    words = sys.argv[1:] or ["simulator", "build"]
    if "simulator" in words:
        simulator()
    if words != ["simulator"]:
        build([Path(word) for word in words if word not in ("simulator", "build")])
