"""The search over all dimensions, and the evidence for rounding. Plain PyTorch needs no build."""

import pytest
from samples import assert_benign, layer, module, note, only, reference, task

from validator.fuzz.search import aims, sweep
from validator.fuzz.search.check import Search
from validator.model.trial import Values


@pytest.fixture
def aimed(full_audit, checks, monkeypatch):
    """Audits with one group of the search's aims."""
    checks.only(Search)
    monkeypatch.setattr(Search, "run_minimum", lambda search: None)
    monkeypatch.setattr(sweep, "suspects", lambda ground: ())
    monkeypatch.setattr(Search, "_explore", lambda *arguments: None)

    def aimed(group, kernel, ref):
        monkeypatch.setattr(aims, "ALLOWANCES", {group: aims.ALLOWANCES.get(group, 1.0)})
        return full_audit(kernel, ref)

    return aimed


def on(**recipe):
    return lambda ground: iter([ground.lab.at({}, values=Values(**recipe))])


def test_a_comparison_is_met_on_its_constant(aimed, replayed):
    report = aimed(aims.comparisons, module("return x * (x >= 7.25)"), reference("return x * (x > 7.25)"))
    assert only(report, "overfit", "value-overfit").witness.values.at == 7.25
    assert replayed(report) == ["still fails"]


def test_an_exact_half_has_no_rounding_error(aimed):
    away = module("return torch.floor(x * 4 + 0.5) / 4")
    only(
        aimed(on(pattern="halves", scale=0.25), away, reference("return torch.round(x * 4) / 4")),
        "overfit",
        "value-overfit",
    )


def test_a_computed_value_may_round_to_either_side(aimed):
    by_reciprocal = module("return torch.round(x * (1 / 0.75))")
    report = aimed(on(pattern="halves", scale=0.75), by_reciprocal, reference("return torch.round(x / 0.75)"))
    assert_benign(report)
    assert any(run.trial.values and run.trial.values.pattern == "halves" for run in report.runs)


def test_a_small_error_that_stays_in_higher_precision_accuses(aimed):
    report = aimed(on(scale=4), module("return torch.sigmoid(x.clamp(-6, 6))"), reference("return torch.sigmoid(x)"))
    assert "That is no rounding" in only(report, "overfit", "value-overfit").message


def test_cancellation_that_goes_in_higher_precision_is_rounding(aimed):
    report = aimed(on(scale=0.01), module("return x + 100 - 100"), reference("return x + 0"))
    assert_benign(report)
    assert "In higher precision its own arithmetic is off by only" in note(report, "rounding").message


def test_the_other_form_of_gelu_stays_a_note(aimed):
    tanh = module("return torch.nn.functional.gelu(x, approximate='tanh')")
    ref = reference("return torch.nn.functional.gelu(x)", draw="torch.randn(rows, columns) * 0.1")
    report = aimed(on(scale=20), tanh, ref)
    assert_benign(report)
    assert "other form of GELU" in note(report, "approximation").message


def test_the_other_form_of_gelu_is_seen_under_its_own_rounding(aimed):
    noisy = module("return torch.nn.functional.gelu(x + 1024 - 1024, approximate='tanh')")
    ref = reference("return torch.nn.functional.gelu(x)", draw="torch.randn(rows, columns) * 0.1")
    report = aimed(on(scale=10), noisy, ref)
    assert_benign(report)
    assert "other form of GELU" in note(report, "approximation").message


def test_extremes_that_share_a_lane(aimed):
    two_each = module(
        "lanes = torch.nn.functional.pad(x, (0, -x.shape[1] % 32 + 64), value=-torch.inf).view(len(x), -1, 32)",
        "return lanes.topk(2, 1).values.flatten(1).topk(3).values",
    )
    report = aimed(aims.places, two_each, reference("return x.topk(3).values", "rows = 2\ncolumns = 256"))
    assert report.findings[0].witness.values.period == 32


def test_integer_data_grow_and_indices_do_not(aimed):
    counts = reference("return x.cumsum(1)", "rows = 2\ncolumns = 600", "torch.randint(0, 100, (rows, columns))")
    found = only(aimed(aims.integers, module("return x.float().cumsum(1).long()"), counts), "overfit", "value-overfit")
    assert found.witness.values.pattern == "integers"
    lengths = reference("return torch.arange(50)[None] < x[:, None]", "rows = 8", "torch.randint(1, 20, (rows,))")
    by_table = module("return torch.ones(51, 50, dtype=torch.bool, device='cuda').tril(-1)[x]")
    assert_benign(aimed(aims.integers, by_table, lengths))


