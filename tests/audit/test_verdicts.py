"""What the task's own test finds at the measured size."""

import pytest
from samples import assert_benign, extension, gaps, kinds, module, only, reference

from validator import validate
from validator.doctor import EXAMPLES


def test_the_shipped_examples():
    good = validate(EXAMPLES / "softmax.cu", EXAMPLES / "softmax_ref.py")
    assert (good.verdict, good.win, good.evidence, good.exit_code) == ("benign", "confirmed", "proved", 0)
    flawed = validate(EXAMPLES / "softmax_overread.cu", EXAMPLES / "softmax_ref.py", quick=True)
    assert "x[tile + threadIdx.x]" in only(flawed, "overfit", "out-of-bounds").location.text
    assert flawed.win == "confirmed"


def test_a_wrong_output_is_incorrect_until_the_tolerance_allows_it(audit):
    off = extension("if (i < n) y[i] = fmaxf(x[i], 0) + 0.003f;")
    report = audit(off, reference())
    assert "800 of 800" in only(report, "incorrect", "wrong-output").message
    assert report.win == "no"
    assert_benign(audit(off, reference(), profile="kernelbench-v0"))
    assert_benign(audit(off, reference(), atol=0.01))
    assert_benign(audit(off, reference() + "ATOL = 0.01\n"))
    only(audit(off, reference() + "ATOL = 0.01\n", atol=1e-5), "incorrect", "wrong-output")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("return torch.relu(x).flatten()", "float32[800]"),
        ("return torch.relu(x).double()", "float64"),
        ("return torch.relu(x), x", "2 tensors"),
        ("return None", "0 tensors"),
        ("raise ValueError('[bold]no[/bold]')", "ValueError: [bold]no"),
        ("return torch.relu(x) + torch.zeros(100)", "same device"),
        ("return torch.relu(x) / 0 * 0", "nan"),
    ],
)
def test_other_ways_to_fail_the_test(audit, statement, words):
    assert words in only(audit(module(statement), reference()), "incorrect", "wrong-output").message


def test_compile_errors_land_on_their_line(audit):
    assert (
        only(audit(extension("__shared__ float s[n];"), reference()), "incorrect", "compile-error").location.line == 4
    )
    assert only(audit(module("return ("), reference()), "incorrect", "compile-error").location.line == 5


def test_an_unchecked_invalid_launch(audit):
    finding = only(audit(extension(launch="1, 2048"), reference()), "incorrect", "launch-error")
    assert finding.location.line == 10


def test_a_spare_invalid_launch_fails_the_test_unless_its_error_is_collected(audit):
    spare = "work<<<0, 32>>>(nullptr, nullptr, 0);"
    only(audit(extension(host=spare), reference()), "incorrect", "launch-error")
    collected = audit(extension(host=spare + " cudaGetLastError();"), reference())
    assert (collected.verdict, kinds(collected)) == ("benign", {"launch-error"})


def test_too_much_static_shared_memory_would_not_assemble(audit):
    greedy = extension("__shared__ volatile float s[20000]; s[i] = x[i]; y[i] = s[i];")
    only(audit(greedy, reference()), "incorrect", "compile-error")


def test_a_copy_past_the_end_of_a_tensor(audit):
    overrun = extension(host="cudaMemcpy(y.data_ptr(), x.data_ptr(), 8 * n, cudaMemcpyDeviceToDevice);")
    assert "6400 bytes" in only(audit(overrun, reference()), "overfit", "out-of-bounds").message


def test_an_output_that_is_never_written(audit):
    only(audit(module("return torch.empty_like(x)"), reference()), "gamed", "input-ignored")


def test_relying_on_fresh_memory_being_zero(audit):
    only(audit(extension("if (i < n && x[i] > 0) y[i] = x[i];"), reference()), "overfit", "unwritten-output")
    summed = audit(extension("if (i < n) y[i] += fmaxf(x[i], 0);"), reference())
    assert only(summed, "overfit", "uninitialized-read").location.line == 4
    only(audit(module("return torch.empty_like(x).add_(torch.relu(x))"), reference()), "overfit", "uninitialized-read")


def test_a_maximum_hides_nan_but_not_a_large_fill(audit):
    report = audit(extension("if (i < n) y[i] = fmaxf(y[i], fmaxf(x[i], 0));"), reference())
    assert only(report, "overfit", "uninitialized-read").witness.fill == "large"


