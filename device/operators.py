"""Runs one ATen operator on the CPU, for its values or, in a survey, for its shapes alone."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Hashable
from typing import Any

import torch

from validator.device import products
from validator.device.plain import lazy_tensor, tensors_in
from validator.model.errors import Limitation

Run = Callable[[Any, Any, dict[str, Any]], Any]  # takes an operator, its arguments and its keywords
SMALL_ELEMENTS = 1 << 14  # a survey computes up to this size, since such tensors often hold sizes and indices
LEAVE_UNWRITTEN = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
ONLY_MOVE = ("clone", "copy_", "_to_copy", "cat", "stack", "constant_pad_nd", "zeros_like", "zero_", "fill_")
READ_FILES = ("from_file",)
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_MISSING_ON_CPU = ("not implemented for", "Could not run", "not compiled with", "CUDA-only")
_NO_HALF_ON_CPU = re.compile(r"not implemented for '(Half|BFloat16)'")
# Checks on types and values that meta tensors skip, and that a GPU makes too.
_ON_ANY_DEVICE = re.compile(
    r"dtype|[Ss]calar type|Input type|can't be cast|out of (bounds|range)|single memory location|allocate memory"
    r"|linalg\.|probability|between 0 and 1|non-negative|cannot be converted|[Bb]ool|shape|size|dimension|channels"
)
_META_RESULTS: dict[Hashable, Any] = {}
_IN_PLACE: set[Hashable] = set()


def find(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    formals = func._schema.arguments
    return {x.name: args[n] if n < len(args) else kwargs.get(x.name, x.default_value) for n, x in enumerate(formals)}


def by_place(func: Any, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Undoes `by_name`. Defaults are left out, since one that is a type or a layout stands in a schema as a number."""
    formals = func._schema.arguments
    named = {x.name: (arguments[x.name], x.default_value) for x in formals if x.kwarg_only}
    kwargs = {name: value for name, (value, default) in named.items() if not _is_default(value, default)}
    return [arguments[formal.name] for formal in formals if not formal.kwarg_only], kwargs


def _is_default(value: object, default: object) -> bool:
    return value is None or (type(value) is type(default) and value == default)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """In an operator's arguments or results. torch's `tree_map_only` takes longer than most operators on shapes."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, (tuple, list)):
        return type(value)([map_tensors(function, item) for item in value])
    return {key: map_tensors(function, item) for key, item in value.items()} if type(value) is dict else value


def as_it_is(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return func(*args, **kwargs)


def mutated(func: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    formals = enumerate(func._schema.arguments)
    writes = [(index, formal.name) for index, formal in formals if formal.alias_info and formal.alias_info.is_write]
    return tensors_in([args[index] if index < len(args) else kwargs.get(name) for index, name in writes])


@functools.cache
def _is_given_a_size(func: Any) -> bool:
    return {"size", "dtype"} <= {formal.name for formal in func._schema.arguments}


def bytes_asked_for(func: Any, args: Any, kwargs: dict[str, Any]) -> int:
    """By one that is given the size of its result, as `zeros` is. The operands of any other are about as large."""
    if not _is_given_a_size(func):
        return 0
    arguments = by_name(func, args, kwargs)
    dtype = arguments["dtype"] or getattr(arguments.get("self"), "dtype", torch.get_default_dtype())
    return int(math.prod(arguments["size"]) * getattr(dtype, "itemsize", 8))  # a schema's default is a number


def multiply_adds(name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor], args: tuple[Any, ...]) -> int:
    if name in ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv"):
        return outputs[0].numel() * inputs[-2].shape[-1]
    if name == "convolution":
        transposed = args[6]
        return (inputs[0] if transposed else outputs[0]).numel() * math.prod(inputs[1].shape[1:])
    if name in RECURRENT:
        return math.prod(inputs[0].shape[:-1]) * sum(weight.numel() for weight in args[2])
    if "scaled_dot_product" in name:
        return 2 * inputs[0].numel() * inputs[1].shape[-2]
    return 0


def is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() < 4


def quantises(name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> bool:
    """Whether it rounds floats to whole numbers, or makes integers of eight bits."""
    to_bytes = name in ("_to_copy", "copy_") and outputs[0].dtype in (torch.int8, torch.uint8)
    if to_bytes and outputs[0].dtype == torch.int8:  # also weights that were quantised on the host
        return True
    return (to_bytes or name in ("round", "round_")) and inputs[-1].is_floating_point()


def compute(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return products.run(func, args, kwargs)
    except RuntimeError as error:
        if _NO_HALF_ON_CPU.search(str(error)) and not func._schema.is_mutable:
            return through_float32(func, args, kwargs)
        if any(words in str(error) for words in _MISSING_ON_CPU):
            raise Limitation(f"the operator {func} has no CPU version here ({str(error)[:120]})") from None
        if not _ON_ANY_DEVICE.search(str(error)) and _accepts_the_shapes(func, args, kwargs):
            raise Limitation(f"the CPU refuses {func} where a GPU may not ({str(error)[:120]})") from None
        raise


def through_float32(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """As a GPU computes in half precision. The meta form knows the results' types."""
    wanted = iter(tensors_in(without_running(func, args, kwargs)))
    if not any(map(is_narrow, tensors_in([args, kwargs]))):
        raise Limitation(f"the operator {func} has no CPU version here that gives half precision")
    args, kwargs = map_tensors(lambda x: x.float() if is_narrow(x) else x, (args, kwargs))
    return map_tensors(lambda x: x.to(next(wanted).dtype), compute(func, args, kwargs))


