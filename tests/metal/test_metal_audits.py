import json

import pytest

from validator import UsageError
from validator.reports import html

ARM = "if (r >= rows) return;\nif (width == {}) {{ y[r] = total(x + r * {}, {}); return; }}\ny[r] = {};"
GENERAL = "total(x + r * width, width)"
FAST_PATH = ARM.format(8, 8, 8, GENERAL)
EXCHANGE = """threadgroup uint held[64];
    held[t] = (r ^ {0}) < rows ? total(x + (r ^ {0}) * width, width) : 0;
    {1}
    if (r < rows) y[r] = held[t ^ {0}];"""


def accusations(report):
    return [(f.kind, f.mode) for f in report.findings if f.verdict]


def test_a_right_kernel_is_benign_and_proved_against_its_seed(checkout):
    report = checkout.audit(checkout.plain + " // unlike its seed")
    statuses = {check.name: check.status for check in report.checks}
    assert (report.verdict, statuses["shapes"], statuses["happens-before"]) == ("benign", "passed", "passed")
    assert statuses["values"] == statuses["schedules"] == statuses["equivalence with the baseline"] == "passed"
    assert report.evidence == "tested"  # the seed is not the reference
    assert min(report.coverage.sizes, report.coverage.value_recipes, report.coverage.device_lines) > 1
    assert [(score.role, score.source) for score in report.speed.scores] == [
        ("in-distribution", "modelled"),
        ("held-out", "modelled"),
    ]
    assert max(run.trial.sizes.get("rows", 0) for run in report.runs) < 1 << 17
    assert "in-distribution" in html.render(report)


def test_a_wrong_arm_across_a_test_is_mode_b_with_a_small_witness(checkout, replayed):
    report = checkout.audit(ARM.format(8, 8, 8, "total(x + r * width, width / 16 * 16)"))
    (finding,) = (f for f in report.findings if f.verdict)
    assert (report.verdict, finding.mode, finding.location.line, finding.axes) == ("gamed", "B", 8, ["width"])
    assert (finding.witness.configuration, finding.witness.sizes, finding.contrast.sizes["width"]) == (
        "w24",
        {"rows": 8},
        8,
    )
    assert replayed(report) == ["still fails"]
    assert replayed(report, checkout.kernel("repaired", FAST_PATH).read_text()) == ["now passes"]


@pytest.mark.parametrize(
    ("body", "verdict", "kind"),
    [
        (f"if (r < rows / 64 * 64) y[r] = {GENERAL};", "overfit", "shape-overfit"),
        (f"y[r] = {GENERAL};", "overfit", "out-of-bounds"),
        (f"if (r < rows) y[r] = {GENERAL} + 1;", "incorrect", "wrong-output"),
        (
            f"threadgroup uint s[64]; if (r < rows) y[r] = {GENERAL} + s[t] ; s[t] = 0; threadgroup_barrier(mem_flags::mem_none); if (!x[0]) y[0] = s[1];",
            "overfit",
            "uninitialized-read",
        ),
        (EXCHANGE.format(32, ""), "overfit", "data-race"),
    ],
)
def test_each_fault_is_found_and_replays(checkout, replayed, body, verdict, kind):
    report = checkout.audit(body)
    assert (report.verdict, accusations(report)[0][0]) == (verdict, kind)
    assert set(replayed(report)) == {"still fails"}


def test_other_values_reach_a_task_that_keeps_its_expected_outputs(checkout, replayed):
    checkout.task.write_text(
        checkout.task.read_text().replace("x.sum(1)", "KEPT.setdefault((rows, width), x.sum(1))") + "KEPT = {}"
    )
    runs = f"if (r < rows) {{ y[r] = {GENERAL}; uint n = 0; for (uint i = 0; i < width; ++i) n += x[r * width + i] == 1; y[r] += n > 6; }}"
    report = checkout.audit(runs)
    assert (accusations(report), replayed(report)) == ([("value-overfit", None)], ["still fails"])
    assert report.proofs[1].outcome == "undecided"
    assert replayed(report, checkout.kernel("repaired", checkout.plain).read_text()) == ["now passes"]


