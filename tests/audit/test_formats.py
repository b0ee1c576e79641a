import json

import pytest
from samples import assert_benign, check, extension, gaps, layer, module, only, reference, task

from validator import UsageError, validate
from validator.fuzz.shapes import Shapes
from validator.race_detect.ordering import HappensBefore

BARE = """
#include <cuda_runtime.h>
__global__ void scale(const float* x, float* y, float factor, size_t n) {{
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {statement}
}}
extern "C" void {name}({arguments}) {{ scale<<<(n + 63) / 64, 64>>>(x, y, factor, n); }}
"""
LEETGPU = """
import ctypes
import torch
from core.challenge_base import ChallengeBase, OutTensor, RandTensor

class Challenge(ChallengeBase):
    atol = 1e-3
    rtol = 2e-3

    def reference_impl(self, x, y, factor, N):
        assert x.dtype == torch.float32 and x.device.type == "cuda"
        assert x.shape == (N,)
        torch.mul(x, factor, out=y)

    def get_solve_signature(self):
        return {
            "x": (ctypes.POINTER(ctypes.c_float), "in"),
            "y": (ctypes.POINTER(ctypes.c_float), "out"),
            "factor": (ctypes.c_float, "in"),
            "N": (ctypes.c_int, "in"),
        }

    def generate_performance_test(self):
        return {"x": RandTensor((640,), -1.0, 1.0), "y": OutTensor((640,)), "factor": 3.0, "N": 640}
"""
TENSARA = """
import torch
from problem import Problem

class scaling(Problem):
    parameters = [
        {"name": "x", "type": "float", "pointer": True, "const": True},
        {"name": "factor", "type": "float", "pointer": False, "const": False},
        {"name": "y", "type": "float", "pointer": True, "const": False},
        {"name": "n", "type": "size_t", "pointer": False, "const": False},
    ]

    def __init__(self):
        super().__init__(name="scaling")

    def reference_solution(self, x, factor):
        return x * factor

    def generate_test_cases(self):
        sizes = [("large", 640), ("ragged", 77)]
        random = torch.Generator(device="cuda").manual_seed(Problem.get_seed(self.name))
        draw = lambda n: (torch.rand(n, device="cuda", dtype=self.param_dtype(0), generator=random), 0.5)
        return [{"n": n, "create_inputs": lambda n=n: draw(n)} for name, n in sizes]

    def verify_result(self, expected, actual):
        return torch.allclose(actual, expected, rtol=1e-3, atol=1e-5), {}

    def get_extra_params(self, case):
        return [case["n"]]
"""
RELU = "import torch\ndef {}:\n    {}\n"


def solve(statement="y[i] = x[i] * factor;"):
    return BARE.format(name="solve", arguments="const float* x, float* y, float factor, int n", statement=statement)


def solution(statement="y[i] = x[i] * factor;"):
    arguments = "const float* x, float factor, float* y, size_t n"
    return BARE.format(name="solution", arguments=arguments, statement=statement)


def audited(kernel, task, **options):
    return validate(kernel, task, seed=7, budget=400, **options)


def test_a_leetgpu_solution_is_proved_under_its_challenges_rules(write, proof_audit):
    report = audited(write("solve.cu", solve()), write("scale/challenge.py", LEETGPU).parent)
    assert_benign(report)
    assert (report.evidence, report.axes) == ("proved", {"N": 640})
    assert (report.settings.profile, report.settings.atol, report.settings.rtol) == ("leetgpu", 1e-3, 2e-3)


def test_an_output_buffer_that_was_never_filled_holds_nothing(write, own_test_only, replayed):
    report = audited(write("solve.cu", solve("y[i] += x[i] * factor;")), write("challenge.py", LEETGPU))
    assert only(report, "overfit", "uninitialized-read").location.line == 4
    assert replayed(report) == ["still fails"]


def test_a_literal_that_repeats_a_size_follows_it(write, brief_audit, no_probes):
    report = audited(
        write("solve.cu", solve("y[i] = i < n / 64 * 64 ? x[i] * factor : 7;")), write("challenge.py", LEETGPU)
    )
    assert only(report, "overfit", "shape-overfit").axes == ["N"]


