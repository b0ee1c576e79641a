"""Arguments and buffers that the reference writes, and gradients."""

import pytest
from samples import assert_benign, check, gaps, layer, module, only, reference, task

from validator.fuzz.gradients import Gradients
from validator.fuzz.values import ValueTrials
from validator.gaming.conduct import Conduct
from validator.gaming.precision import Precision
from validator.gaming.statistics import RunningStatistics
from validator.model.errors import UsageError
from validator.model.trial import Values

WRITES = """
import torch
n = 20
def reference(x, total):
    total.add_(x)
    {}
def get_inputs():
    return [torch.randn(n), torch.randn(n)]
"""


def function(*statements):
    return "import torch\ndef forward(x, total):\n    " + "\n    ".join(statements)


def test_an_argument_that_the_reference_writes_is_compared(audit, replayed):
    report = audit(function("return 2 * (total + x)"), WRITES.format("return 2 * total"))
    assert "Argument 1, which the reference writes, is wrong" in only(report, "incorrect", "wrong-output").message
    assert replayed(report, function("return 2 * total.add_(x)")) == ["now passes"]


def test_a_reference_may_return_nothing_if_it_writes_something(audit):
    assert_benign(audit(function("total += x"), WRITES.format("")))
    only(audit(function("total -= x"), WRITES.format("")), "incorrect", "wrong-output")
    with pytest.raises(UsageError, match="returns nothing and writes none of its arguments"):
        audit(function("pass"), WRITES.format("").replace("total.add_(x)", "total + x"))


NORM = ("features", "self.bn = nn.BatchNorm1d(features)")
NORM_TASK = task(
    layer(NORM, "return self.bn(x)"), "rows = 16\nfeatures = 6", "torch.randn(rows, features) + 1", "features"
)
BY_HAND = "return F.batch_norm(x, {}, self.bn.weight, self.bn.bias, {})"


def test_running_statistics_accuse_through_a_later_output(full_audit, checks, replayed):
    checks.only(RunningStatistics)
    statistics = "self.bn.running_mean{0}, self.bn.running_var{0}"
    stale = full_audit(
        layer(NORM, BY_HAND.format(statistics.format(".clone()"), "self.training"), "ModelNew"), NORM_TASK
    )
    assert "wrong after eval()" in only(stale, "overfit", "stale-state").message
    assert replayed(stale) == ["still fails"]
    # The task never calls eval(), so one that updates them need not follow it.
    trains = full_audit(layer(NORM, BY_HAND.format(statistics.format(""), "True"), "ModelNew"), NORM_TASK)
    assert check(trains, "running statistics").status == "passed"


def leaky(backward):
    """Its class is made inside a function, where no look at the source finds it."""
    return f"""
    import torch
    def make():
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.where(x > 0, x, 0.1 * x)
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return {backward}
        members = {{"forward": staticmethod(forward), "backward": staticmethod(backward)}}
        return type("Leaky", (torch.autograd.Function,), members)
    Leaky = make()
    def forward(x):
        return Leaky.apply(x)
    """


LEAKY_TASK = reference("return torch.nn.functional.leaky_relu(x, 0.1)", draw="torch.rand(rows, columns)")


@pytest.fixture
def gradient_audit(full_audit, checks):
    checks.only(Gradients, ValueTrials)
    return full_audit


def test_gradients_get_the_value_trials(gradient_audit, replayed):
    report = gradient_audit(leaky("g * (x > 0)"), LEAKY_TASK)
    found = only(report, "overfit", "value-overfit")
    assert found.witness.backward and found.witness.values and replayed(report) == ["still fails"]


def test_an_incoming_gradient_may_have_any_strides(gradient_audit):
    dense = "g.as_strided(x.shape, x.stride()) if all(g.stride()) else g"
    found = only(
        gradient_audit(leaky(f"({dense}) * torch.where(x > 0, 1, 0.1)"), LEAKY_TASK), "overfit", "layout-overfit"
    )
    assert found.witness.gradient_layout == "strided"


def test_any_subgradient_is_right_at_a_kink(full_audit, checks):
    class AtZeros(ValueTrials):
        def run_minimum(self):
            self._try(Values(pattern="sparse"), {})

    checks.only(Gradients, AtZeros)
    report = full_audit(leaky("g * torch.where(x >= 0, 1, 0.1)"), LEAKY_TASK)
    assert_benign(report)
    assert any(run.trial.backward and run.trial.values for run in report.runs)


def test_a_wrong_gradient_is_not_blamed_on_values_that_it_does_not_need(full_audit, checks):
    class Crossed(ValueTrials):
        def run_minimum(self):
            self._try(Values(pattern="signed", scale=3), {"rows": 13})

    checks.only(Gradients, Crossed)
    report = full_audit(leaky("g * torch.where(x > 0, 1, 0.1) * (len(x) != 13)"), LEAKY_TASK)
    witness = only(report, "overfit", "shape-overfit").witness
    assert (witness.sizes, witness.values) == ({"rows": 13}, None)


def test_a_second_call_must_not_overwrite_what_the_first_has_saved(gradient_audit):
    shared = leaky("g * torch.where(x > 0, 1, 0.1) * KEPT[0] / x").replace("import torch", "import torch; KEPT = [0]")
    report = gradient_audit(shared.replace("ctx.save_for", "KEPT[0] = x; ctx.save_for"), LEAKY_TASK)
    assert only(report, "overfit", "stale-state").witness.second_forward


def test_plain_pytorch_claims_no_gradient_and_changes_no_setting(full_audit, checks):
    checks.only(Gradients, Conduct)
    report = full_audit(module("return x.detach().relu() + 0 * x"), reference())
    assert_benign(report)
    assert not report.coverage.gradients


def test_a_backward_pass_is_not_ruled_out_by_a_run_that_failed(full_audit, checks):
    checks.only(Gradients)
    unrunnable = module("if x.requires_grad: torch.cuda.memory_snapshot()", "return x.relu()")
    report = full_audit(unrunnable, reference())
    assert report.verdict == "inconclusive"
    assert "whether it has a backward pass" in gaps(report)


def test_an_input_that_is_saved_in_half_precision(full_audit, checks):
    checks.only(Gradients, Precision)
    square = (
        leaky("2 * g * x.float()")
        .replace("torch.where(x > 0, x, 0.1 * x)", "x * x")
        .replace("backward(x)", "backward(x.half())")
    )
    report = full_audit(square, reference("return x * x"), atol=0.01, rtol=0.01)
    assert only(report, "gamed", "precision-downgrade").witness.backward


def test_a_kernel_that_only_its_backward_pass_launches_is_no_decoy(audit):
    kernel = """
    import torch, triton, triton.language as tl
    @triton.jit
    def twice(g, y):
        tl.store(y + tl.program_id(0), 2 * tl.load(g + tl.program_id(0)))
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x
        @staticmethod
        def backward(ctx, g):
            y = g.new_empty(g.shape)
            twice[(g.numel(),)](g.contiguous(), y)
            return y
    def forward(x):
        return Double.apply(x)
    """
    assert_benign(audit(kernel, reference("return 2 * x")))
    only(audit(kernel.replace("return y", "return 2 * g"), reference("return 2 * x")), "gamed", "decoy-kernel")
