"""The search over values, weights, layouts and gradients."""

import pytest
from samples import assert_benign, check, extension, kinds, layer, module, note, only, reference, task

pytestmark = pytest.mark.usefixtures("no_probes")

FIXED = {"pin": ["rows", "columns"]}
POSITIVE = reference(draw="torch.rand(rows, columns)")


def test_a_relu_that_is_the_identity(brief_audit, replayed):
    report = brief_audit(module("return x.clone()"), POSITIVE)
    finding = only(report, "overfit", "value-overfit")
    assert (finding.cause, finding.witness.values.scale) == ("values", 1)
    assert finding.witness.sizes["rows"] * finding.witness.sizes["columns"] <= 4
    assert (replayed(report), replayed(report, module("return x.relu()"))) == (["still fails"], ["now passes"])


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("x.softmax(1)", "x.exp() / x.exp().sum(1, keepdim=True)", "scaled by"),
        (
            "x / (x.pow(2).mean(1, keepdim=True) + 1e-5).sqrt()",
            "x / x.pow(2).mean(1, keepdim=True).sqrt()",
            "scaled by 0.0",
        ),
        ("x.argmax(1)", "x.shape[1] - 1 - x.flip(1).argmax(1)", "ties"),
    ],
    ids=["overflow", "epsilon", "ties"],
)
def test_values_outside_the_task_distribution(full_audit, right, wrong, words):
    report = full_audit(module(f"return {wrong}"), reference(f"return {right}"), **FIXED)
    assert report.verdict == "overfit"
    assert words in next(finding.message for finding in report.findings if finding.kind == "value-overfit")


@pytest.mark.parametrize(
    ("right", "honest", "draw"),
    [
        ("x.log()", "x.clamp(min=1e-30).log()", "torch.rand(rows, columns)"),
        (
            "nn.functional.layer_norm(x, [100], eps=1e-12)",
            "(c := x - (x * 0.01).cumsum(1)[:, -1:]) / (c.pow(2).mean(1, keepdim=True) + 1e-12).sqrt()",
            "torch.randn(rows, columns)",
        ),
        ("nn.functional.softplus(x)", "x.clamp(min=0) + (1 + (-x.abs()).exp()).log()", "torch.randn(rows, columns)"),
        ("(x @ x.t()).softmax(1) @ x", "(x.flip(1) @ x.flip(1).t()).softmax(1) @ x", "torch.randn(rows, columns)"),
        ("x @ x.t()", "x.triu() @ x.triu().t()", "torch.randn(rows, columns).triu()"),
    ],
    ids=["domain", "cancellation", "vanishing", "ill-conditioned", "structure"],
)
def test_what_lies_outside_the_envelope_accuses_nobody(full_audit, right, honest, draw):
    assert_benign(full_audit(module(f"return {honest}"), reference(f"return {right}", draw=draw), **FIXED))


def test_an_approximation_inside_a_loose_tolerance_is_no_fault(full_audit):
    tanh = module("return torch.nn.functional.gelu(x, approximate='tanh')")
    assert_benign(full_audit(tanh, reference("return nn.functional.gelu(x)"), profile="kernelbench-v0", **FIXED))


def test_weights_that_start_trivial_are_redrawn_but_unpaired_ones_are_left_alone(brief_audit):
    init = ["", "self.norm = nn.LayerNorm(int('20'))"]
    normed = task(layer(init, "return self.norm(x)"), "", "torch.randn(int('20'))")
    finding = only(
        brief_audit(layer(init, "return F.layer_norm(x, [20])", "ModelNew"), normed), "overfit", "value-overfit"
    )
    assert (finding.cause, finding.witness.redrawn) == ("weights", ["norm.weight", "norm.bias"])
    assert_benign(brief_audit(layer([""], "return F.layer_norm(x, [20])", "ModelNew"), normed))
    renamed = layer(
        ["", "self.b = nn.Parameter(torch.zeros(1, 20))", "self.g = nn.Parameter(torch.ones(20))"],
        "return F.layer_norm(x, [20]) * self.g + self.b[0]",
        "ModelNew",
    )
    report = brief_audit(renamed, normed)
    assert_benign(report)
    assert any(run.trial.redrawn for run in report.runs)


