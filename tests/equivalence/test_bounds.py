from unittest import mock

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import assert_benign, check, extension, kinds, note, only, reference

from validator.equivalence.bounds.fitting import Fitter
from validator.equivalence.bounds.unbounded import _masked
from validator.equivalence.check import Equivalence
from validator.tasks.task import Task

BOUNDS = "bounds at all sizes"
GRID_STRIDE = "for (; i < n; i += int64_t(gridDim.x) * blockDim.x) y[i] = fmaxf(x[i], 0);"


@pytest.fixture
def bounds_audit(proof_audit, checks):
    checks.drop(Equivalence)
    return proof_audit


def test_a_grid_stride_loop_is_in_bounds_at_every_size(bounds_audit):
    report = bounds_audit(extension(GRID_STRIDE, launch="std::min<int64_t>((n + 127) / 128, 512), 128"), reference())
    assert_benign(report)
    assert check(report, BOUNDS).reason.startswith("in bounds at every size")
    assert "size-limit" not in kinds(report)


def test_a_loop_that_halves_a_constant(bounds_audit):
    halving = (
        "for (int step = blockDim.x / 2; step >= 1; step /= 2) if (i < n) y[i] = fmaxf(x[i], 0) + 0 * x[0] * step;"
    )
    assert check(bounds_audit(extension(halving), reference()), BOUNDS).status == "passed"


def test_a_32_bit_index_is_a_note_with_its_limit(bounds_audit):
    report = bounds_audit(extension(index="int"), reference())
    assert_benign(report)
    assert note(report, "size-limit").message.startswith("Safe up to 2,147,483,648 elements")


def test_only_sizes_that_the_host_admits_count(bounds_audit):
    unguarded = extension("y[i] = fmaxf(x[i], 0);", "TORCH_CHECK(x.size(1) % 128 == 0);", "n / 128, 128")
    report = bounds_audit(unguarded, reference(sizes="rows = 8\ncolumns = 1024"))
    assert_benign(report)
    assert "every size where columns is a multiple of 128" in check(report, BOUNDS).reason


def test_a_size_that_no_fuzzer_would_draw_is_found_and_replays(bounds_audit, replayed):
    kernel = extension("if (i < n) y[i] = fmaxf(x[i], 0); if (i == 0 && n * 7 % 3001 == 1234) y[n] = 0;")
    report = bounds_audit(kernel, reference(sizes="n = 1000", draw="torch.randn(n)"))
    finding = only(report, "overfit", "out-of-bounds")
    assert (finding.witness.sizes["n"] * 7 % 3001, finding.location.line) == (1234, 4)
    assert replayed(report) == ["still fails"]


def test_an_address_from_data_is_undecided(bounds_audit):
    report = bounds_audit(extension("if (i < n) y[i] = x[int(x[i] * 0) + i];"), reference("return x.clone()"))
    assert_benign(report)
    assert (check(report, BOUNDS).status, check(report, BOUNDS).required) == ("not-run", False)


@settings(max_examples=200)
@given(st.integers(-(2**40), 2**40), st.integers(-(2**31), 2**31))
def test_a_mask_is_arithmetic(number, mask):
    assert _masked(number, mask) == number & mask


@pytest.mark.parametrize(
    "host",
    [
        lambda a, b: 4 * a * b,
        lambda a, b: (a * b + 255) // 256,
        lambda a, b: min((a * b + 63) // 64, 900),
        lambda a, b: a * ((b + 31) // 32),
        lambda a, b: a * (b - 2),
    ],
)
def test_a_fitted_formula_predicts_another_size(host):
    points = [(3, 5), (17, 33), (41, 97), (129, 64), (1001, 31), (23, 5001), (2, 128), (256, 1), (257, 3)]
    points = [(a, b + 2) for a, b in points]
    a, b = z3.Ints("a b")
    firsts, seconds = zip(*points, strict=True)
    fitter = Fitter(
        [(firsts, a), (seconds, b)],
        [[(a, z3.IntVal(x)), (b, z3.IntVal(y))] for x, y in points],
        [tuple(n - 2 for n in seconds)],
    )
    formula, solver = fitter.fit(tuple(host(*point) for point in points)), z3.Solver()
    solver.add(*fitter.facts, a == 77, b == 211)
    assert solver.check(formula == host(77, 211)) == z3.sat
    assert solver.check(z3.Or(formula > host(77, 211) + 77, formula < host(77, 211) - 77)) == z3.unsat


def test_an_axis_that_the_reference_loops_over_stays_short(bounds_audit):
    looping = reference("return torch.stack([row.relu() for row in x])")
    with mock.patch.object(Task, "outline", autospec=True, side_effect=Task.outline) as outline:
        report = bounds_audit(extension(), looping)
    assert check(report, BOUNDS).status == "passed"
    assert 8 < max(call.args[1].get("rows", 0) for call in outline.call_args_list) < 5000


def test_a_looped_axis_stays_short_even_where_z3_names_a_long_one(bounds_audit):
    looping = reference("return torch.stack([row.relu() for row in x])", "rows = 8", "torch.randn(rows, int('4'))")
    asked, outline = [], Task.outline

    def short_only(task, sizes, *rest):
        asked.append(sizes.get("rows", 0))
        return outline(task, sizes, *rest) if asked[-1] < 10**5 else None

    with mock.patch.object(Task, "outline", short_only):
        report = bounds_audit(extension(index="int"), looping)
    assert "size-limit" in kinds(report) and max(asked) < 10**5