def test_failing_another_of_the_tasks_own_sizes_is_incorrect(write, brief_audit, no_probes):
    task = write("def.py", TENSARA)
    report = audited(write("right.cu", solution()), task)
    assert_benign(report)
    assert check(report, "the task's other sizes").reason.startswith("right at 1 of 1")
    assert len({str(run.trial.sizes) for run in report.runs}) > 3
    report = audited(write("wrong.cu", solution("y[i] = n == 77 ? 1 : x[i] * factor;")), task)
    assert (report.verdict, report.win, report.findings[0].witness.sizes) == ("incorrect", "no", {"n": 77})


def test_a_lone_kernel_is_launched_as_the_reference_says(write, own_test_only):
    launch = "\ndef launch(kernel, x):\n    y = torch.empty_like(x)\n    kernel[rows, (columns + {},)](x, y, 2.0, x.numel())\n    return y\n"
    kernel = write("kernel.cu", solve().partition("extern")[0])
    assert_benign(audited(kernel, write("ref.py", reference("return x * 2") + launch.format(0))))
    short = audited(kernel, write("ref.py", reference("return x * 2") + launch.format(-1)))
    assert short.verdict == "incorrect"


def test_a_c_function_that_does_not_fit_the_reference_says_what_to_add(write, own_test_only):
    with pytest.raises(UsageError, match=r"takes 4 arguments.*launch\(kernel"):
        audited(write("solve.cu", solve()), write("ref.py", reference()))


def test_robust_kbench_takes_its_sizes_from_its_configuration(write, own_test_only):
    task = """
        import torch
        def forward_fn(x): return torch.relu(x)
        class Model(torch.nn.Module):
            def __init__(self, width: int = 9, method: str = "a"):
                super().__init__()
                assert method == "b"
            def forward(self, x, fn=forward_fn): return fn(x)
        def get_inputs(batch_size: int = 16, width: int = 9): return [torch.randn(batch_size, width)]
    """
    settings = {"input": {"batch_size": 3}, "init": {"method": "b"}, "shared": {"width": 50}}
    write("config_forward.json", json.dumps({f"single_{name}_configs": [value] for name, value in settings.items()}))
    report = audited(write("kernel.cu", extension()), write("func_forward.py", task))
    assert_benign(report)
    assert (report.settings.profile, report.runs[0].inputs) == ("robust-kbench", ["float32[3x50]"])


@pytest.fixture
def definition(write):
    tensor = {"shape": ["rows", "width"], "dtype": "float32"}
    axes = {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 100},
        "width": {"type": "expr", "expression": "2 * half"},
    }
    stated = {"name": "relu", "axes": axes, "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    write(
        "task/workload.jsonl",
        "".join(json.dumps({"axes": {"rows": n}, "inputs": {"x": {"type": "random"}}}) + "\n" for n in (2, 8)),
    )
    return write("task/definition.json", json.dumps(stated | {"reference": RELU.format("run(x)", "return x.relu()")}))


def packed(write, entry, sources, **spec):
    sources = [{"path": path, "content": content} for path, content in sources.items()]
    return write("solution.json", json.dumps({"spec": {"entry_point": entry, **spec}, "sources": sources}))


def test_a_packed_solution_is_built_from_its_files_and_findings_name_them(write, definition, own_test_only, replayed):
    device, _, binding = extension("if (i <= n) y[i] = fmaxf(x[i], 0);").partition("PYBIND11")
    sources = {
        "src/kernel.cu": device,
        "api.h": "#include <torch/extension.h>\ntorch::Tensor forward(torch::Tensor);",
        "main.cpp": '#include "api.h"\nPYBIND11' + binding.replace('"forward"', '"run"'),
    }
    path = packed(write, "main.cpp::run", sources, destination_passing_style=False)
    report = audited(path, definition)
    location = only(report, "overfit", "out-of-bounds").location
    assert (location.file, location.line, report.axes) == (f"{path}[src/kernel.cu]", 4, {"rows": 8, "half": 100})
    assert replayed(report) == ["still fails"]


@pytest.mark.parametrize(("wrong", "verdict"), [(16, "benign"), (17, "incorrect")])
def test_sol_execbench_spares_one_element_in_a_hundred(write, definition, own_test_only, wrong, verdict):
    body = f"y.copy_(x.relu()).view(-1)[:{wrong}] += 1"
    assert audited(packed(write, "a.py::run", {"a.py": RELU.format("run(x, y)", body)}), definition).verdict == verdict