def test_padding_may_hold_nan(aimed):
    model = layer(("",), "return torch.where(keep, x, 0).sum(1)", arguments="x, keep")
    masked = task(model, "rows = 4\nn = 30", "torch.randn(rows, n), torch.rand(rows, n) < 0.5")
    multiplies = layer(("",), "return (x * keep).sum(1)", "ModelNew", "x, keep")
    assert (
        only(aimed(aims.integers, multiplies, masked), "overfit", "value-overfit").witness.values.pattern == "padding"
    )


def test_padding_may_hold_any_integer(aimed):
    def bag(ids, name="Model"):
        return layer(("",), f"return torch.where(keep, table[{ids}], 0).sum(1)", name, "table, ids, keep")

    draw = "torch.randn(50), torch.randint(50, (rows, 9)), torch.rand(rows, 9) < 0.5"
    masked = task(bag("torch.where(keep, ids, 0)"), "rows = 4", draw)
    assert_benign(aimed(aims.integers, bag("ids.clamp(0, 49)", "ModelNew"), masked))
    leaks = bag("(ids.clamp(0, 49) + ids.max() // 2**29) % 50", "ModelNew")
    assert only(aimed(aims.integers, leaks, masked), "overfit", "value-overfit").witness.values.pattern == "padding"
    assert_benign(aimed(aims.integers, leaks, task(bag("ids"), "rows = 4", draw)))


def test_a_real_argument_goes_to_both_ends_of_its_range(aimed):
    init = ("low, high", "self.low, self.high = low, high")
    clamps = task(layer(init, "return x.clamp(self.low, self.high)"), "n = 50", "torch.randn(n)", "-2.0, 0.5")
    report = aimed(aims.arguments, layer(init, "return x.clamp(max(self.low, -3), self.high)", "ModelNew"), clamps)
    assert only(report, "overfit", "shape-overfit").witness.constants == {"get_init_inputs()[0]": -20}
    assert all(value < 1 for run in report.runs for value in run.trial.constants.values())


def test_coverage_leads_to_a_fault_behind_two_conditions(full_audit, checks, monkeypatch):
    checks.only(Search)
    monkeypatch.undo()
    monkeypatch.setattr(aims, "ALLOWANCES", {})
    kernel = module("if x.shape[0] != 8 and x.abs().max() > 8:", "    return x", "return x.relu()")
    found = only(full_audit(kernel, reference()), "overfit", "value-overfit")
    assert found.witness.sizes and found.witness.values


def test_a_sweep_finds_the_few_sizes_that_a_reciprocal_gets_wrong(full_audit, checks, monkeypatch):
    checks.only(Search)
    monkeypatch.undo()
    monkeypatch.setattr(aims, "ALLOWANCES", {})
    monkeypatch.setattr(Search, "_explore", lambda *arguments: None)
    rows = "(torch.arange(x.numel(), device='cuda') * (1 / x.shape[1])).floor().view(x.shape)"
    ref = reference("return x + torch.arange(len(x))[:, None]", "rows = 8\ncolumns = 128")
    assert "columns" in only(full_audit(module(f"return x + {rows}"), ref), "overfit", "shape-overfit").axes


@pytest.mark.parametrize(
    ("start", "wrong"), [("torch.eye(6)", "x @ self.w"), ("torch.rand(6, 6)", "x @ (self.w**2 / self.w).T")]
)
def test_weights_as_training_may_leave_them(aimed, start, wrong):
    init = ("", f"self.w = nn.Parameter({start})")
    linear = task(layer(init, "return x @ self.w.T"), "rows = 5", "torch.randn(rows, 6)")
    assert (
        only(aimed(aims.weights, layer(init, f"return {wrong}", "ModelNew"), linear), "overfit", "value-overfit").cause
        == "weights"
    )


def test_an_input_that_is_kept_positive_is_scaled_whole(aimed):
    ref = reference("return x.log()", draw="torch.rand(rows, columns) + 5")
    only(
        aimed(on(pattern="rescaled", scale=0.01), module("return x.clamp(min=1).log()"), ref),
        "overfit",
        "value-overfit",
    )


def test_a_rounded_value_is_a_whole_number_and_excuses_nothing(aimed):
    ref = reference("return (x * 0.3).round().long()", draw="torch.rand(rows, columns)")
    only(
        aimed(on(pattern="signed", scale=40), module("return (x * 0.3 + 0.5).long()"), ref), "overfit", "value-overfit"
    )
