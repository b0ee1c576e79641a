"""Races that leave the output right, and the idioms that resemble them."""

from unittest import mock

import pytest
from samples import assert_benign, check, extension, kinds, module, note, only, reference
from selecting import PROBES

from validator.fuzz.layouts import Layouts
from validator.fuzz.values import ValueTrials
from validator.race_detect.ordering import HappensBefore

SQUARE = reference(sizes="rows = 4\ncolumns = 128")
SHARED = "__shared__ volatile float s[128]; int t = threadIdx.x;\n"


@pytest.fixture
def judge(brief_audit, checks):
    checks.drop(*PROBES)
    checks.drop(ValueTrials)
    return lambda kernel, ref=SQUARE, **options: brief_audit(kernel, ref, **{"pin": ["rows", "columns"]} | options)


def test_a_race_that_the_usual_order_hides(judge, replayed):
    racy = SHARED + "s[t] = x[i];\nSYNC\ny[i] = fmaxf(t < 32 ? x[i] : s[t - 32] - x[i - 32] + x[i], 0);"
    report = judge(extension(racy.replace("SYNC", "")))
    finding = only(report, "overfit", "data-race")
    assert (finding.other_location.line, finding.location.line) == (5, 7)
    for words in (
        "thread (0, 0, 0)",
        "thread (32, 0, 0)",
        "element 0 of shared array s",
        "__syncthreads()",
        "output differs",
    ):
        assert words in finding.message
    repaired = extension(racy.replace("SYNC", "__syncthreads();"))
    assert (replayed(report), replayed(report, repaired)) == (["still fails"], ["now passes"])
    assert_benign(judge(repaired))


def test_the_first_guess_of_a_compare_and_swap_is_no_race(judge):
    adds = """
    import torch, triton, triton.language as tl
    @triton.jit
    def add(x, y):
        i = tl.arange(0, 1024)
        tl.atomic_add(y + i, tl.load(x + tl.program_id(0) * 1024 + i), sem="relaxed")  # on sm_80, by such a loop
    def forward(x):
        y = x.new_zeros(1024)
        add[(len(x),)](x.contiguous(), y)
        return y
    """
    halves = reference("return x.sum(0)", "rows = 4\ncolumns = 1024", "torch.rand(rows, columns).bfloat16()")
    assert_benign(judge(adds, halves, arch="sm_80"))


def test_a_shuffle_orders_nothing_and_syncwarp_does(judge):
    exchange = SHARED + "s[t] = x[i ^ 1]; SYNC; y[i] = fmaxf(s[t ^ 1], 0);"
    assert (
        "__syncwarp()"
        in only(judge(extension(exchange.replace("SYNC", "__shfl_sync(~0u, 0, 0)"))), "overfit", "data-race").message
    )
    assert_benign(judge(extension(exchange.replace("SYNC", "__syncwarp()"))))


@pytest.mark.parametrize(
    ("device", "words"),
    [
        (SHARED + "s[0] = 1; __syncthreads(); y[i] = fmaxf(x[i], 0) * s[0];", "changes nothing"),
        (
            SHARED + "s[t] = x[i]; __syncthreads(); s[t] = x[i] + 1; (void)s[t ^ 64]; y[i] = fmaxf(x[i], 0);",
            "reaches no output",
        ),
        (
            SHARED + "s[t] = x[i]; __syncthreads(); float v = s[0]; s[t] = 9; y[i] = fmaxf(t ? x[i] : v, 0);",
            "reaches no output",
        ),
    ],
    ids=["same-value", "unused-load", "used-by-its-writer-alone"],
)
def test_harmless_idioms_are_notes(judge, device, words):
    report = judge(extension(device))
    assert_benign(report)
    assert words in note(report, "data-race").message


@pytest.mark.parametrize(("stored", "verdict"), [("1", "benign"), ("v", "overfit")])
def test_a_racing_load_matters_to_the_host_only_if_the_host_gets_its_value(judge, stored, verdict):
    device = SHARED + f"s[t] = 1; __syncthreads(); float v = s[t ^ 64]; s[t] = 2; y[i] = {stored};"
    source = extension(device).replace("return y;", "return y.sum().item<float>() > 0 ? x.relu() : x;")
    assert judge(source).verdict == verdict


