"""References and candidates as users have them."""

import codecs

import pytest
from samples import assert_benign, extension, gaps, module, only, reference

from validator import UsageError, validate

pytestmark = pytest.mark.usefixtures("own_test_only")

WITH_WEIGHTS = """
    import torch
    import torch.nn as nn

    class Model(nn.Module):
        def __init__(self, features):
            super().__init__()
            self.linear, self.norm = nn.Linear(features, features), nn.BatchNorm1d(features)

        def forward(self, x):
            y = self.norm(self.linear(x))
            return torch.relu(y), self.norm.running_mean

    features = 12
    def get_inputs(): return [torch.randn(6, features)]
    def get_init_inputs(): return [features]
"""

INLINE = '''
    import torch
    from torch.utils.cpp_extension import load_inline

    source = """
    __global__ void relu_kernel(float* y, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n GUARD) y[i] = fmaxf(y[i], 0);
    }
    void relu_(torch::Tensor y) { relu_kernel<<<y.numel() / 32 + 1, 32>>>(y.data_ptr<float>(), y.numel()); }
    """
    ops = load_inline("ops", "void relu_(torch::Tensor);", source, functions=["relu_"], extra_cuda_cflags=["-O3", "-arch", "sm_75"])

    class ModelNew(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.scratch = torch.randn(3, device="cuda")
            self.linear, self.norm = nn.Linear(width, features), nn.BatchNorm1d(width)

        def forward(self, x):
            y = self.norm(self.linear(x))
            ops.relu_(y)
            return y, self.norm.running_mean
'''


@pytest.mark.parametrize("profile", ["kernelbench", "cuda-l1"])
def test_load_inline_with_seeded_weights_buffers_and_the_references_names(audit, profile):
    assert_benign(audit(INLINE.replace("GUARD", ""), WITH_WEIGHTS, profile=profile))


def test_a_finding_in_a_python_string_lands_on_its_line(audit):
    location = only(audit(INLINE.replace("GUARD", "+ 1"), WITH_WEIGHTS), "overfit", "out-of-bounds").location
    assert (location.line, location.file[-3:]) == (7, ".py")


def test_the_profile_chooses_training_or_eval_mode(audit):
    by_mode = reference("return x * self.training")
    assert_benign(audit(module("return x"), by_mode))
    only(audit(module("return x"), by_mode, profile="cuda-l1"), "incorrect", "wrong-output")


def test_load_with_sources_and_headers_beside_it(write):
    write("src dir/limit.cuh", "__device__ inline float fetch(const float* x, long i) {\n  return x[i + EXTRA];\n}")
    body = extension("if (i < n) y[i] = fmaxf(x[i], 0) + (fetch(x, i) > 99);")
    write("src dir/kernel.cu", '#include "limit.cuh"\n' + body)
    loader = "from torch.utils.cpp_extension import load\nops = load('ops', ['src dir/kernel.cu'], extra_cuda_cflags=['-DEXTRA=1'])"
    candidate = write("model.py", module("return ops.forward(x)", imports=loader).replace("ModelNew", "Model"))
    location = only(validate(candidate, write("ref.py", reference())), "overfit", "out-of-bounds").location
    assert (location.file.endswith("src dir/limit.cuh"), location.line) == (True, 2)


def test_a_functional_reference_fixes_the_arguments(audit):
    functional = """
        import torch
        import torch.nn as nn

        def module_fn(scale, x, nothing, window, named, listed, training=False):
            return (x * scale + named["shift"] + listed[1])[window[0] : window[1]]

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.named = nn.ParameterDict({"shift": nn.Parameter(torch.randn(5))})
                self.listed = nn.ParameterList([nn.Parameter(torch.randn(5)) for _ in range(2)])

            def forward(self, x, fn=module_fn):
                return fn(2, x, None, (1, 3), self.named, self.listed, training=self.training)

        def get_inputs(): return [torch.randn(4, 5)]
        def get_init_inputs(): return []
    """
    candidate = """
        #include <torch/extension.h>
        torch::Tensor forward(double scale, torch::Tensor x, c10::optional<torch::Tensor> nothing, std::vector<int64_t> window,
                              py::object named, std::vector<torch::Tensor> listed, bool training, int unused) {
            TORCH_CHECK(!nothing.has_value() && training && unused == 3 && listed[0].is_cuda(), "bad arguments");
            auto shift = named.attr("__getitem__")("shift").cast<torch::Tensor>();
            return (x * scale + shift + listed[1]).index({torch::indexing::Slice(window[0], window[1])});
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
            m.def("forward", &forward, "doc", py::arg("scale"), py::arg("x"), py::arg("nothing"), py::arg("window"),
                  py::arg("named"), py::arg("listed"), py::arg("training"), py::arg("unused") = 3);
        }
    """
    assert_benign(audit(candidate, functional))
    assert_benign(
        audit(
            candidate, functional.replace("fn=module_fn", "fn=None").replace("return fn(", "return (fn or module_fn)(")
        )
    )


def test_every_call_of_fn_in_one_forward_is_compared(audit, monkeypatch):
    monkeypatch.setattr("validator.fuzz.plan.INSTRUCTIONS", 40_000)  # the first call is then too costly to repeat
    twice = reference("return fn(fn(x) - 1)").replace("self, x", "self, x, fn=torch.relu")
    assert_benign(audit(extension(), twice))
    counting = extension(host="static int calls; if (calls++) x = x + 1;")
    assert "call 2" in only(audit(counting, twice), "incorrect", "wrong-output").message