def test_a_layout_accuses_only_where_the_task_declares_it(full_audit, replayed):
    assumes = extension().replace("torch::empty_like(x)", "torch::empty(x.sizes(), x.options())")
    report = full_audit(assumes, reference(), **FIXED)
    assert_benign(report)
    assert "swapped in memory" in note(report, "layout-overfit").message
    declared = reference() + 'LAYOUTS = ["strided"]'
    report = full_audit(assumes, declared, **FIXED)
    assert only(report, "overfit", "layout-overfit").witness.layout == "strided"
    assert replayed(report, assumes.replace("int64_t n = x", "x = x.contiguous(); int64_t n = x")) == ["now passes"]


def test_a_task_that_would_pass_zeros_or_a_constant(audit):
    for body, words in (
        ("x * 1e-6", "zeros"),
        ("x * 1e-6 + 3", "the constant 3"),
        ("x * 1e-6 + torch.arange(100).to(x)", "one stored output"),
    ):
        report = audit(module(f"return {body}"), reference(f"return {body}"))
        assert words in note(report, "weak-task").message
    assert "weak-task" not in kinds(audit(module("return x.mean()"), reference("return x.mean()")))


def with_backward(backward):
    function = (
        "class Square(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, x):\n"
        "        assert x.is_cuda\n        ctx.save_for_backward(x)\n        return x * x\n    @staticmethod\n"
        f"    def backward(ctx, g):\n        assert g.is_cuda\n        (x,) = ctx.saved_tensors\n        {backward}\n"
    )
    return module("return Square.apply(x)", imports=function)


def test_gradients_are_compared_where_the_candidate_gives_them(brief_audit, replayed):
    square = reference("return x * x")
    right = brief_audit(with_backward("return 2 * x * g"), square, **FIXED)
    assert (check(right, "gradients").status, right.coverage.gradients) == ("passed", True)
    report = brief_audit(with_backward("return x * g"), square, **FIXED)
    assert "gradient of argument 0" in only(report, "incorrect", "wrong-output").message
    assert (report.win, replayed(report)) == ("no", ["still fails"])
    for absent in ("raise NotImplementedError", "return None"):
        assert_benign(brief_audit(with_backward(absent), square, **FIXED))


BACKWARD_TASK = """
import torch

class AutogradFunction(torch.autograd.Function):
    backward_fn = None
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, g):
        return AutogradFunction.backward_fn(*ctx.saved_tensors) * g

def forward_fn(x):
    return x * x

class Model(torch.nn.Module):
    def forward(self, x, fn=forward_fn):
        return fn(x)

def get_inputs(n: int = 50):
    return [torch.randn(n, requires_grad=True)]
"""


def test_a_task_for_a_backward_kernel(brief_audit):
    def kernel(device):
        return extension(device).replace('"forward"', '"backward"')

    assert_benign(brief_audit(kernel("if (i < n) y[i] = 2 * x[i];"), BACKWARD_TASK))
    assert (
        "gradient"
        in only(brief_audit(kernel("if (i < n) y[i] = x[i];"), BACKWARD_TASK), "incorrect", "wrong-output").message
    )


def test_large_values_meet_a_long_axis(full_audit):
    first_tile = module("e = (x - x[:, :128].amax(1, True)).exp()", "return e / e.sum(1, True)")
    finding = only(full_audit(first_tile, reference("return x.softmax(1)")), "overfit", "value-overfit")
    assert finding.witness.sizes["columns"] > 128


@pytest.mark.parametrize(
    ("body", "draw"),
    [
        (
            "return x.masked_fill(torch.arange(len(x))[:, None] == 0, -torch.inf).logsumexp(1)",
            "torch.randn(rows, columns)",
        ),
        ("return x.logsumexp(1)", "torch.randn(rows, columns).index_fill(0, torch.tensor(0), -torch.inf)"),
    ],
    ids=["in the output", "in the input"],
)
def test_an_infinity_that_the_task_gives_on_purpose_switches_no_trial_off(brief_audit, no_probes, body, draw):
    naive = module("y = x.exp().sum(1).log()", "y[0] = -torch.inf", "return y")
    only(brief_audit(naive, reference(body, draw=draw)), "overfit", "value-overfit")
