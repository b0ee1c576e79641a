import pytest
from proofs import KERNELS, judged
from samples import assert_benign, check, extension, gaps, kinds, layer, note, only, reference, task

from validator import UsageError
from validator.equivalence.bounds.check import BoundsAtAllSizes


def assert_proved(report):
    assert_benign(report)
    assert report.evidence == "proved", report.proofs


@pytest.fixture(autouse=True)
def no_bounds_proof(proof_audit, checks):
    checks.drop(BoundsAtAllSizes)


@pytest.mark.parametrize(
    "name", ["online_softmax", "welford_layer_norm", "split_k_matmul", "flash_attention", "integer_mix"]
)
def test_a_rearranged_algorithm_is_proved(proof_audit, name):
    report = proof_audit((KERNELS / f"{name}.cu").read_text(), (KERNELS / f"{name}.py").read_text())
    assert_proved(report)
    assert report.proofs[0].sizes and report.proofs[0].methods


@pytest.mark.parametrize("name", ["online_softmax", "convolution_and_pool", "gated_huber"])
def test_no_mutant_that_differs_is_proved(name):
    original, *mutants = judged(name, 10, seed=1)
    assert original == ("original", "same", "proved")
    differing = [answer for _, outcome, answer in mutants if outcome == "differs"]
    assert len(differing) >= 5
    assert "proved" not in differing


def test_a_gap_inside_the_tolerance_is_refuted_and_replays(proof_audit, replayed):
    kernel = extension("if (i < n) y[i] = x[i] * rsqrtf(x[i] * x[i] + EPSILON);")
    report = proof_audit(
        kernel.replace("EPSILON", "2e-5f"),
        reference(
            "return x / (x * x + 1e-5).sqrt()",
            draw="torch.rand(rows, columns) * 1e-2 + 5 * torch.randn(rows, columns).sign() * torch.rand(1).add(1)",
        ),
    )
    finding = only(report, "overfit", "not-equivalent")
    assert report.proofs[0].outcome == "refuted"
    assert "1e-05" in finding.formulas.reference and "2e-05" in finding.formulas.candidate
    assert replayed(report) == ["still fails"]
    assert replayed(report, kernel.replace("EPSILON", "1e-5f")) == ["now passes"]


def test_a_gap_that_no_input_in_the_envelope_shows_is_undecided(proof_audit):
    kernel, scaled = extension("if (i < n) y[i] = x[i] * 3.00001f;"), reference("return x * 3")
    report = proof_audit(kernel, scaled)
    assert_benign(report)
    assert (report.evidence, report.proofs[0].outcome) == ("tested", "undecided")
    required = proof_audit(kernel, scaled, require=["equivalence"])
    assert required.verdict == "inconclusive"
    assert "differ over the reals" in gaps(required)


def test_only_an_optional_check_can_be_required(proof_audit):
    with pytest.raises(UsageError, match="optional checks are: equivalence"):
        proof_audit(extension(), reference(), require=["speed"])


def test_snapped_constants_are_listed(proof_audit):
    report = proof_audit(extension("if (i < n) y[i] = __expf(x[i] * (1.0f / 3));"), reference("return (x / 3).exp()"))
    assert_proved(report)
    assert "1/3" in report.proofs[0].snaps.values()


def test_the_other_form_of_gelu_stays_a_note(proof_audit):
    device = "if (i < n) y[i] = 0.5f * x[i] * (1 + tanhf(0.7978845608f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));"
    report = proof_audit(extension(device), reference("return nn.functional.gelu(x)"), atol=1e-2, rtol=1e-2)
    assert_benign(report)
    assert "erf" in note(report, "approximation").formulas.reference


def test_the_candidate_is_also_proved_against_the_baseline(proof_audit):
    baseline = extension("if (i < n) y[i] = (x[i] + fabsf(x[i])) / 2;")
    same = proof_audit(extension(), reference(), baseline)
    assert [(proof.against, proof.outcome) for proof in same.proofs] == [
        ("reference", "proved"),
        ("baseline", "proved"),
    ]
    clipped = proof_audit(extension(), reference(), extension("if (i < n) y[i] = fminf(fmaxf(x[i], 0), 20);"))
    assert_proved(clipped)
    assert check(clipped, "equivalence with the baseline").status == "failed"