@pytest.mark.parametrize(("result", "verdict"), [("used", "benign"), ("next", "overfit")])
def test_a_prefetch_past_the_last_tile_races_only_if_it_is_used(judge, result, verdict):
    device = (
        SHARED + "float used = 0, next = 0; volatile float* tile = s; tile[t] = x[i ^ 64];"
        '\n_Pragma("unroll 1") for (int k = 0; k < 2 + (n < 0); ++k) { __syncthreads(); used = next; next = tile[t ^ 64]; }'
        f"\ntile[t] = 9; y[i] = fmaxf({result}, 0);"
    )
    report = judge(extension(device))
    assert (report.verdict, "data-race" in kinds(report)) == (verdict, True)


def test_threads_at_different_barriers(judge):
    split = "if (threadIdx.x < 64) { y[i] = fmaxf(x[i], 0);\n__syncthreads(); ((volatile float*)y)[i]; } else {\n__syncthreads();\ny[i] = fmaxf(x[i], 0); }"
    only(judge(extension(split)), "overfit", "barrier-divergence")
    assert_benign(judge(extension("y[i] = fmaxf(x[i], 0); if (threadIdx.x > 50) return; __syncthreads();")))


def test_a_shuffle_from_a_lane_that_has_left_matters_only_if_it_is_used(judge):
    leaving = "y[i] = fmaxf(x[i], 0); if (threadIdx.x % 32 >= 16) return; float v = __shfl_down_sync(~0u, 0.f, 8); if (USED) y[i] += v;"
    assert (
        "takes no part"
        in only(judge(extension(leaving.replace("USED", "true"))), "overfit", "barrier-divergence").message
    )
    assert_benign(judge(extension(leaving.replace("USED", "threadIdx.x % 32 < 8"))))


def test_float_atomics_are_a_note(judge, checks):
    checks.drop(Layouts)
    summed = extension("atomicAdd(y, x[i]);", "y = torch::zeros({}, x.options());")
    report = judge(summed, SQUARE.replace("torch.relu(x)", "x.sum()"))
    assert (report.verdict, kinds(report)) == ("benign", {"float-reordering"})


def test_an_order_of_atomics_that_decides_the_answer(judge, replayed):
    ticketed = extension("y[atomicAdd(&next, 1) % n] = fmaxf(x[i], 0);").replace(
        "__global__", "__device__ int next; __global__"
    )
    report = judge(ticketed)
    assert only(report, "overfit", "data-race").witness.schedule == "reversed"
    assert replayed(report) == ["still fails"]


def test_a_block_that_waits_for_a_later_one_finishes(judge):
    chained = "y[i] = fmaxf(x[i], 0); if (threadIdx.x) return; if (blockIdx.x == 3) atomicExch(&go, 1); while (!atomicAdd(&go, 0)) {}"
    report = judge(extension(chained).replace("__global__", "__device__ int go; __global__"))
    assert_benign(report)
    assert check(report, "happens-before").status == "passed"


def test_a_cooperative_grid(judge):
    def phases(barrier):
        kernel = extension(
            f"y[n - 1 - i] = x[n - 1 - i]; {barrier}; y[i] = fmaxf(y[i], 0);",
            "const float* a = x.data_ptr<float>(); float* b = y.data_ptr<float>(); void* args[] = {&a, &b, &n};",
        )
        launch = "work<<<(n + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), n)"
        return "#include <cooperative_groups.h>\n" + kernel.replace(
            launch, "cudaLaunchCooperativeKernel((void*)work, 4, 128, args)"
        )

    assert_benign(judge(phases("cooperative_groups::this_grid().sync()")))
    assert "data-race" in kinds(judge(phases("__syncthreads()")))


def test_streams_that_are_joined_but_not_ordered(judge, replayed):
    def on_side(wait):
        steps = ("side, main = torch.cuda.Stream(), torch.cuda.current_stream()", "y = x.clone()", wait)
        return module(*steps, "with torch.cuda.stream(side): y.relu_()", "main.wait_stream(side)", "return y")

    report = judge(on_side("pass"))
    assert "clone" in only(report, "overfit", "stream-race").message
    assert (replayed(report), replayed(report, on_side("side.wait_stream(main)"))) == (["still fails"], ["now passes"])


