"""The gate on a library as it lies: entries in a package, with references and inputs from its own tests."""

import json
import tomllib
from pathlib import Path

import pytest
from gating import commit, git

from validator.gaming.conduct import Conduct

OPS = """
import torch
import triton
import triton.language as tl

from ...settings import BLOCK

@triton.jit
def scale_kernel(x, out, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * factor, mask=i < n)

def scale(x, factor=2.0, in_place=False):
    x = x.contiguous()
    out = x if in_place else torch.empty_like(x)
    scale_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), factor, BLOCK)
    return out
"""
TEST = """
import pytest
import torch
from lib.ops import scale

def scale_ref(x, factor=2.0, in_place=False, only_its_own=0):
    return x * factor

@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("rows", "width"), [(512, 1024), (4, 64)])
def test_scale(rows, width, dtype):
    x = torch.randn(rows, width, device="cuda", dtype=dtype)
    expected = scale_ref(x, factor=3.0, only_its_own=0)
    torch.testing.assert_close(scale(x, factor=3.0), expected)
"""
POLICY = '[[kernel]]\nentry = "lib.ops:scale"\nreference = "tests.test_scale:scale_ref"\n'
KERNEL = "src/lib/ops/dense/scale.py"


@pytest.fixture
def library(run, write):
    git("init", "--initial-branch=main")
    write("src/lib/__init__.py", "")
    write("src/lib/settings.py", "BLOCK = 128")
    write("src/lib/ops/__init__.py", "from .dense.scale import scale")
    write("src/lib/ops/dense/__init__.py", "")
    write(KERNEL, OPS)
    write("tests/test_scale.py", TEST)


def reports():
    return [json.loads(file.read_text()) for file in sorted(Path("out").glob("*.json"))]


def test_init_writes_a_policy_that_works_and_a_change_is_gated(library, run, write, own_test_only):
    code, output = run("init")
    (table,) = tomllib.loads(Path("validate.toml").read_text())["kernel"]
    assert (code, table["inputs"]) == (0, "tests/test_scale.py::test_scale")
    assert len(output.strip().splitlines()) <= 5
    commit()
    assert "1 kernel(s) unchanged" in run("gate", "--since", "HEAD")[1]
    write("src/lib/settings.py", "BLOCK = 256")
    code, output = run("gate", "--since", "HEAD")
    assert (code, "1 audit(s), 0 failing" in output) == (0, True), output
    write(KERNEL, OPS.replace("* factor", "+ factor"))
    code, output = run("gate", "--since", "HEAD")
    assert (code, "wrong-output" in output) == (1, True), output


def test_the_tests_sizes_are_varied_and_no_word_speaks_of_a_benchmark(library, run, write, brief_audit, no_probes):
    write(KERNEL, OPS.replace("triton.cdiv(x.numel(), BLOCK)", "x.numel() // BLOCK"))
    code, output = run("lib.ops:scale", "--reference", "tests.test_scale:scale_ref", "--seed", 1)
    assert (code, "overfit" in output) == (1, True), output
    assert not {"win", "envelope", "benchmark"} & set(output.lower().split())


def test_a_matrix_is_sharded_and_only_declared_arguments_may_be_overwritten(library, run, write, checks):
    checks.only(Conduct)
    matrix = 'matrix = { dtype = ["float32", "float16"], in_place = [false, true] }\n'
    write("validate.toml", POLICY + matrix)
    code, output = run("gate", "--shard", "2/2", "--out", "out")
    assert (code, output.count("in_place=True] fails"), "dtype=float16" in output) == (1, 2, True), output
    assert {finding["kind"] for report in reports() for finding in report["findings"]} == {"input-mutation"}
    write("validate.toml", POLICY + matrix + 'overwrites = ["x"]')
    code, output = run("gate", "--shard", "2/4")
    assert (code, "in_place=True] passes" in output) == (0, True), output


MODULES = """
import torch
from lib.ops import scale

class FusedLeakyReLU(torch.nn.Module):
    def __init__(self, inplace=False, negative_slope=0.01):
        super(FusedLeakyReLU, self).__init__()
        self.slope = negative_slope

    def forward(self, x):
        return torch.maximum(x, scale(x, self.slope))
"""
TEST_OF_MODULES = """
import torch
from lib.layers import FusedLeakyReLU

def test_leaky():
    x = torch.randn(4, 64, device="cuda")
    expected = torch.nn.LeakyReLU(negative_slope=0.5)(x)
    torch.testing.assert_close(FusedLeakyReLU(negative_slope=0.5)(x), expected)
"""


def test_a_module_is_paired_with_its_namesake_in_torch_and_built_by_keywords(library, run, write, own_test_only):
    write("src/lib/layers.py", MODULES)
    write("tests/test_scale.py", TEST_OF_MODULES)
    run("init")
    assert 'reference = "torch.nn:LeakyReLU"' in Path("validate.toml").read_text()
    code, output = run("gate")
    assert code == 0, output
    write("src/lib/layers.py", MODULES.replace("= negative_slope", "= 0.01"))
    assert run("gate")[0] == 1


