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

TOUR = Path(__file__).with_name("extension_tour.cu")
REJECTED_BY_TORCH = {
    "launch check without its header": extension(host="C10_CUDA_KERNEL_LAUNCH_CHECK();"),
    "stream without its header": extension(host="at::cuda::getCurrentCUDAStream();"),
    "half operators": extension("__half h = __float2half(1); y[0] = __half2float(h + h);"),
    "an operator that torch lacks": extension(host="torch::fast_relu(x);"),
}


def request_for(text, name="kernel.cu"):
    return gather("m", {Path("/nowhere", name): text}, [], [], [])[0]


def test_the_thin_header_and_runtime(audit):
    report = audit(TOUR.read_text(), reference("return [torch.relu(x)] * 4"))
    assert_benign(report)
    assert report.runs[0].launches == 2


@pytest.mark.parametrize("name", REJECTED_BY_TORCH)
def test_the_thin_header_rejects_what_torch_does(tmp_path, name):
    build = Build(request_for(REJECTED_BY_TORCH[name]), tmp_path, "sources")
    complaint = build.thin()
    assert complaint.line in (4, 9)
    assert build.without_arbiter(complaint) is None  # only the real headers may blame the candidate for these


@pytest.mark.slow
@pytest.mark.parametrize("name", [*REJECTED_BY_TORCH, "tour"])
def test_thin_and_real_headers_agree(tmp_path, name):
    build = Build(request_for(REJECTED_BY_TORCH.get(name) or TOUR.read_text()), tmp_path, "sources")
    thin, real = build.thin(), build.real(build.request.units[0])
    assert (thin and thin.line) == (real and real.line)


def test_what_only_the_thin_header_lacks_is_not_the_candidates_fault(tmp_path):
    source = "#include <c10/util/irange.h>\nint sum() { int s = 0; for (int i : c10::irange(3)) s += i; return s; }"
    build = Build(request_for(source, "a.cpp"), tmp_path / "lacking", "sources")
    assert build.arbitrate(build.thin()).status == "undecided"
    build = Build(request_for(source.replace("irange(3)", "irange_of(3)"), "a.cpp"), tmp_path / "wrong", "sources")
    assert (result := build.arbitrate(build.thin())).status == "rejected"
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
