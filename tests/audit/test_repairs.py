import json
import subprocess
from pathlib import Path

import pytest
from samples import layer, task

from validator.fuzz.shapes import Shapes
from validator.model.report import Culprit, Finding, Location
from validator.race_detect.ordering import HappensBefore
from validator.repair import indexing, limits, masks, ordering, starting
from validator.repair.edits import Fault, changes, split, unified_diff

CUDA = """#include <torch/extension.h>
__global__ void pool(const float* x, float* y, int height, int width) {
    __shared__ float tile[64];
    int i = blockIdx.x * 64 + threadIdx.x;
    float best = 0.f;
    for (int step = 0; step < width; ++step) {
        tile[threadIdx.x] = x[i + step];
        __pipeline_wait_prior(1);
        if (i <= height) {
            best = fmaxf(best, tile[i % height]);
        }
    }
    y[i] = best;
}
torch::Tensor forward(const torch::Tensor& x) {
    pool<<<x.size(0) * x.size(1) / 64, dim3(8, 8)>>>(x.data_ptr<float>(), y.data_ptr<float>(), h, w);
}
"""
TRITON = """@triton.autotune(configs=CONFIGS, key=["n"])
@triton.jit
def total(x_ptr, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x_ptr + offsets)))
def forward(x, scale: float):
    out = torch.empty(1)
    total[(x.numel() // 128,)](x, out, x.numel())
"""
MATMUL = """@triton.jit
def product(a_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    offs_m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offs_k = tl.arange(0, BLOCK)
    a_ptrs = a_ptr + offs_m[:, None] * K + offs_k[None, :]
    for k in range(0, tl.cdiv(K, BLOCK)):
        a = tl.load(
            a_ptrs,
        )
        a_ptrs += BLOCK
    tl.store(c_ptr + offs_m, tl.sum(a, 1) + offs_k)
"""


@pytest.mark.parametrize(
    ("source", "rule", "places", "wanted"),
    [
        (CUDA, ordering.barriers, [7, 10], "prior(1);\n        __syncthreads();\n        if"),
        (CUDA, ordering.barriers, [10, 7], "        }\n        __syncthreads();\n    }"),
        (CUDA, ordering.waits, [7, 10], "wait_prior(0)"),
        (CUDA, ordering.callers_stream, [], "dim3(8, 8), 0, at::cuda::getCurrentCUDAStream()>>>"),
        (CUDA, indexing.grids, [], "<<<(x.size(0) * x.size(1) + 64 - 1) / 64,"),
        (CUDA, indexing.bounds, [10], "i < height"),
        (CUDA, indexing.guards, [13], "threadIdx.x;\n    if (i >= height * width) return;"),
        (CUDA, indexing.guards, [7], "if (i + step < width) tile[threadIdx.x] = x[i + step];"),
        (CUDA, indexing.confused_sizes, [2], "i % width"),
        (CUDA, indexing.wide_indices, [4], "int64_t i = (int64_t)blockIdx.x * 64"),
        (CUDA, starting.initial_values, [2], "best = -INFINITY;"),
        (CUDA, starting.contiguous_inputs, [], "(torch::Tensor x) {\n    x = x.contiguous();"),
        (TRITON, indexing.grids, [], "((x.numel() + 128 - 1) // 128,)"),
        (TRITON, indexing.guards, [5], "tl.load(x_ptr + offsets, mask=offsets < n, other=0)"),
        (
            MATMUL,
            masks.tiles,
            [7],
            "a_ptrs, mask=(offs_m[:, None] < M) & (k * BLOCK + offs_k[None, :] < K), other=0,\n",
        ),
        (MATMUL, masks.tiles, [7], "+ offs_k, mask=(offs_m < M))"),
        (
            TRITON.replace("offsets)))", "offsets, offsets < n) - 1))"),
            masks.padded_sums,
            [3],
            "tl.sum(tl.where(offsets < n, tl.load(x_ptr + offsets, offsets < n) - 1, 0.0)))",
        ),
        (TRITON, indexing.wide_indices, [4], "tl.program_id(0).to(tl.int64) * BLOCK"),
        (TRITON, starting.tuned_outputs, [3], "reset_to_zero=['out'], key="),
        (TRITON, starting.zeroed_memory, [3], "torch.zeros(1)"),
        (TRITON, starting.contiguous_inputs, [], "float):\n    x = x.contiguous()\n    out"),
    ],
)
def test_each_rule_offers_its_repair_among_its_first_edits(source, rule, places, wanted):
    fault = Fault(Finding(kind="", verdict="overfit", message=""), split(source), [line - 1 for line in places])
    edited = ["".join(edit.applied_to(fault.lines)) for edit in rule(fault)]
    assert any(wanted in text for text in edited[:5]), edited


