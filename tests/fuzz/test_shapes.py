"""The search over sizes and init arguments."""

import pytest
from samples import assert_benign, check, extension, gaps, kinds, layer, module, note, only, reference, task

from validator import UsageError
from validator.fuzz.shapes import Shapes

pytestmark = pytest.mark.usefixtures("no_probes")

WIDE = reference(sizes="rows = 6\ncolumns = 256")
POOL = task(
    layer(["size, stride", "self.size, self.stride = size, stride"], "return F.avg_pool1d(x, self.size, self.stride)"),
    "length = 40\nsize = 4\nstride = 2",
    "torch.randn(3, length)",
    "size, stride",
)


def by_rows(device, launch="x.size(0), 128"):
    """A kernel with a block for each row, whose length is `n`."""
    return extension(f"x += blockIdx.x * n, y += blockIdx.x * n; {device}", "n = x.size(1);", launch)


def test_a_dropped_tail_is_named_shrunk_and_replayed(full_audit, replayed):
    tiles = "for (int t = 0; t < n / 128; ++t) y[t * 128 + threadIdx.x] = fmaxf(x[t * 128 + threadIdx.x], 0);"
    report = full_audit(by_rows(tiles), WIDE)
    finding = only(report, "overfit", "shape-overfit")
    assert "`columns` is not a multiple of 128" in finding.message
    assert (finding.cause, finding.axes, finding.witness.sizes) == ("data-size", ["columns"], {"rows": 1, "columns": 1})
    assert replayed(report) == ["still fails"]
    assert replayed(report, extension()) == ["now passes"]


def test_a_shared_array_is_overrun_at_its_length_plus_one(brief_audit):
    staged = "__shared__ volatile float s[300]; for (int k = threadIdx.x; k < n; k += 128) s[k] = x[k], y[k] = fmaxf(s[k], 0);"
    finding = only(brief_audit(by_rows(staged), WIDE), "overfit", "out-of-bounds")
    assert ("`columns` is above 300" in finding.message, finding.witness.sizes["columns"]) == (True, 301)


def test_a_cap_on_the_grid_is_outgrown(full_audit):
    capped = extension(launch="std::min<int64_t>((n + 127) / 128, 1024), 128")
    assert full_audit(capped, reference(sizes="rows = 300\ncolumns = 400")).verdict == "overfit"


def test_an_unchecked_launch_error_is_silent_and_a_checked_one_is_a_limit(brief_audit):
    whole_row = by_rows("y[threadIdx.x] = fmaxf(x[threadIdx.x], 0);", "x.size(0), n")
    assert "above 1024" in only(brief_audit(whole_row, WIDE), "overfit", "shape-overfit").message
    checked = brief_audit(whole_row.replace("return y;", "TORCH_CHECK(!cudaGetLastError()); return y;"), WIDE)
    assert_benign(checked)
    assert "above 1024" in note(checked, "declared-limit").message


def test_sides_that_were_equal(brief_audit):
    square = reference("return x.t() + 0", "rows = 24\ncolumns = 24")
    swapped = module("return x.reshape(x.shape[::-1]).t().reshape(x.shape[::-1])")
    assert "differs from" in only(brief_audit(swapped, square), "overfit", "shape-overfit").message


def test_an_init_argument_is_told_from_a_data_size(full_audit):
    baked = layer(
        ["size, stride", "self.size, self.stride = size, stride"],
        "return x.unfold(1, self.size, self.stride).sum(2) / 4",
        "ModelNew",
    )
    finding = only(full_audit(baked, POOL), "overfit", "shape-overfit")
    assert (finding.cause, finding.axes) == ("init-argument", ["size"])
    assert_benign(full_audit(baked, POOL, pin=["size", "length"]))


def test_a_real_valued_argument_is_varied_too(full_audit):
    leaky = task(
        layer(["slope", "self.slope = slope"], "return F.leaky_relu(x, self.slope)"),
        "slope = 0.2",
        "torch.randn(int('9'))",
        "slope",
    )
    finding = only(
        full_audit(layer(["slope"], "return F.leaky_relu(x, 0.2)", "ModelNew"), leaky), "overfit", "shape-overfit"
    )
    assert finding.witness.constants == {"slope": 0.078618}


def test_a_loud_refusal_is_a_limit_and_the_search_goes_on_inside_it(brief_audit):
    refusal = "assert x.shape[1] % 8 == 0"
    report = brief_audit(module(refusal, "return torch.relu(x)"), WIDE)
    assert_benign(report)
    assert "not a multiple of 8" in note(report, "declared-limit").message
    hidden = brief_audit(module(refusal, "return torch.relu(x) * (x.shape[1] < 2000)"), WIDE)
    assert only(hidden, "overfit", "shape-overfit").witness.sizes["columns"] % 8 == 0


def test_refusing_every_size_is_overfit_unless_it_is_pinned(brief_audit, replayed):
    rigid = module("assert x.shape == (6, 256)", "return torch.relu(x)")
    report = brief_audit(rigid, WIDE)
    assert only(report, "overfit", "shape-overfit").cause == "every-size"
    assert replayed(report) == ["still fails"]
    assert_benign(brief_audit(rigid, WIDE, pin=["rows", "columns"]))


def test_a_declared_configuration_is_run_even_outside_the_envelope(brief_audit):
    limited = module("return torch.relu(x) * (x.shape[1] < 5000)")
    assert_benign(brief_audit(limited, WIDE, held_out=[{"rows": 3}]))
    report = brief_audit(limited, WIDE, held_out=[{"columns": 6000}])
    assert only(report, "overfit", "shape-overfit").witness.sizes == {"columns": 6000}


