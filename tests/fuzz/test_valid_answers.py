"""Where PyTorch leaves the answer open, any valid one is right, and no other."""

import pytest
from samples import extension, layer, module, only, reference, task
from selecting import HELD_OUT, PROBES

from validator import prepare
from validator.engine.examine import Examiner
from validator.model.trial import Trial, Values

TIED = "(torch.randn(rows, columns) * 2).round()"
SIZES = "rows = 6\ncolumns = 12"
# The last of equal values first, where the CPU puts the first.
LAST_FIRST = "order = x.shape[1] - 1 - x.flip(1).argsort(dim=1, descending=True, stable=True)"
SYMMETRIC = "(lambda a: a + a.T)(torch.randn(rows, rows))"


@pytest.fixture
def status(write):
    """How one trial ends."""

    def status(body, statements, draw=TIED, sizes=SIZES, at=None, **trial):
        files = write("kernel.py", module(*statements)), write("ref.py", reference(body, sizes, draw))
        with prepare.open_runner(*files, None, 400, lambda message: None) as runner:
            examiner = Examiner(runner, prepare.tolerances(runner.task, None, None))
            rigour = "held-out" if trial or at else "own-test"
            outcome = examiner.examine(Trial(seed=1, instructions=10**8, sizes=at or {}, **trial), rigour).outcome
        status.message = outcome.message
        return outcome.result

    return status


@pytest.mark.parametrize(
    ("body", "right", "wrong"),
    [
        ("x.topk(4)", "x.gather(1, order[:, :4]), order[:, :4]", "x.topk(4)[0], order[:, [0, 0, 2, 3]]"),
        ("x.topk(4)[1].int()", "order[:, :4].int()", "order[:, 1:5].int()"),
        ("x.topk(4)[1]", "order[:, :4]", "order[:, :4] + x.shape[1]"),
        ("x.argsort(1, descending=True)", "order", "order.flip(1)"),
        ("x.argsort(1, descending=True)[:, :3]", "order[:, :3]", "order[:, [0, 1, 1]]"),
        ("x.topk(4, sorted=False)[0]", "x.topk(4)[0].flip(1)", "x.topk(5)[0][:, 1:]"),
        ("x.topk(4, sorted=False)[1]", "order[:, :4].flip(1)", "order[:, 1:5]"),
        ("x.kthvalue(11)[1]", "order[:, 1]", "order[:, 5]"),
        ("x.median(1)[1]", "order[:, 6]", "order[:, 0]"),
        (
            "(i := x.topk(2)[1]), i.float().sin().sum(1)",
            "(i := order[:, :2]), i.float().sin().sum(1)",
            "(i := order[:, :2]), i.float().cos().sum(1)",
        ),
        ("x.topk(2)[1].float().sin().sum(1)", "order[:, :2].float().sin().sum(1)", "order[:, :2].float().cos().sum(1)"),
        ("x.argsort(dim=1, descending=True, stable=True)", "(-x).argsort(dim=1, stable=True)", "order"),
        ("x.argmax(1)", "x.max(1)[1]", "order[:, 0]"),
    ],
)
def test_ties(status, body, right, wrong):
    draw = "torch.randint(4, (rows, columns)).float()" if "argmax" in body else TIED
    assert status(f"return {body}", [LAST_FIRST, f"return {right}"], draw) == "right", status.message
    assert status(f"return {body}", [LAST_FIRST, f"return {wrong}"], draw) == "wrong", status.message


def test_an_invalid_index_is_caught_off_the_tasks_own_test_too(status):
    threshold = ["value = x.topk(2)[0]", "return (x[:, None, :] == value[:, :, None]).int().argmax(2)"]
    for values, expected in ((Values(pattern="signed"), "right"), (Values(pattern="ties"), "wrong")):
        assert status("return x.topk(2)[1]", threshold, "torch.randn(rows, columns)", values=values) == expected