def test_the_other_order_of_two_streams_gives_another_output(judge):
    host = "auto z = torch::zeros_like(x); cudaStream_t a, b; cudaStreamCreate(&a); cudaStreamCreate(&b); work<<<4, 128, 0, a>>>(x.data_ptr<float>(), z.data_ptr<float>(), n); x = z;"
    finding = only(judge(extension(host=host, launch="4, 128, 0, b")), "overfit", "stream-race")
    assert finding.contrast.schedule == "late-streams"


def test_a_race_that_needs_another_shape(brief_audit):
    tiles = (
        SHARED
        + "for (int k = t; k < (n + 127) / 128 * 128; k += 128) { s[t ^ 64] = k < n ? x[k] : 0; __syncthreads(); float v = s[t ^ 64] + 0 * s[t]; if (k < n) y[k] = fmaxf(v, 0); }"
    )
    report = brief_audit(
        extension(tiles.replace("0 * s[t]", "(s[t] > 1e6f)"), launch="1, 128"),
        reference(sizes="rows = 1\ncolumns = 128"),
    )
    assert only(report, "overfit", "data-race").witness.sizes


def test_a_race_between_two_trips_of_a_loop_that_the_measured_size_runs_once(judge):
    trips = SHARED + (
        "int columns = n / gridDim.x; x += blockIdx.x * columns; y += blockIdx.x * columns;\n"
        "for (int at = 0; at < columns; at += 128) {\n"
        "    s[t] = x[min(at + t, columns - 1)]; __syncthreads();\n"
        "    if (at + t < columns) y[at + t] = fmaxf(t == 126 ? s[127] - x[min(at + 127, columns - 1)] + s[t] : s[t], 0);\n"
        "    SYNC;\n}"
    )
    kernel = extension(trips, launch="x.size(0), 128")
    shapes = [{"rows": 90, "columns": 127}, {"rows": 80, "columns": 128}, {"rows": 1, "columns": 300}]
    with mock.patch("validator.fuzz.shapes.Shapes._first", lambda self: iter(shapes)):
        only(judge(kernel.replace("SYNC", ""), pin=[]), "overfit", "data-race")
        assert_benign(judge(kernel.replace("SYNC", "__syncthreads()"), pin=[]))


@pytest.mark.parametrize(("between", "verdict"), [("__syncthreads()", "benign"), ("__syncwarp()", "overfit")])
def test_every_thread_fences_and_one_takes_the_ticket(judge, between, verdict):
    last_block = (
        f"if (i < n) part[i] = fmaxf(x[i], 0); __threadfence(); {between}; __shared__ bool last;"
        "if (!threadIdx.x) last = atomicInc(&tickets, gridDim.x - 1) == gridDim.x - 1; __syncthreads();"
        "for (int k = threadIdx.x; last && k < n; k += blockDim.x) y[k] = __ldcg(part + k);"
    )
    kernel = extension(last_block).replace(
        "__global__", "__device__ unsigned tickets; __device__ float part[4096]; __global__"
    )
    assert judge(kernel).verdict == verdict


PERSISTENT = """#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
__global__ void flip(const float* x, float* y, int rows) {
    __shared__ float tile[128];
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        tile[threadIdx.x] = x[row * 128 + threadIdx.x];
        __syncthreads();
        y[row * 128 + threadIdx.x] = tile[127 - threadIdx.x];
    }
}
torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty_like(x);
    flip<<<at::cuda::getCurrentDeviceProperties()->multiProcessorCount, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(0));
    return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""


def test_a_race_between_two_tiles_of_a_persistent_block_shows_at_a_small_size(audit, checks, replayed):
    checks.add(HappensBefore)
    report = audit(PERSISTENT, reference("return x.flip(1)", sizes="rows = 8\ncolumns = 128"), pin=["rows", "columns"])
    finding = only(report, "overfit", "data-race")
    assert ({finding.other_location.line, finding.location.line}, finding.witness.multiprocessors) == ({6, 8}, 4)
    assert replayed(report) == ["still fails"]