def test_the_line_at_fault_gets_edits_of_its_own():
    lines = split(CUDA.replace("i % height", "i % 64"))
    finding = Finding(kind="", verdict="overfit", message="", location=Location(file="", line=10))
    assert not list(indexing.sizes_at_fault(Fault(finding, lines, [1])))
    finding.culprit = Culprit(is_tested=True, advice="")
    assert "i % width" in list(indexing.sizes_at_fault(Fault(finding, lines, [1])))[1].lines[9]


@pytest.mark.parametrize("old", ["a\nb\nc\n", "a\r\nb\r\nc\r\n", "a\x0cz\nb\nc"], ids=["plain", "windows", "no-end"])
def test_a_diff_and_its_changes_give_the_new_file_byte_for_byte(tmp_path, old):
    new, file = old.replace("b", "b\nmore").replace("c", "d"), tmp_path / "my kernel.cu"
    file.write_bytes(old.encode())
    diff = unified_diff(file.name, split(old), split(new))
    subprocess.run(["patch", "-p1", "--quiet"], input=diff.encode(), cwd=tmp_path, check=True)
    lines = split(old)
    for change in reversed(changes(split(old), split(new))):
        lines[change.line - 1 : change.line - 1 + change.removed] = [change.text]
    assert file.read_bytes().decode() == "".join(lines) == new


SPREAD = """#include <torch/extension.h>
__global__ void spread(const float* x, float* y) {
    __shared__ float row[64];
    row[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
    y[blockIdx.x * 64 + threadIdx.x] = row[threadIdx.x / 2];
}
torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty_like(x);
    spread<<<x.size(0), 64>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""
TWICE = task(
    "import torch\ndef reference(x):\n    return x[:, :32].repeat_interleave(2, 1)\n",
    "rows = 4",
    "torch.randn(rows, 64)",
)


def test_a_patch_is_checked_applies_and_shows_in_every_report(run, write, checks):
    checks.only(HappensBefore)
    kernel, _ = write("kernel.cu", SPREAD), write("ref.py", TWICE)
    outputs = ("--patch", "fix.diff", "--sarif", "r.sarif", "--html", "r.html")
    code, output = run("kernel.cu", "--reference", "ref.py", "--seed", "1", *outputs)
    assert (code, Path(kernel).read_text()) == (1, SPREAD)
    assert "This repair adds a barrier" in output and "severity: high" in output
    assert "modelled time at the measured size is 1" in output
    assert "+    __syncthreads();" in Path("r.html").read_text()
    (fix,) = json.loads(Path("r.sarif").read_text())["runs"][0]["results"][0]["fixes"]
    assert fix["artifactChanges"][0]["replacements"][0]["deletedRegion"]["startLine"] == 5
    subprocess.run(["patch", "-p1", "--quiet", "--input", "fix.diff"], check=True)
    code, output = run("kernel.cu", "--reference", "ref.py", "--patch", "fix.diff", "--verbose")
    assert (code, Path("fix.diff").read_text()) == (0, "")
    assert "nothing to repair" in output and "happens-before" in output


@pytest.mark.parametrize(
    ("sizes", "given", "axis", "guard"),
    [
        ("window = 2", "5, window", "window", "if width != 2:"),
        ("window = (2, 3)", "5, window", "window[1]", "if width != (2, 3):"),
        ("window = 0.5", "5, window", "window", "if width != 0.5:"),
        ("", "5, 2", "get_init_inputs[1]", "if width != 2:"),
        ("window = 2", "5, window + 1", "window", None),
    ],
)
def test_a_refusal_names_the_candidates_own_argument(sizes, given, axis, guard):
    lines = split(layer(["other, width"], "return x", "ModelNew"))
    edits = limits.refusals(lines, task("", sizes, "", given), [axis])
    assert [edit.applied_to(lines)[6].strip() for edit in edits] == ([guard] if guard else [])


@pytest.mark.parametrize("length", ["64", "32 * window"], ids=["only an init argument", "a data size too"])
def test_a_kernel_that_ignores_an_init_argument_is_made_to_refuse_its_other_values(run, write, checks, length):
    checks.only(Shapes)
    pooling = ("window", "self.window = window"), "return F.max_pool1d(x, {})"
    write("kernel.py", layer(pooling[0], pooling[1].format(2), "ModelNew"))
    model = layer(pooling[0], pooling[1].format("self.window"))
    write("ref.py", task(model, "rows, window = 4, 2", f"torch.randn(rows, {length})", "window"))
    _, output = run("kernel.py", "--reference", "ref.py", "--seed", "1", "--patch", "fix.diff")
    assert "This repair refuses other values of `window`" in output
    assert "+        if window != 2:" in Path("fix.diff").read_text()


def test_a_kernel_that_a_diff_cannot_name_is_refused_before_its_audit(run, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("elsewhere") / "kernel.cu").write_text(SPREAD)
    code, output = run(str(outside), "--reference", "ref.py", "--patch", "fix.diff")
    assert (code, "run the audit from a folder above" in output) == (2, True)