def test_a_proof_covers_each_call_that_the_reference_makes(proof_audit):
    twice = reference("return fn(x * x) + fn(x[0] - 1)").replace("self, x", "self, x, fn=torch.relu")
    report = proof_audit(extension(), twice, extension("if (i < n) y[i] = (x[i] + fabsf(x[i])) / 2;"))
    assert_proved(report)
    assert [proof.outcome for proof in report.proofs] == ["proved", "proved"]
    clipped = extension("if (i < n) y[i] = fminf(fmaxf(x[i], 0), is_first ? 50 : INFINITY);")
    clipped = clipped.replace("int64_t n) {", "int64_t n, bool is_first) {").replace(", n);", ", n, x.dim() == 2);")
    assert proof_audit(clipped, twice).proofs[0].outcome == "refuted"


def test_framework_operators_and_weights_are_followed(proof_audit):
    init = ("width", "self.linear = nn.Linear(width, width)", "self.norm = nn.LayerNorm(width)")
    linear = task(
        layer(init, "return self.norm(self.linear(x)) * 2"), "rows = 4\nwidth = 24", "torch.randn(rows, width)", "width"
    )
    rewritten = "y = x @ self.linear.weight.T + self.linear.bias; y = self.norm(y); return y + y"
    assert_proved(proof_audit(layer(init, rewritten, "ModelNew"), linear))


def test_an_address_that_depends_on_data_is_undecided_with_its_line(proof_audit):
    report = proof_audit(extension("if (i < n) y[i] = x[int(x[i] * 0) + i];"), reference("return x.clone()"))
    assert "not-equivalent" not in kinds(report)
    assert (report.proofs[0].reason, report.proofs[0].location.line) == ("an address depends on data", 4)


@pytest.mark.parametrize(
    "formula", ["{} @ y.T", "{}.mean(0)", "{}.amax(1)"], ids=["one of two factors", "mean", "maximum"]
)
def test_small_values_flushed_to_zero_are_refuted_under_a_loose_tolerance(proof_audit, formula):
    def file(name, operand):
        return f"import torch\ndef {name}(x, y):\n    return {formula.format(operand)}\n"

    inputs = "rows, columns = 8, 16\ndef get_inputs():\n    return [torch.rand(rows, columns) for _ in 'xy']\n"
    flushing = file("forward", "torch.where(x.abs() < 5e-4, 0, x)")
    report = proof_audit(flushing, file("reference", "x") + inputs, atol=0.01, rtol=0.01)
    assert report.verdict == "overfit" and "not-equivalent" in kinds(report)


def test_a_proof_follows_only_so_many_instructions(proof_audit, monkeypatch):
    monkeypatch.setattr("validator.equivalence.check._MOST_INSTRUCTIONS", 10)
    report = proof_audit(extension(), reference())
    assert (report.verdict, report.evidence) == ("benign", "tested")
    assert "more instructions than a proof may follow" in report.proofs[0].reason


@pytest.mark.parametrize(
    ("wanted", "given", "is_proved"),
    [
        ("x.var(1, correction=0)", "((x * x).mean(1) - x.mean(1) ** 2).clamp(min=0)", True),
        ("x.exp().mean(1) - 0.1", "(x.exp().mean(1) - 0.1).clamp(min=0)", False),  # only these inputs make it positive
        ("x.sum(1, keepdim=True).logsumexp(1)", "x.sum(1)", True),
    ],
)
def test_a_step_that_changes_nothing_over_the_reals_is_seen_through(proof_audit, wanted, given, is_proved):
    report = proof_audit(f"def forward(x):\n    return {given}", reference(f"return {wanted}"))
    assert (report.proofs[0].outcome == "proved") == is_proved, report.proofs


@pytest.mark.parametrize(("momentum", "outcome"), [("0.1", "proved"), ("0.10001", "undecided")])
def test_a_proof_covers_running_statistics(proof_audit, momentum, outcome):
    norm = ("features", "self.bn = nn.BatchNorm1d(features)")
    by_hand = (
        f"self.bn.running_mean.lerp_(x.mean(0), {momentum}), self.bn.running_var.lerp_(x.var(0), 0.1); "
        "return F.batch_norm(x, None, None, self.bn.weight, self.bn.bias, True)"
    )
    model = task(layer(norm, "return self.bn(x)"), "rows, features = 16, 6", "torch.randn(rows, features)", "features")
    [proof] = proof_audit(layer(norm, by_hand, "ModelNew"), model).proofs
    assert (proof.outcome, "not the buffers" in proof.reason) == (outcome, outcome == "undecided")