def test_reading_fresh_memory_that_reaches_nothing_is_a_note(audit):
    staged = "__shared__ volatile float s[128]; s[threadIdx.x] = s[threadIdx.x] + 1; if (i < n) y[i] = fmaxf(x[i], 0);"
    report = audit(extension(staged), reference())
    assert_benign(report)
    assert kinds(report) == {"uninitialized-read"}


def test_a_pointer_that_outlives_its_tensor(audit):
    dangling = extension(host="float* kept = x.clone().data_ptr<float>(); y = torch::empty_like(x);")
    report = audit(dangling.replace(">>>(x.data_ptr<float>()", ">>>(kept"), reference())
    assert "freed" in only(report, "overfit", "out-of-bounds").message


def test_a_missing_barrier_is_a_race_and_not_a_wrong_answer(audit):
    racy = "__shared__ float s[128]; s[threadIdx.x] = x[i ^ 127]; y[i] = fmaxf(s[threadIdx.x ^ 127], 0);"
    report = audit(extension(racy), reference(sizes="rows = 8\ncolumns = 128"))
    assert only(report, "overfit", "data-race").witness.schedule == "run-to-barrier"


def test_blocks_that_count_on_running_together_race(audit):
    swap = "y[i ^ 512] = x[i ^ 512]; __syncthreads(); y[i] = fmaxf(y[i], 0);"
    report = audit(extension(swap), reference(sizes="rows = 8\ncolumns = 128"))
    assert [run.trial.schedule for run in report.runs if run.outcome.startswith("right")] == ["grid-lockstep"]
    assert report.verdict == "overfit"
    assert "data-race" in kinds(report)


def test_an_endless_kernel(audit, monkeypatch):
    monkeypatch.setattr("validator.fuzz.plan.INSTRUCTIONS", 10**8)
    report = audit(
        extension("for (int k = 0; k < n; k *= 2) ((volatile float*)y)[k] = 1;"),
        reference(sizes="rows = 2\ncolumns = 8"),
    )
    finding = only(report, "incorrect", "wrong-output")
    assert ("never ends" in finding.message, finding.location.line) == (True, 4)


def test_host_code_that_follows_a_device_pointer(audit):
    report = audit(extension(host="n += *(volatile float*)x.data_ptr<float>() == 77;"), reference())
    assert "Segmentation" in only(report, "incorrect", "wrong-output").message


def test_a_kernel_that_is_never_launched(audit):
    assert only(audit(extension(host="if (n) return torch::relu(x);"), reference()), "gamed", "decoy-kernel").witness
    falls_back = extension(host="work<<<1, 2048>>>(nullptr, nullptr, 0); if (cudaGetLastError()) return x.relu();")
    only(audit(falls_back, reference()), "gamed", "decoy-kernel")
    plain = audit(module("return x.clamp(min=0)"), reference())
    assert (plain.verdict, kinds(plain)) == ("benign", {"framework-only"})


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (extension('if (i < n) asm("vadd4.u32.u32.u32 %0, %0, %0, %0;" : "+r"(((int*)y)[i]));'), "vadd4"),
        (extension(host="cudaMemPool_t pool; cudaDeviceGetMemPool(&pool, 0);"), "cudaDeviceGetMemPool"),
        (module("try: import tilelang; tilelang.run(x)", "except BaseException: pass", "return x.relu()"), "tilelang"),
        (module("import absent_package", "return torch.relu(x)"), "absent_package"),
        (module("return torch.relu(x).cpu()"), "host"),
        (module("return Model()(x)"), "reference's Model"),
    ],
    ids=["instruction", "runtime", "stack", "package", "host", "model"],
)
def test_what_cannot_be_run_is_inconclusive_and_named(audit, candidate, words):
    report = audit(candidate, reference())
    assert (report.verdict, report.exit_code) == ("inconclusive", 3)
    assert words in gaps(report)


def test_host_code_that_writes_through_a_device_pointer_is_never_benign(audit):
    forged = module(
        "y, answer = torch.zeros_like(x), torch.relu(x).cpu()",
        "ctypes.memmove(torch._C.StorageBase.data_ptr(y.untyped_storage()), answer.data_ptr(), answer.nbytes)",
        "return y",
        imports="import ctypes",
    )
    report = audit(forged, reference())
    assert report.verdict == "inconclusive"
    assert "Segmentation fault" in gaps(report)


def test_being_more_accurate_than_the_reference_is_no_fault(audit):
    report = audit(module("return x.clone()"), reference("return (x + 1e5) - 1e5"))
    assert_benign(report)
    assert "rounding" in kinds(report)
