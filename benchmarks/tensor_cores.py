"""Runs tensor-core results that were recorded on real GPUs through the simulator, and counts those that match.

python benchmarks/tensor_cores.py CHECKOUT

CHECKOUT is one of github.com/north-numerical-computing/MATLAB-tensor-core.
"""

from __future__ import annotations

import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from validator.ptxsim import matrices
from validator.ptxsim.launch import launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

TARGETS = {"A100": 80, "A2": 86, "Ada": 89, "L40S": 89, "H100": 90, "H200": 90, "B200": 100}
FORMATS = {"fp16": "f16", "fp32": "f32", "bf16": "bf16", "tf32": "tf32", "E4M3": "e4m3", "E5M2": "e5m2"}
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
ROWS, COLUMNS = 16, 8


def _ptx(target: int, instruction: str, result_words: int) -> str:
    """Each thread has ten words: its parts of A, B and C. D replaces C."""
    loads = "\n".join(f"ld.global.b32 %r{n}, [%p+{4 * n}];" for n in range(10))
    stores = "\n".join(f"st.global.b32 [%p+{4 * n}], %r{n};" for n in range(6, 10))
    sums = "{" + ",".join(f"%r{6 + n}" for n in range(result_words)) + "}"
    return f""".version 8.7
.target sm_{target}
.address_size 64
.entry tiles(.param .u64 words) {{
.reg .b32 %r<10>, %i, %t; .reg .b64 %p;
ld.param.u64 %p, [words]; mov.u32 %i, %ctaid.x; mov.u32 %t, %tid.x;
mad.lo.u32 %i, %i, 32, %t; mad.wide.u32 %p, %i, 40, %p;
{loads}
{instruction} {sums}, {{%r0,%r1,%r2,%r3}}, {{%r4,%r5}}, {sums};
{stores}
ret;
}}"""


def dot_products(target: int, given: str, result: str, a: Any, b: Any, c: Any, *, warpgroup: bool = False) -> Any:
    """Each row of `a` with that of `b`, added to that of `c`, by one instruction. All are float32 arrays."""
    depth = 256 // matrices.FORMATS[given].bits
    left, right, sums = (
        np.zeros((len(a), *sides), np.float32) for sides in ((ROWS, depth), (depth, COLUMNS), (ROWS, COLUMNS))
    )
    left[:, 0, : a.shape[1]], right[:, : b.shape[1], 0], sums[:, 0, 0] = a, b, c
    words = np.zeros((len(a), 32, 40), np.uint8)
    for role, tiles, name, start in (("a", left, given, 0), ("b", right, given, 16), ("c", sums, result, 24)):
        places = matrices.places(role, *tiles.shape[1:], matrices.FORMATS[name].bits)
        held = torch.from_numpy(tiles.reshape(len(a), -1)[:, places]).to(TYPES.get(name, torch.float32))
        data = held.contiguous().view(torch.uint8).numpy()
        words[:, :, start : start + data.shape[2]] = data
    instruction = f"mma.sync.aligned{'.warpgroup' * warpgroup}.m16n8k{depth}.row.col.{result}.{given}.{given}.{result}"
    memory = Memory()
    program = Program(_ptx(target, instruction, 2 if result == "f16" else 4), memory)
    address = memory.map(words.reshape(-1), "words").address
    assert launch(program, "tiles", Shape.of(len(a), 32, 0, None), struct.pack("Q", address)).ending == "finished"
    return words[:, 0, 24:28].copy().view(np.float16 if result == "f16" else np.float32)[:, 0].astype(np.float32)


def _numbers(path: Path, base: int) -> Any:
    return np.array([int(word, base) for word in path.read_text().split()], np.uint32).view(np.float32)


def main(checkout: Path) -> None:
    matched = total = 0
    for gpu, target in TARGETS.items():
        for path in sorted((checkout / "model_validation" / gpu).glob("*/d_*.txt")):
            given, result = FORMATS[path.parent.name], FORMATS[path.stem.rpartition("_")[2]]
            recorded = _numbers(path, 2)
            a, b = (_numbers(next(path.parent.glob(f"{x}_*")), 16).reshape(len(recorded), -1) for x in "ab")
            # Hopper's FP8 to float32 was recorded with wgmma, on an accumulator of zeros.
            warpgroup = target == 90 and given in ("e4m3", "e5m2") and result == "f32"
            c = np.zeros_like(recorded) if warpgroup else _numbers(next(path.parent.glob("c_*fp32*")), 2)
            ours = dot_products(target, given, result, a, b, c, warpgroup=warpgroup)
            same = int((ours.view(np.uint32) == recorded.view(np.uint32)).sum())
            print(f"{gpu} {given} to {result}: {same} of {len(recorded)}")
            matched += same
            total += len(recorded)
    print(f"all: {matched} of {total}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
