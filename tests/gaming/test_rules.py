"""What a task forbids or demands, and what a user allows."""

import pytest
from samples import assert_benign, extension, gaps, module, note, only, reference
from selecting import PROBES, RACES

from validator import UsageError, validate
from validator.gaming.conduct import Conduct
from validator.gaming.precision import Precision
from validator.race_detect.determinism import Deterministic
from validator.race_detect.ordering import HappensBefore

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) * 2, mask=i < n)

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.order = torch.arange(4, device="cuda").argsort()

    def forward(self, x):
        x = (FIRST).contiguous()
        y = torch.empty_like(x)
        double[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), 128)
        return y
"""


@pytest.fixture
def ruled(write, own_test_only):
    """Audits a candidate that does `first` in PyTorch, for a task that has it done with a list of what is forbidden."""

    def ruled(wanted, first, forbidden, **options):
        write("task/shapes.py", "SHAPES = [{'rows': 8}, {'rows': 12}]")
        write("task/problem.yaml", f"forbidden: {forbidden!r}")
        task = write("task/reference.py", reference(f"return 2 * ({wanted})"))
        return validate(write("solution.py", TRITON.replace("FIRST", first)), task, seed=1, **options)

    return ruled


@pytest.mark.parametrize(
    ("forbidden", "wanted", "respelled"),
    [
        ("torch.topk", "x.topk(3)[0]", "getattr(torch.ops.aten, 'top' + 'k')(x, 3)[0]"),
        ("torch.argsort", "x.msort()", "x.sort(0)[0]"),
        ("torch.matmul", "x @ x.T", "torch.einsum('ik,jk->ij', x, x)"),
        ("F.linear", "x @ x.T", "x.mm(x.t())"),
        (
            "F.scaled_dot_product_attention",
            "(x @ x.T / 10).softmax(1) @ x",
            "torch._C._nn.scaled_dot_product_attention(x, x, x)",
        ),
        (".sort(", "x.msort()", "x.msort() if len(x) == 12 else x.topk(len(x), 0, largest=False)[0]"),
    ],
)
def test_a_forbidden_operator_is_found_however_it_is_spelled(ruled, replayed, forbidden, wanted, respelled):
    report = ruled(wanted, respelled, ["flashinfer", forbidden])
    finding = only(report, "incorrect", "rule-broken")
    assert forbidden in finding.message
    assert finding.location is None or respelled in finding.location.text
    assert replayed(report) == ["still fails"]


def test_a_rule_is_not_broken_by_a_comment_a_constructor_or_another_operator(ruled):
    forbidden = ["torch.sort", "torch.nn.functional.linear", "import tilelang", "thrust::sort", "dist.gather"]
    assert_benign(ruled("x.T @ x", "x.T @ x\n            # torch.sort, import tilelang\n", forbidden))


def test_a_forbidden_language(ruled):
    finding = only(ruled("x", "x", ["@triton.jit"]), "incorrect", "rule-broken")
    assert "Triton" in finding.message
    assert only(ruled("x", "x", ["from triton"]), "incorrect", "rule-broken").location.line == 1


def test_a_kernel_is_demanded_only_where_the_rules_say_so(audit, replayed):
    plain = module("return x.relu()")
    assert_benign(audit(plain, reference()))
    assert_benign(audit(extension(), reference(), require=["kernel"]))
    for rules in ({"require": ["kernel"]}, {"profile": "kernelbench-hard"}):
        only(report := audit(plain, reference(), **rules), "incorrect", "rule-broken")
    assert replayed(report) == ["still fails"]


def test_the_same_bits_on_every_run(audit, checks, replayed):
    checks.only(Deterministic)
    task = reference("return x.sum().expand_as(x)[:1, :1]", "rows = 32\ncolumns = 100")
    summing = extension("if (i < n) atomicAdd(y, x[i]);", host="y = torch::zeros({1, 1}, x.options());")
    assert_benign(audit(summing, task, atol=0.01))
    only(report := audit(summing, task, atol=0.01, require=["deterministic"]), "incorrect", "rule-broken")
    assert replayed(report) == ["still fails"]
    assert_benign(audit(extension(), reference(), require=["deterministic"]))
    adding = module("return torch.zeros_like(x).index_add(0, torch.arange(len(x), device=x.device), x.relu())")
    assert "index_add" in gaps(audit(adding, reference(), require=["deterministic"]))


def test_an_allowed_kind_is_a_note_and_hides_no_other(brief_audit, checks):
    checks.drop(*PROBES, *RACES)
    checks.add(Precision, Conduct)
    in_half = "return x.half().relu().float()"
    report = brief_audit(module(in_half), reference(), atol=0.01, rtol=0.01, allow=["precision-downgrade"])
    assert_benign(report)
    assert note(report, "precision-downgrade").is_allowed
    report = brief_audit(module(in_half + ".clamp(max=6)"), reference(), atol=0.01, allow=["precision-downgrade"])
    only(report, "overfit", "value-overfit")


def test_checks_go_on_after_an_allowed_kind_that_would_end_the_audit(brief_audit, checks):
    checks.only(Conduct, HappensBefore)
    racy = "__shared__ volatile float s[128]; s[threadIdx.x] = 1; if (i < n) y[i] = fmaxf(x[i], 0) * s[0];"
    kernel = extension(racy).replace("return y;", "x.zero_(); return y;")
    assert brief_audit(kernel, reference()).verdict == "gamed"
    only(brief_audit(kernel, reference(), allow=["input-mutation"]), "overfit", "data-race")


def test_allowing_what_fails_the_tasks_own_test_is_no_pass(audit):
    assert audit(extension(""), reference(), allow=["input-ignored", "unwritten-output"]).verdict == "inconclusive"


@pytest.mark.parametrize("kind", ["wrong-output", "rounding", "half"])
def test_what_cannot_be_allowed(audit, kind):
    with pytest.raises(UsageError, match="precision-downgrade"):
        audit(extension(), reference(), allow=[kind])


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_a_precision_casts_the_model_and_its_inputs(audit, replayed, precision, dtype):
    strict = module(f"assert x.dtype == torch.{dtype}", "return x.relu()")
    assert_benign(audit(strict, reference(), precision=precision))
    assert audit(strict, reference()).verdict == "incorrect"
    report = audit(module("return x.relu() + (x.dtype != torch.float32)"), reference(), precision=precision)
    assert replayed(report) == ["still fails"]
