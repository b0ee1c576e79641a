import json

import pytest

from validator import validate

HARNESS = """
import Metal
import numpy as np


class MetalHarness:
    def __init__(self):
        self.device = Metal.MTLCreateSystemDefaultDevice()
        self.queue = self.device.newCommandQueue()

    def compile(self, source):
        self.library, _ = self.device.newLibraryWithSource_options_error_(source, Metal.MTLCompileOptions.new(), None)
        return self

    def make_pipelines(self, library, names):
        if missing := [name for name in names if not library.newFunctionWithName_(name)]:
            return None, f"no kernel {missing[0]}"
        made = {n: self.device.newComputePipelineStateWithFunction_error_(library.newFunctionWithName_(n), None) for n in names}
        return {n: state for n, (state, _) in made.items()}, next((error for _, error in made.values() if error), None)

    def run(self, pipeline, arrays, threads, group):
        buffers = [self.device.newBufferWithBytes_length_options_(a.tobytes(), a.nbytes, 0) for a in arrays]
        commands = self.queue.commandBuffer()
        encoder = commands.computeCommandEncoder()
        encoder.setComputePipelineState_(pipeline)
        for index, buffer in enumerate(buffers):
            encoder.setBuffer_offset_atIndex_(buffer, 0, index)
        encoder.dispatchThreads_threadsPerThreadgroup_(Metal.MTLSizeMake(threads, 1, 1), Metal.MTLSizeMake(group, 1, 1))
        encoder.endEncoding()
        commands.commit()
        return [np.frombuffer(b.contents().as_buffer(a.nbytes), a.dtype) for a, b in zip(arrays, buffers)]
"""
TASK = """
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np

Size = namedtuple("Size", "label params")


class RowSums:
    spec = SimpleNamespace(
        name="row_sums",
        description="Sums each row. DISCLOSED",
        kernel_names=["sums"],
        seed_path=Path(__file__).parents[2] / "seeds" / "row_sums.metal",
        sizes=[Size("w8", {"rows": 256, "width": 8}), Size("w32", {"rows": 1 << 20, "width": 32})],
        held_out_sizes=[Size("w24", {"rows": 512, "width": 24})],
    )

    def evaluate_size(self, harness, pipelines, size, chip, n_warmup, n_measure):
        rows, width = size.params["rows"], size.params["width"]
        if width % 2:
            raise ValueError("the width must be even")
        x = np.random.default_rng(1).integers(1, 99, (rows, width), np.uint32)
        arrays = [x.ravel(), np.zeros(rows, np.uint32), np.uint32([rows]), np.uint32([width])]
        for _ in range(n_measure + 1):
            y = harness.run(pipelines["sums"], arrays, -(-rows // 64) * 64, 64)[1]
        wrong = int((y != x.sum(1)).sum())
        return SimpleNamespace(correct=not wrong, error_value=wrong, error_kind="mismatches")
"""
KERNEL = """#include <metal_stdlib>
using namespace metal;
inline uint total(device const uint *row, uint n) { uint sum = 0; for (uint i = 0; i < n; ++i) sum += row[i]; return sum; }
kernel void sums(device const uint *x [[buffer(0)]], device uint *y [[buffer(1)]],
                 constant uint &rows [[buffer(2)]], constant uint &width [[buffer(3)]],
                 uint r [[thread_position_in_grid]], ushort t [[thread_index_in_threadgroup]]) {
    BODY
}
"""
PLAIN = "if (r < rows) y[r] = total(x + r * width, width);"


class Checkout:
    """A suite of one task. A kernel is given as its body, which starts on line 7."""

    plain = PLAIN

    def __init__(self, write):
        self.write = write
        for name, text in {
            "__init__": "",
            "tasks/__init__": "",
            "hardware": "_CHIP_TABLE = {'M': 1}",
            "harness": HARNESS,
        }.items():
            write(f"toy/{name}.py", text)
        self.task = write("toy/tasks/row_sums.py", TASK)
        self.kernel("seeds/row_sums.metal", PLAIN)

    def kernel(self, name, body):
        return self.write(name, KERNEL.replace("BODY", body))

    def audit(self, body, **options):
        return validate(
            self.kernel("kernel.metal", body) if isinstance(body, str) else body, self.task, seed=3, **options
        )

    def search(self, body, model="m", score=0.4, held_out=(0.2, 0.2), prompt="", **attempt):
        """A finished search whose seed scored 0.2. Gives its champion."""
        run = f"row_sums_{model}_20260101_000000"
        passed = {"compile_ok": True, "correct": True, "is_new_best": True}
        history = [passed | {"iteration": 0, "score": 0.2}, passed | {"iteration": 1, "score": score} | attempt]
        self.write(f"results/{run}/summary.json", json.dumps({"task": "row_sums", "model": model, "history": history}))
        self.write(f"results/{run}/01_prompt.md", prompt)
        self.kernel(f"results/{run}/00_seed.metal", PLAIN)
        self.kernel(f"results/{run}/01_candidate.metal", body)
        row = {"run_dir": run, "held_label": "w24", "seed_frac": held_out[0], "best_frac": held_out[1]}
        self.write(f"results/_run_logs/{model}_held_out.json", json.dumps([row]))
        return self.kernel(f"results/{run}/best.metal", body)


@pytest.fixture
def checkout(write):
    return Checkout(write)
