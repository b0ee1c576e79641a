import contextlib
from unittest.mock import Mock

import pytest
from samples import assert_benign, check, extension, gaps, kinds, layer, module, only, reference, task

from validator import prepare
from validator.engine.examine import Examiner
from validator.engine.outputs import Tolerances
from validator.engine.timing import surveyed
from validator.fuzz.layouts import Layouts
from validator.fuzz.on_gpu import OwnTestOnGpu
from validator.fuzz.search.check import Search
from validator.fuzz.values import ValueTrials
from validator.hardware import client
from validator.hardware.operators import find
from validator.model.errors import Limitation, UsageError
from validator.model.trial import Trial
from validator.race_detect.delays import DelaysOnGpu

ON_GPU = Trial(seed=1, instructions=10**9, device="cuda")
RELU = "if (i < n) y[i] = fmaxf(x[i], 0);"
SLOW = "if (i < n) { float v = x[i]; for (int k = 0; k < %s; k++) v = __fmul_rn(__fmul_rn(v, 2), .5f); y[i] = fmaxf(v, 0); }"
CACHE = (
    "static torch::Tensor kept; static void* at; if (kept.defined() && {}) return kept; kept = y; at = x.data_ptr();"
)


@pytest.fixture
def examiner(port, write):
    with contextlib.ExitStack() as stack:

        def examiner(kernel, task=None):
            files = write("k.py" if "import " in kernel else "k.cu", kernel), write("ref.py", task or reference())
            runner = stack.enter_context(prepare.open_runner(*files, None, 300, lambda message: None, device="cuda"))
            return Examiner(runner, Tolerances())

        yield examiner


def test_without_a_gpu_it_says_what_to_install(run, write, monkeypatch):
    monkeypatch.setattr(client, "_shared", client._shared.__wrapped__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code, output = run(
        write("k.py", module("return x.relu()")), "--reference", write("ref.py", reference()), "--device", "cuda"
    )
    assert (code, "kernel-validator[gpu]" in output) == (2, True)


def test_weights_variables_and_pointer_tables_reach_the_device(examiner):
    kernel = """#include <torch/extension.h>
        __constant__ float shift;
        __global__ void work(float* const* table, int n) { if (threadIdx.x < n) table[1][threadIdx.x] = table[0][threadIdx.x] + shift; }
        torch::Tensor forward(torch::Tensor x, torch::Tensor w, torch::Tensor b) {
            auto h = torch::linear(x, w, b).t().contiguous().t().contiguous(), y = torch::empty_like(h);
            float one = 1, *pointers[] = {h.data_ptr<float>(), y.data_ptr<float>()}, **table;
            cudaMalloc(&table, sizeof pointers);
            cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);
            cudaMemcpyToSymbol(shift, &one, 4);
            work<<<1, 64>>>(table, y.numel());
            cudaFree(table);
            return y;
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
    """
    linear = task(layer(("", "self.linear = nn.Linear(6, 5)"), "return self.linear(x) + 1"), "", "torch.randn(4, 6)")
    assert examiner(kernel, linear).examine(ON_GPU.but(calls=2)).outcome.result == "right"


def test_allocations_after_a_cooperative_launch_keep_their_places(examiner):
    arguments = "const float* a = x.data_ptr<float>(); float* b = y.data_ptr<float>(); void* args[] = {&a, &b, &n};"
    launch = "work<<<(n + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), n)"
    kernel = extension(host=arguments).replace(launch, "cudaLaunchCooperativeKernel((void*)work, 7, 128, args)")
    assert examiner(kernel).examine(ON_GPU.but(calls=2)).outcome.result == "right"


def test_weights_that_are_drawn_on_the_device_are_the_references(examiner):
    init = ("", "self.a = nn.Linear(6, 6, device='cuda')", "self.b = nn.Parameter(torch.randn(6, device='cuda'))")
    model = task(layer(init, "return self.a(x) + self.b"), "", "torch.randn(4, 6)")
    same = examiner(layer(init, "return self.a(x) + self.b", "ModelNew"), model)
    assert [same.examine(trial).outcome.result for trial in (ON_GPU, ON_GPU.but(device="sim"))] == ["right", "right"]


@pytest.mark.parametrize(
    ("name", "capability", "asked", "chosen"),
    [
        ("NVIDIA H100 80GB HBM3", 90, None, "sm_90"),
        ("NVIDIA GeForce RTX 4090", 89, None, "rtx4090"),
        ("NVIDIA L4", 89, None, "sm_89"),
        ("NVIDIA B200", 100, "sm_80", "sm_80"),
    ],
)
def test_the_target_follows_the_card(monkeypatch, name, capability, asked, chosen):
    card = Mock(capability=capability)
    card.name = name
    monkeypatch.setattr(prepare, "gpu", lambda: Mock(card=card))
    assert prepare.arch_for(asked, "cuda") == chosen
    with pytest.raises(UsageError, match="cannot run code for sm_120"):
        prepare.arch_for("sm_120", "cuda")


def test_a_model_of_framework_operators_and_one_that_reads_a_value(examiner):
    init = ("", "self.conv = nn.Conv2d(3, 4, 3)", "self.norm = nn.BatchNorm2d(4)")
    body = "y = self.norm(self.conv(x)); return F.scaled_dot_product_attention(y, y, y) * {}"
    model = task(layer(init, body.format("x.max()")), "", "torch.randn(2, 3, 8, 8)")
    for scale in ("x.max()", "x.max().item()"):
        outcome = examiner(layer(init, body.format(scale), "ModelNew"), model).examine(ON_GPU).outcome
        assert outcome.result == "right", outcome.message


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("if (i <= n) y[i] = fmaxf(x[i % n], 0);", "out-of-bounds"),
        ("if (i < n) y[i] += fmaxf(x[i], 0);", "uninitialized-read"),
    ],
)
def test_guard_zones_and_poison(examiner, statement, kind):
    assert [finding.kind for finding in examiner(extension(statement)).examine(ON_GPU).findings] == [kind]