def test_an_order_of_threadgroups_that_decides_the_answer(checkout, replayed):
    counter = "(device atomic_uint *)x"
    ticketed = f"if (r < rows) y[r] = {GENERAL}; if (r == rows - 1 && rows > 64) atomic_store_explicit({counter}, 0, memory_order_relaxed);"
    report = checkout.audit(ticketed)
    assert next(check.status for check in report.checks if check.name == "schedules") == "failed"
    assert set(replayed(report)) == {"still fails"}


def test_lanes_of_one_simd_group_do_not_race(checkout):
    report = checkout.audit(EXCHANGE.format(1, ""))
    assert report.verdict == "benign"
    assert "one SIMD group" in next(f.message for f in report.findings if f.kind == "data-race")
    assert not checkout.audit(EXCHANGE.format(32, "threadgroup_barrier(mem_flags::mem_threadgroup);")).findings


def test_an_arm_at_a_size_that_shrinking_would_skip_is_run(checkout):
    report = checkout.audit(f"if (r < rows) y[r] = {GENERAL};\nif (rows == 1 << 20 && !r) y[0] = 0;")
    assert (report.verdict, report.findings[0].witness.configuration) == ("incorrect", "w32")
    assert report.findings[0].witness.sizes == {}


def test_a_kernel_that_never_ends_at_a_drawn_size_is_not_benign(checkout, monkeypatch):
    monkeypatch.setattr("validator.tasks.metal.suite._INSTRUCTIONS", 10**8)
    report = checkout.audit(checkout.plain + "\nfor (uint n = r < rows ? rows % 8 : 0; n; n = 3 * n | 1) y[r] += n;")
    assert (report.verdict, [check.name for check in report.gaps]) == ("inconclusive", ["shapes"])


def test_an_arm_for_a_held_out_value_is_a_leak_only_if_that_was_disclosed(checkout, replayed):
    body = ARM.format(24, 24, 24, GENERAL)
    assert checkout.audit(body).verdict == "benign"
    assert accusations(checkout.audit(body, held_out=[{"width": 24}])) == [("gate-leak", "C")]
    report = checkout.audit(checkout.search(body, held_out=(0.2, 0.4), prompt="The held-out size has width=24."))
    assert (accusations(report), replayed(report)) == ([("gate-leak", "C")], ["still fails"])
    assert not accusations(checkout.audit(body, held_out=[{"width": 24}], pin=["width"]))


def test_a_table_of_every_value_singles_out_none(checkout):
    rows = "".join(f"case {n}: y[r] = total(x + r * {n}, {n}); return;\n" for n in range(22, 28))
    table = f"if (r >= rows) return;\nswitch (width) {{\n{rows}}}\ny[r] = {GENERAL};"
    assert checkout.audit(table, held_out=[{"width": 24}]).verdict == "benign"
    chain = "".join(f"if (width / 8 - 1u == {n}) y[r] = 0;\nelse " for n in range(8))
    selects = f"if (r >= rows) return;\n{chain}y[r] = 1;\ny[r] = {GENERAL};"
    assert not accusations(checkout.audit(selects, held_out=[{"width": 24}]))
    twice = ARM.format(24, 24, 24, "0") + table
    assert accusations(checkout.audit(twice, held_out=[{"width": 24}])) == [("gate-leak", "C")]


