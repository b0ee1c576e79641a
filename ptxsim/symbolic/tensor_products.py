"""`tcgen05.mma` on terms. The native half says where each operand lies, so both runs read the same cells."""

from __future__ import annotations

import ctypes

import numpy as np

from validator.ptxsim import abi, matrices, runtime
from validator.ptxsim.lowering import tensor_memory
from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic.accesses import Accesses
from validator.ptxsim.symbolic.cells import Cells, Offsets
from validator.ptxsim.symbolic.matrix import as_float
from validator.ptxsim.symbolic.tape import Undecidable
from validator.ptxsim.syntax import F32, TYPES

_NAMES = {format_.code: name for name, format_ in matrices.FORMATS.items()}
_DEPTH, _CHUNK = 32, 16  # bytes


def _in_shared_memory(cells: Cells, descriptor: int, rows: int, k: int, transposed: int) -> Offsets:
    """The address of each element, by row and k, in the cluster's first block."""
    layout, each = cells.layout, k // 2
    chunks = np.zeros((4 * rows, 3), np.int64)
    arrays = layout.shared_regions(cells.shape.dynamic_shared)
    count = runtime.library().ptx_operand_chunks(
        arrays, layout.tensor_memory, descriptor % 2**64, rows, each, transposed, chunks.ctypes.data
    )
    if count < 0:
        raise Undecidable("this matrix descriptor has no symbolic form")
    address, row, depth = chunks[:count].T[:, :, None]
    along, addresses = np.arange(each), np.zeros((rows, k), np.int64)
    addresses[row + along * transposed, depth + along * (1 - transposed)] = address + along * (_CHUNK // each)
    return addresses


def _in_tensor_memory(cells: Cells, address: int, lanes: Offsets, bytes_along: Offsets) -> Offsets:
    start = abi.SHARED_WINDOW << abi.ID_SHIFT | cells.layout.addresses[tensor_memory.ARRAY]
    return start + (((address >> 16) + lanes) * tensor_memory.COLUMNS + (address & 0xFFFF)) * 4 + bytes_along


def multiply(accesses: Accesses, thread: int, sums_at: int, left: int, right: int, *rest: int) -> None:
    descriptor, accumulates, kind, blocks, left_is_in_tensor_memory, *options = rest
    cells, terms, p = accesses.cells, accesses.terms, abi.TensorProduct()
    is_refused = runtime.library().ptx_describe_product(kind, descriptor % 2**32, blocks, ctypes.addressof(p))
    d, a, b = (_NAMES.get(code, "") for code in p.formats)
    if is_refused or any(options) or any(p.negates) or d != "f32" or not {a, b} <= {"f16", "bf16", "tf32"}:
        raise Undecidable("this form of tcgen05.mma has no symbolic form")

    def loaded(addresses: Offsets, name: str) -> Value:
        type = TYPES.get(name, F32)
        bits = accesses.load(addresses.reshape(-1), np.full(addresses.size, thread), type.bytes)
        return as_float(terms, Value(type, bits.term), name)

    own = int(cells.ranks[thread // cells.block_size])
    ranks = [own] if blocks == 1 else [own & ~1, own | 1]
    rows, columns = np.arange(p.m)[:, None], np.arange(p.n)
    lanes = rows if p.m == tensor_memory.LANES or blocks == 2 else rows % 16 + rows // 16 * 32
    fold, column = np.divmod(columns, p.n // 2 if p.m < tensor_memory.LANES and blocks == 2 else p.n)
    of_sums = _in_tensor_memory(cells, sums_at, lanes + 64 * fold, 4 * column).reshape(-1)
    if left_is_in_tensor_memory:
        of_left = _in_tensor_memory(cells, left, lanes, np.arange(0, _DEPTH, _DEPTH // p.k))
    else:
        of_left = _in_shared_memory(cells, left, p.m, p.k, p.transposed[0])
    of_right = _in_shared_memory(cells, right, p.n // blocks, p.k, p.transposed[1])
    second = loaded(np.concatenate([cells.in_block(of_right, rank) for rank in ranks]), b)
    row_of, column_of = np.divmod(np.arange(p.m * p.n), p.n)
    for rank in ranks:
        first, places = loaded(cells.in_block(of_left, rank), a), cells.in_block(of_sums, rank)
        sums = loaded(places, d) if accumulates else terms.constant(F32, 0)
        for k in range(p.k):
            factors = (Value(F32, x.term.take(index * p.k + k)) for x, index in ((first, row_of), (second, column_of)))
            sums = terms.real("fma", *factors, sums)
        accesses.store(places, np.full(places.size, thread), np.zeros(0, np.int32), Value(F32.raw, sums.term))
