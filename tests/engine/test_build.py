import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from samples import assert_benign, extension, reference

from validator.frontends import cache
from validator.frontends.cuda.commands import candidate_flags
from validator.frontends.cuda.compile import Build
from validator.frontends.cuda.diagnostics import Complaint, first_complaint
from validator.sandbox.budget import Budget
from validator.sandbox.build_request import BuildRequest, gather

TOUR, BINDINGS = (Path(__file__).with_name(f"{name}_tour.cu") for name in ("extension", "binding"))
REJECTED_BY_TORCH = {
    "launch check without its header": extension(host="C10_CUDA_KERNEL_LAUNCH_CHECK();"),
    "stream without its header": extension(host="at::cuda::getCurrentCUDAStream();"),
    "half operators": extension("__half h = __float2half(1); y[0] = __half2float(h + h);"),
    "an operator that torch lacks": extension(host="torch::fast_relu(x);"),
}

LOCAL_ARRAYS = """
#define EACH _Pragma("unroll 1") for (int i = 0; i < 4; i++)
__device__ inline void load(float* to, const float* from) { EACH to[i] = from[i]; }
__device__ inline void mix(float* to, const float* a, const float* b) {
    float total = 0;
    EACH total += a[0] * b[i] + a[1];
    EACH to[i] = total + i;
}
__device__ inline void step(float* out, const float* a, const float* b) {
    if (out[0] == 77) { load(out, a); return; }
    float c[4], d[4];
    mix(c, a, out);
    mix(d, b, c);
    mix(out, d, c);
}
"""


def request_for(text, name="kernel.cu"):
    return gather("m", {Path("/nowhere", name): text}, [], [], [])[0]


def test_the_thin_header_and_runtime(audit):
    report = audit(TOUR.read_text(), reference("return [torch.relu(x)] * 4"))
    assert_benign(report)
    assert report.runs[0].launches == 2


def test_classes_and_functions_of_the_python_api(audit):
    kernel = f"""
        from torch.utils.cpp_extension import load_inline
        built = load_inline("m", "", {BINDINGS.read_text()!r})
        def forward(x):
            try:
                return built.add_one(3)
            except RuntimeError as error:
                assert "no tensor" in str(error)
            return built.Shifter(0.5).run(built.Shifter(2).run(built.again(built.add_one(x))), times=4)
    """
    report = audit(kernel, reference("return x + 6"))
    assert_benign(report)
    assert report.runs[0].launches == 4


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_local_arrays_keep_their_values(audit, arch):
    """Left to itself, nvcc 13.0 compiles this to a kernel that gives NaN, in each of its two optimisers."""
    body = "float out[4], a[4], b[4]; load(out, x); load(a, x + 4); load(b, x + 8); step(out, a, b); load(y, out);"
    kernel = LOCAL_ARRAYS + extension(body, host="y = y[0].clone();", launch="1, 1")
    steps = [
        "mix = lambda a, b: (a[0] * b + a[1]).sum() + torch.arange(4)",
        "c = mix(x[1], x[0])",
        "return mix(mix(x[2], c), c)",
    ]
    assert_benign(audit(kernel, reference("; ".join(steps), sizes="", draw="torch.rand(3, 4)"), arch=arch))


@pytest.mark.parametrize("name", REJECTED_BY_TORCH)
def test_the_thin_header_rejects_what_torch_does(tmp_path, name):
    build = Build(request_for(REJECTED_BY_TORCH[name]), tmp_path, "sources")
    complaint = build.thin()
    assert complaint.line in (4, 9)
    assert build.without_arbiter(complaint) is None  # only the real headers may blame the candidate for these


@pytest.mark.parametrize(("limit", "status"), [(1000, "undecided"), (2000, "rejected")])
def test_a_newer_gpu_excuses_only_an_error_that_it_does_not_give(tmp_path, limit, status):
    request = request_for(f"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {limit}\nint x = ;\n#endif")
    request.cuda_flags, request.for_torch = ["-arch=sm_100"], False
    build = Build(request, tmp_path, "sources")
    assert build.without_arbiter(build.thin()).status == status


@pytest.mark.slow
@pytest.mark.parametrize("name", [*REJECTED_BY_TORCH, TOUR, BINDINGS])
def test_thin_and_real_headers_agree(tmp_path, name):
    build = Build(request_for(REJECTED_BY_TORCH.get(name) or name.read_text()), tmp_path, "sources")
    thin, real = build.thin(), build.real(build.request.units[0])
    assert (thin and thin.line) == (real and real.line)


@pytest.mark.slow
def test_what_only_the_thin_header_lacks_runs_through_the_real_ones(audit):
    source = (Path(__file__).parent / "real_headers.cu").read_text()
    assert_benign(audit(source, reference(), budget=1200))


def test_what_the_real_headers_lack_too_is_the_candidates_fault(tmp_path):
    source = "#include <c10/util/irange.h>\nint sum() { int s = 0; for (int i : c10::irange_of(3)) s += i; return s; }"
    build = Build(request_for(source, "a.cpp"), tmp_path, "sources")
    assert build.thin()
    assert (result := build.arbitrate()).status == "rejected"
    assert result.line == 2


def test_an_older_profile_accepts_dispatch_on_type(audit):
    older = extension(
        host='AT_DISPATCH_FLOATING_TYPES_AND(at::kInt, x.type(), "work", [&] { x.data_ptr<scalar_t>(); });'
    )
    assert_benign(audit(older, reference(), profile="sakana"))


def test_parallel_requests_build_once():
    request, steps = request_for(f"long stamp = {time.time_ns()};", "a.cpp"), []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cache.build(request, Budget(300), steps.append), range(4)))
    assert steps == ["compiling"]
    assert {(result.status, library[:4]) for result, library in results} == {("built", b"\x7fELF")}


def test_the_key_follows_content_and_not_location(write):
    def key(folder, header, flags=()):
        write(f"{folder}/limit.h", header)
        source = write(f"{folder}/{folder}.cu", '#include "limit.h"')
        return cache.key_of(gather("m", {source: source.read_text()}, [], [], list(flags))[0])

    assert key("a", "int n;") == key("b", "int n;")
    assert len({key("a", "int n;"), key("a", "long n;"), key("a", "int n;", ["-DX"])}) == 3


def test_a_request_cannot_name_files_outside_its_build():
    with pytest.raises(ValueError, match="leaves the build folder"):
        BuildRequest(name="m", files={"../a.cu": ""}, units=[])


def test_only_flags_that_change_meaning_are_kept():
    given = ["-O3", "-gencode arch=compute_90,code=sm_90", "--use_fast_math", "-Xptxas", "-v", "-DN=4", "-std=c++14"]
    assert candidate_flags(given) == ["--use_fast_math", "-DN=4"]


def test_a_missing_library_is_this_machines_fault_and_a_typo_is_not():
    def lacks(header):
        return first_complaint(
            f"/b/a.cu:1:10: fatal error: {header}: No such file or directory", "/b"
        ).this_machine_lacks("")

    assert "cutlass" in lacks("cutlass/gemm.h")
    assert not lacks("torch/extention.h")
    assert "cublasHgemm" in Complaint('identifier "cublasHgemm" is undefined').this_machine_lacks("")