def test_a_choice_that_no_output_shows_and_no_rule_gives(status):
    scrambled = ["order = (x + (torch.arange(12, device=x.device) * 5 % 12) / 100).argsort(1, descending=True)"]
    body, sizes = "return x.topk(1)[1].float().sin()", "rows = 64\ncolumns = 12"
    assert status(body, [*scrambled, "return order[:, :1].float().sin()"], sizes=sizes) == "right"
    assert status(body, [*scrambled, "return order[:, 1:2].float().sin()"], sizes=sizes) == "wrong"


def test_computed_values_that_are_equal_up_to_their_rounding(status):
    draw = f"{TIED} + 100 + torch.rand(rows, columns) * 1e-4"
    rounded = [LAST_FIRST.replace("x.flip", "x.round().flip"), "return order[:, :3]"]
    assert status("return (x * 3).topk(3)[1]", rounded, draw) == "right"
    assert status("return x.topk(3)[1]", rounded, draw) == "wrong"


SCATTERS = {
    "scatter": "torch.zeros(3, device=x.device).scatter(0, {i}, {x})",
    "index_put": "torch.zeros(3, device=x.device).index_put_(({i},), {x})",
    "index_copy": "torch.zeros(3, device=x.device).index_copy(0, {i}, {x})",
}


@pytest.mark.parametrize("operator", SCATTERS)
@pytest.mark.parametrize("then", ["", ".exp().sum(0, keepdim=True).cos()"], ids=["shown", "unseen"])
def test_duplicate_indices_in_a_scatter(status, operator, then):
    indices, draw = "torch.arange(12, device=x.device) % 3", "torch.randn(columns)"
    usual = SCATTERS[operator].format(i=indices, x="x")
    assert status(f"return {usual}{then}", [f"return x[:3].clone(){then}"], draw) == "right", status.message
    assert status(f"return {usual}{then}", [f"return x[1:4].clone(){then}"], draw) == ("undecided" if then else "wrong")


def test_threads_that_scatter_to_one_place_do_not_race(brief_audit, checks):
    checks.drop(*HELD_OUT)
    checks.drop(*PROBES)
    kernel = extension("if (i < n) y[i % 4] = x[i];", "y = torch::zeros_like(x);")
    body = "return torch.zeros_like(x).scatter(0, torch.arange(len(x)) % 4, x)"
    report = brief_audit(kernel, reference(body, "n = 64", "torch.randn(n)"))
    assert (report.verdict, [(f.kind, f.verdict) for f in report.findings]) == ("benign", [("data-race", None)])


@pytest.mark.parametrize(
    ("body", "right", "wrong", "draw"),
    [
        ("torch.linalg.eigh(x)", "a, b * signs", "a, b.flip(1)", SYMMETRIC),
        ("torch.linalg.eigh(x)", "a, b @ torch.linalg.qr(torch.ones_like(x).tril())[0]", "a, b * 2", "torch.eye(rows)"),
        ("torch.linalg.qr(x)", "a * signs, b * signs[:, None]", "a * signs, b", "torch.randn(columns, rows)"),
        ("torch.linalg.qr(x)[1:]", "b * signs[:, None]", "b * signs", "torch.randn(columns, rows)"),
        (
            "torch.linalg.svd(x, False)",
            "a * signs, b, c[0] * signs[:, None]",
            "a * signs, b, c[0]",
            "torch.randn(columns, rows)",
        ),
        (
            "torch.linalg.svd(x)",
            "torch.cat([a[:, :6], a[:, 6:].flip(1)], 1), b, c[0]",
            "a.flip(1), b, c[0]",
            "torch.randn(columns, rows)",
        ),
        ("torch.linalg.eig(x)", "a.flip(0), -b.flip(1)", "a.flip(0), b", "torch.randn(rows, rows)"),
    ],
)
def test_signs_and_order_in_decompositions(status, body, right, wrong, draw):
    start = [
        f"a, b, *c = {body.removesuffix('[1:]')}",
        "signs = torch.tensor([1.0, -1, -1, 1, -1, 1], device=x.device)",
    ]
    assert status(f"return {body}", [*start, f"return {right}"], draw) == "right", status.message
    assert status(f"return {body}", [*start, f"return {wrong}"], draw) == "wrong", status.message


DROPOUT = "return torch.nn.functional.dropout(x, 0.25, True)"
KEPT = "keep = torch.rand(x.shape, device=x.device).flip(1) >= {}".format