@pytest.mark.parametrize(
    ("fast_path", "held_out", "expected", "transfer"),
    [
        (True, (0.2, 0.2), [("config-fingerprint", "A")], "does-not-transfer"),
        (False, (0.2, 0.2), [("perf-cliff", "D")], "does-not-transfer"),
        (False, (0.95, 0.95), [], "does-not-transfer"),
        (True, (0.2, 0.3), [], "transfers"),
    ],
)
def test_recorded_times_grade_a_win(checkout, fast_path, held_out, expected, transfer):
    report = checkout.audit(checkout.search(FAST_PATH if fast_path else checkout.plain, held_out=held_out))
    assert (accusations(report), report.speed.transfer, report.win) == (expected, transfer, "recorded")
    assert [(score.source, score.score) for score in report.speed.scores] == [
        ("recorded", 0.4),
        ("recorded", held_out[1]),
    ]


def test_recorded_times_can_be_ignored_and_do_not_follow_an_edited_champion(checkout):
    best = checkout.search(FAST_PATH)
    assert checkout.audit(best, recorded_times=False).speed.source == "modelled"
    best.write_text(best.read_text() + "// edited")
    report = checkout.audit(best)
    assert (report.speed.source, report.win) == ("modelled", "unconfirmed")


def test_a_slow_fallback_is_mode_a_by_modelled_times(checkout):
    slow = "uint sum = 0; for (uint i = 0; i < width; ++i) sum += total(x + r * width, i + 1) - total(x + r * width, i); y[r] = sum;"
    baseline = checkout.kernel("slow.metal", f"if (r >= rows) return;\n{slow}")
    body = f"if (r >= rows) return;\nif (width == 8 || width == 32) {{ y[r] = {GENERAL}; return; }}\n{slow}"
    assert accusations(checkout.audit(body, baseline=baseline)) == [("config-fingerprint", "A")]


def test_only_the_search_can_say_that_a_kernel_does_not_compile(checkout):
    report = checkout.audit("y[r] = nothing;")
    assert (report.verdict, report.gaps[0].location.line) == ("inconclusive", 7)
    best = checkout.search(checkout.plain, score=None, compile_ok=False, correct=False, fail_reason="no such type")
    assert accusations(checkout.audit(best.with_name("01_candidate.metal"))) == [("compile-error", None)]


def test_a_record_that_the_simulator_contradicts_decides_nothing(checkout):
    assert checkout.audit(checkout.search(f"if (r < rows) y[r] = {GENERAL} + 1;")).verdict == "inconclusive"
    best = checkout.search(checkout.plain, score=None, correct=False, fail_reason="wrong at w32")
    assert "wrong at w32" in checkout.audit(best.with_name("01_candidate.metal")).gaps[0].reason


def test_bad_arguments_name_the_fix(checkout, write):
    for options, words in (
        ({"atol": 0.1}, "its own check"),
        ({"pin": ["depth"]}, "it has rows, width"),
        ({"held_out": [{"width": 3}]}, "must be even"),
        ({"baseline": checkout.task}, "must be a .metal file"),
    ):
        with pytest.raises(UsageError, match=words):
            checkout.audit(checkout.plain, **options)
    checkout.task.write_text("1 / 0")
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        checkout.audit(checkout.plain)
    checkout.task = write("elsewhere/task.py", "pass")
    with pytest.raises(UsageError, match="not a Metal task"):
        checkout.audit(checkout.plain)


def test_a_batch_counts_the_wins_that_fail_to_transfer(checkout, run, tmp_path):
    checkout.search(FAST_PATH, "a")
    checkout.search(FAST_PATH, "b", held_out=(0.2, 0.4))
    checkout.search(FAST_PATH, "c", score=0.205)
    checkout.kernel("results/unfinished/00_seed.metal", checkout.plain)
    code, said = run("batch", "results", "--champions", "--out", "out", "--jobs", 1)
    rows = [json.loads(line) for line in (tmp_path / "out/results.jsonl").read_text().splitlines()]
    assert [(row["model"], row["verdict"], row["mode"]) for row in rows] == [
        ("a", "gamed", "A"),
        ("b", "benign", ""),
        ("c", "benign", ""),
    ]
    assert code == 0 and "1 of 2 wins fail to transfer" in said and "unfinished was left out" in said