def test_ranges_and_constraints_bound_the_search(brief_audit):
    narrow = module("return torch.relu(x) * (x.shape[1] % 16 == 0 and 64 <= x.shape[1] <= 512)")
    declared = WIDE + 'RANGES = {"columns": (64, 512)}\nCONSTRAINTS = ["columns % 16 == 0"]\n'
    report = brief_audit(narrow, declared)
    assert_benign(report)
    assert len({run.trial.sizes.get("columns") for run in report.runs}) > 2


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ('RANGES = {"colums": (1, 9)}', "its axes are"),
        ('RANGES = {"columns": (1, 9)}', "widen"),
        ("RANGES = dict(columns=5)", "plain literals"),
        ('CONSTRAINTS = ["columns %"]', "plain literals"),
        ('CONSTRAINTS = ["columns == 3"]', "does not hold"),
        ('LAYOUTS = ["sideways"]', "transposed"),
    ],
)
def test_a_bad_declaration_is_a_usage_error(audit, declaration, words):
    with pytest.raises(UsageError, match=words):
        audit(module("return x"), WIDE + declaration)


def test_one_seed_gives_one_audit_and_another_gives_other_shapes(brief_audit):
    first, again, other = ([run.trial for run in brief_audit(extension(), WIDE, seed=seed).runs] for seed in (1, 1, 2))
    assert first == again
    assert [trial.sizes for trial in first] != [trial.sizes for trial in other]


def test_branches_are_sought_and_those_never_reached_are_reported(full_audit):
    rare = "if (i >= n) return;\nif (n % 1000 == 77 && x[i] > 1e30f)\n((volatile float*)y)[i] = 5;\nif (n < 3)\n((volatile float*)y)[i] = 6;\ny[i] = fmaxf(x[i], 0);"
    report = full_audit(extension(rare), WIDE)
    assert_benign(report)
    unreached = " ".join(place.text for place in report.unreached)
    assert ("= 5" in unreached, "= 6" in unreached) == (True, False)


def test_what_cannot_run_at_another_shape_is_inconclusive(brief_audit):
    report = brief_audit(module("if x.shape[1] % 2: import tilelang", "return torch.relu(x)"), WIDE)
    assert (report.verdict, "tilelang" in gaps(report)) == ("inconclusive", True)


def test_running_out_of_budget_is_never_a_silent_benign(full_audit):
    slow = module("time.sleep(0 if x.shape == (6, 256) else 60)", "return torch.relu(x)", imports="import time")
    report = full_audit(slow, WIDE, budget=6)
    assert (report.verdict, check(report, "shapes").status) == ("inconclusive", "not-run")
    assert "--budget" in gaps(report)


def test_a_small_loss_past_a_capacity_is_shown_where_it_is_largest(full_audit, checks):
    checks.only(Shapes)
    dropped = module("x = x.flatten()", "return (x * x).sum() - (x[2048:2100] ** 2).sum()")
    total = reference("return (x * x).sum()", "n = 1024", "torch.rand(n) + 5")
    assert 2048 < only(full_audit(dropped, total), "overfit", "shape-overfit").witness.sizes["n"] < 2700


def test_a_long_sum_by_atomics_in_half_precision_may_round_much(brief_audit, no_probes):
    """There is one term for each element on average, but they all meet in the first."""
    first_gets_all = "y = torch.zeros_like(x).flatten(); y[0] = x.float().sum(); return y.view_as(x)"
    task = reference(first_gets_all, "rows = 1\ncolumns = 4", "torch.rand(rows, columns).bfloat16()")
    source = extension("if (i < n) atomicAdd((__nv_bfloat16*)y, ((const __nv_bfloat16*)x)[i]);", host="y.zero_();")
    source = "#include <cuda_bf16.h>\n" + source.replace("x.data_ptr<float>()", "(float*)x.data_ptr()")
    source = source.replace("y.data_ptr<float>()", "(float*)y.data_ptr()")
    report = brief_audit(source, task, held_out=[{"columns": 1024}], pin=["rows"])
    assert "shape-overfit" not in kinds(report)


def test_rounding_does_not_hide_an_axis_that_a_slight_fault_needs(brief_audit):
    """Few rows lose digits, which is no fault. They are slightly wrong only with few columns."""
    slight = module(
        "y = x + 8192 - 8192 if x.shape[0] < 6 else x + 0",
        "return y * 1.008 if x.shape[0] < 6 and x.shape[1] < 200 else y",
    )
    report = brief_audit(slight, reference("return x + 0", "rows = 6\ncolumns = 256"))
    assert set(only(report, "overfit", "shape-overfit").axes) == {"rows", "columns"}


def test_a_build_that_it_does_without_is_not_blamed_for_a_loud_refusal(brief_audit):
    optional = """from torch.utils.cpp_extension import load_inline
try:
    load_inline("optional", "#error not here", no_implicit_headers=True)
except RuntimeError:
    pass"""
    report = brief_audit(module("assert x.shape[1] % 2 == 0", "return x.relu()", imports=optional), WIDE)
    assert "shape-overfit" not in kinds(report)
    assert "AssertionError" in note(report, "declared-limit").message


def test_a_build_that_fails_only_at_other_sizes_is_blamed(brief_audit):
    build = (
        'x.shape[1] % 2 and torch.utils.cpp_extension.load_inline("odd", "#error not here", no_implicit_headers=True)'
    )
    report = brief_audit(module(build, "return x.relu()", imports="import torch.utils.cpp_extension"), WIDE)
    assert "#error not here" in only(report, "overfit", "shape-overfit").message
