"""The products of cuBLAS, as `runtime/cublas.cpp` forwards them. PyTorch computes each on the device."""

from __future__ import annotations

from typing import Any

import torch

from validator.guest.graphs import IN_TF32
from validator.guest.session import Session
from validator.model.errors import Limitation

_INVALID_VALUE = 7
_LEAST_FOR_TENSOR_CORES = 16  # on each side; cuBLAS has other kernels for thinner products
_CUDA_TYPES = {0: torch.float32, 1: torch.float64, 2: torch.float16, 14: torch.bfloat16}
_aten = torch.ops.aten


def gemm(session: Session, batches: int, in_tf32: bool, alpha: float, beta: float, *matrices: list[int]) -> int | None:
    """Each matrix is its address and type, whether it is transposed, its sides after that, and its strides."""
    for _, _, transposed, rows, columns, leading, _ in matrices:
        if min(rows, columns, batches) < 0 or leading < max(1, columns if transposed else rows):
            return _INVALID_VALUE
    with session.device_work():
        a, b, c = (_column_major(session, batches, *matrix) for matrix in matrices)
    if a.dtype != c.dtype:
        a, b = (session.operate(_aten._to_copy.default, (x,), {"dtype": c.dtype}, to_device=True) for x in (a, b))
    options: dict[str, Any] = {"alpha": alpha, "beta": beta}
    if in_tf32 and a.dtype == torch.float32 and min(*a.shape[1:], b.shape[2]) >= _LEAST_FOR_TENSOR_CORES:
        options[IN_TF32] = True
    session.operate(_aten.baddbmm_.default, (c, a, b), options, to_device=True)
    return None


def _column_major(
    session: Session,
    batches: int,
    address: int,
    type: int,
    transposed: int,
    rows: int,
    columns: int,
    leading: int,
    step: int,
) -> torch.Tensor:
    if type not in _CUDA_TYPES:
        session.give_up(f"a cuBLAS call on the data type {type} is not supported")
    stride = [step, leading, 1] if transposed else [step, 1, leading]
    try:
        return session.view(address, _CUDA_TYPES[type], [batches, rows, columns], stride)
    except (Limitation, RuntimeError):
        session.give_up("a cuBLAS call reaches outside its tensors, and its result there is not modelled")
