"""The product of cuBLASLt with its epilogue, as `runtime/cublaslt.cpp` forwards it. PyTorch computes it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from validator.guest.graphs import IN_TF32
from validator.guest.session import Session
from validator.model.errors import Limitation

_INVALID_VALUE = 7
_TYPES = {0: torch.float32, 1: torch.float64, 2: torch.float16, 14: torch.bfloat16}
_TYPES |= {28: torch.float8_e4m3fn, 29: torch.float8_e5m2}
# The attributes of a product, by their numbers in cublasLt.h.
_COMPUTE, _POINTER_MODE, _TRANSPOSES_A, _TRANSPOSES_B, _EPILOGUE, _BIAS = 0, 2, 3, 4, 7, 8
_SCALE_OF_A, _SCALE_OF_B, _BIAS_TYPE = 17, 18, 26
_WITH_RELU, _WITH_BIAS, _WITH_GELU = 2, 4, 32
_KNOWN_EPILOGUES = (1, 2, 4, 6, 32, 36)
_KEEP_TEN_BITS = (74, 77)  # of the compute types
_ROW_MAJOR = 1
_aten = torch.ops.aten


class _Matrix(NamedTuple):
    address: int
    type: int
    order: int
    rows: int
    columns: int
    leading: int
    batches: int
    step: int

    @property
    def is_valid(self) -> bool:
        return self.leading >= (self.columns if self.order == _ROW_MAJOR else self.rows)

    def tensor(self, session: Session, is_transposed: int = 0) -> torch.Tensor:
        sides = (
            [(self.rows, self.leading), (self.columns, 1)]
            if self.order
            else [(self.rows, 1), (self.columns, self.leading)]
        )
        shape, stride = zip((self.batches, self.step), *sides[:: -1 if is_transposed else 1], strict=True)
        return _view(session, self.address, self.type, list(shape), list(stride))


def _view(session: Session, address: int, type: int, shape: list[int], stride: list[int]) -> torch.Tensor:
    if type not in _TYPES:
        session.give_up(f"a cuBLASLt call on the data type {type} is not supported")
    with session.device_work():
        try:
            return session.view(address, _TYPES[type], shape, stride)
        except (Limitation, RuntimeError):
            session.give_up("a cuBLASLt call reaches outside its tensors, and its result there is not modelled")


def matmul(session: Session, attributes: list[int], alpha: float, beta: float, *described: list[int]) -> int | None:
    """D = epilogue(alpha * A B + beta * C + bias), which is rounded once."""

    def run(operator: Any, *arguments: Any, **options: Any) -> Any:
        return session.operate(operator, arguments, options, to_device=True)

    layouts = [_Matrix(*values) for values in described]
    epilogue = attributes[_EPILOGUE]
    if attributes[_POINTER_MODE] or epilogue not in _KNOWN_EPILOGUES or any(x.order > _ROW_MAJOR for x in layouts):
        session.give_up("a cuBLASLt call with scalars on the device, a tiled order or that epilogue is not supported")
    if not all(layout.is_valid for layout in layouts):
        return _INVALID_VALUE
    a, b = layouts[0].tensor(session, attributes[_TRANSPOSES_A]), layouts[1].tensor(session, attributes[_TRANSPOSES_B])
    d = layouts[3].tensor(session)
    if a.shape[2] != b.shape[1] or d.shape != (*a.shape[:2], b.shape[2]) or len(a) != len(b):
        return _INVALID_VALUE
    wide = torch.float64 if d.dtype == torch.float64 else torch.float32
    options = {IN_TF32: True} if attributes[_COMPUTE] in _KEEP_TEN_BITS and a.dtype == torch.float32 else {}
    result = run(_aten.bmm.default, *(run(_aten._to_copy.default, x, dtype=wide) for x in (a, b)), **options)
    run(_aten.mul_.Scalar, result, alpha)
    for scale in filter(None, (attributes[_SCALE_OF_A], attributes[_SCALE_OF_B])):
        run(_aten.mul_.Tensor, result, _view(session, scale, 0, [1], [1]))
    if beta:
        run(_aten.add_.Tensor, result, layouts[2].tensor(session), alpha=beta)
    if epilogue & _WITH_BIAS:  # one number for each row of D
        if layouts[3].order == _ROW_MAJOR:
            session.give_up("a cuBLASLt call with a bias and a row-major result is not supported")
        type = layouts[3].type if attributes[_BIAS_TYPE] < 0 else attributes[_BIAS_TYPE]
        run(_aten.add_.Tensor, result, _view(session, attributes[_BIAS], type, [d.shape[1], 1], [1, 1]))
    if epilogue & _WITH_RELU:
        run(_aten.relu_.default, result)
    if epilogue & _WITH_GELU:
        run(_aten.gelu_.default, result, approximate="tanh")
    run(_aten.copy_.default, d, result)
    return None
