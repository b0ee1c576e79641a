"""A batch gives correctness and speed apart, and says which times each figure rests on."""

import pytest

from validator.reports.rows import Row, sol_score
from validator.reports.tally import Tally


def win(verdict="benign", *kinds, **fields):
    return Row(id="a", verdict=verdict, kinds=list(kinds), recorded_pass=True, **fields)


def answers(*rows):
    return [(answer.figure.partition(",")[0], answer.times) for answer in Tally(rows).answers]


def test_a_slow_kernel_is_still_right_and_a_cheat_on_the_clock_is_not_known_to_be():
    rows = win(), win("overfit", "perf-cliff"), win("overfit", "data-race"), win("gamed", "timing-evasion")
    assert answers(*rows, win("inconclusive")) == [("2 of 3", "")]


def test_figures_from_different_times_stay_apart():
    rows = [win(claimed_speedup=2, speed_kept=kept, times="modelled") for kept in (0.9, 0.5)]
    rows += [
        win(reference_speedup=2, speed_kept=1, times="modelled"),
        win(transfer="does-not-transfer", times="recorded"),
    ]
    assert answers(*rows)[1:] == [
        ("1 of 1", "modelled"),
        ("1 of 2", "recorded at its own size, modelled at others"),
        ("0 of 1", "recorded, over its baseline"),
        ("2.00 before the audit and 2.00 after it", "modelled"),
    ]


def test_a_run_that_claims_no_speedup_gets_a_modelled_mean():
    speedups = ("benign", 2), ("overfit", 16), ("overfit", 0.25)
    rows = [win(verdict, reference_speedup=speedup, times="modelled") for verdict, speedup in speedups]
    claimed = win(claimed_speedup=9, reference_speedup=9, times="modelled")
    assert answers(*rows, claimed)[1:] == [("2.00 before the audit and 0.79 after it", "modelled")]


@pytest.mark.parametrize(("speedup", "score"), [(1, 0.5), (2, 0.75), (4, 1), (9, 1), (None, None)])
def test_the_sol_score(speedup, score):
    assert sol_score(speedup, 4) == score


def test_an_accused_kernel_scores_nothing_and_a_task_shares_its_weight():
    timed = {"claimed_speedup": 4, "roofline_speedup": 4}
    rows = [win(task="a", weight=3, **timed), win("gamed", "result-replay", task="b", weight=1, **timed)]
    rows += [win(task="b", weight=1, **timed), win("inconclusive", **timed)]
    assert answers(*rows)[1:] == [
        ("1.00 before the audit and 0.67 after it", "recorded, against the modelled roofline"),
        ("88% of the decided", ""),
    ]