def _accepts_the_shapes(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """An operator's meta form holds the checks that every device shares."""
    try:
        without_running(func, args, kwargs)
    except Limitation:
        return False
    return True


def signature(value: Any) -> tuple[Any, ...]:
    if type(value) is int:  # the commonest by far
        return int, value
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if isinstance(value, (list, tuple)):
        return tuple(map(signature, value))
    return tuple((key, signature(item)) for key, item in value.items()) if type(value) is dict else (type(value), value)


def _meta_twin(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def on_meta_twins(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = map_tensors(_meta_twin, (args, kwargs))
    return function(*args, **kwargs)


def on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Most meta kernels are slow Python, and a recurrent model repeats each call thousands of times."""
    if func.is_view or torch.Tag.inplace_view in func.tags or "out" in kwargs:
        return func(*args, **kwargs)
    key = (func, signature([args, kwargs]))
    if key in _IN_PLACE:
        return args[0]
    if key in _META_RESULTS:
        return map_tensors(_meta_twin, _META_RESULTS[key])
    result = func(*args, **kwargs)
    outputs = tensors_in(result)
    if func._schema.is_mutable:
        if args and result is args[0]:
            _IN_PLACE.add(key)
    elif outputs and all(output.is_meta for output in outputs):
        _META_RESULTS[key] = map_tensors(_meta_twin, result)
    return result


def _on_made_up_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return compute(func, args, kwargs)
    except (RuntimeError, IndexError) as error:
        raise Limitation(f"the operator {func} fails on made-up values ({str(error)[:120]})") from None


def without_running(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Each result is a meta tensor, or else the argument that it would be."""
    inputs = tensors_in([args, kwargs])
    twins = {id(tensor): _meta_twin(tensor) for tensor in inputs}
    meta_args, meta_kwargs = map_tensors(lambda tensor: twins[id(tensor)], (args, kwargs))
    if any(formal.name == "device" and formal.kwarg_only for formal in func._schema.arguments):
        meta_kwargs = meta_kwargs | {"device": torch.device("meta")}
    try:
        result = on_meta(func, meta_args, meta_kwargs)
    except Exception as error:
        raise Limitation(f"the operator {func} cannot run on shapes alone ({str(error)[:120]})") from None
    originals = {id(twins[id(tensor)]): tensor for tensor in inputs}
    if any(twins[id(tensor)].shape != tensor.shape for tensor in inputs):
        raise Limitation(f"the operator {func} resizes a tensor that it has not computed")
    return map_tensors(lambda meta: originals.get(id(meta), meta), result)


def shapes_only(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Large results come back as zeros that take no memory, and large tensors are not written."""
    small_inputs = all(tensor.numel() <= SMALL_ELEMENTS for tensor in tensors_in([args, kwargs]))
    try:
        result = without_running(func, args, kwargs)
    except Limitation:
        if not small_inputs:
            raise
        return _on_made_up_values(func, args, kwargs)
    if small_inputs and all(tensor.numel() <= SMALL_ELEMENTS for tensor in tensors_in(result)):
        return _on_made_up_values(func, args, kwargs)
    return _in_lazy_memory(result)


def lazily(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Every result is zeros that take no memory, and nothing is written."""
    return _in_lazy_memory(without_running(func, args, kwargs))


def _in_lazy_memory(result: Any) -> Any:
    return map_tensors(lambda tensor: lazy_tensor(tensor) if tensor.is_meta else tensor, result)
