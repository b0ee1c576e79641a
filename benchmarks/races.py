"""The race check's power on mutants of correct kernels, and its cost beside a plain run.

python benchmarks/races.py [mutants] [cost]
"""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from workloads import HERE, Loaded, matmul, persistent, ptx_of, seconds, softmax

from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

NOTES = ("same-value", "no-acquire")
REPEATS = 3
# Each pattern, and what weakens it.
WEAKENINGS = {
    r"__syncthreads\(\)": ("", "__syncwarp()", "__threadfence_block()"),
    r"__syncwarp\(\)": ("", "__shfl_sync(~0u, 0, 0)"),
    r"__threadfence\(\)": ("", "__threadfence_block()"),
    r"grid\.sync\(\)": ("", "__syncthreads()"),
    r'asm volatile\("bar\.sync[^)]*\)': ("",),
    r"atomic(Add|Max|Min)\b": (r"plain\1",),
    r"atomic(Add|Max|Min|CAS|Exch)(?=\(&?(y|flags))": (r"atomic\1_block",),
}
PLAIN = """
__device__ int plainAdd(int* p, int v) { int old = *p; *p = old + v; return old; }
__device__ int plainMax(int* p, int v) { int old = *p; *p = max(old, v); return old; }
__device__ int plainMin(int* p, int v) { int old = *p; *p = min(old, v); return old; }
"""


def kernels() -> tuple[str, dict[str, str]]:
    """The file's preamble, and each kernel's body by its name."""
    preamble, *parts = re.split(r"^KERNEL\((\w+)\)", (HERE / "synchronised.cu").read_text(), flags=re.MULTILINE)
    return preamble + PLAIN, dict(zip(parts[::2], parts[1::2], strict=True))


def mutants_of(body: str) -> Iterator[tuple[str, str]]:
    """Each mutant's body, and its changed line."""
    for pattern, replacements in WEAKENINGS.items():
        for found in re.finditer(pattern, body):
            for replacement in map(found.expand, replacements):
                line = body[body.rfind("\n", 0, found.start()) : body.find("\n", found.end())].strip()
                yield body[: found.start()] + replacement + body[found.end() :], f"{line} -> {replacement or 'nothing'}"


def is_caught(program: Program, kernel: str) -> bool:
    inputs = np.random.default_rng(0).integers(1000, size=4096, dtype=np.int32)
    arrays = (inputs, *(np.zeros(size, np.int32) for size in (4096, 8, 16)))
    *pointers, workspace = (program.memory.map(array.view(np.uint8), "array").address for array in arrays)
    options = Options(races=True, budget=10**7, workspace=workspace)
    result = launch(program, kernel, Shape((4, 1, 1), (128, 1, 1)), struct.pack("3Q", *pointers), options)
    assert result.ending in ("finished", "deadlock", "out-of-budget"), result
    return result.ending != "finished" or any(conflict.hazard not in NOTES for conflict in result.conflicts)


def mutants() -> None:
    preamble, originals = kernels()
    changed = [(name, *mutant) for name, body in originals.items() for mutant in mutants_of(body)]
    bodies = originals | {f"mutant{number}": body for number, (_, body, _) in enumerate(changed)}
    program = Program(ptx_of(preamble + "".join(f"KERNEL({name}){body}" for name, body in bodies.items())), Memory())
    accused = [name for name in originals if is_caught(program, name)]
    missed = [(name, line) for n, (name, _, line) in enumerate(changed) if not is_caught(program, f"mutant{n}")]
    redundant = [line for _, line in missed if "redundant:" in line]
    print(f"originals: {len(accused)} of {len(originals)} accused", *accused)
    print(f"mutants: {len(changed) - len(missed)} of {len(changed)} caught; {len(redundant)} of the rest are redundant")
    for name, line in missed:
        print(f"  {name}: {line}")


def cost() -> None:
    for workload in (matmul(160), matmul(512), softmax(64, 4096), softmax(640, 4096), persistent(128, 4)):
        loaded = Loaded(workload)
        plain, checked = (
            min(seconds(partial(loaded.run, races=races)) for _ in range(REPEATS)) for races in (False, True)
        )
        result, touched = loaded.run(races=True), 4 * sum(workload.elements)
        print(
            f"{workload}: {checked / plain:.1f} times a plain run; shadow {result.shadow_bytes / touched:.1f} "
            f"times the {touched / 1e6:.1f} MB touched, over {result.instructions:.1e} instructions"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("mutants", "cost"):
        {"mutants": mutants, "cost": cost}[part]()
