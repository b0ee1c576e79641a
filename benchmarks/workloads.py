"""The kernels of kernels.cu at a chosen size, ready to launch and to time."""

from __future__ import annotations

import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from validator.frontends.cuda.toolchain import toolchain
from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.ptxsim.results import Result

HERE = Path(__file__).parent
TILE, THREADS, CHANNELS = 32, 256, 16  # as in kernels.cu


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@cache
def ptx_of(source: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernels.cu")).write_text(source)
        command = [toolchain().nvcc, "--ptx", "-w", "-std=c++17", "-arch=compute_80", "-lineinfo", path, "-o", "-"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@dataclass(frozen=True)
class Workload:
    name: str
    shape: Shape
    elements: tuple[int, ...]  # of each input, and last of the output
    sizes: tuple[int, ...]  # the scalar loop takes them all, and the kernel the last

    def __str__(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.sizes))}"


def matmul(n: int) -> Workload:
    return Workload("matmul", Shape((n // TILE, n // TILE, 1), (TILE, TILE, 1)), (n * n,) * 3, (n,))


def softmax(rows: int, n: int) -> Workload:
    return Workload("softmax", Shape((rows, 1, 1), (THREADS, 1, 1)), (rows * n,) * 2, (rows, n))


def convolution(n: int) -> Workload:
    image, weights = CHANNELS * n * n, CHANNELS * CHANNELS * 9
    return Workload("convolution", Shape((n // 16, n // 16, CHANNELS), (16, 16, 1)), (image, weights, image), (n,))


def add(n: int) -> Workload:
    return Workload("add", Shape((n // THREADS, 1, 1), (THREADS, 1, 1)), (n,) * 3, (n,))


def persistent(blocks: int, rounds: int) -> Workload:
    return Workload("persistent", Shape((blocks, 1, 1), (THREADS, 1, 1)), (4 * THREADS, THREADS), (blocks, rounds))


class Loaded:
    """A workload with its arrays on the simulator."""

    def __init__(self, workload: Workload) -> None:
        self.workload, memory = workload, Memory()
        self.arrays = [np.random.default_rng(n).standard_normal(x, np.float32) for n, x in enumerate(workload.elements)]
        mapped = [memory.map(x.view(np.uint8), "array", initialised=x is not self.arrays[-1]) for x in self.arrays]
        self._parameters = struct.pack(f"{len(mapped)}Qi", *(x.address for x in mapped), workload.sizes[-1])
        self._program = Program(ptx_of((HERE / "kernels.cu").read_text()), memory)

    def run(self, *, races: bool = False) -> Result:
        """With the checks that every trial of an audit has."""
        options = Options(coverage=True, races=races)
        result = launch(self._program, self.workload.name, self.workload.shape, self._parameters, options)
        assert result.ending == "finished" and not result.faults and not result.conflicts, result
        return result
