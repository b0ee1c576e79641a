"""Makes an integer input large, if it is data. Indices, lengths and masks mean nothing past their range."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from validator.device import plain
from validator.device.modes import DispatchMode
from validator.model.trial import Values

_TYPES = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
_WIDEST_CODE = 16  # a range of flags, signs or packed nibbles
_ARITHMETIC = frozenset(
    """add sub rsub mul div neg abs pow floor_divide remainder fmod sum mean cumsum prod cumprod mm bmm mv dot addmm
    _int_mm convolution max min amax amin maximum minimum cummax cummin clamp clamp_min clamp_max relu argmax argmin
    sort topk median kthvalue bitwise_and bitwise_or bitwise_xor bitwise_not __lshift__ __rshift__ clone _to_copy copy
    cat stack flip roll constant_pad_nd _unsafe_view tril triu""".split()  # noqa: SIM905
)
_SELECT_FROM_THE_FIRST = ("index", "index_select", "gather", "masked_fill")
_READ_BY_PYTHON = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


class NotData(ValueError):
    def __init__(self, use: object) -> None:
        super().__init__(f"it uses an integer input in {use}, so that may be an index or a length")


def enlarge(inputs: list[Any], values: Values, sizes: set[int], *, widened: bool) -> Uses:
    """Changes `inputs`. `sizes` are the task's own numbers, which the range of an index follows.

    A run with `widened` types shows overflow.
    """
    uses = Uses()
    for place, tensor in enumerate(inputs):
        if values.only in (None, place) and _may_be_data(tensor, sizes):
            tensor.copy_(_scaled(tensor, values.scale))
            inputs[place] = tensor.long() if widened else tensor
            uses.follow(inputs[place])
    return uses


def _may_be_data(tensor: object, sizes: set[int]) -> bool:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in _TYPES or not tensor.numel():
        return False
    low, high = int(tensor.min()), int(tensor.max())
    is_code = high - low <= 2 or (high - low < _WIDEST_CODE and tensor.element_size() == 1)
    return not is_code and not {high, high + 1} & sizes


def _scaled(tensor: torch.Tensor, scale: float) -> torch.Tensor:
    """Order and equality stay, and the low bits are filled, which a float would drop."""
    wide = tensor.long()
    factor = max(1, min(int(scale), torch.iinfo(tensor.dtype).max // (int(wide.abs().max()) + 1)))
    return wide * factor + wide.sign() * (wide.abs() * 7919 % factor)


class Uses(DispatchMode):
    """Follows the enlarged integers through the reference's operators."""

    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[int, torch.UntypedStorage] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises `NotData` where one is used as anything but a number."""
        with self, _Reads(self):
            yield

    def follow(self, tensor: torch.Tensor) -> None:
        self._storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()

    def meets(self, arguments: object) -> bool:
        return any(tensor.untyped_storage()._cdata in self._storages for tensor in plain.tensors_in(arguments))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func.is_view or not self.meets([args, kwargs]):
            return func(*args, **kwargs or {})
        name = func.overloadpacket.__name__
        selects = name in _SELECT_FROM_THE_FIRST and not self.meets([args[1:], kwargs])
        meets_a_bound = name in ("lt", "le", "gt", "ge") and not isinstance(args[1], torch.Tensor)
        if meets_a_bound or name.endswith("_like") or name.startswith("new_"):
            return func(*args, **kwargs or {})
        if not selects and name not in _ARITHMETIC and name.removesuffix("_") not in _ARITHMETIC:
            raise NotData(name)
        result = func(*args, **kwargs or {})
        for tensor in plain.tensors_in(result)[: 0 if name.startswith("arg") else 1]:  # any further one holds places
            if not tensor.is_floating_point():
                self.follow(tensor)
        return result


class _Reads(TorchFunctionMode):
    def __init__(self, uses: Uses) -> None:
        super().__init__()
        self._uses = uses

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _READ_BY_PYTHON and self._uses.meets(args):
            raise NotData("Python")
        return func(*args, **kwargs or {})
