"""Counts the work of a reference as it runs on meta tensors."""

from __future__ import annotations

import hashlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import torch

from validator.device import operators
from validator.device.attention import fused_kernel_for
from validator.device.modes import DispatchMode
from validator.device.operator_work import attention, work_of
from validator.device.operators import by_name, is_narrow, multiply_adds, quantises, signature
from validator.device.plain import leaves, tensors_in
from validator.device.products import allows_tf32
from validator.model.cost.demand import OperatorWork
from validator.model.incidents import Family
from validator.tasks import latitude
from validator.tasks.compact_cost import CompactCost
from validator.tasks.small_values import ANY_REAL
from validator.tasks.variances import group_size

_BROADCASTING = ("masked_fill", "where", "copy", "expand")  # beside those that torch tags as pointwise
_HUGE = 1e30
_AXIS_ARGUMENTS = ("dim", "dims", "dim0", "dim1", "dim2", "dimension")  # in ATen's own signatures
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "scaled_mm")
_FACTORISES = re.compile(r"linalg_(?!vector_norm|cross)|cholesky|triangular_solve|lu_")


def _families(operator: str) -> Iterator[Family]:
    if operator == "convolution" and not torch.backends.cudnn.deterministic:
        yield "convolution"
    elif operator.startswith("fft_"):
        yield "fft"
    elif _FACTORISES.match(operator):
        yield "linalg"
    elif operator in _PRODUCTS:
        yield "product"
        yield from _callers()


