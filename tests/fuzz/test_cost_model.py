"""The modelled speedup over PyTorch, its interval, and the roofline."""

import pytest
import torch
from samples import extension, module, reference

from validator.fuzz.speed import SpeedTransfer
from validator.model.cost.calls import call_time, roofline_speedup, uncertainty
from validator.model.cost.demand import Demand, HostWork, OperatorWork
from validator.ptxsim.gpus import GPUS
from validator.reports import overview, rows
from validator.tasks.cost import CostCounter

A100, H100 = GPUS["sm_80"], GPUS["sm_90"]
F = torch.nn.functional
TINY = OperatorWork("pointwise", 4096, 512)


def demand_of(function, *shapes, dtype=torch.float32):
    operands = [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]
    counter = CostCounter(__file__, [], on_meta=True)
    with counter.counting():
        function(*operands)
    return Demand(tuple(counter.work.items()))


@pytest.mark.parametrize(
    ("function", "shapes", "families"),
    [
        (lambda x: x.t().unsqueeze(0), [(8, 8)], []),
        (torch.add, [(8, 8), (8,)], ["broadcast"]),
        (lambda x: (x.softmax(1), x.softmax(0)), [(8, 8)], ["softmax", "outer softmax"]),
        (lambda x: x.sum(1).cumsum(0), [(8, 8)], ["reduction", "scan"]),
        (lambda x: x.baddbmm_(x, x), [(1, 8, 8)], ["product"]),
        (F.linear, [(8, 8), (4, 8), (4,)], ["product"]),
        (F.conv2d, [(1, 4, 8, 8), (4, 4, 3, 3), (4,)], ["convolution", "broadcast"]),
        (lambda x, w: F.conv2d(x, w, groups=4), [(1, 4, 8, 8), (4, 1, 3, 3)], ["depthwise convolution"]),
        (lambda q: F.scaled_dot_product_attention(q, q, q), [(1, 2, 8, 8)], ["attention"]),
    ],
)
def test_operators_are_counted_as_a_gpu_runs_them(function, shapes, families):
    assert [work.family for work, _ in demand_of(function, *shapes).operators] == families


def test_a_large_product_runs_near_the_peak_of_its_type():
    single, half = (demand_of(torch.mm, (8192, 8192), (8192, 8192), dtype=t) for t in (torch.float32, torch.float16))
    at_peak = 2 * 8192**3 / 19.5e12
    assert 0.9 * at_peak < call_time(A100, single).seconds < 1.5 * at_peak
    assert call_time(H100, half).seconds < call_time(A100, half).seconds < at_peak / 8


def test_small_operators_cost_their_launches_unless_a_graph_holds_them():
    one, many = (call_time(A100, Demand(((TINY, times),))).seconds for times in (1, 100))
    in_a_graph = call_time(A100, Demand(((TINY, 100),), host=HostWork(graphs=1, in_graphs=100))).seconds
    assert 5e-6 < one < 5e-5
    assert many > 10 * one and many > 1.5 * in_a_graph


def test_what_both_sides_do_alike_adds_no_doubt():
    convolution = call_time(A100, demand_of(F.conv2d, (64, 64, 128, 128), (64, 64, 3, 3)))
    product = call_time(A100, demand_of(torch.mm, (4096, 4096), (4096, 4096)))
    assert 1 < uncertainty(convolution, convolution) < uncertainty(convolution) < uncertainty(convolution, product)


def test_the_roofline_allows_what_fusion_can_save():
    size = 1 << 30
    once = roofline_speedup(demand_of(torch.relu, (size,)), 8 * size)
    thrice = roofline_speedup(demand_of(lambda x: x.relu().tanh().exp(), (size,)), 8 * size)
    assert 1 < once < 4
    assert thrice == pytest.approx(3 * once, rel=0.05)


def test_a_report_states_the_speedup_over_pytorch_and_a_batch_doubts_a_claim_beyond_it(audit, checks):
    checks.add(SpeedTransfer)
    checks.minimum()
    task = reference("return x.clamp(min=0).abs().relu()", "rows = 8192\ncolumns = 8192")
    fused, same = (audit(kernel, task) for kernel in (extension(), module("return x.clamp(min=0).abs().relu()")))
    low, high = fused.speed.points[0].reference_speedup_interval
    assert 1 < low < 3 < high
    assert "modelled speedup over PyTorch" in fused.speed.over_reference
    assert same.speed.points[0].reference_speedup == pytest.approx(1, abs=0.01)

    claims = [rows.Row(id=f"claims {n}", claimed_speedup=n, **vars(rows.Audited.of(fused))) for n in (3, 300)]
    assert [row.beyond_roofline for row in claims] == [False, True]
    assert "Claims beyond the roofline" in overview.render("run", claims, [])