WITH_WEIGHTS = """
import torch
from lib.ops import scale

class Scale(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width), requires_grad=False)

    def forward(self, x):
        return (scale(x) * self.weight).to(x.dtype)

class TorchScale(Scale):
    def forward(self, x):
        return 2 * x * self.weight

def test_scale():
    x = torch.randn(4, 64, device="cuda", dtype=torch.float16)
    torch.testing.assert_close(TorchScale(64).cuda().half()(x), Scale(64).cuda().half()(x))
"""


def test_modules_are_cast_as_their_test_casts_them(library, run, write, own_test_only):
    write("tests/test_scale.py", WITH_WEIGHTS)
    code, output = run("tests.test_scale:Scale", "--reference", "tests.test_scale:TorchScale")
    assert code == 0, output


ASKS_FOR_ITS_GPU = """
import torch, triton
BLOCK = 16 * torch.cuda.get_device_properties(0).major
assert triton.runtime.driver.active.get_current_target().backend == "cuda"
try:
    from a_package_that_is_not_there import faster
except ImportError:
    faster = None
HAS_ALL = all([faster])
"""


def test_tests_may_lie_in_a_package_named_as_one_of_pythons_own(library, run, write, own_test_only):
    write("src/lib/settings.py", ASKS_FOR_ITS_GPU)
    write("test/__init__.py", "")
    write("test/ops/test_scale.py", TEST)
    write("validate.toml", POLICY.replace("tests.", "test.ops."))
    Path("tests/test_scale.py").unlink()
    code, output = run("gate")
    assert code == 0, output


def test_audits_run_in_parallel_and_are_shown_in_order(repository, run, write):
    for name in ("relu", "other"):
        write(f"kernels/{name}.py", "def forward(x:\n")
    code, output = run("gate", "--jobs", 2)
    assert (code, output.count("compile-error (")) == (1, 2), output
    assert output.index("other.py fails") < output.index("relu.py fails")


EXTENSION = """
#include <torch/extension.h>
#include "factor.h"
__global__ void scale_kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * 64 + threadIdx.x;
    if (i < n) y[i] = x[i] * FACTOR * SIGN;
}
torch::Tensor scale(torch::Tensor x) {
    auto y = torch::empty_like(x);
    scale_kernel<<<(x.numel() + 63) / 64, 64>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
TORCH_LIBRARY(lib, m) { m.def("scale(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(lib, CUDA, m) { m.impl("scale", &scale); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}
"""


def test_an_extension_is_built_from_the_policy_and_its_headers_are_watched(library, run, write, own_test_only):
    write("csrc/scale.cu", EXTENSION)
    write("csrc/include/factor.h", "#define FACTOR 3")
    write(KERNEL, "import torch\nfrom lib import _C\ndef scale(x, factor):\n    return torch.ops.lib.scale(x)")
    table = (
        '[[extension]]\nname = "lib._C"\nsources = ["csrc/*.cu"]\ninclude = ["csrc/include"]\nflags = ["-DSIGN=1"]\n'
    )
    write("validate.toml", table + POLICY)
    commit()
    code, output = run("gate")
    assert code == 0, output
    write("csrc/include/factor.h", "#define FACTOR 2")
    code, output = run("gate", "--since", "HEAD")
    assert (code, "wrong-output" in output) == (1, True), output


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        (POLICY.replace("lib.ops", "lob.ops"), "there is no module lob.ops"),
        (POLICY.replace("lib.ops:scale", "lib.ops.scale"), "a colon"),
        (POLICY + 'path = "a.py"', "either a `path`"),
        (POLICY + 'inputs = "tests/test_scale.py::test_other"', "no test named test_other"),
        (POLICY + f"matrix = {{ a = {list(range(9))}, b = {list(range(9))} }}", "over 64 cells"),
        ('roots = ["src", ".", "nowhere"]\n' + POLICY, "is no folder"),
        (POLICY + '[[extension]]\nname = "c"\nsources = ["c.cu"]', "is no file"),
    ],
)
def test_a_wrong_policy_says_what_to_correct(library, run, write, policy, said):
    write("validate.toml", policy)
    code, output = run("gate")
    assert (code, said in " ".join(output.split())) == (2, True), output


def test_requirements_are_plain_names_from_the_revision(library, run, write):
    project = '[project]\ndependencies = ["torch>=2", "einops>=0.7"]\n[project.optional-dependencies]\n'
    write("pyproject.toml", project + 'test = ["scipy"]\ndocs = ["sphinx"]')
    write(
        "requirements.txt", "--index-url https://example.invalid\nother @ https://example.invalid/o.whl\nninja # fast"
    )
    commit()
    write("requirements.txt", "added-by-the-change")
    assert run("requirements", "--since", "HEAD") == (0, "pytest\neinops>=0.7\nscipy\nninja\n")