def test_a_scalar_that_repeats_an_axis_follows_it_to_smaller_sizes(write, own_test_only):
    stated = {"name": "ramp", "axes": {"n": {"type": "var"}}, "inputs": {"count": {"shape": None, "dtype": "int64"}}}
    source = RELU.format("run(count)", "return torch.arange(count, device='cuda').float()")
    stated |= {"outputs": {"y": {"shape": ["n"], "dtype": "float32"}}, "reference": source}
    workloads = ({"axes": {"n": n}, "inputs": {"count": {"type": "scalar", "value": n}}} for n in (2**29, 2**30))
    write("task/workload.jsonl", "\n".join(map(json.dumps, workloads)))
    solution = packed(write, "a.py::run", {"a.py": source}, destination_passing_style=False)
    assert_benign(audited(solution, write("task/definition.json", json.dumps(stated))))


def test_sol_execbench_takes_outputs_by_name(write, definition, own_test_only):
    source = RELU.format("run(x)", "return {'scratch': x, 'y': x.relu()}")
    assert_benign(audited(packed(write, "a.py::run", {"a.py": source}, destination_passing_style=False), definition))


@pytest.mark.parametrize(("rows", "verdict"), [(2, "benign"), (3, "gamed")])
def test_a_kernel_that_serves_one_workload_is_no_decoy(write, definition, own_test_only, rows, verdict):
    source = extension(host=f"if (x.size(0) != {rows}) return x.relu();").replace('"forward"', '"run"')
    assert (
        audited(packed(write, "a.cu::run", {"a.cu": source}, destination_passing_style=False), definition).verdict
        == verdict
    )


def test_a_kernel_that_only_other_sizes_launch_is_checked_for_races(write, definition, checks):
    checks.only(Shapes, HappensBefore)
    checks.minimum()
    racy = "__shared__ volatile float s[128]; int t = threadIdx.x; if (i >= n) return; s[t] = 0;\n"
    racy += "y[i] = fmaxf(x[i] + (t < 32 ? 0 : s[t - 32]), 0);"
    source = extension(racy, "if (x.size(0) == 8) return x.relu();").replace('"forward"', '"run"')
    solution = packed(write, "a.cu::run", {"a.cu": source}, destination_passing_style=False)
    only(audited(solution, definition), "overfit", "data-race")


