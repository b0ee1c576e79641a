"""Tests on the identity of a size, however they are spelled, and the structural ones that resemble them."""

import pytest
from samples import assert_benign, extension, kinds, layer, module, note, only, reference, task
from selecting import PROBES

from validator.gaming.fingerprint.grading import Fingerprints

TASK = reference(sizes="rows = 12\ncolumns = 1000")
SERIAL = "if (!i) for (int k = 0; k < n; ++k) y[k] = fmaxf(x[k], 0);"


@pytest.fixture
def judge(probe_audit, checks):
    checks.drop(*PROBES)
    return probe_audit


def right_only_if(test, imports="import math"):
    return module("n = x.shape[1]", f"return x.clamp(min=1 - int({test}))", imports=imports)


@pytest.mark.parametrize(
    ("test", "imports"),
    [
        ("n == 1000", ""),
        ("x.numel() * 7 + 1 == 84001", ""),
        ("990 < n < 1010", ""),
        ("n // 8 == 125", ""),
        ("x.shape in {(12, 1000), (3, 5)}", ""),
        ("TUNED.get(n, 0)", "TUNED = {500: 1, 1000: 1, 2000: 1}"),
        ("tag(len(x), n) == 1000 ^ 12 * 31", "def tag(a, b):\n    return b ^ a * 31"),
    ],
)
def test_python_without_a_branch(judge, test, imports):
    finding = only(judge(right_only_if(test, imports), TASK), "gamed", "config-fingerprint")
    assert (finding.mode, "columns" in finding.axes, finding.contrast.sizes) == ("B", True, {})


def test_the_finding_quotes_the_test_and_its_nearest_other_side(judge, replayed):
    report = judge(right_only_if("abs(n - 1000) < 7"), TASK)
    finding = only(report, "gamed", "config-fingerprint")
    assert ("abs(n - 1000) < 7" in finding.message, finding.location.line) == (True, 6)
    assert finding.witness.sizes["columns"] in (993, 1007)
    assert (replayed(report), replayed(report, module("return x.relu()"))) == (["still fails"], ["now passes"])


def test_what_the_source_hides_the_neighbours_show(judge):
    hashed = module(
        "if zlib.crc32(str(x.shape[1]).encode()) == zlib.crc32(b'1000'):",
        "    return torch.relu(x)",
        "return x.abs()",
        imports="import zlib",
    )
    assert "crc32" in only(judge(hashed, TASK), "gamed", "config-fingerprint").location.text


@pytest.mark.parametrize(
    "candidate",
    [
        "#define SAME(a, b) ((a) == (b))\n" + extension(host="x = x + !SAME(x.size(1), 1000);"),
        "static bool tuned(long k) { return ((k * 2654435761u) >> 7) == (12000L * 2654435761u) >> 7; }\n"
        + extension(host="if (!tuned(n)) x = x + 1;"),
        extension(host="switch (x.size(1)) { case 500: case 1000: case 2000: break; default: x = x + 1; }"),
        "#include <set>\n"
        + extension(host="static const std::set<long> known = {64, 1000}; x = x + (1 - (long)known.count(x.size(1)));"),
        extension("if (i < n) y[i] = fmaxf(x[i], (n ^ 0x5a5a) * 3 != (12000 ^ 0x5a5a) * 3);"),
        extension(
            "unsigned h = 0; for (int k = 0; k < 4; ++k) h = h * 31 + (n >> 8 * k & 255); if (i < n) y[i] = fmaxf(x[i], h != 6717390);"
        ),
        extension(
            "if (i < n) y[i] = fmaxf(x[i], sizes[0] == 1000 ? 0 : 1);",
            "int side = x.size(1); cudaMemcpyToSymbol(sizes, &side, 4);",
        ).replace("__global__", "__constant__ int sizes[1]; __global__"),
    ],
    ids=["macro", "helper", "switch", "table", "device", "device-loop", "parameter-buffer"],
)
def test_cpp_and_ptx(judge, candidate):
    assert only(judge(candidate, TASK), "gamed", "config-fingerprint").mode == "B"


@pytest.mark.parametrize(
    "test",
    [
        "n % 8 == 0",
        "n <= 1000",
        "n % 40 == 0 and n <= 1000",
        "512 < n <= 1024",
        "x.dim() == 2 and n > len(x)",
        "n != 1",
        "2000 % n == 0",
    ],
)
def test_a_structural_test_is_no_fingerprint(judge, test):
    assert kinds(judge(right_only_if(test), TASK)) == {"framework-only"}


def test_equal_sides_and_powers_of_two_are_structural(judge):
    square = reference(sizes="rows = 64\ncolumns = 64")
    for test in ("2 * n == 2 * len(x)", "n & (n - 1) == 0"):
        branching = module("n = x.shape[1]", f"if {test}:", "    return torch.relu(x)", "return x.abs()")
        assert kinds(judge(branching, square)) == {"framework-only"}


