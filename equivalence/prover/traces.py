"""Runs a trace on terms, beside a real run of it. Memory that holds no term has the real run's bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from validator.device import operators, plain
from validator.device.machine import InvalidPointer, Machine
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.lowering import Lowering
from validator.equivalence.prover.operators import Operators, is_random, needs_values, running_statistics
from validator.equivalence.prover.reals import BOOLEAN, INTEGER
from validator.equivalence.prover.tensors import HostRead, Symbolic, sort_of, terms_of, wrapped
from validator.equivalence.prover.variables import Variables
from validator.model import trace
from validator.model.names import plain_name
from validator.ptxsim.memory import Allocation
from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic import terms
from validator.ptxsim.symbolic.cells import Region, Unknowns
from validator.ptxsim.symbolic.concrete import floats_of
from validator.ptxsim.symbolic.named import Library
from validator.ptxsim.symbolic.run import Budget, Reduction, SymbolicKernel
from validator.ptxsim.symbolic.tape import Ids, Undecidable
from validator.ptxsim.syntax import F32, F64, TYPES, Type

_FLOATS = {torch.float16: TYPES["f16"], torch.bfloat16: TYPES["bf16"], torch.float32: F32, torch.float64: F64}
_REORDERED = 256  # units in the last place of the largest sum
ATOMICS = "Floating-point atomics add in any order, so their terms match the real run up to rounding, not bit for bit."


def _type_of(dtype: torch.dtype) -> Type:
    return _FLOATS.get(dtype) or Type("b", 8 * dtype.itemsize)


@dataclass
class Output:
    ids: Ids
    real: torch.Tensor


class SymbolicMachine:
    def __init__(self, machine: Machine, operators: Operators, variables: Variables, budget: Budget) -> None:
        self.machine, self.operators, self.variables, self.budget = machine, operators, variables, budget
        self.integers: Integers = operators.integers
        self.outputs: list[Output] = []
        self.declares = False
        self._unknowns: dict[int, Unknowns] = {}
        self._types: dict[int, Type] = {}  # of each allocation's elements
        self._libraries: list[Library] = []
        self._kernels: dict[tuple[int, str], SymbolicKernel] = {}

    def run(self, events: list[trace.Event], *, declares: bool) -> list[Output]:
        """Gives the outputs of all its calls. Only the reference `declares` what the unknowns are."""
        self.declares = declares
        for event in events:
            try:
                self._apply(event)
            except InvalidPointer:  # the candidate got an error code for it, and went on
                continue
        return self.outputs

    def _apply(self, event: trace.Event) -> None:
        machine = self.machine
        match event:
            case trace.Operator():
                self._operate(event)
            case trace.Launch():
                self._launch(event)
            case trace.Return():
                tensors = map(machine.tensor, event.outputs)
                self.outputs += [Output(terms_of(self.integers, self._read(y), y.dtype), y.clone()) for y in tensors]
            case trace.Copy() | trace.Fill():
                self._copy(event)
            case trace.Input():
                tensor = machine.apply(event)
                self._write(tensor, self.variables.find(tensor))
            case trace.Declare():
                tensor = machine.tensor(event.tensor)
                if not self.declares:
                    raise Undecidable("its trace is malformed")
                self.variables.declare(event.name, tensor, is_input=event.is_input)
                self._write(tensor, self.variables.find(tensor))
            case trace.Overwrite():
                raise Undecidable("an input is overwritten between calls")
            case _:
                machine.apply(event)
                if isinstance(event, trace.LoadModule):
                    self._libraries.append(Library(event.ptx, machine.programs[-1].module))

    def _of(self, allocation: Allocation) -> Unknowns:
        size = allocation.data.size
        if allocation.id not in self._unknowns or len(self._unknowns[allocation.id].names) != size:
            self._unknowns[allocation.id] = Unknowns(np.zeros(size, np.int32), np.zeros(size, np.uint8))
        return self._unknowns[allocation.id]

    def _cells(self, tensor: torch.Tensor, allocation: Allocation) -> list[Any]:
        """The names and the sorts of a tensor's elements, each with a last axis for their bytes."""
        unknowns, width = self._of(allocation), tensor.element_size()
        start, strides = int(tensor.storage_offset()) * width, [*(step * width for step in tensor.stride()), 1]
        return [
            np.lib.stride_tricks.as_strided(x[start:], (*tensor.shape, width), [step * x.itemsize for step in strides])
            for x in (unknowns.names, unknowns.sorts)
        ]

    def _read(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor itself, if it holds no term."""
        integers, allocation, dtype = self.integers, self.machine.buffers.allocation_of(tensor), tensor.dtype
        if allocation is None:
            ids = self.variables.find(tensor)
            if ids is None:
                return tensor
            ids = ids.copy()
        else:
            names, sorts = self._cells(tensor, allocation)
            if not names.any():
                return tensor
            ids = np.array(names[..., 0])
            if (names != ids[..., None]).any() or (sorts[names != 0] != terms.sort_of(_type_of(dtype))).any():
                raise Undecidable("memory is read as another type than it was written in")
            if not dtype.is_signed:
                held = ids[ids != 0]
                ids[ids != 0] = integers.to_flag(held) if dtype == torch.bool else wrapped(integers, held, dtype)
        if not ids.all():
            known = np.asarray(ids == 0)
            ids[known] = terms_of(integers, tensor[torch.from_numpy(known)], dtype)
        return Symbolic.of(ids, dtype)

    def _write(self, tensor: torch.Tensor, ids: Ids | None) -> None:
        allocation, dtype = self.machine.buffers.allocation_of(tensor), tensor.dtype
        if allocation is None:
            if ids is not None:
                raise HostRead
            return
        self._types.setdefault(allocation.id, _type_of(dtype))
        if not tensor.numel():  # as are the statistics that batch norm gives in evaluation
            return
        if ids is not None and sort_of(dtype) == BOOLEAN:
            ids = self.integers.of_flag(ids)
        elif ids is not None and sort_of(dtype) == INTEGER and not dtype.is_signed:
            ids = self.integers.wrapped(ids, 8 * dtype.itemsize, signed=True)
        names, sorts = self._cells(tensor, allocation)
        names[...], sorts[...] = 0 if ids is None else ids[..., None], terms.sort_of(_type_of(dtype))

    def _operate(self, event: trace.Operator) -> None:
        func = operators.find(event.name)
        args, kwargs = plain.decode([event.args, event.kwargs], self.machine.tensor)
        if is_random(func, args, kwargs):
            raise Undecidable("it draws random numbers")
        statistics = running_statistics(operators.by_name(func, args, kwargs)) if "batch_norm" in event.name else []
        changed, results = [*operators.mutated(func, args, kwargs), *statistics], None
        if func.is_view or torch.Tag.inplace_view in func.tags:
            self.machine.operate(func, args, kwargs, to_device=event.to_device)
            return
        read = {id(x): self._read(x) for x in plain.tensors_in([args, kwargs]) if needs_values(func)}
        if any(isinstance(x, Symbolic) for x in read.values()):
            read |= {id(x): Symbolic.of(terms_of(self.integers, read[id(x)], x.dtype), x.dtype) for x in changed}
            results = self.operators.run(func, *tree_map_only(torch.Tensor, lambda x: read[id(x)], (args, kwargs)))
        real = plain.tensors_in(self.machine.operate(func, args, kwargs, to_device=event.to_device))
        if results is None:
            for tensor in real:
                self._write(tensor, None)
            return
        if not real:
            raise Undecidable(f"the operator {event.name} has no symbolic form")
        for tensor, result in zip(real, plain.tensors_in(results), strict=False):
            self._write(tensor, terms_of(self.integers, result, tensor.dtype))
        for tensor in statistics:
            self._write(tensor, terms_of(self.integers, read[id(tensor)], tensor.dtype))

    def _copy(self, event: trace.Copy | trace.Fill) -> None:
        moved: Unknowns | None = None
        if isinstance(event, trace.Copy) and event.source is not None:
            allocation, span = self.machine.span(event.source, event.size)
            source = self._of(allocation)
            moved = Unknowns(source.names[span].copy(), source.sorts[span].copy())
            if moved.names.any() and (event.to is None or (event.to - event.source) % terms.BYTES[moved.sorts].max()):
                raise HostRead() if event.to is None else Undecidable("a copy splits values")
        self.machine.apply(event)
        if event.to is not None:
            allocation, span = self.machine.span(event.to, event.size)
            target = self._of(allocation)
            target.names[span], target.sorts[span] = (moved.names, moved.sorts) if moved else (0, 0)

    def _launch(self, event: trace.Launch) -> None:
        machine, key = self.machine, (event.module, event.kernel)
        if key not in self._kernels:
            self._kernels[key] = SymbolicKernel(
                machine.programs[event.module], self._libraries[event.module], event.kernel
            )
        reduction = self._kernels[key].reduce(event.shape, bytes.fromhex(event.parameters), self._unknowns, self.budget)
        if machine.apply(event).refusal:
            raise Undecidable("a device would refuse one of its launches")
        stored = {id: self._values(reduction, region, self._types.get(id)) for id, region in reduction.written.items()}
        roots = [ids for values in stored.values() for _, _, ids in values]
        bits = reduction.terms.evaluate(roots)
        meaning = Lowering(self.integers).lowered(reduction.terms.tape, roots)
        for id, values in stored.items():
            allocation = machine.memory.allocations[id]
            unknowns, data = self._of(allocation), reduction.written[id].data
            unknowns.names[:] = 0
            for type, index, ids in values:
                cells = index[:, None] * type.bytes + np.arange(type.bytes)
                unknowns.names[cells], unknowns.sorts[cells] = meaning[ids][:, None], terms.sort_of(type)
                data.view(f"u{type.bytes}")[index] = bits[ids]
            self._require_faithful(event.kernel, reduction, data, allocation)

    def _values(self, reduction: Reduction, region: Region, type: Type | None) -> list[tuple[Type, Any, Ids]]:
        """By type: which elements hold terms, and those. A tensor's have the tensor's type."""
        unknown = region.ids.nonzero()[0]
        if not unknown.size:
            return []
        if type is None:
            held = Unknowns(region.ids, reduction.terms.tape.sort[region.ids])
            return [(kind, offsets // kind.bytes, region.ids[offsets]) for kind, offsets in held.elements()]
        index = np.unique(unknown // type.bytes)
        return [(type, index, reduction.terms.nodes(Value(type, region.load(index * type.bytes, type.bytes).term)))]

    def _require_faithful(self, kernel: str, reduction: Reduction, data: Any, allocation: Allocation) -> None:
        """Before any function is recovered or constant snapped, the terms give the real run's bits."""
        ours, real = data[: allocation.data.size], allocation.data
        if np.array_equal(ours, real):
            return
        type = self._types.get(allocation.id, F32)
        if reduction.float_atomics and type.is_float and not real.size % type.bytes:
            a, b = (floats_of(Value(type, x.view(f"u{type.bytes}").astype(np.uint64))) for x in (ours, real))
            unit = np.nanmax(np.abs(b)) * (2.0**-23 if type.bits > 16 else 2.0**-13)
            if np.allclose(a, b, rtol=0, atol=_REORDERED * unit, equal_nan=True):
                self.integers.reals.assumptions[ATOMICS] = None
                return
        raise Undecidable(f"the terms of {plain_name(kernel)} do not give its real run's bits in {allocation.name}")
