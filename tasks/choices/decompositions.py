"""Eigenvectors, singular vectors and QR. Each vector's sign is open, and so is the basis for a repeated value."""

from __future__ import annotations

from typing import Any

import torch

from validator.tasks.choices.guide import Guide

_REPEATED = 1e-3  # of the largest value; a vector moves by the rounding error over the gap to its neighbour
_SHOWN = 1e-2  # the error up to which an output is taken for a factor
_FAR = 0.5  # between two vectors of length 1


def decompose(name: str, result: Any, guide: Guide) -> Any:
    if name == "_linalg_eigh":
        values, vectors = result
        return values, _turned(vectors, _rotation(vectors, _together(values), guide) if vectors.numel() else None)
    if name == "_linalg_svd":
        return _svd(result[0], result[1], result[2], guide)
    rule = _qr if name == "linalg_qr" else _eig
    return rule(result[0], result[1], guide)


def _adjoint(matrices: torch.Tensor) -> torch.Tensor:
    """`mH` only sets a flag, which operators ignore inside a dispatch mode."""
    return matrices.mT.conj_physical()


def _turned(vectors: torch.Tensor, rotation: torch.Tensor | None) -> torch.Tensor:
    return vectors if rotation is None else vectors @ rotation.to(vectors.dtype)


def _together(values: torch.Tensor, size: int | None = None) -> torch.Tensor:
    """For each pair of vectors, whether they share a value. Those past the last value have the value 0."""
    values = torch.nn.functional.pad(values, (0, (size or values.shape[-1]) - values.shape[-1]))
    is_new = values.diff(dim=-1, prepend=values[..., :1]).abs() > _REPEATED * values.abs().amax(-1, keepdim=True)
    groups = is_new.cumsum(-1)
    return groups[..., :, None] == groups[..., None, :]


def _nearest(vectors: torch.Tensor, to: torch.Tensor, together: torch.Tensor) -> torch.Tensor:
    """The valid rotation that brings the columns nearest to others: a Procrustes problem for each shared value."""
    overlap = (_adjoint(vectors) @ to.nan_to_num(0, 0, 0).to(vectors.dtype)) * together
    # A little of the identity keeps the answer inside the blocks where the overlap is singular.
    left, _, right = torch.linalg.svd(overlap + 1e-9 * torch.eye(overlap.shape[-1]))
    rotation: torch.Tensor = left @ right
    return rotation


def _shown(vectors: torch.Tensor, together: torch.Tensor, guide: Guide) -> torch.Tensor | None:
    """The candidate's rotation, if an output of the task holds these vectors as its columns or its rows."""
    wide = vectors.to(torch.complex128 if vectors.is_complex() else torch.float64)
    for outputs in guide.outputs:
        for wanted, got in (outputs, [_adjoint(output) for output in outputs if output.dim() > 1] or outputs):
            alike = wanted.shape == wide.shape and wanted.is_complex() == wide.is_complex()
            if alike and (wide @ _nearest(wide, wanted, together) - wanted).abs().max() < _SHOWN:
                rotation = _nearest(wide, got, together)
                # To vectors that are far from any valid ones, rounding would decide which rotation is nearest.
                is_near = (wide @ rotation - got).norm(dim=-2).amax(-1) < _FAR
                return torch.where(is_near[..., None, None], rotation, _nearest(wide, wanted, together))
    return None


def _rotation(vectors: torch.Tensor, together: torch.Tensor, guide: Guide) -> torch.Tensor | None:
    shown = _shown(vectors, together, guide)
    return _unseen(together, guide) if shown is None else shown


def _unseen(together: torch.Tensor, guide: Guide) -> torch.Tensor | None:
    """No output shows the choice, so it is made as the guide's turn says."""
    size = together.shape[-1]
    # Turn 0 flips every sign, and each other one flips the vectors with that bit in their number.
    guide.turns |= {("flip", bit) for bit in range(size.bit_length() + 1)}
    if guide.turn is None or guide.turn[0] != "flip":
        return None
    flipped = (2 * torch.arange(size) + 1 >> guide.turn[1]) & 1
    mixing = torch.randn(together.shape, generator=torch.Generator().manual_seed(guide.turn[1]), dtype=torch.float64)
    signs = torch.diag(1.0 - 2 * flipped).double()
    left, _, right = torch.linalg.svd(signs + mixing * (together & ~torch.eye(size, dtype=torch.bool)))
    rotation: torch.Tensor = left @ right
    return rotation