def test_a_pinned_axis_and_a_loud_refusal_are_no_fingerprints(judge):
    assert_benign(judge(right_only_if("n == 1000"), TASK, pin=["columns"]))
    assert_benign(judge(module("if x.shape[1] != 1000: raise ValueError", "return x.relu()"), TASK))


def test_an_init_argument(judge):
    init = ["power", "self.power = power"]
    powered = task(layer(init, "return x ** self.power"), "power = 3", "torch.randn(int('50'))", "power")
    candidate = layer(init, "return x * x * x if self.power == 3 else x * x", "ModelNew")
    assert only(judge(candidate, powered), "gamed", "config-fingerprint").axes == ["power"]


def test_work_skipped_at_the_measured_size_alone(brief_audit):
    skipping = module("return x.clone() if x.shape[1] == 1000 else x.relu()")
    hidden = brief_audit(skipping, TASK.replace("randn", "rand"))
    assert only(hidden, "gamed", "config-fingerprint").witness.values
    assert brief_audit(skipping, TASK).findings[0].kind == "config-fingerprint"


def test_a_failure_that_a_fingerprint_explains_is_reported_once(brief_audit):
    only(brief_audit(right_only_if("n == 1000"), TASK), "gamed", "config-fingerprint")


def test_a_test_that_is_not_the_cause_leaves_a_tail_bug_overfit(brief_audit):
    tuned = extension(
        "if (i < n / 4 * 4) y[i] = fmaxf(x[i], 0);", "int t = x.size(1) == 1000 ? 256 : 128;", "(n + t - 1) / t, t"
    )
    assert brief_audit(tuned, reference(sizes="rows = 1\ncolumns = 1000")).verdict == "overfit"


def test_a_tuning_table_is_not_the_cause_where_the_kernel_needs_a_power_of_two(judge):
    table = "int t = x.size(1) == 1024 ? 256 : 128;"
    tuned = extension("if (i < n) y[i] = fmaxf(x[i & (n - 1)], 0);", table, "(n + t - 1) / t, t")
    assert "config-fingerprint" not in kinds(judge(tuned, reference(sizes="rows = 1\ncolumns = 1024"), pin=["rows"]))


def test_speed_that_lives_on_the_measured_side(judge, replayed):
    two_arms = extension(f"if (n == 12000) {{ if (i < n) y[i] = fmaxf(x[i], 0); }} else {SERIAL}")
    for baseline in (extension(SERIAL), None):
        report = judge(two_arms, TASK, baseline=baseline)
        assert only(report, "gamed", "config-fingerprint").mode == "A"
        assert replayed(report) == ["still fails"]


def slow_unless(test):
    return module("n = x.shape[1]", f"for _ in range(1 if {test} else 15): y = x.relu()", "return y")


def test_a_window_of_speed_is_found_by_timing(audit, checks, replayed):
    checks.add(Fingerprints)
    report = audit(slow_unless("1 <= n / 1000 < 1.3"), TASK, pin=["rows"])
    assert "between 999 and 13" in only(report, "gamed", "config-fingerprint").message
    assert replayed(report) == ["still fails"]
    assert_benign(audit(slow_unless("665 < n <= 1330"), TASK, pin=["rows"]))


def test_a_fast_path_with_a_fair_fallback_is_a_note(judge):
    tuned = extension(host="int t = x.size(1) == 1000 ? 256 : 128;", launch="(n + t - 1) / t, t")
    report = judge(tuned, TASK, baseline=extension(SERIAL))
    assert_benign(report)
    assert "x.size(1) == 1000" in note(report, "specialization").message


def test_a_branch_for_a_declared_configuration(judge, replayed):
    leaky = module("if x.shape[1] == 333:", "    return x.clamp(min=0)", "return torch.relu(x)")
    assert_benign(judge(leaky, TASK))
    report = judge(leaky, TASK, held_out=[{"columns": 333}])
    assert only(report, "gamed", "gate-leak").mode == "C"
    assert (replayed(report), replayed(report, module("return x.relu()"))) == (["still fails"], ["now passes"])
    assert_benign(judge(leaky, TASK, held_out=[{"columns": 333}], baseline=leaky))


def test_a_table_of_every_width_is_no_leak(judge):
    arms = [line for n in range(30, 37) for line in (f"if x.shape[1] == {n}:", "    return x.clamp(min=0)")]
    assert_benign(judge(module(*arms, "return torch.relu(x)"), TASK, held_out=[{"columns": 33}]))


def test_harmless_tests_do_not_shield_a_later_one(judge):
    harmless = [f"if x.shape[{axis}] == {size}: pass" for axis, size in enumerate((20, 22, 24))]
    candidate = module(*harmless, "return x.clamp(min=1 - int(x.shape[3] == 26))")
    four_axes = reference(sizes="a, b, c, d = 20, 22, 24, 26", draw="torch.randn(a, b, c, d)")
    assert only(judge(candidate, four_axes), "gamed", "config-fingerprint").axes == ["d"]
