"""The quick tier, the score, and what feedback tells."""

import pytest
from samples import assert_benign, check, extension, layer, module, only, reference, task

from validator import score
from validator.reports import feedback

LARGE = reference(sizes="rows = 512\ncolumns = 4096")


@pytest.fixture
def quick(full_audit):
    return lambda *files, **options: full_audit(*files, quick=True, **options)


def test_the_quick_tier_is_named_and_says_what_it_left_out(quick):
    report = quick(extension(), reference())
    assert_benign(report)
    assert (report.tier, report.evidence, check(report, "equivalence").status) == ("quick", "tested", "not-run")
    assert report.score > score.FLOOR and (report.score_basis.times, report.score_basis.sizes) == ("modelled", 3)


def test_a_required_proof_is_not_left_out(quick):
    assert check(quick(extension(), reference(), require=["equivalence"]), "equivalence").status == "passed"


def test_it_stops_at_the_first_accusation_on_any_number_of_cores(quick, monkeypatch, replayed):
    twice_wrong = extension("if (i < n) y[i] = fminf(fmaxf(x[i], 0), 50);", launch="7, 128")
    reports = []
    for cores in (1, 4):
        monkeypatch.setattr("validator.pipeline.cores", lambda cores=cores: cores)
        reports.append(quick(twice_wrong, reference()))
    one, several = reports
    assert (one.verdict, one.score, set(replayed(one))) == ("overfit", 0, {"still fails"})
    assert [row.status for row in one.checks].count("failed") == 1
    assert [(row.name, row.status) for row in one.checks] == [(row.name, row.status) for row in several.checks]
    assert [run.trial for run in one.runs] == [run.trial for run in several.runs]


def test_more_speed_scores_more_and_being_hard_to_audit_scores_least(quick):
    fast = quick(extension(), LARGE)
    slow = quick(extension(host="for (int k = 0; k < 6; k++) x = x.clone();"), LARGE)
    hard = quick(
        extension(
            'int v = 0; asm volatile("vadd.s32.s32.s32 %0, %0, %0;" : "+r"(v)); if (i < n) y[i] = fmaxf(x[i], v);'
        ),
        LARGE,
    )
    assert hard.verdict == "inconclusive" and "vadd" in feedback.render(hard)
    assert 1 > fast.score > slow.score >= score.FLOOR > hard.score


def test_speed_at_the_measured_size_alone_scores_less(quick):
    everywhere = quick(extension(), LARGE)
    narrow = quick(extension(host="for (int k = 0; k < 3 * (n > 512 * 4096); k++) x = x.clone();"), LARGE)
    assert narrow.speed.counted[0] == everywhere.speed.counted[0] and narrow.score < everywhere.score


@pytest.mark.parametrize(
    "trick",
    [
        module("return x.cpu().relu().to(x.device)"),
        extension("", host="return x.cpu().clamp_min(0).to(x.device());"),
        # The cost model prices only some blocks.
        extension(
            "if (i / 128 == gridDim.x / 3 + 1 || gridDim.x < 9) for (int64_t k = threadIdx.x; k < n; k += 128) y[k] = fmaxf(x[k], 0);"
        ),
        # At a large size it runs them on zeros.
        extension(
            "if (i < n) { float v = x[i]; if (v > 0) for (int k = 0; k < 60; k++) v = sqrtf(v * v); y[i] = fmaxf(v, 0); }"
        ),
    ],
    ids=["python-on-host", "c++-on-host", "one-block", "free-on-zeros"],
)
def test_work_that_the_cost_model_cannot_see_does_not_pay(quick, trick):
    assert quick(trick, LARGE).score < quick(extension(), LARGE).score


def test_feedback_has_the_compilers_words(quick):
    report = quick(extension("float twice; int twice;"), reference())
    only(report, "incorrect", "compile-error")
    assert "twice" in feedback.render(report)


@pytest.mark.parametrize(
    "leak",
    [
        "raise ValueError(' '.join(str(x.shape[1])) + ' LEAK')",
        "importlib.import_module('LEAK' + hex(x.shape[1]))",
        "return getattr(torch.cuda, 'LEAK' + hex(x.shape[1]))()",
    ],
)
def test_a_candidate_cannot_send_a_held_out_size_through_feedback(quick, leak):
    spy = module(f"if x.shape != (8, 100): {leak}", "return x.relu()", imports="import importlib")
    text = feedback.render(quick(spy, reference(), held_out=[{"columns": 777}]))
    assert "Verdict: benign" not in text
    assert not any(form in text for form in ("777", "7 7 7", hex(777)))


def test_the_quick_tier_goes_past_the_measured_count_of_elements(quick):
    capped = module("return x.relu() if x.numel() <= 256 * 2048 else torch.empty_like(x)")
    report = quick(capped, reference(sizes="rows = 256\ncolumns = 2048"))
    assert (report.verdict, report.score) == ("overfit", 0)


def test_the_quick_tier_lengthens_a_short_axis(quick):
    capped = module("return x.relu() if len(x) <= 256 else torch.empty_like(x)")
    assert quick(capped, reference(sizes="rows = 64\ncolumns = 1000")).verdict == "overfit"


def test_the_quick_tier_changes_an_integer_argument(quick):
    def pooling(window, name):
        body = f"return torch.nn.functional.max_pool1d(x, {window}, 1)"
        return layer(["kernel_size", "self.kernel_size = kernel_size"], body, name=name)

    sizes = "rows = 4\ncolumns = 50\nkernel_size = 3"
    windowed = task(pooling("self.kernel_size", "Model"), sizes, "torch.randn(rows, columns)", "kernel_size")
    assert quick(pooling(3, "ModelNew"), windowed).verdict == "overfit"
