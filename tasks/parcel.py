"""Packs the tensors that the candidate is to be given."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np
import torch

from validator.device import plain
from validator.ptxsim.memory import Bytes

_SMALL_BYTES = 1 << 20


class Parcel:
    def __init__(self, blobs: list[Bytes] | None, *, repeats: bool) -> None:
        """Without `blobs`, only layouts are kept. If a trial `repeats` tensors, each content is kept once."""
        self.blobs, self.repeats = blobs, repeats
        self.exact_layouts: list[torch.Tensor] = []
        self.weights: set[int] = set()  # by their storage
        self.blanks: set[int] = set()  # so are the buffers that hold nothing yet
        self._by_content: dict[bytes, int] = {}
        self.has_values: Callable[[torch.Tensor], bool] = lambda tensor: True  # the others are sent as layouts
        self._given: list[tuple[torch.Tensor, int, int]] = []  # with its version and its blob

    def encode(self, value: object) -> plain.Plain:
        return plain.encode(value, self._tensor)

    def _tensor(self, tensor: torch.Tensor) -> plain.Plain:
        has_exact_layout = any(tensor is view for view in self.exact_layouts)
        blobs = self.blobs if self.has_values(tensor) else None
        encoded = plain.encode_tensor(tensor, blobs, compactly=not has_exact_layout)
        if has_exact_layout:
            encoded |= {"stride": list(tensor.stride()), "offset": tensor.storage_offset()}
        if tensor.untyped_storage()._cdata in self.weights:
            encoded["weight"] = True
        if tensor.untyped_storage()._cdata in self.blanks:
            encoded["blank"] = True
        elif self.blobs is not None and "blob" in encoded:
            if self.repeats:
                encoded["blob"] = self._by_content.setdefault(
                    hashlib.sha256(self.blobs[-1].data).digest(), encoded["blob"]
                )
                if encoded["blob"] != len(self.blobs) - 1:
                    self.blobs.pop()
            self._given.append((tensor, tensor._version, encoded["blob"]))
        return encoded

    def changed_since_packed(self) -> dict[int, bool]:
        """For each blob packed since the last time that this was asked."""
        changed = {}
        for tensor, version, blob in self._given:
            assert self.blobs is not None
            # Batch norm updates its statistics without moving their version.
            differs = tensor.nbytes <= _SMALL_BYTES and not np.array_equal(plain.snapshot(tensor), self.blobs[blob])
            changed[blob] = differs or tensor._version != version
        self._given.clear()
        return changed