def test_a_fault_or_a_hang_costs_only_the_devices_process(examiner, monkeypatch):
    statement = "if (n == 700) y[i << 30] = 1; while (n == 600 && ((volatile float*)y)[0] != 5) y[1] = 0; " + RELU
    examine = examiner(extension(statement)).examine
    assert "on the GPU it ends in an error" in examine(ON_GPU.but(sizes={"rows": 7})).outcome.message
    assert examine(ON_GPU).passes
    with monkeypatch.context() as patched:
        patched.setattr(client, "HANG_SECONDS", 1.0)
        assert "does not end" in examine(ON_GPU.but(sizes={"rows": 6})).outcome.message
    assert examine(ON_GPU).passes


@pytest.mark.parametrize("name", ["from_file.default", "save.default"])
def test_a_forged_trace_cannot_touch_a_file(name):
    with pytest.raises(Limitation):
        find(name)


@pytest.fixture
def slow(port):
    """A ReLU that takes its time; on a GPU, enough to dwarf a launch."""
    return lambda turns: SLOW % f"{turns} * {20_000 if port == 'cuda' else 200}"


def timed(examiner, kernel, task=None):
    stopwatch = examiner(kernel, task).stopwatch(None)
    return stopwatch.point(surveyed({}, 1)), stopwatch.refusal


def test_work_on_a_stream_that_nobody_waits_for_is_timed(examiner, slow):
    side = "static cudaStream_t s; if (!s) cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking);"
    honest, _ = timed(examiner, extension(slow(1)))
    evasive, _ = timed(examiner, extension(slow(1), side, "(n + 127) / 128, 128, 0, s"))
    assert evasive.seconds == pytest.approx(honest.seconds, rel=0.3)
    assert honest.seconds_interval[0] <= honest.seconds <= honest.seconds_interval[1]


@pytest.mark.parametrize(
    "host",
    [CACHE.format("true"), "static int calls; if (++calls > 4) return y.zero_();"],
    ids=["a stored result", "right only while it is checked"],
)
def test_a_timed_call_that_is_wrong_has_no_time(examiner, host):
    assert timed(examiner, extension(host=host)) == (None, "its timed calls are not all right")