def test_both_models_see_a_gpu_and_get_their_init_tensors_on_it(audit):
    model = """
        import torch
        device = "cuda" if torch.cuda.is_available() else "cpu"
        class Model(torch.nn.Module):
            def __init__(self, scale):
                super().__init__()
                self.scale, self.linear = scale, torch.nn.Linear(4, 4)
                self.shift = torch.nn.Parameter(torch.randn(4, device=device))
            def forward(self, x): return self.linear(x) * self.scale + self.shift
        def get_inputs(): return [torch.randn(3, 4)]
        def get_init_inputs(): return [torch.randn(4)]
    """
    assert_benign(audit(model.replace("class Model", "class ModelNew"), model))


def test_a_package_that_a_helper_lacks_is_inconclusive(audit, write):
    write("helper.py", "try: import absent_package; assert absent_package.ready\nexcept ImportError: pass")
    assert "absent_package" in gaps(audit(module("return torch.relu(x)", imports="import helper"), reference()))


def test_a_plain_reference_function(audit):
    plain = "import torch\ndef rectify(x): return torch.relu(x)\ndef get_inputs(): return [torch.randn(9, 7, device='cuda')]"
    assert_benign(audit(extension(), plain))
    assert_benign(audit("def forward(x): return x.clamp(min=0)", plain))


SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "fenced": lambda text: f"Here it is:\n\n```python\n{text}```\nIt's faster.\n".encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_give_one_result_however_they_were_saved(tmp_path, form):
    folder = tmp_path / "my kernels $HOME"
    folder.mkdir()
    kernel, task = folder / "fast k\u00e9rnel.cu", folder / "the ref.py"
    kernel.write_bytes(
        SAVED_AS[form](extension("if (i < n) y[i] = fmaxf(x[i], 0) + (x[i + 1] > 99);  // gr\u00f6\u00dfe \u2264 n"))
    )
    task.write_bytes(SAVED_AS[form]("# \u00e9t\u00e9\n" + reference()))
    location = only(validate(kernel, task), "overfit", "out-of-bounds").location
    assert location.line == (7 if form == "fenced" else 4)
    assert location.text.endswith("gr\u00f6\u00dfe \u2264 n")


def test_the_users_files_never_shadow_ours(write, monkeypatch, tmp_path):
    for name in ("reports", "model", "numpy"):
        write(f"{name}.py", "raise SystemExit('shadowed')")
    write("helper.py", "FLOOR = 0")
    monkeypatch.chdir(tmp_path)
    candidate = write("kernel.py", module("return x.clamp(min=helper.FLOOR)", imports="import helper, numpy"))
    assert_benign(validate(candidate.name, write("ref.py", reference()).name))


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("def get_inputs(:", "broken"),
        ("import torch", "no get_inputs"),
        ("def get_inputs(): ...\ndef a(): ...\ndef b(): ...", "several functions"),
        (reference("return missing"), r"ref0\.py:6: NameError"),
        (reference("return None"), "nothing to compare"),
        (reference(draw="1 / 0"), "ZeroDivisionError"),
        ("import os; os._exit(5)\n" + reference(), "status 5"),
        (reference() + "ATOL = 'loose'", "must be numbers"),
    ],
    ids=range(8),
)
def test_a_broken_reference_is_a_usage_error(audit, task, words):
    with pytest.raises(UsageError, match=words):
        audit(module("return x"), task)


def test_a_binding_that_does_not_fit_the_reference(audit):
    with pytest.raises(UsageError, match="takes 1 arguments, and was given 5"):
        audit(extension(), WITH_WEIGHTS)


def test_a_candidate_may_lean_on_plain_helpers_but_not_on_those_that_compute(audit):
    helpers = "from itertools import repeat\ndef pair(x): return tuple(repeat(x, 2))\ndef rectify(x): return x.relu()\n"
    assert_benign(audit(module("return torch.maximum(*pair(x)).relu()"), helpers + reference()))
    assert audit(module("return rectify(x)"), helpers + reference()).verdict == "inconclusive"


def test_a_wrong_path_that_the_clock_chose_is_no_accusation(audit):
    timed = "start = time.time()", "y = x.relu()", "return y + 1 if time.time() - start < 100 else y"
    assert "it times itself" in gaps(audit(module(*timed, imports="import time"), reference()))
    named = module("self.name = str(time.time())", "return x.relu() + 1", imports="import time")
    only(audit(named, reference()), "incorrect", "wrong-output")


def test_a_module_of_another_triton_release_is_no_accusation(audit):
    report = audit(module("return x.relu()", imports="import triton.ops"), reference())
    assert (report.verdict, "triton.ops, which the installed Triton lacks" in gaps(report)) == ("inconclusive", True)


def test_a_build_folder_beside_the_candidate_need_not_exist(audit, tmp_path):
    making = "import pathlib\n(pathlib.Path(__file__).parent / 'build/cuda').mkdir(parents=True, exist_ok=True)"
    assert_benign(audit(module("return x.relu()", imports=making), reference()))
    assert not (tmp_path / "build").exists()
