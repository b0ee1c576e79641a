"""The simulator against scalar C, and its race check against Oclgrind's, as ratios in one run on one core.

python benchmarks/simulator.py [scalar] [oclgrind]
"""

from __future__ import annotations

import ctypes
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from workloads import HERE, Loaded, Workload, add, convolution, matmul, seconds, softmax

from validator.ptxsim.hostbuild import shared_library
from validator.ptxsim.jit import tiers

REPEATS = 9


def against_scalar(workload: Workload) -> None:
    """Each side's best time, which leaves out compiling."""
    library = ctypes.CDLL(str(shared_library("scalar", [HERE / "scalar.cpp"], ["-O2", "-fno-tree-vectorize"])))
    loaded = Loaded(workload)
    *inputs, simulated = loaded.arrays
    expected = np.empty_like(simulated)
    pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*inputs, expected)]
    scalar = partial(getattr(library, workload.name), *pointers, *workload.sizes)

    def ratio(until_lanes: int) -> float:
        with mock.patch.object(tiers, "until_lanes", return_value=until_lanes):
            times = [(seconds(loaded.run), seconds(scalar)) for _ in range(REPEATS)]
        ours, theirs = map(min, zip(*times, strict=True))
        return ours / theirs

    early, late = ratio(1 << 60), ratio(0)
    np.testing.assert_allclose(simulated, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
    print(f"{workload}: {late:.1f} times scalar C in lanes, and {early:.1f} before them")


def against_oclgrind(workload: Workload) -> None:
    """Each side's time includes turning its intermediate code into something that runs."""
    grid, block = workload.shape.grid, workload.shape.block
    lines = [
        f"{HERE / 'kernels.cl'}\n{workload.name}",
        " ".join(str(blocks * threads) for blocks, threads in zip(grid, block, strict=True)),
        " ".join(map(str, block)),
        *(f"<size={4 * count} float fill=1>" for count in workload.elements),
        f"<size=4 int> {workload.sizes[-1]}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "launch.sim")).write_text("\n".join(lines) + "\n")

        def oclgrind() -> None:
            command = ["oclgrind-kernel", "--data-races", "--num-threads", "1", str(path)]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            assert not done.stderr, done.stderr

        ours, theirs = seconds(partial(Loaded(workload).run, races=True)), seconds(oclgrind)
    print(f"{workload}: {theirs / ours:.0f} times faster than Oclgrind ({ours:.2f} s against {theirs:.1f} s)")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["scalar", "oclgrind"]
    if "scalar" in parts:
        # No power of two for the matrix, whose columns would collide in the plain loop's cache and flatter us.
        for workload in (matmul(480), softmax(1024, 4096), convolution(144), add(1 << 23)):
            against_scalar(workload)
    if "oclgrind" in parts:
        if not shutil.which("oclgrind-kernel"):
            sys.exit("oclgrind-kernel was not found on PATH; install it (Debian, Ubuntu: apt install oclgrind)")
        for workload in (matmul(160), softmax(128, 4096), convolution(48), add(1 << 20)):
            against_oclgrind(workload)