def _callers() -> Iterator[Family]:
    """These fall apart into products before they reach a dispatch mode."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_code is torch.functional.einsum.__code__ and len(frame.f_locals.get("operands", ())) > 2:
            yield "einsum"  # two operands leave no order to choose
        elif frame.f_code.co_name == "multi_head_attention_forward" and torch.backends.mha.get_fastpath_enabled():
            yield "multi-head attention"


class _Call(NamedTuple):
    text: bytes
    operations: int | None  # None for one that computes nothing
    products: int  # of those, in multiply-adds
    work: list[OperatorWork]


class CostCounter(DispatchMode):
    def __init__(self, path: str, held: list[torch.Tensor], *, on_meta: bool) -> None:
        """`path` is the reference's file. `held` are its inputs and weights."""
        super().__init__()
        self.compact = CompactCost(held)
        # The storages that no operator has read. Where values steer it, other values might have it read any.
        self.unread = {tensor.untyped_storage()._cdata for tensor in held} if on_meta else set()
        self._run = operators.on_meta if on_meta else operators.as_it_is
        self.path = path
        self._known: dict[object, _Call] = {}
        # The indices of each `topk`, by storage. One that is read picks an expert, and any costs what the first does.
        self._routes: dict[int, torch.Tensor] = {}
        self.operations = 0
        self.operators = 0
        self.work: Counter[OperatorWork] = Counter()
        self._in_attention = False
        self.narrow = False  # it meets half precision or less
        self.has_doubles = False
        self.quantises = False  # it rounds to whole numbers, or meets integers of eight bits
        self.axis_indices: set[str] = set()
        self.largest_result = 0  # bytes
        self.most_elements = 0
        self.program = hashlib.sha256()  # of every operator, with its shapes and numbers
        self.chooses = False  # an operator leaves its answer open
        self.smallest_group = sys.maxsize  # of the values whose variance it takes
        self.huge_numbers: set[float] = set()  # that it passes to operators, such as a mask's -inf
        self.families: set[Family] = set()  # but for those that the reference has slowed itself
        # Axes of operands, by their place in the source: those of 1 that are broadcast, and those of more than 1.
        self.broadcast: set[str] = set()
        self.not_broadcast: set[str] = set()

    @contextmanager
    def counting(self) -> Iterator[None]:
        """On meta tensors attention falls apart into products, where a GPU runs one fused kernel."""
        attend = torch.nn.functional.scaled_dot_product_attention

        def as_one(*args: Any, **kwargs: Any) -> torch.Tensor:
            with mock.patch.object(self, "_in_attention", True):
                result = attend(*args, **kwargs)
            query, mask = tensors_in([args, kwargs])[0], args[3] if len(args) > 3 else kwargs.get("attn_mask")
            if family := fused_kernel_for(query, mask):
                self.families.add(family)
            self.work[attention(tensors_in([args, kwargs]), result)] += 1
            return result

        with self, mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", as_one):
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if self.unread and not func.is_view:
            self._note_read(tensors_in([args, kwargs]))
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            if args[0].is_floating_point():
                return ANY_REAL
            if args[0].untyped_storage()._cdata in self._routes:
                return 0
        result = self._run(func, args, kwargs or {})
        if func is torch.ops.aten.topk.default:
            self._routes[result[1].untyped_storage()._cdata] = result[1]
        key: tuple[object, ...] = (func, signature(args), signature(kwargs) if kwargs else None)
        if not func.is_view or func is torch.ops.aten.expand.default:  # other views count the same anywhere
            key += (self._place(), allows_tf32(), self._in_attention)
        if key not in self._known:  # a loop makes the same calls thousands of times
            self._known[key] = self._first_call(func, args, kwargs or {}, result)
        call = self._known[key]
        self.program.update(call.text)
        if call.operations is not None:
            self.operators += 1
            self.operations += call.operations
            self.work.update(call.work)
            self.compact.count(func, args, result, call.products)
        return result

    def returned(self, outputs: list[torch.Tensor]) -> None:
        self._note_read(outputs)
        self.compact.returned(outputs)

    def is_unread(self, tensor: torch.Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage()._cdata in self.unread

    def _note_read(self, tensors: list[torch.Tensor]) -> None:
        self.unread -= {tensor.untyped_storage()._cdata for tensor in tensors if tensor.layout == torch.strided}

    def _first_call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> _Call:
        name, text = func.overloadpacket.__name__, repr((func.__name__, signature([args, kwargs or None]))).encode()
        self._note_traits(func, args, kwargs, result)
        if func.is_view or not (outputs := tensors_in(result)):
            return _Call(text, None, 0, [])
        inputs = tensors_in(args)
        self.has_doubles |= any(tensor.dtype == torch.float64 for tensor in inputs + outputs)
        self.quantises |= quantises(name, inputs, outputs)
        self.quantises |= any(tensor.dtype in (torch.int8, torch.uint8) for tensor in inputs)
        self.narrow |= any(map(is_narrow, inputs + outputs))
        self.largest_result = max(self.largest_result, *(tensor.nbytes for tensor in outputs))
        self.most_elements = max(self.most_elements, *(tensor.numel() for tensor in outputs))
        self.families.update(() if self._in_attention else _families(name.strip("_")))
        work = [] if self._in_attention else work_of(func, args, kwargs, result, in_tf32=allows_tf32())
        products = 2 * multiply_adds(name, inputs, outputs, args)
        return _Call(text, products + max(tensor.numel() for tensor in inputs + outputs), products, work)

    def _note_traits(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        name = latitude.plain_name(func.overloadpacket.__name__)
        self.chooses |= name in latitude.OPEN
        for formal, value in by_name(func, args, kwargs).items():
            if formal in _AXIS_ARGUMENTS:
                self.axis_indices.add(f"{name} {formal} {value}")
        self.huge_numbers |= {x for x in leaves(args) if isinstance(x, float) and abs(x) >= _HUGE}
        if name in latitude.VARIANCES and (size := group_size(name, by_name(func, args, kwargs))):
            self.smallest_group = min(self.smallest_group, size)
        if isinstance(result, torch.Tensor) and (name in _BROADCASTING or torch.Tag.pointwise in func.tags):
            place = self._place()
            for number, operand in enumerate(tensors_in(args)):
                for axis, (side, full) in enumerate(zip(operand.shape[::-1], result.shape[::-1], strict=False)):
                    if full > 1:
                        (self.broadcast if side == 1 else self.not_broadcast).add(f"{place} {name} {number} {axis}")

    def _place(self) -> str:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename != self.path:
            frame = frame.f_back
        return f"{frame.f_code.co_qualname} {frame.f_lineno}" if frame else ""
