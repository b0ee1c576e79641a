"""Takes a call's outputs off the device."""

from __future__ import annotations

import hashlib

import torch

from validator.device import plain
from validator.device.machine import Machine
from validator.model.records import OutputRecord
from validator.ptxsim.memory import Bytes


def digest(tensor: torch.Tensor, data: Bytes) -> str:
    """Of a tensor whose snapshot is `data`. All NaNs count as one, since optimised code may give one other bits."""
    if tensor.is_floating_point() and tensor.element_size() > 1 and tensor.sum().isnan():
        data = plain.snapshot(tensor.masked_fill(tensor.isnan(), torch.nan))
    return hashlib.sha256(data.data).hexdigest()


def output_record(machine: Machine, tensor: torch.Tensor, blobs: list[Bytes]) -> OutputRecord:
    allocation = machine.buffers.allocation_of(tensor)
    has_values = not machine.survey and not machine.records_only
    record = OutputRecord(
        tensor=plain.encode_tensor(tensor, blobs if has_values else None),
        on_device=allocation is not None,
        allocation=allocation.id if allocation else None,
    )
    if not has_values:
        return record
    data = blobs[record.tensor["blob"]]
    record.digest = digest(tensor, data)
    if allocation is None or allocation.written is None or not tensor.numel():
        return record
    stored = machine.buffers.elements(allocation.written, tensor)[..., 0].reshape(-1) != 0
    if machine.sampled:
        record.written_blob = len(blobs)
        blobs.append(stored.view("u1"))
    elif allocation.tracked and not stored.all():
        # Some operators write without saying so, and then the fill is gone.
        holds_fill = (data.reshape(stored.size, -1) == machine.memory.fill).all(axis=1)
        unwritten = ~stored & holds_fill
        record.unwritten = int(unwritten.sum())
        record.first_unwritten = int(unwritten.argmax())
    return record
