"""Memory that holds terms. Each byte names the term that it is a part of; alignment says which part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim import abi
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Bytes, Memory
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.table import pack, unpack
from validator.ptxsim.symbolic.tape import Ids, TooLarge, Undecidable
from validator.ptxsim.symbolic.terms import BYTES, SORTS, Lanes, Terms
from validator.ptxsim.syntax import Type

Offsets = NDArray[np.int64]
_Address = TypeVar("_Address", int, Offsets)
_MOST_BYTES = 64 << 20
_WIDEST = 16


@dataclass
class Unknowns:
    """What an allocation holds, by byte: the caller's own number for each value, 0 if it is known, and its sort."""

    names: Ids
    sorts: Bytes

    def elements(self) -> Iterator[tuple[Type, Offsets]]:
        """The first byte of each value, by type."""
        unknown = self.names.nonzero()[0]
        for sort in np.unique(self.sorts[unknown]).tolist():
            offsets = unknown[(self.sorts[unknown] == sort) & (unknown % BYTES[sort] == 0)]
            yield SORTS[sort], offsets


class Region:
    def __init__(self, terms: Terms, size: int, copies: int, fill: int) -> None:
        """There are `copies` of it, one for each block or thread."""
        self.terms, self.size, self.stride = terms, size, size + -size % _WIDEST
        if self.stride * copies > _MOST_BYTES:
            raise TooLarge(f"it touches more than {_MOST_BYTES >> 20} MB at once")
        self.data = np.full(self.stride * copies, fill, np.uint8)
        self.ids = np.zeros(self.stride * copies, np.int32)
        self.written = False

    def load(self, offsets: Offsets, size: int) -> Value:
        index, type = offsets // size, Type("b", 8 * size)
        bits, rows = self.data.view(f"u{size}")[index].astype(np.uint64), self.ids.reshape(-1, size)[index]
        if not rows.any():
            return Value(type, Lanes(bits))
        ids = rows[:, 0].copy()
        widths = np.where(ids, BYTES[self.terms.tape.sort[ids]], size)
        if (widths < size).any() or (rows != ids[:, None]).any():
            return pack(self.terms, [self.load(offsets + shift, size // 2) for shift in (0, size // 2)])
        for width in np.unique(widths[widths > size]).tolist():
            lanes = widths == width
            parts = unpack(self.terms, Value(Type("b", 8 * width), Lanes(bits[lanes], ids[lanes])), type)
            nodes = np.stack([self.terms.nodes(part, any_sort=True) for part in parts])
            ids[lanes] = nodes[offsets[lanes] % width // size, np.arange(nodes.shape[1])]
        return Value(type, Lanes(bits, ids))

    def store(self, offsets: Offsets, value: Value) -> None:
        size, (bits, ids) = value.type.bytes, value.term
        index = np.broadcast_to(offsets // size, (max(len(offsets), len(bits), 1 if ids is None else len(ids)),))
        self.data.view(f"u{size}")[index] = bits
        self.ids.reshape(-1, size)[index] = 0 if ids is None else ids[:, None]
        self.written = True


class Cells:
    def __init__(
        self, terms: Terms, memory: Memory, unknowns: Mapping[int, Unknowns], layout: Layout, shape: Shape
    ) -> None:
        self.terms, self.memory, self.unknowns, self.layout, self.shape = terms, memory, unknowns, layout, shape
        self.block_size = math.prod(shape.block)
        self.allocations: dict[int, Region] = {}
        self.parameters = Region(terms, layout.parameter_size, 1, 0)
        self._shared: dict[int, Region] = {}
        self._local: Region | None = None

    @cached_property
    def _places(self) -> tuple[Offsets, Offsets]:
        """Each block's cluster, and its rank there."""
        shape = self.shape
        outer, inner = np.divmod(np.indices(shape.grid[::-1]).reshape(3, -1), np.array(shape.cluster[::-1])[:, None])
        clusters = np.ravel_multi_index(tuple(outer), shape.cluster_grid[::-1])
        return np.asarray(clusters), np.asarray(np.ravel_multi_index(tuple(inner), shape.cluster[::-1]))

    @property
    def ranks(self) -> Offsets:
        return self._places[1]

    @cached_property
    def peers(self) -> Offsets:
        """For each block, those of its cluster by rank."""
        clusters, ranks = self._places
        return np.asarray(np.lexsort((ranks, clusters)).reshape(-1, self.shape.cluster_size)[clusters])

    def in_block(self, address: _Address, rank: int) -> _Address:
        """The same place in another block of the cluster."""
        if not self.layout.is_ranked:
            return address
        return address & ~(abi.LARGEST_CLUSTER - 1 << abi.SHARED_ID_SHIFT) | rank << abi.SHARED_ID_SHIFT

    def locate(self, addresses: Offsets, threads: Offsets, size: int) -> Iterator[tuple[Region, Offsets, Ids | None]]:
        """Each region that these generic addresses name, the offsets in it, and which lanes; None for all."""
        windows = addresses >> abi.ID_SHIFT
        keys = np.where(windows == abi.SHARED_WINDOW, addresses >> abi.SHARED_ID_SHIFT, windows)
        if (keys == keys[0]).all():
            yield *self._place(addresses, threads, size), None
            return
        for key in np.unique(keys):
            lanes = (keys == key).nonzero()[0].astype(np.int32)
            yield *self._place(addresses[lanes], threads[lanes], size), lanes

    def _place(self, addresses: Offsets, threads: Offsets, size: int) -> tuple[Region, Offsets]:
        window, low = divmod(int(addresses[0]), 1 << abi.ID_SHIFT)
        start, copy = window << abi.ID_SHIFT, None
        if window == abi.SHARED_WINDOW:
            id = low >> abi.SHARED_ID_SHIFT
            rank, copy = id % abi.LARGEST_CLUSTER if self.layout.is_ranked else 0, threads // self.block_size
            if rank >= self.shape.cluster_size:
                raise Undecidable("it names a block that its cluster does not have")
            region = self._shared_array(id - rank)
            copy = self.peers[copy, rank] if self.layout.is_ranked else copy
            start += self.layout.shared_starts.get(id - rank, 0) + (rank << abi.SHARED_ID_SHIFT)
        elif window == abi.LOCAL_WINDOW:
            count = self.shape.blocks * self.block_size
            region = self._local = self._local or Region(self.terms, self.layout.local_size, count, self.memory.fill)
            start, copy = start + abi.LOCAL_START, threads
        elif window == abi.PARAM_WINDOW:
            region = self.parameters
        else:
            region, start = self._allocation(window), abi.region_start(window, abi.ID_SHIFT)
        offsets = addresses - start
        if offsets.min() < 0 or offsets.max() + size > region.size or (offsets % size).any():
            raise Undecidable("some data would take an access out of bounds")
        return region, offsets if copy is None else offsets + copy * region.stride

    def _shared_array(self, id: int) -> Region:
        if id not in self._shared:
            size = self.layout.shared_sizes(self.shape.dynamic_shared).get(id, 0)
            self._shared[id] = Region(self.terms, size, self.shape.blocks, self.memory.fill)
        return self._shared[id]

    def _allocation(self, id: int) -> Region:
        if id not in self.allocations:
            data = self.memory.allocations[id].data if id in self.memory.allocations else np.zeros(0, np.uint8)
            region = self.allocations[id] = Region(self.terms, data.size, 1, 0)
            region.data[: data.size] = data
            for type, offsets in self.unknowns[id].elements() if id in self.unknowns else ():
                bits = region.data.view(f"u{type.bytes}")[offsets // type.bytes].astype(np.uint64)
                leaves = self.terms.given(type, self.unknowns[id].names[offsets], bits)
                region.ids.reshape(-1, type.bytes)[offsets // type.bytes] = leaves[:, None]
        return self.allocations[id]
