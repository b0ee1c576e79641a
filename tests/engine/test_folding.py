"""Folded tensors behave as the ordinary tensors that they stand for."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from validator.device import folded_operators, folds
from validator.device.large_tensors import LargeTensors
from validator.model.errors import TooLarge
from validator.model.folding import Folding
from validator.ptxsim.paging import PAGE, PagedBytes, Pages

FOLDING = Folding(length=12, rows=12, distinct=3, seed=1)
WEIGHT = torch.linspace(-1, 1, 4 * 4 * 9).view(4, 4, 3, 3)


@contextmanager
def folded(folding):
    with LargeTensors(is_compact=False) as mode, mode.folding(folding):
        yield


def normalised(x):
    mean, variance = torch.zeros(4), torch.ones(4)
    return F.batch_norm(x, mean, variance, training=True), mean, variance


OPERATIONS = {
    "pointwise": lambda x: torch.where(x > 0, x, 0.1 * x) + torch.arange(6.0),
    "in place": lambda x: x.mul_(2).add_(x.flip(3)),
    "a part in place": lambda x: (x[:, 1].zero_(), x)[1],
    "convolution": lambda x: F.max_pool2d(F.conv2d(x, WEIGHT), 2),
    "product": lambda x: F.linear(x, WEIGHT.view(-1, 6), torch.ones(24)),
    "batched product": lambda x: x.transpose(2, 3) @ x,
    "along a row": lambda x: (x.softmax(1), x.cumsum(-1), x.argmax(2), F.layer_norm(x, (5, 6)), F.group_norm(x, 2)),
    "by index": lambda x: (x.gather(1, x.argsort(1)), (2 * x).scatter_(3, x.argmax(3, keepdim=True), 1.0)),
    "joined": lambda x: torch.cat([x, F.pad(x, (0, 0, 0, 0, 1, 1))], 1),
    "across rows": lambda x: (x.sum(0), x.mean(), x.amax((0, 2)), x.norm(), (x > 0).sum(), x.var()),
    "across rows, in order": lambda x: (x.cumsum(0), x.softmax(0), x.argmax(0), x.flip(0), x.roll(7)),
    "a row's number": lambda x: x * torch.arange(12.0).view(-1, 1, 1, 1),
    "a number for each row": lambda x: x / x.abs().amax((1, 2, 3), keepdim=True),
    "a loss": lambda x: (F.mse_loss(x, x.relu()), F.smooth_l1_loss(x, -x, reduction="sum")),
    "batch norm": normalised,
    "instance norm": lambda x: F.instance_norm(x, weight=torch.arange(4.0), bias=torch.ones(4)),
    "a scalar": lambda x: x * x[7, 0, 0, 0].item(),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_an_operator_gives_what_it_gives_unfolded(monkeypatch, operation):
    monkeypatch.setattr(folds, "LARGE_ELEMENTS", 100)
    torch.manual_seed(0)
    with torch.no_grad():
        with folded(FOLDING):
            x = torch.randn(12, 4, 5, 6)
        plain = x.clone()
        assert folds.fold_of(x) and len(plain.unique(dim=0)) == 3
        with folded(FOLDING):
            got = operation(x)
        torch.testing.assert_close(got, operation(plain), atol=1e-4, rtol=1e-4)


ON_A_SHORT_BATCH = {  # with whether the result must stay folded
    **{name: (OPERATIONS[name], True) for name in ("pointwise", "in place", "product")},
    **{name: (OPERATIONS[name], False) for name in ("along a row", "across rows", "across rows, in order", "a loss")},
    "along later sides": (lambda x: F.layer_norm(torch.cat([x, x.softmax(2)], 2), (6,)).cumsum(-1), True),
    "by index": (lambda x: F.pad(x.gather(3, x.argsort(3)), (1, 1)), True),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), True),
    "made alike": (lambda x: torch.ones(x.shape) + x.new_zeros(x.shape) * x, True),
    "a table": (lambda x: F.embedding((x[..., 0, 0] > 0).long(), WEIGHT.view(4, -1)), True),
    "a place's number": (lambda x: x * torch.arange(float(x.shape[1])).view(-1, 1, 1), False),
    "a sample's number": (lambda x: x * torch.arange(float(len(x))).view(-1, 1, 1, 1), False),
    "one side": (
        lambda x: (x.sum(1), x.amax((1, 3)), x.mean((0, 1), keepdim=True), x.max(1)[1], (x > 2).any(1)),
        False,
    ),
    "sides swapped": (lambda x: x.transpose(0, 1).contiguous() + 1, False),
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("operation", "stays_folded"), ON_A_SHORT_BATCH.values(), ids=ON_A_SHORT_BATCH)
def test_a_short_batch_is_folded_with_the_next_side(monkeypatch, batch, operation, stays_folded):
    for module in (folds, folded_operators):
        monkeypatch.setattr(module, "LARGE_ELEMENTS", 100)
    folding = FOLDING.model_copy(update={"batch": batch})
    with torch.no_grad():
        with folded(folding):
            x = torch.randn(batch, 12 // batch, 5, 6)
        plain = x.clone()
        assert folds.fold_of(x) and len(plain.flatten(0, 1).unique(dim=0)) == 3
        with folded(folding):
            got = operation(x)
        torch.testing.assert_close(got, operation(plain), atol=1e-4, rtol=1e-4)
    assert not stays_folded or folds.distinct_rows(got) is not None


def test_a_terabyte_is_held_as_its_rows_or_refused_in_words():
    with folded(Folding(length=2**20, rows=2**20, distinct=3, seed=1)):
        x = torch.rand(2**20, 2**16) * 2
        assert float(x.mean()) == pytest.approx(1, abs=0.02)
        with pytest.raises(TooLarge, match="needs all rows"):
            x.cumsum(0)


def test_pages_that_are_touched_out_of_order_use_up_no_mappings():
    paged = PagedBytes(np.ones(2 * PAGE, np.uint8), 2, np.arange(40_000).astype(np.uint8) % 2, 1)
    assert paged.whole()[:: 2 * PAGE].all()
    assert len(Path("/proc/self/maps").read_text().splitlines()) < 25_000


def test_a_row_that_is_alone_has_no_twin():
    order = FOLDING.model_copy(update={"alone": 1}).order
    assert (len(order), np.flatnonzero(order == 2).tolist(), set(order)) == (12, [1], {0, 1, 2})


@pytest.mark.parametrize("odd", [-3.0, 7.0, np.nan, -np.inf])
def test_one_odd_store_among_its_twins_is_kept(odd):
    order = np.arange(50, dtype=np.uint8) % 2
    paged = PagedBytes(np.zeros(2 * 4 * 9000, np.uint8), 2, order, 4)
    rows = paged.whole().view(np.float32).reshape(50, 9000)
    rows[:] = 1
    rows[37, 8999] = odd
    paged.merge(Pages.ALL)
    highest = paged.resolve().highest.view(np.float32)
    both = np.stack([paged.distinct.view(np.float32), highest])
    assert (both[:, :-1] == 1).all()
    np.testing.assert_array_equal(np.sort(both[:, -1]), np.sort([1, odd]))
