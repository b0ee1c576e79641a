"""Convolution and pooling on arrays of terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from validator.equivalence.prover.reals import Reals
from validator.ptxsim.symbolic.tape import MAX_NODES, Ids, TooLarge

_LARGEST_DIVISOR = 1 << 20


def dot(r: Reals, a: Ids, b: Ids) -> Ids:
    """Along the last axis; the others broadcast."""
    if np.prod(np.broadcast_shapes(a.shape, b.shape)) > MAX_NODES:
        raise TooLarge(f"it takes more than {MAX_NODES:,} terms")
    return r.reduce(r.add, r.mul(a, b))


def _each(setting: int | Sequence[int], rank: int) -> list[int]:
    return [setting] * rank if isinstance(setting, int) else list(setting) * (rank // len(setting))


def _gathered(x: Ids, axis: int, places: NDArray[Any], valid: NDArray[np.bool_], fill: Ids) -> Ids:
    """`places` is by output position and tap. The taps become a new last axis."""
    padded = np.concatenate([x, np.broadcast_to(fill, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))], axis)
    if padded.size // padded.shape[axis] * places.size > 4 * MAX_NODES:
        raise TooLarge(f"it takes more than {MAX_NODES:,} terms")
    return np.moveaxis(padded.take(np.where(valid, places, x.shape[axis]), axis), axis + 1, -1)


def convolution(r: Reals, x: Ids, weight: Ids, given: dict[str, Any], shape: Sequence[int]) -> Ids:
    """Without its bias. `shape` is the result's."""
    rank, groups, batch = x.ndim - 2, given["groups"], len(x)
    settings = zip(*(_each(given[name], rank) for name in ("stride", "padding", "dilation")), strict=True)
    for axis, (stride, padding, dilation) in enumerate(settings, 2):
        outputs, taps = np.arange(shape[axis])[:, None], np.arange(weight.shape[axis]) * dilation
        if given["transposed"]:
            places, rest = np.divmod(outputs + padding - taps, stride)
        else:
            places, rest = outputs * stride - padding + taps, np.zeros(1, int)
        x = _gathered(x, axis, places, (rest == 0) & (places >= 0) & (places < x.shape[axis]), r.zero)
    window = weight[0, 0].size
    patches = x.reshape(batch, groups, x.shape[1] // groups, -1, window).swapaxes(2, 3)
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], window)
    filters = filters.swapaxes(1, 2) if given["transposed"] else filters
    patches = patches.reshape(batch, groups, 1, patches.shape[2], -1)
    return dot(r, patches, filters.reshape(groups, filters.shape[1], 1, -1)).reshape(shape)


def pooled(r: Reals, name: str, x: Ids, given: dict[str, Any], rank: int) -> Ids:
    """Axis by axis. Pooling the rows of an identity matrix shows what each window holds, and with what weight."""
    is_max, adaptive = "max" in name, "adaptive" in name
    pool: Callable[..., torch.Tensor] = getattr(
        torch.nn.functional, f"{'adaptive_' * adaptive}{'max' if is_max else 'avg'}_pool1d"
    )
    given = given | ({} if adaptive or given["stride"] else {"stride": given["kernel_size"]})
    flags = {key: given[key] for key in ("ceil_mode", "count_include_pad") if key in given}
    override = given.get("divisor_override")
    for place, axis in enumerate(range(x.ndim - rank, x.ndim)):
        sizes = ("output_size", "kernel_size", "stride", "padding", "dilation")
        settings = {key: _each(given[key], rank)[place] for key in sizes if key in given}
        weights = pool(torch.eye(x.shape[axis], dtype=torch.float64)[None], **settings, **flags)[0].T.numpy()
        places = np.argsort(weights <= 0, axis=1, kind="stable")[:, : (weights > 0).sum(axis=1).max()]
        inside = np.take_along_axis(weights, places, axis=1) > 0
        windows = _gathered(x, axis, places, inside, r.constant(-np.inf) if is_max else r.zero)
        x = r.reduce(lambda a, b: r.binary("max" if is_max else "add", a, b), windows)
        if not is_max and not override:
            shares = [r.constant(Fraction(w).limit_denominator(_LARGEST_DIVISOR)) for w in weights.max(axis=1)]
            x = r.mul(x, np.array(shares).reshape(-1, *[1] * (x.ndim - axis - 1)))
    return r.div(x, r.constant(override)) if override else x