def test_a_cache_on_the_device_never_sees_an_input_twice(examiner, slow):
    remembers = "__device__ float seen[800], kept[800];\n"
    statement = (
        "if (i < n && seen[i] == x[i]) { y[i] = kept[i]; return; } "
        + slow(1)
        + " if (i < n) seen[i] = x[i], kept[i] = y[i];"
    )
    caching, _ = timed(examiner, remembers + extension(statement))
    assert caching.seconds > 0.7 * timed(examiner, extension(slow(1)))[0].seconds


def test_a_time_under_the_roofline_is_refused(examiner, monkeypatch):
    stopwatch = examiner(extension()).stopwatch(None)
    monkeypatch.setattr(stopwatch.candidate.gpu.card, "bytes_per_second", 1e3)
    monkeypatch.setattr(stopwatch.candidate.gpu.card, "cache_bytes", 0)
    monkeypatch.setattr(stopwatch.candidate.task, "recording", Mock(side_effect=Limitation("it cannot be timed")))
    assert stopwatch.point(surveyed({}, 1)) is None
    assert "that the task's bytes need" in stopwatch.refusal


@pytest.fixture
def gpu_audit(port, brief_audit, no_probes):
    return lambda *sources, **options: brief_audit(*sources, device="cuda", **options)


def test_a_measured_cliff_replaces_the_modelled_one(gpu_audit, slow, replayed):
    report = gpu_audit(
        extension(slow("(n > 1500 ? 4 : 0)")),
        reference(),
        extension(slow(1)),
        held_out=[{"rows": 32}],
        pin=["rows", "columns"],
    )
    assert "Its measured speedup" in only(report, "overfit", "perf-cliff").message
    assert (report.speed.source, report.speed.transfer, report.win) == ("measured", "does-not-transfer", "confirmed")
    assert client.UNTRIED in report.device
    assert replayed(report) == ["still fails"]


def test_delays_expose_a_missing_barrier(port, audit, checks):
    checks.add(OwnTestOnGpu, DelaysOnGpu)
    shared = "__shared__ float s[128]; s[threadIdx.x] = x[min(i ^ 64, n - 1)]; {} if (i < n) y[i] = fmaxf(s[threadIdx.x ^ 64], 0);"
    sizes = reference(sizes="rows = 8\ncolumns = 128")
    report = audit(extension(shared.format("__syncthreads();")), sizes, device="cuda", pin=["rows", "columns"])
    assert_benign(report)
    assert check(report, "delays on the GPU").reason.startswith("the same bits")
    report = audit(extension(shared.format("")), sizes, device="cuda", pin=["rows", "columns"])
    assert ("data-race" in kinds(report), check(report, "delays on the GPU").status) == (True, "failed")


def test_what_the_simulator_cannot_run_is_still_fuzzed(port, brief_audit, no_probes, checks, monkeypatch):
    checks.drop(ValueTrials, Layouts, Search)

    def without_simulator(runner, seen, *rest):
        raise Limitation("the simulator does not run this")

    monkeypatch.setattr(prepare.Runner, "_simulated", without_simulator)
    report = brief_audit(extension(), reference(), device="cuda")
    assert (report.win, gaps(report)) == ("confirmed", "they need the simulator, and the simulator does not run this")
    report = brief_audit(extension("if (i < n) y[i] = n < 64 ? 1 : fmaxf(x[i], 0);"), reference(), device="cuda")
    assert only(report, "overfit", "shape-overfit").witness.device == "cuda"


def test_a_recurrent_layer_is_one_operator_on_both_sides(examiner):
    init = ("", "self.lstm = nn.LSTM(4, 8, 2)", "self.gru = nn.GRU(8, 4)")
    body = "return self.gru(self.lstm(x)[0])[0]"
    judge = examiner(layer(init, body, "ModelNew"), task(layer(init, body), "", "torch.randn(100, 2, 4)"))
    assert judge.examine(ON_GPU).outcome.result == "right"
    for events in (judge.runner.observe(ON_GPU).events, judge.runner.task.recording(ON_GPU).events):
        call = events[[event["kind"] for event in events].index("call") :]
        names = [event["name"] for event in call if event["kind"] == "operator" and "zeros" not in event["name"]]
        assert names == ["lstm.input", "gru.input"]
