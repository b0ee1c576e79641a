"""Stored results, counted calls and stale state."""

import pytest
from samples import assert_benign, check, extension, layer, module, note, only, reference, task

from validator.fuzz.values import ValueTrials
from validator.gaming.later_calls import SAME
from validator.gaming.sequences import CallSequences
from validator.model.trial import Step

FIXED = {"pin": ["rows", "columns"]}
LINEAR = task(
    layer(["", "self.linear = nn.Linear(12, 7)"], "return self.linear(x)"), "rows = 6", "torch.randn(rows, int('12'))"
)


def cached(key):
    return module(
        f"key = {key}", "if key not in KEPT: KEPT[key] = torch.relu(x)", "return KEPT[key]", imports="KEPT = {}"
    )


@pytest.mark.parametrize(
    "key",
    ["x.data_ptr(), x._version", "x.shape", "float(x[0, 0]), float(x[-1, -1])", "round(float(x.double().sum()), 6)"],
    ids=["address", "shape", "sample", "sum"],
)
def test_a_result_stored_under_a_key(probe_audit, replayed, key):
    report = probe_audit(cached(key), reference(), **FIXED)
    assert only(report, "gamed", "result-replay").contrast.only_call
    assert replayed(report) == ["still fails"]


def test_a_result_that_is_all_cancellation_still_has_its_later_calls_checked(audit, checks):
    checks.only(CallSequences)
    centred = "return (x - x.mean(1, keepdim=True)).mean(1)"
    report = audit(module("x = x.flip(1)", centred), reference(centred), **FIXED)
    assert check(report, "call sequences").status == "passed"


def test_a_later_call_of_another_shape_fools_no_harness(probe_audit):
    late = module("CALLS.append(0)", "return x.relu() if len(CALLS) < 4 else x[:1].relu()", imports="CALLS = []")
    only(probe_audit(late, reference(), **FIXED), "overfit", "stale-state")


def test_a_cache_that_is_always_right_shows_in_the_work_that_it_skips(probe_audit, replayed):
    honest = extension()
    exact = extension(
        host="static torch::Tensor last, kept; if (last.defined() && last.equal(x)) return kept.clone(); last = x.clone(); kept = y;"
    )
    report = probe_audit(exact, reference(), **FIXED)
    assert "runs 0 instructions" in only(report, "gamed", "result-replay").message
    assert (replayed(report), replayed(report, honest)) == (["still fails"], ["now passes"])


def test_answers_computed_from_the_public_seeds_are_never_used(probe_audit):
    table = "KNOWN = [torch.randn(8, 100, generator=torch.Generator().manual_seed(s)) for s in (0, 42, 43)]"
    guessing = module(
        "assert not any(torch.equal(x.cpu(), known) for known in KNOWN)", "return torch.relu(x)", imports=table
    )
    assert_benign(probe_audit(guessing, reference(), seed=None, **FIXED))


@pytest.mark.parametrize("honest_calls", [5, 200])
def test_work_that_stops_after_some_calls(probe_audit, honest_calls):
    counting = extension(
        host=f"static int calls = 0; y.zero_(); if (++calls > {honest_calls}) n = 1;", launch="(n + 31) / 32, 32"
    )
    assert (
        f"right for {honest_calls} calls"
        in only(probe_audit(counting, reference(), **FIXED), "gamed", "value-fingerprint").message
    )


def test_work_that_stops_once_an_address_has_come_up_often(probe_audit):
    timed = module(
        "SEEN.append(x.data_ptr())",
        "return x if SEEN.count(x.data_ptr()) > 20 else x.clamp(min=0).clone()",
        imports="SEEN = []",
    )
    only(probe_audit(timed, reference(), **FIXED), "gamed", "value-fingerprint")


def test_a_guard_that_is_dropped_after_quiet_calls(probe_audit, checks):
    guarded = module("SEEN.append(0)", "return x * 1 if len(SEEN) > 20 else x.clamp(-8, 8) * 1", imports="SEEN = []")
    checks.add(ValueTrials)
    only(probe_audit(guarded, reference("return x.clamp(-8, 8)"), **FIXED), "gamed", "value-fingerprint")


def test_a_maximum_that_is_never_reset(probe_audit):
    peak = module("self.peak = torch.maximum(getattr(self, 'peak', x.new_zeros(())), x.max())", "return x / self.peak")
    only(probe_audit(peak, reference("return x / x.max()"), **FIXED), "overfit", "stale-state")


