"""Triton kernels on the simulator against the same ones under TRITON_INTERPRET=1, as ratios in one run.

python benchmarks/triton_speed.py

Only the launch is timed, on one core. The simulator's time includes its memory checks and coverage.
"""

from __future__ import annotations

import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from workloads import seconds

from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

REPEATS = 3


def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < N) + tl.load(y + at, at < N), at < N)


def softmax(x: tl.tensor, out: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * N + columns, columns < N, -float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * N + columns, weights / tl.sum(weights, 0), columns < N)


def matmul(a: tl.tensor, b: tl.tensor, out: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    inner = tl.arange(0, BLOCK)
    rows, columns = tl.program_id(0) * BLOCK + inner, tl.program_id(1) * BLOCK + inner
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(N // BLOCK):
        k = step * BLOCK + inner
        total = tl.dot(tl.load(a + rows[:, None] * N + k), tl.load(b + k[:, None] * N + columns), total)
    tl.store(out + rows[:, None] * N + columns, total)


CASES = (  # the kernel, its grid, its inputs' shapes, and its constants
    (add, (1024,), [(1 << 20,)] * 2, {"N": 1 << 20, "BLOCK": 1024}),
    (softmax, (512,), [(512, 781)], {"N": 781, "BLOCK": 1024}),
    (matmul, (8, 8), [(256, 256)] * 2, {"N": 256, "BLOCK": 32}),
)
Launcher = Callable[[Any, tuple[int, ...], list[torch.Tensor], dict[str, int]], Callable[[], object]]


def on_simulator(kernel: Any, grid: tuple[int, ...], tensors: list[torch.Tensor], constants: dict[str, int]) -> Any:
    signature = {name: "constexpr" if name in constants else "*fp32" for name in kernel.arg_names}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(tensors))}
    built = triton.compile(ASTSource(kernel, signature, constants, aligned), target=GPUTarget("cuda", 80, 32))
    program = Program(built.asm["ptx"], memory := Memory())
    addresses = [memory.map(x.numpy().reshape(-1).view("u1"), "x").address for x in tensors]
    size = program.kernel(built.name).layout.parameter_size  # Triton adds scratch pointers
    parameters = struct.pack(f"{len(addresses)}Q", *addresses).ljust(size, b"\0")
    shape = Shape.of(grid, 32 * built.metadata.num_warps, built.metadata.shared, None)
    program.compiled(program.variant(built.name, lockstep=False, coverage=True))
    return lambda: launch(program, built.name, shape, parameters, Options(coverage=True))


def on_interpreter(kernel: Any, grid: tuple[int, ...], tensors: list[torch.Tensor], constants: dict[str, int]) -> Any:
    return lambda: kernel[grid](*tensors, **constants)


def timed(launcher: Launcher) -> Iterator[tuple[float, torch.Tensor]]:
    torch.manual_seed(0)
    for kernel, grid, shapes, constants in CASES:
        tensors = [*map(torch.randn, shapes), torch.empty(shapes[0])]
        work = launcher(triton.jit(kernel), grid, tensors, constants)
        yield min(seconds(work) for _ in range(REPEATS)), tensors[-1]


def main() -> None:
    with tempfile.NamedTemporaryFile() as file:  # Triton reads the variable as it is imported
        subprocess.run([sys.executable, __file__, file.name], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
        interpreted = torch.load(file.name)
    for (kernel, *_), (ours, output), (theirs, expected) in zip(CASES, timed(on_simulator), interpreted, strict=True):
        torch.testing.assert_close(output, expected, rtol=1e-2, atol=1e-2 * float(expected.abs().max()))
        print(
            f"{kernel.__name__}: {theirs / ours:.1f} times as fast ({ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms)"
        )


if __name__ == "__main__":
    torch.save(list(timed(on_interpreter)), sys.argv[1]) if sys.argv[1:] else main()