def _svd(left: torch.Tensor, values: torch.Tensor, right: torch.Tensor, guide: Guide) -> Any:
    if not left.numel():
        return left, values, right
    sides = [left, _adjoint(right)]
    together = [_together(values, side.shape[-1]) for side in sides]
    rotations = [_shown(side, shared, guide) for side, shared in zip(sides, together, strict=True)]
    leader = 1 if rotations[0] is None and rotations[1] is not None else 0
    leading = _unseen(together[0], guide) if rotations[leader] is None else rotations[leader]
    if leading is None:
        return left, values, right
    # The two vectors of a value turn together, unless the value is 0.
    count = values.shape[-1]
    other = rotations[1 - leader]
    tied = torch.ones_like(together[leader][..., :count, :count])
    if other is None:
        other = torch.eye(sides[1 - leader].shape[-1], dtype=leading.dtype).expand(together[1 - leader].shape)
    nonzero = values > _REPEATED * values.amax(-1, keepdim=True)
    tied &= nonzero[..., :, None] | nonzero[..., None, :]
    other = other.clone()
    other[..., :count, :count] = torch.where(tied, leading[..., :count, :count], other[..., :count, :count])
    rotations[leader], rotations[1 - leader] = leading, other
    return _turned(sides[0], rotations[0]), values, _adjoint(_turned(sides[1], rotations[1]))


def _qr(q: torch.Tensor, r: torch.Tensor, guide: Guide) -> Any:
    """Each column of Q may change its sign, with that row of R."""
    diagonal = r.diagonal(dim1=-2, dim2=-1)
    places = torch.arange(r.shape[-2])
    beyond = places >= diagonal.shape[-1]
    together = ((places[:, None] == places) | (beyond[:, None] & beyond)).expand(*r.shape[:-1], -1)
    if (diagonal.abs() <= _REPEATED * diagonal.abs().amax(-1, keepdim=True)).any():
        guide.undetermined = True  # past a dependent column, Q may go on in any direction
    rotation = _shown(q, together, guide) if q.numel() else None
    for wanted, got in guide.outputs if rotation is None else ():
        if wanted.shape == r.shape and torch.allclose(wanted.abs().double(), r.abs().double(), _SHOWN, _SHOWN):
            phases = torch.sgn(diagonal * got.diagonal(dim1=-2, dim2=-1).conj_physical())
            phases = torch.nn.functional.pad(phases, (0, len(places) - phases.shape[-1]))
            rotation = torch.diag_embed(torch.where(phases.abs() > 0, phases, 1))
    rotation = _unseen(together, guide) if rotation is None else rotation
    if rotation is None:
        return q, r
    return _turned(q, rotation) if q.numel() else q, _adjoint(rotation).to(r.dtype) @ r


def _eig(values: torch.Tensor, vectors: torch.Tensor, guide: Guide) -> Any:
    """Of a general matrix. The order of the values is open too."""
    shown = [got for wanted, got in guide.outputs if wanted.shape == values.shape and wanted.is_complex()]
    gaps = (values[..., :, None] - values[..., None, :]).abs() + torch.diag(torch.full(values.shape[-1:], torch.inf))
    if not shown or (gaps.amin(-1) <= _REPEATED * values.abs().amax(-1, keepdim=True)).any():
        guide.undetermined = True
        return values, vectors
    order = (shown[0][..., :, None] - values[..., None, :]).abs().nan_to_num(torch.inf).argmin(-1)
    own_order = torch.arange(values.shape[-1])
    order = torch.where((order.sort(-1).values == own_order).all(-1, keepdim=True), order, own_order)
    if vectors.numel():
        vectors = vectors.gather(-1, order[..., None, :].expand(vectors.shape))
        for wanted, got in guide.outputs:
            if wanted.shape == vectors.shape and wanted.is_complex():
                phases = torch.sgn((vectors.conj_physical() * got).sum(-2, keepdim=True))
                vectors = vectors * torch.where(phases.abs() > 0, phases, 1).to(vectors.dtype)
    return values.gather(-1, order), vectors
