"""Takes a call's outputs off the device."""

from __future__ import annotations

import hashlib
import zlib
from typing import Any

import torch
from numpy.typing import NDArray

from validator.device import folds, plain, precise
from validator.device.machine import Machine
from validator.model.records import OutputRecord
from validator.ptxsim.memory import Bytes

_LARGEST_STATE = 1 << 20  # bytes


def digest(tensor: torch.Tensor, data: Bytes) -> str:
    """Of a tensor whose snapshot is `data`. All NaNs count as one, since optimised code may give one other bits."""
    if tensor.is_floating_point() and tensor.element_size() > 1 and tensor.sum().isnan():
        data = plain.snapshot(tensor.masked_fill(tensor.isnan(), torch.nan))
    return hashlib.sha256(data.data).hexdigest()


def digest_of_state(machine: Machine) -> int:
    """Of the memory that this call's kernels could reach. Running statistics are meant to move, and are left out."""
    call = len(machine.record.framework) - 1
    reachable = {id for launch in machine.record.launches if launch.call == call for id in launch.extents}
    reachable |= {variable.id for program in machine.programs for variable in program.variables.values()}
    allocations = (machine.memory.allocations[id] for id in reachable - machine.statistics)
    return sum(zlib.crc32(x.data.data) for x in allocations if not x.freed and x.data.size <= _LARGEST_STATE)


def output_record(machine: Machine, tensor: torch.Tensor, blobs: list[Bytes]) -> OutputRecord:
    allocation = machine.buffers.allocation_of(tensor)
    has_values = not machine.survey and not machine.records_only
    if allocation and machine.folded and folds.fold_of(tensor):
        return _folded_record(machine, tensor, allocation.id, blobs)
    values = precise.nearest(tensor) if machine.trial.precise else tensor
    record = OutputRecord(
        tensor=plain.encode_tensor(values, blobs if has_values else None),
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
        record.share = float(stored.mean())
        blobs.append(stored.view("u1"))
    elif allocation.tracked and not stored.all():
        # Some operators write without saying so, and then the fill is gone.
        holds_fill = (data.reshape(stored.size, -1) == machine.memory.fill).all(axis=1)
        unwritten = ~stored & holds_fill
        record.unwritten = int(unwritten.sum())
        record.first_unwritten = int(unwritten.argmax())
    return record


def _folded_record(machine: Machine, tensor: torch.Tensor, allocation: int, blobs: list[Bytes]) -> OutputRecord:
    fold, rows = folds.fold_of(tensor), folds.distinct_rows(tensor)
    assert machine.folded and fold
    if rows is None or tensor.dtype.itemsize != fold.width:
        machine.require_values()
    record = OutputRecord(tensor=plain.encode_tensor(tensor, blobs), on_device=True, allocation=allocation)
    record.digest = hashlib.sha256(blobs[-1].data).hexdigest()
    stores = machine.folded.stores.get(allocation)
    if stores is None or rows is None:
        return record

    def add_blob(elements: NDArray[Any]) -> int:
        shown = torch.from_numpy(elements).as_strided(rows.shape, rows.stride(), rows.storage_offset())
        blobs.append(plain.snapshot(shown))
        return len(blobs) - 1

    if stores.highest is not None:
        record.highest_blob = add_blob(stores.highest.view(f"i{fold.width}"))
    if machine.sampled:
        record.written_blob = add_blob(stores.stored)
        record.share = stores.count * fold.width / fold.size
    return record
