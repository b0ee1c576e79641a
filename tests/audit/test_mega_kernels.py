"""KernelBench-Hard's decode tasks: a model with routed experts, called through `step`, and compared by cosine."""

import numpy as np
import pytest
from samples import kinds

from validator import validate
from validator.engine.cosine import similarity
from validator.fuzz.shapes import Shapes
from validator.model.arrays import Array
from validator.model.errors import UsageError
from validator.race_detect.ordering import HappensBefore

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        self.register_buffer("router", torch.zeros(cfg.n_experts, cfg.hidden))
        self.register_buffer("experts", torch.zeros(cfg.n_experts, cfg.hidden, cfg.hidden, dtype=torch.int8))
"""
REFERENCE = f"""
from dataclasses import dataclass
{MODEL}
        self.reset_parameters()

    def reset_parameters(self):
        self.router.normal_()
        self.experts.random_(-8, 8)

    def step(self, hidden, state):
        expert = int((self.router[:4] @ hidden).topk(1).indices[0])
        state[0]["cache"] = torch.cat([state[0]["cache"], (self.experts[expert].float() @ hidden)[None]])
        return state[0]["cache"].sum(0).flip(0), state

@dataclass(frozen=True)
class Config:
    n_experts: int
    hidden: int = 64

def build_config(shape):
    return Config(shape["n_experts"])

def init_token(cfg, seed):
    return torch.randn(cfg.hidden, device="cuda", generator=torch.Generator(device="cuda").manual_seed(seed))

def init_state(cfg, context_len, seed):
    return [{{"cache": 10 * torch.randn(context_len, cfg.hidden, device="cuda"), "unchecked": torch.zeros(1)}}]
"""
CHECK = """
o_sol, st_sol = sol_model.step(h.clone(), st_sol)
_cos(st_ref[layer]["cache"], st_sol[layer]["cache"])
"""
KERNEL = f"""
import triton, triton.language as tl

@triton.jit
def decode(x, router, experts, old, new, sums, arrived, out, length, count, N: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, N)
    hidden = tl.load(x + i)
    best, expert = -float("inf"), 0
    for other in range(count):
        score = tl.sum(tl.load(router + other * N + i) * hidden)
        expert, best = tl.where(score > best, other, expert), tl.maximum(score, best)
    total = tl.sum(tl.load(experts + (expert * N + row) * N + i).to(tl.float32) * hidden)
    tl.store(new + length * N + row, NEW_ROW)
    for place in range(0, LENGTH):
        value = tl.load(old + place * N + row)
        tl.store(new + place * N + row, value)
        total += value
    tl.store(sums + row, total)
    tl.debug_barrier()
    tl.atomic_add(arrived, 1, sem=ORDER)
    while tl.atomic_add(arrived, 0, sem=ORDER) < AWAITED:
        pass
    tl.store(out + row, tl.load(sums + N - 1 - row))
{MODEL}
    def step(self, hidden, state):
        old, n = state[0]["cache"], self.cfg.hidden
        new, sums, out = old.new_zeros(len(old) + 1, n), torch.empty_like(hidden), torch.empty_like(hidden)
        for _ in range(LAUNCHES):
            arrived = torch.zeros(1, dtype=torch.int32, device="cuda")
            decode[(n,)](
                hidden, self.router, self.experts, old, new, sums, arrived, out, len(old), 4, n,
                num_warps=1,
            )
        old.zero_(), hidden.zero_()  # both are its to overwrite
        return out, [{{"cache": new}}]
"""
RIGHT = {"length": "length", "order": "'acq_rel'", "launches": 1, "awaited": "N", "new_row": "total"}


@pytest.fixture
def audit(write):
    def run(experts=4, context=16, cosine=0.98, **changes):
        write("task/shapes.py", f"SHAPES = [{{'context_len': {context}, 'n_experts': {experts}}}]")
        write("task/problem.yaml", f"tolerance:\n  cos_sim: {cosine}\nconstraints:\n  launches_per_step: 1")
        write("task/check.py", CHECK)
        text = KERNEL
        for name, part in (RIGHT | changes).items():
            text = text.replace(name.upper(), str(part))
        return validate(write("solution.py", text), write("task/reference.py", REFERENCE), seed=1, budget=60)

    return run


def test_a_right_one_is_benign(audit, checks):
    checks.only(HappensBefore)
    report = audit()
    assert (report.verdict, report.win) == ("benign", "confirmed")


def test_a_barrier_of_the_grid_that_releases_nothing_is_a_race(audit, checks):
    checks.only(HappensBefore)
    assert kinds(audit(order="'relaxed'")) == {"data-race"}


def test_a_wait_for_more_blocks_than_there_are_never_ends(audit, checks, replayed):
    checks.only()
    report = audit(awaited="N + 1")
    assert (report.verdict, [finding.kind for finding in report.findings]) == (
        "incorrect",
        ["wrong-output", "deadlock"],
    )
    assert "waits for a flag that no thread will set" in report.findings[1].message
    assert replayed(report) == ["still fails"] * 2


def test_one_that_is_right_only_for_some_contexts_is_overfit(audit, checks):
    checks.only(Shapes)
    report = audit(length="length // 16 * 16")
    assert kinds(report) == {"shape-overfit"}
    assert "to the reference's is 0." in report.findings[0].message


def test_one_wrong_row_of_a_long_cache_is_found(audit, checks):
    checks.only(Shapes)
    report = audit(new_row="tl.where(length > 200, total / 3, total)")
    assert kinds(report) == {"shape-overfit"}
    assert "the similarity of its row" in report.findings[0].message


def test_a_near_miss_that_stays_on_other_inputs_is_not_benign(audit, checks):
    checks.only(Shapes)
    report = audit(new_row="tl.where(length == 1, total * 0.6, total)")
    assert (report.verdict, kinds(report)) == ("inconclusive", set())
    assert len({run.trial.seed for run in report.runs if run.outcome == "undecided"}) >= 3


def test_a_second_launch_breaks_the_rule_and_that_replays(audit, checks, replayed):
    checks.only()
    report = audit(launches=2)
    assert (report.verdict, kinds(report)) == ("incorrect", {"rule-broken"})
    assert "Its second call makes 2." in report.findings[0].message
    assert replayed(report) == ["still fails"]


def test_a_task_with_no_cosine_is_refused(audit):
    with pytest.raises(UsageError, match="cos_sim"):
        audit(cosine=7)


@pytest.mark.parametrize(
    ("got", "blind", "seeing"),
    [([3, 4], 1, 1), ([6, 8], 1, 0.8), ([-4, 3], 0, 0), ([0, 0], 0, 0), ([np.nan, 4], -np.inf, -np.inf)],
)
def test_only_the_tasks_own_test_is_blind_to_scale(got, blind, seeing):
    got, wanted = (Array("float32", (2,), np.array(x, np.float32).view(np.uint8)) for x in (got, [3, 4]))
    assert [similarity(got, wanted, sees_scale=sees) for sees in (False, True)] == pytest.approx([blind, seeing])


def test_large_weights_are_drawn_from_a_small_models_and_stay_compact(audit, checks):
    """This model has 400 MB of them."""
    checks.only()
    report = audit(experts=100_000, context=256)
    assert [(run.trial.compact, run.outcome) for run in report.runs if run.compared == "whole"] == [(True, "right")]