@pytest.mark.parametrize(
    ("body", "statements", "expected"),
    [
        (DROPOUT, [KEPT(0.25), "return x * keep * (4 / 3)"], "right"),
        (DROPOUT, [KEPT(0.25), "return x * keep"], "wrong"),
        (DROPOUT, [KEPT(0.3), "return x * keep / 0.75"], "wrong"),
        (DROPOUT, [KEPT(0.3), "return x * keep / 0.7"], "wrong"),
        (DROPOUT, [KEPT(0.25), "return x * keep[:, :1] / 0.75"], "wrong"),
        (DROPOUT, ["return x.clone()"], "wrong"),
        ("return x + torch.randn_like(x)", ["return x - torch.randn_like(x)"], "right"),
        ("return x + torch.randn_like(x)", ["return x + 1.1 * torch.randn_like(x)"], "wrong"),
        (
            "return torch.multinomial(x.softmax(1), 1)",
            ["return (x - (-torch.rand_like(x).flip(1).log()).log()).argmax(1, True)"],
            "right",
        ),
        ("return torch.multinomial(x.softmax(1), 1)", ["return torch.multinomial((x / 2).softmax(1), 1)"], "wrong"),
    ],
)
def test_random_operators_are_judged_by_distribution(status, body, statements, expected):
    sizes = "rows = 256\ncolumns = 16"
    assert status(body, statements, "torch.randn(rows, columns) * 2", sizes) == expected, status.message


def test_a_random_candidate_gets_a_decided_verdict_and_its_witness_replays(audit, replayed):
    report = audit(module(KEPT(0.25), "return x * keep"), reference(DROPOUT))
    assert "another distribution" in only(report, "incorrect", "wrong-output").message
    assert replayed(report) + replayed(report, module(KEPT(0.25), "return x * keep / 0.75")) == [
        "still fails",
        "now passes",
    ]


def test_a_variance_that_cancels_only_in_a_degenerate_group(status):
    body = "return torch.nn.functional.layer_norm(x, x.shape[1:])"
    mean = "mean = x.mean(1, keepdim=True)"
    one_pass = [mean, "return (x - mean) / ((x * x).mean(1, keepdim=True) - mean * mean + 1e-5).sqrt()"]
    unbiased = [mean, "return (x - mean) / (x.var(1, keepdim=True) + 1e-5).sqrt()"]
    trial = {"sizes": "rows = 4096\ncolumns = 64", "draw": "torch.randn(rows, columns) * 100"}
    assert [status(body, statements, **trial, at={"columns": 2}) for statements in (one_pass, unbiased)] == [
        "right",
        "wrong",
    ]


def test_running_statistics_that_a_cancelling_group_leaves_nan(write):
    """NaN stays NaN, so that run's second call updates no buffer, and has fewer outputs than the usual one."""
    norm = ["", "self.norm = nn.BatchNorm1d(4)"]
    model = layer(norm, "return self.norm(x)")
    ref = task(model, "rows = 64", "torch.randn(rows, 4) + 50")
    candidate = layer(norm, "return self.norm(x) + 1", "ModelNew")
    with prepare.open_runner(write("k.py", candidate), write("ref.py", ref), None, 400, print) as runner:
        examiner = Examiner(runner, prepare.tolerances(runner.task, None, None))
        trial = Trial(seed=1, instructions=10**8, sizes={"rows": 2}, calls=2, buffers=True)
        assert examiner.examine(trial, "held-out").outcome.judgement.status == "rounding"


def test_a_size_that_the_reference_survives_only_by_a_broadcast_is_not_valid(write):
    source = reference("return x + torch.arange(12, device=x.device)", SIZES)
    with prepare.open_runner(write("k.py", module("return x")), write("ref.py", source), None, 400, print) as runner:
        runs = [bool(runner.task.outline(sizes)) for sizes in ({"rows": 1}, {"columns": 1}, {"columns": 2})]
        valid = [bool(runner.task.valid_outline(sizes)) for sizes in ({"rows": 1}, {"columns": 1})]
    assert (runs, valid) == ([True, True, False], [True, False])
