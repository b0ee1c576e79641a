"""Pinned and managed memory, which both the host and kernels can use.

It lies on the host. A launch that points into it gets a copy on the device, which is copied back when the launch ends.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch

from validator.model import trace
from validator.ptxsim.memory import Bytes, bytes_at, lazy_pages

if TYPE_CHECKING:
    from validator.guest.session import Session

_WORD = 8  # bytes in a pointer


class HostMemory:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._blocks: dict[int, Bytes] = {}  # by their addresses
        self._pinned: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()

    def pin(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        self._pinned[storage._cdata] = storage
        return tensor

    def is_pinned(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage()._cdata in self._pinned

    def allocate(self, size: int) -> int:
        block = lazy_pages(size)
        self._blocks[block.ctypes.data] = block
        return int(block.ctypes.data)

    def register(self, address: int, size: int) -> None:
        self._blocks[address] = bytes_at(address, size)

    def free(self, address: int) -> bool:
        """Whether it was such a block."""
        return self._blocks.pop(address, None) is not None

    def _spans(self) -> dict[int, int]:
        """The size of each, by its address."""
        spans = {address: block.size for address, block in self._blocks.items()}
        return spans | {storage.data_ptr(): storage.nbytes() for storage in self._pinned.values() if storage.nbytes()}

    def covers(self, address: int, size: int) -> bool:
        return any(start <= address <= start + length - size for start, length in self._spans().items())

    @contextmanager
    def lent(self, parameters: bytearray, stream: int) -> Iterator[None]:
        """Points a launch's parameters at copies on the device."""
        session = self._session
        spans = self._spans() if self._blocks or self._pinned else {}
        copies: dict[int, torch.Tensor] = {}
        for place in range(0, len(parameters) - _WORD + 1, _WORD) if spans else ():
            pointer = int.from_bytes(parameters[place : place + _WORD], "little")
            # One past the end is a valid pointer too, unless another block begins there.
            holders = [start for start, size in spans.items() if start <= pointer <= start + size]
            if holders:
                start = max(holders)
                if start not in copies:
                    copies[start] = self._copy_to_device(start, spans, stream)
                moved = (session.address(copies[start]) or 0) + pointer - start
                parameters[place : place + _WORD] = moved.to_bytes(_WORD, "little")
        yield
        for start, copy in copies.items():
            answer, blobs = session.ask(
                trace.Copy(to=None, source=session.address(copy), size=spans[start], stream=stream)
            )
            bytes_at(start, spans[start])[:] = blobs[answer.value]

    def _copy_to_device(self, start: int, spans: dict[int, int], stream: int) -> torch.Tensor:
        session, data = self._session, bytes_at(start, spans[start]).copy()
        if session.capture and session.capture.takes(stream):
            session.give_up("a graph whose kernels use pinned or managed memory is not supported")
        words = data[: data.size // _WORD * _WORD].view(np.uint64)
        if any(((words >= address) & (words < address + size)).any() for address, size in spans.items()):
            session.give_up("pinned or managed memory that holds pointers to such memory is not supported")
        copy = session.allocate(data.size)
        blob = session.upload(data)
        session.tell(trace.Copy(to=session.address(copy), source=None, blob=blob, size=data.size, stream=stream))
        return copy