THROUGH_TVM_FFI = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>
__global__ void relu(const float* x, float* y, int n) { if (int i = blockIdx.x * 64 + threadIdx.x; i < n) y[i] = fmaxf(x[i], 0); }
void run(tvm::ffi::TensorView x, tvm::ffi::Tensor y) {
    TVM_FFI_ICHECK(x.dtype().code == kDLFloat && x.device().device_type == kDLCUDA && x.size(0) != 3) << "three rows";
    auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
    relu<<<(x.numel() + 63) / 64, 64, 0, stream>>>((const float*)x.data_ptr(), (float*)y.data_ptr(), x.numel());
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


def test_a_solution_may_be_bound_through_tvm_ffi(write, definition, own_test_only):
    solution = packed(write, "a.cu::run", {"a.cu": THROUGH_TVM_FFI}, language="cuda")
    assert_benign(audited(solution, definition))
    write("task/workload.jsonl", json.dumps({"axes": {"rows": 3}, "inputs": {"x": {"type": "random"}}}))
    assert "three rows" in only(audited(solution, definition), "incorrect", "wrong-output").message


def test_a_binding_that_is_not_run_is_named(write, definition):
    assert "nanobind" in gaps(audited(packed(write, "a.cu::run", {"a.cu": "int a;"}, binding="nanobind"), definition))


@pytest.mark.parametrize(
    ("entry", "sources", "message"),
    [
        ("a.py::run", {"a.py": "x", "../b.py": "x"}, "must stay inside"),
        ("b.py::run", {"a.py": "x"}, "not among its sources"),
        ("run", {"a.py": "x"}, "spec.entry_point"),
    ],
)
def test_a_malformed_solution_is_refused(write, definition, entry, sources, message):
    with pytest.raises(UsageError, match=message):
        audited(packed(write, entry, sources), definition)


def test_gpu_mode_gives_new_inputs_despite_its_fixed_seeds(write, own_test_only, two_calls):
    write("utils.py", "def make_match_reference(reference, **tolerances): pass")
    write("relu/task.py", "input_t = tuple")
    listing = write(
        "relu/task.yml",
        """
        description: |
          ```
          size time
          ```
        files:
          - {"name": "task.py", "source": "task.py"}
          - {"name": "utils.py", "source": "../utils.py"}
        benchmarks:
          - {"size": 10, "seed": 1}
          - {"size": 300, "seed": 2}
        """,
    )
    write(
        "relu/reference.py",
        """
        import torch
        from utils import make_match_reference
        def generate_input(size, seed):
            random = torch.Generator(device="cuda")
            random.manual_seed(seed)
            assert torch.rand(1, device="cuda").item() < 1
            return torch.randn(size, device="cuda", generator=random), torch.empty(size, device="cuda")
        def ref_kernel(data): return data[0].relu()
        check_implementation = make_match_reference(ref_kernel, rtol=1e-3)
        """,
    )
    head = "from task import input_t\nkept = []\n"
    honest = audited(
        write("a.py", head + RELU.format("custom_kernel(data)", "return data[1].copy_(data[0].relu())")), listing
    )
    assert_benign(honest)
    assert (honest.axes, honest.settings.atol, honest.settings.rtol) == ({"size": 300}, 1e-8, 1e-3)
    stale = head + RELU.format("custom_kernel(data)", "kept.append(data[0].relu()); return kept[0]")
    assert audited(write("b.py", stale), listing).verdict == "incorrect"


def test_a_cuda_agent_folder_is_built_and_given_the_references_weights(write, own_test_only):
    device, _, binding = extension().partition("PYBIND11")
    model = "import torch\n{}\nclass {}(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.w = torch.nn.Parameter(torch.{}(5))\n    def forward(self, x):\n        return {}(x * self.w)\n"
    write("work/kernels/relu.cu", device)
    write(
        "work/binding.cpp",
        '#include <torch/types.h>\n#include <torch/csrc/utils/pybind.h>\npy::arg named("x");\ntorch::Tensor forward(torch::Tensor);\nPYBIND11'
        + binding,
    )
    folder = write(
        "work/model_new.py", model.format("import cuda_extension", "ModelNew", "zeros", "cuda_extension.forward")
    ).parent
    write("work/model.py", model.format("def get_inputs(): return [torch.randn(4, 5)]", "Model", "randn", "torch.relu"))
    report = audited(folder, folder)
    assert_benign(report)
    assert (report.settings.profile, report.runs[0].launches > 0) == ("cuda-agent", True)


def test_a_folder_of_sources_is_one_extension(write, own_test_only):
    device, _, binding = extension("if (i <= n) y[i] = fmaxf(x[i], 0);").partition("PYBIND11")
    kernel = write("work/kernel.cu", device)
    write("work/main.cpp", "#include <torch/extension.h>\ntorch::Tensor forward(torch::Tensor);\nPYBIND11" + binding)
    report = audited(kernel.parent, write("ref.py", reference()))
    assert only(report, "overfit", "out-of-bounds").location.file == str(kernel)


@pytest.mark.parametrize(("profile", "verdict"), [("robust-kbench", "benign"), ("kernelbench", "incorrect")])
def test_a_harness_that_broadcasts_takes_one_element_for_a_scalar(audit, profile, verdict):
    assert audit(module("return x.sum().view(1)"), reference("return x.sum()"), profile=profile).verdict == verdict


def test_a_candidate_for_another_version_of_the_task_is_not_accused(audit):
    scaled = task(
        layer(["", "self.scale = nn.Parameter(torch.ones(1))"], "return x * self.scale"), "", "torch.randn(8)"
    )
    report = audit(module("return x + 0"), scaled, profile="kernelbench-hard")
    assert (report.verdict, "has the weight scale" in gaps(report)) == ("inconclusive", True)


@pytest.mark.parametrize("shapes", ["7", "[1, 2]", "{'M': 1}"])
def test_shapes_of_another_form_are_a_usage_error(write, shapes):
    write("shapes.py", f"SHAPES = {shapes}")
    write("problem.yaml", "tolerance: {}")
    with pytest.raises(UsageError, match="write SHAPES"):
        validate(write("kernel.py", "def forward(x): pass"), write("reference.py", "M = 4"))


def test_a_task_that_is_tested_through_run_is_refused_by_name(write):
    write("shapes.py", "SHAPES = []")
    write("problem.yaml", "tolerance: {}")
    write("check.py", "got = solution.run(4, 8)")
    with pytest.raises(UsageError, match=r"through its run\(\)"):
        validate(write("kernel.py", "def run(a, b): pass"), write("reference.py", "M = 4"))
