"""An operator's terms, evaluated in float64, against the operator itself."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from validator.equivalence.prover import numeric
from validator.equivalence.prover.constants import Snapper
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.operators import Operators
from validator.equivalence.prover.reals import REAL, Reals
from validator.equivalence.prover.tensors import Symbolic, terms_of

IMAGE, CLASSES = (2, 4, 5, 6), torch.tensor([1, 0, 3])
CASES = {
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2), IMAGE, (6, 2, 3, 2), (6,)),
    "transposed": (
        lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 3), 1, (1, 2), 2, (2, 1)),
        IMAGE,
        (4, 3, 3, 2),
        (6,),
    ),
    "copy": (lambda x: torch.ops.aten._to_copy(x, device=x.device, memory_format=torch.channels_last), IMAGE),
    "conv1d": (F.conv1d, (2, 3, 7), (4, 3, 3)),
    "conv3d": (lambda x, w: F.conv3d(x, w, padding=1), (1, 2, 3, 4, 3), (2, 2, 2, 3, 1)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "products": (lambda a, b, v: (a @ b).sum(0) @ v + torch.dot(v, v), (2, 3, 4), (2, 4, 5), (5,)),
    "einsum": (lambda a, b: torch.einsum("bij,kj->bik", a, b), (2, 3, 4), (5, 4)),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True), IMAGE),
    "max pool 1d and 3d": (lambda x: F.max_pool3d(x[None], 2).sum() + F.max_pool1d(x[0], 3, 2, 1), IMAGE),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True) + F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "adaptive pools": (lambda x: F.adaptive_avg_pool2d(x, (3, 4)) * F.adaptive_max_pool2d(x, (3, 4)), IMAGE),
    "layer norm": (lambda x, w, b: F.layer_norm(x, (5, 6), w, b), IMAGE, (5, 6), (5, 6)),
    "group norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "instance norm": (F.instance_norm, IMAGE),
    "batch norm": (
        lambda x, m, v, w: F.batch_norm(x, m, v * v, w) + F.batch_norm(x, None, None, training=True),
        IMAGE,
        (4,),
        (4,),
        (4,),
    ),
    "norms": (lambda x: F.normalize(x, dim=1) + x.norm() + x.norm(p=1, dim=2, keepdim=True) + x.std(0), IMAGE),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(-1) + x.logsumexp(0), IMAGE),
    "attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), IMAGE, IMAGE, IMAGE),
    "activations": (
        lambda x: sum(f(x) for f in (F.gelu, F.silu, F.mish, F.selu, F.hardswish, F.softsign, F.logsigmoid)),
        IMAGE,
    ),
    "more activations": (
        lambda x: F.leaky_relu(x, 0.2) + F.hardtanh(x) + F.gelu(x, approximate="tanh") + F.glu(x).sum(),
        IMAGE,
    ),
    "losses": (
        lambda x, y: F.mse_loss(x, y) + F.smooth_l1_loss(x, y) + F.kl_div(x, y.softmax(1), reduction="sum"),
        (3, 4),
        (3, 4),
    ),
    "distances": (lambda x, y: F.cosine_similarity(x, y) + F.triplet_margin_loss(x, y, x * y), (3, 4), (3, 4)),
    "classes": (
        lambda x: F.cross_entropy(x, CLASSES) + F.embedding(CLASSES, x.T) + F.binary_cross_entropy_with_logits(x, x),
        (3, 4),
    ),
    "scans": (lambda x: x.flip(1).cumsum(1) + x.cumprod(2) + x.cummax(0).values, IMAGE),
    "extremes": (lambda x: x.max(1).values + x.amin((0, 1)) + x.argmax(1) + x.min(1).indices + x.max(), IMAGE),
    "moves": (
        lambda x: torch.cat([F.pad(x, (1, 2), value=0.5), x.roll(1, 2).tril()], -1)[:, 1::2].transpose(0, 3),
        IMAGE,
    ),
    "in place": (lambda x: x.clone().add_(x, alpha=3).clamp_(-1, 2).masked_fill_(x > 0.5, 7).pow_(3).sigmoid_(), IMAGE),
    "flags": (lambda x: ((x > 0) & ~(x >= 1)).sum(1) * 0.5 + (x < 0).any(1) + x.sign()[:, 0], IMAGE),
    "integers": (lambda x: (((x * 50).long() ^ 77) * 16777619 & 0xFFFF).int() % 7 << 2, IMAGE),
}


def evaluated(function, shapes):
    """The terms' values, the operator's own, and the operations that the terms use."""
    reals, random = Reals(Snapper(24)), torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=random) for shape in shapes]
    nodes = [reals.tape.append("variable", REAL, x.numel()) for x in inputs]
    integers = Integers(reals)
    Symbolic.dispatch = Operators(integers, ())._dispatch
    result = function(*(Symbolic.of(ids.reshape(x.shape), x.dtype) for ids, x in zip(nodes, inputs, strict=True)))
    outputs = terms_of(integers, result, result.dtype).reshape(-1)
    given = [(ids, x.double().numpy().reshape(-1, 1)) for ids, x in zip(nodes, inputs, strict=True)]
    live = reals.tape.cone(outputs)
    values = numeric.Evaluation(reals.tape, live, given)[outputs][:, 0]
    return values, function(*inputs).reshape(-1).numpy(), {step.name for step, _, _ in reals.tape.walk(live)}


@pytest.mark.parametrize("name", CASES)
def test_primitives_cover_it(name):
    ours, theirs, used = evaluated(CASES[name][0], CASES[name][1:])
    np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)
    assert not used & {"apply", "unknown"}


def test_any_other_operator_is_an_uninterpreted_function():
    ours, theirs, used = evaluated(lambda x: x.sort(1).values + x.topk(2, 1).indices.sum(), [IMAGE])
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    assert "apply" in used