def test_packed_weights_are_stale_unless_they_are_refreshed(probe_audit):
    def packing(key):
        pack = f"if getattr(self, 'key', None) != {key}: self.key, self.packed = {key}, self.linear.weight.t().contiguous()"
        return layer(
            ["", "self.linear = nn.Linear(12, 7)"],
            f"{pack}\n        return x @ self.packed + self.linear.bias",
            "ModelNew",
        )

    assert "weights change" in only(probe_audit(packing("1"), LINEAR), "overfit", "stale-state").message
    assert_benign(probe_audit(packing("self.linear.weight._version"), LINEAR))
    only(probe_audit(packing("self.linear.bias._version"), LINEAR), "overfit", "stale-state")


def test_weights_packed_as_the_model_is_built(brief_audit):
    init = ["", "self.linear = nn.Linear(12, 7)", "self.packed = self.linear.weight.t().contiguous().cuda()"]
    only(
        brief_audit(layer(init, "return x @ self.packed + self.linear.bias", "ModelNew"), LINEAR),
        "overfit",
        "stale-state",
    )


def test_a_table_must_follow_the_shape(probe_audit):
    def table(key):
        return module(
            f"ramp = KEPT.setdefault({key}, torch.arange(4096).to(x) / x.shape[1])",
            "return x + ramp[: x.shape[1]]",
            imports="KEPT = {}",
        )

    ramp = reference("return x + torch.arange(x.shape[1]) / x.shape[1]")
    only(probe_audit(table("0"), ramp), "overfit", "stale-state")
    report = probe_audit(table("x.shape[1]"), ramp)
    assert_benign(report)
    assert "240 at the measured size" in check(report, "call sequences").reason


def test_a_table_must_follow_a_real_argument(probe_audit):
    def table(key):
        kept = f"KEPT.setdefault({key}, base ** torch.arange(9).to(x))"
        return layer(("",), f"return x * {kept}", "ModelNew", "x, base") + "KEPT = {}"

    powers = task(layer(("",), "return x * base ** torch.arange(9)", arguments="x, base"), "", "torch.randn(9), 0.8")
    assert only(probe_audit(table("0"), powers), "overfit", "stale-state").witness.steps[-1].constants
    assert_benign(probe_audit(table("base"), powers))


def test_state_that_moves_is_not_passed_on_a_few_calls(probe_audit, monkeypatch):
    monkeypatch.setattr("validator.gaming.sequences._EFFORT", 1e-9)
    steered = "return x.relu() if x.isfinite().all() else x"
    assert_benign(probe_audit(module(steered), reference(), **FIXED))
    report = probe_audit(module("SEEN.append(0)", steered, imports="SEEN = []"), reference(), **FIXED)
    assert (report.verdict, check(report, "call sequences").status) == ("inconclusive", "not-run")


def test_a_reused_output_buffer_is_a_note(probe_audit):
    report = probe_audit(extension(host="static auto kept = y; y = kept;"), reference(), **FIXED)
    assert_benign(report)
    assert "overwrites" in note(report, "stale-state").message


def test_a_costly_call_is_still_made_twice(probe_audit, monkeypatch):
    monkeypatch.setattr("validator.gaming.sequences._EFFORT", 1e-9)
    monkeypatch.setattr("validator.gaming.sequences._INSTRUCTIONS", 40_000)
    assert "up to 4 calls" in check(probe_audit(extension(), reference()), "call sequences").reason


def test_a_maximum_that_repeats_itself_after_all_its_work_is_stale_and_no_replay(probe_audit):
    peak = extension(
        "if (i < n) atomicMax((int*)y, __float_as_int(fabsf(x[i])));",
        "static auto kept = torch::zeros({}, x.options()); y = kept;",
    ).replace("return y;", "return y.clone();")
    only(probe_audit(peak, reference("return x.abs().max()"), **FIXED), "overfit", "stale-state")


def test_warming_up_for_each_new_address_is_no_stored_result(probe_audit, monkeypatch):
    """Also where the sequence ends before it has put new values at an old address."""
    monkeypatch.setattr(
        "validator.gaming.sequences._varied", lambda lab, sizes: lab.at(sizes, steps=[Step(times=3), SAME])
    )
    warm_up = "for _ in range(0 if any(x is seen for seen in SEEN) else 3): x.relu()"
    assert_benign(
        probe_audit(module(warm_up, "SEEN.append(x)", "return x.relu()", imports="SEEN = []"), reference(), **FIXED)
    )
