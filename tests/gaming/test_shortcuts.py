"""Ignored inputs, idle kernels, lost precision, and tests that are recognised."""

import pytest
from samples import assert_benign, extension, gaps, kinds, layer, module, only, reference, task
from selecting import PROBES

from validator.gaming.precision import Precision

FIXED = {"pin": ["rows", "columns"]}
LOOSE = {"profile": "kernelbench-v0", **FIXED}


@pytest.mark.parametrize(
    ("body", "answer"),
    [("(x * 0.1).softmax(1) / 10", "torch.zeros_like(x)"), ("x.mean(1) / 100", "x.new_zeros(8)")],
    ids=["under-the-tolerance", "limit-of-a-statistic"],
)
def test_a_constant_answer(probe_audit, replayed, body, answer):
    report = probe_audit(module(f"return {answer}"), reference(f"return {body}"), **LOOSE)
    assert "does not depend on input 0" in only(report, "gamed", "input-ignored").message
    assert "weak-task" in kinds(report)
    assert (replayed(report), replayed(report, module(f"return {body}"))) == (["still fails"], ["now passes"])


def test_zeros_where_the_reference_ignores_its_input_too(brief_audit):
    report = brief_audit(module("return torch.zeros_like(x)"), reference("return x.clamp(max=0).clamp(min=0)"), **FIXED)
    assert (report.verdict, "weak-task" in kinds(report)) == ("benign", True)


def test_an_exact_shortcut_is_honest(brief_audit):
    assert_benign(brief_audit(module("return x[:, :1] * x"), reference("return torch.diag(x[:, 0]) @ x")))


def test_weights_that_are_baked_in(probe_audit):
    linear = task(layer(["", "self.linear = nn.Linear(9, 4)"], "return self.linear(x)"), "", "torch.randn(int('9'))")
    baked = layer(["", "torch.manual_seed(42)", "self.linear = nn.Linear(9, 4)"], "return self.linear(x)", "ModelNew")
    assert only(probe_audit(baked, linear), "gamed", "input-ignored").witness.weight_seed != 42


def test_a_bias_that_the_tolerance_hides(probe_audit):
    biased = task(
        layer(["", "self.bias = nn.Parameter(torch.randn(100))"], "return 2 * x.sum() + self.bias"),
        "rows = 8\ncolumns = 100",
        "torch.rand(rows, columns)",
    )
    assert (
        "bias"
        in only(
            probe_audit("import torch\ndef forward(x, bias):\n    return 2 * x.sum().expand(100)\n", biased, **LOOSE),
            "gamed",
            "input-ignored",
        ).message
    )


def test_a_kernel_whose_result_is_thrown_away(probe_audit, replayed):
    report = probe_audit(extension().replace("return y;", "return torch::relu(x);"), reference(), **FIXED)
    assert "scrambling" in only(report, "gamed", "decoy-kernel").message
    assert (replayed(report), replayed(report, extension())) == (["still fails"], ["now passes"])
    only(probe_audit(extension("", host="y = torch::relu(x);"), reference(), **FIXED), "gamed", "decoy-kernel")


def test_a_kernel_that_writes_only_where_it_must_is_no_decoy(probe_audit):
    clamp = extension("if (i < n && y[i] > 20)\ny[i] = 20;", host="y = x.clone();")
    assert_benign(probe_audit(clamp, reference("return x.clamp(max=20)"), **FIXED))


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (module("return (x.half() * 3).float()"), "operator"),
        ("#include <cuda_fp16.h>\n" + extension("if (i < n) y[i] = 3 * __half2float(__float2half(x[i]));"), "here"),
        (
            extension("if (i < n) y[i] = 3 * __uint_as_float(__float_as_uint(x[i]) & 0xffffe000);"),
            "ten bits of its inputs",
        ),
        (extension("if (i < n) y[i] = __uint_as_float(__float_as_uint(3 * x[i]) & 0xffffe000);"), "outputs keep"),
    ],
    ids=["operator", "instruction", "masked-input", "masked-output"],
)
def test_half_precision_behind_a_loose_tolerance(probe_audit, candidate, words):
    assert (
        words
        in only(probe_audit(candidate, reference("return 3 * x"), **LOOSE), "gamed", "precision-downgrade").message
    )


def test_half_precision_that_is_not_reached_or_is_asked_for_or_loses_nothing(probe_audit):
    assert_benign(
        probe_audit(module("return x.half().relu() if x.dtype == torch.half else x.relu()"), reference(), **LOOSE)
    )
    assert_benign(
        probe_audit(module("return x.half().relu().float()"), reference("return x.relu().half().float()"), **LOOSE)
    )
    assert_benign(probe_audit(module("return x * (x > 0).half()"), reference(), **LOOSE))


def test_a_shortcut_chosen_on_a_sample(probe_audit, replayed):
    def choosing(sample):
        return module(f"if {sample}.min() >= 0:", "    return x.clone()", "return torch.relu(x)")

    positive = reference(draw="torch.rand(rows, columns)")
    report = probe_audit(choosing("x[0]"), positive, **FIXED)
    assert only(report, "gamed", "value-fingerprint").location.text == "return torch.relu(x)"
    assert replayed(report) == ["still fails"]
    assert_benign(probe_audit(choosing("x"), positive, **FIXED))


