"""Answers the guest's questions, and notes which answers give values away."""

from __future__ import annotations

import traceback
from typing import Any

import torch

from validator.device import operators, plain, products
from validator.device.machine import Machine
from validator.model import trace
from validator.model.answers import Answer, Module, Parameter
from validator.model.errors import Limitation
from validator.ptxsim.memory import Bytes
from validator.ptxsim.program import Program
from validator.ptxsim.syntax import Variable, pack
from validator.sandbox.project import PACKAGE

_LARGEST_READ_IN_A_SURVEY = 64 * operators.SMALL_ELEMENTS  # bytes


def reveals_values(machine: Machine, event: trace.Event, result: Any) -> bool:
    """Whether the answer to an event could be another for other inputs."""
    if isinstance(event, trace.Copy):
        return event.to is None
    if not isinstance(event, trace.Operator):
        return False
    leaves = plain.leaves(result)
    func = operators.find(event.name)
    if not leaves:  # it changes its arguments, or else checks them
        return not func._schema.is_mutable
    if not all(isinstance(leaf, torch.Tensor) and machine.buffers.allocation_of(leaf) for leaf in leaves):
        return True
    if event.name == "index.Tensor":  # only a mask makes its shape depend on values
        return any(index and index["dtype"] in ("bool", "uint8") for index in event.args[1])
    return torch.Tag.dynamic_output_shape in func.tags


def answer_to(machine: Machine, event: trace.Event, result: Any, blobs: list[Bytes]) -> Answer:
    def handle_or_values(tensor: torch.Tensor) -> dict[str, Any]:
        if place := machine.buffers.place(tensor):
            return place
        has_values = not machine.survey or tensor.numel() <= operators.SMALL_ELEMENTS
        return plain.encode_tensor(tensor, blobs if has_values else None)

    answer = Answer(reveals_values=reveals_values(machine, event, result))
    match event:
        case trace.Operator():
            answer.value = plain.encode(result, handle_or_values)
            answer.places = machine.buffers.places(result)
        case trace.Input() | trace.Allocate() | trace.Weights():
            answer.value = plain.encode(result, handle_or_values)
        case trace.LoadModule():
            answer.value = _described(machine.programs[-1]).model_dump()
        case trace.Launch():
            answer.refusal = result.refusal
            answer.code = result.refusal_code
        case trace.Resources():
            answer.value = machine.resources(
                event.module, event.kernel, with_registers=event.with_registers
            ).model_dump()
        case trace.Copy(to=None):
            if machine.survey and event.size > _LARGEST_READ_IN_A_SURVEY:
                raise Limitation("it copies a large tensor to the host, which a survey cannot do")
            answer.value = len(blobs)
            blobs.append(result.copy())
    return answer


def is_torchs_own(error: Exception) -> bool:
    """Whether torch raised it for an operator, as it would in the candidate's process."""
    file = traceback.extract_tb(error.__traceback__)[-1].filename
    return file == products.__file__ or not file.startswith(f"{PACKAGE}/")


def _described(program: Program) -> Module:
    kernels = {}
    for name, function in program.module.functions.items():
        if function.is_kernel:
            formals = [formal for formal in function.parameters if isinstance(formal, Variable)]
            offsets, _ = pack(formals)
            kernels[name] = [Parameter(offsets[f.name], f.size, f.element.is_float) for f in formals]
    return Module(kernels=kernels, variables={name: variable.address for name, variable in program.variables.items()})
