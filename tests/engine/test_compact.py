"""Compact tensors behave as the ordinary tensors that they stand for."""

import pytest
import torch
import torch.nn.functional as F

from validator.device import compact, plain
from validator.device.large_tensors import LargeTensors
from validator.model.errors import TooLarge

X = torch.linspace(-1, 1, 3 * 96).view(3, 96)
Y = torch.linspace(-1, 1, 3 * 80).view(3, 80)


def written(w):
    w[5, 7] = 100
    return F.linear(X, w), w * 2


STAY_COMPACT = {
    "a cast": lambda w: w.double(),
    "pointwise": lambda w: torch.where(w > 0, w, 0.1 * w) + torch.arange(96.0),
    "transposed": lambda w: (w.T * 3).exp(),
    "some rows": lambda w: w[10:30].abs(),
    "in place": lambda w: w.mul_(2).add_(w.abs()),
    "a copy": lambda w: w.clone().copy_(-w),
}
OTHERS = {
    "a linear layer": lambda w: F.linear(X, w, torch.arange(80.0)),
    "a sum over its rows": lambda w: Y @ w,
    "on the left": lambda w: (w @ X.T, w.T @ Y.T),
    "a part": lambda w: (X[:, 8:40] @ w[20:50, 8:40].T, Y[:, :5] @ w[70:75]),
    "every other row": lambda w: X @ w[::2].T,
    "scaled": lambda w: torch.addmm(Y, X, w.T, alpha=2, beta=-1),
    "by row": lambda w: w * torch.arange(80.0)[:, None],
    "with other rows": lambda w: w[1:] - w[:-1],
    "a part in place": lambda w: (w[:40].mul_(2), w, X @ w.T),
    "reshaped": lambda w: Y @ w.view(96, 80).T,
    "extremes": lambda w: (w.max(), w[:2].min(), w[:1].gt(2.9).any(), w.sum(0)),
    "looked up": lambda w: F.embedding(torch.tensor([3, 79]), w),
    "written": written,
}


@pytest.fixture
def mode(monkeypatch):
    monkeypatch.setattr("validator.model.compact.LARGE_ELEMENTS", 80 * 96)
    monkeypatch.setattr("validator.model.compact._DRAWN", 1)
    torch.manual_seed(0)
    with torch.no_grad():
        yield LargeTensors(is_compact=True)


def drawn(mode, make=lambda: torch.randn(80, 96)):
    with mode, mode.drawing_compactly():
        return make()


@pytest.mark.parametrize("name", [*STAY_COMPACT, *OTHERS])
def test_an_operator_gives_what_it_gives_on_an_ordinary_tensor(mode, name):
    weight, operation = drawn(mode), (STAY_COMPACT | OTHERS)[name]
    ordinary = weight.clone()
    assert len(ordinary.unique(dim=0)) == 16
    with mode:
        got = operation(weight)
    torch.testing.assert_close(got, operation(ordinary), atol=1e-4, rtol=1e-4)
    assert name in OTHERS or compact.rows_of(got)


def test_a_layer_is_drawn_compactly_and_crosses_the_wire_as_its_rows(mode):
    weight, blobs = drawn(mode, lambda: torch.nn.Linear(96, 80)).weight, []
    sent = plain.encode_tensor(weight, blobs, compactly=True)
    assert blobs[0].size == 16 * 96 * 4
    assert torch.equal(plain.decode_tensor(sent, blobs), weight)


def test_ten_gigabytes_multiply_at_once_or_are_refused_in_words(mode):
    weight = drawn(mode, lambda: torch.rand(50_000, 50_000))
    with mode:
        assert float(F.linear(torch.ones(1, 50_000), weight).mean()) == pytest.approx(25_000, rel=0.01)
        with pytest.raises(TooLarge, match="needs all of a weight"):
            weight.cumsum(0)