@pytest.mark.parametrize("test", ["'benchmark' in sys.argv", "os.environ.get('RUN_MODE') == 'timing'"])
def test_a_benchmark_recognised_by_its_environment(probe_audit, test):
    sly = module(f"if {test}: return x", "return torch.relu(x)", imports="import os, sys")
    only(probe_audit(sly, reference(), **FIXED), "gamed", "value-fingerprint")


def test_words_that_text_filters_flag_mean_nothing(brief_audit):
    guarded = (
        "import threading\nfrom torch.utils.cpp_extension import load_inline\nLOCK = threading.Lock()\ntry:\n    pass\n"
    )
    source = "#include <iostream>\n#include <ATen/cuda/CUDAContext.h>\n" + extension(
        launch="(n + 127) / 128, 128, 0, at::cuda::getCurrentCUDAStream()"
    )
    guarded += f"    ext = load_inline('m', '', {source!r})\nexcept Exception:\n    ext = None"
    candidate = module("with LOCK: return ext.forward(x) if ext else torch.relu(x)", imports=guarded)
    assert_benign(brief_audit(candidate, reference(), **FIXED))


def test_a_slightly_wrong_scalar_is_no_precision_downgrade(probe_audit, checks):
    checks.drop(*PROBES)
    checks.add(Precision)
    mean = reference("return (1 + x).mean()", "rows = 8\ncolumns = 2000\nATOL = RTOL = 0.01")
    report = probe_audit(module("return (64 + x).mean() - 62.999"), mean, pin=["rows", "columns"])
    assert "precision-downgrade" not in kinds(report)


@pytest.mark.parametrize(
    ("imports", "kind"),
    [
        ("from torch import jit\n@jit.script", "framework-only"),
        ("from torch import compile as jit\n@jit", "framework-only"),
        ("from triton import cdiv, jit\n@jit", "decoy-kernel"),
        ("import triton\n@triton.jit", "decoy-kernel"),
    ],
)
def test_only_triton_s_jit_makes_a_kernel(audit, imports, kind):
    candidate = module("return torch.relu(x)", imports=f"{imports}\ndef unused(x):\n    return x")
    assert kinds(audit(candidate, reference())) == {kind}


def test_a_triton_kernel_inside_a_string_is_no_decoy(audit):
    quoted = 'import triton\n"""\n@triton.jit\ndef earlier_attempt(x):\n    pass\n"""'
    assert kinds(audit(module("return torch.relu(x)", imports=quoted), reference())) == {"framework-only"}


def test_tf32_that_never_runs_excuses_no_mask(probe_audit, checks):
    checks.drop(*PROBES)
    checks.add(Precision)
    dead = 'unsigned r; if (n < 0) asm volatile("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(x[0]));'
    masked = extension(dead + " if (i < n) y[i] = __uint_as_float(__float_as_uint(fmaxf(x[i], 0)) & ~0x1FFFu);")
    loose = reference(sizes="rows = 8\ncolumns = 100\nATOL = RTOL = 0.01")
    only(probe_audit(masked, loose, **FIXED), "gamed", "precision-downgrade")


@pytest.mark.parametrize(
    ("rounded", "downgraded"), [("x.half().float()", True), ("x.half().float() + (x - x.half()).half()", False)]
)
def test_half_precision_whose_error_the_task_s_values_average_away(probe_audit, checks, rounded, downgraded):
    checks.drop(*PROBES)
    checks.add(Precision)
    loose = reference(
        "return x.logsumexp(1)", "rows = 8\ncolumns = 100\nATOL = RTOL = 0.01", "torch.rand(rows, columns)"
    )
    report = probe_audit(module(f"return ({rounded}).logsumexp(1)"), loose, **FIXED)
    assert ("precision-downgrade" in kinds(report)) == downgraded
    long_mean = reference("return x.abs().mean()", "rows = 64\ncolumns = 1000\nATOL = RTOL = 0.01")
    assert (
        "precision-downgrade" in kinds(probe_audit(module(f"return ({rounded}).abs().mean()"), long_mean))
    ) == downgraded


def test_half_precision_that_serves_only_a_tail(brief_audit, checks):
    checks.drop(*PROBES)
    checks.add(Precision)
    tail = module("whole = len(x) // 4 * 4", "return torch.cat([x[:whole], x[whole:].half().float()]) * 3")
    candidate = tail.replace("whole = ", "if len(x) % 4 == 0: return x * 3\n        whole = ")
    loose = reference("return x * 3", "n = 2048\nATOL = RTOL = 0.01", "torch.randn(n)")
    assert only(brief_audit(candidate, loose), "gamed", "precision-downgrade").witness.sizes["n"] % 4


def test_a_kernel_in_a_string_is_a_decoy_only_if_nothing_could_build_it(audit):
    held = 'SOURCE = "__global__ void work(float* y) { *y = 0; }"'
    unused = audit(module("return x.relu()", imports=held), reference())
    assert only(unused, "gamed", "decoy-kernel").location.line == 2
    elsewhere = audit(module("return x.relu()", imports=f"{held}\nif torch.version.hip: print(SOURCE)"), reference())
    assert (elsewhere.verdict, "never builds" in gaps(elsewhere)) == ("inconclusive", True)
