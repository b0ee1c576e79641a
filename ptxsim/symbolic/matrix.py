"""`mma` and `exchange` on terms, in the order in which native/matrix.cpp computes them."""

from __future__ import annotations

import numpy as np

from validator.ptxsim import matrices
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.conversion import to_tf32
from validator.ptxsim.semantics.domain import Domain
from validator.ptxsim.semantics.table import pack, unpack
from validator.ptxsim.symbolic.tape import Undecidable
from validator.ptxsim.symbolic.terms import Lanes
from validator.ptxsim.symbolic.threads import GroupOperands
from validator.ptxsim.syntax import F32, TYPES, U32, Instruction, Operand, Type, items

_HALF = Type("b", 16)


def run(instruction: Instruction, operands: GroupOperands) -> None:
    group = operands.group
    if group.paths.any() or group.threads.size % 32 or (group.threads[31::32] - group.threads[::32] != 31).any():
        raise Undecidable("only part of a warp comes to a matrix instruction")
    (_product if instruction.opcode == "mma" else _exchange)(instruction, operands)


def _stacked(operands: GroupOperands, operand: Operand, type: Type) -> Value:
    """Every element that the group holds, by thread and then by element."""
    count = len(operands.group.threads)
    parts = [part.term for item in items(operand) for part in unpack(operands.domain, operands.read(item, U32), type)]
    bits = np.stack([np.broadcast_to(part.bits, count) for part in parts], 1)
    ids = np.stack([np.broadcast_to(np.int32(0) if part.ids is None else part.ids, count) for part in parts], 1)
    return Value(type, Lanes(bits.reshape(-1), ids.reshape(-1) if ids.any() else None))


def _taken(value: Value, index: matrices.Table) -> Value:
    return Value(value.type, value.term.take(index.reshape(-1)))


def _write(operands: GroupOperands, target: Operand, stacked: Value) -> None:
    each, registers = 32 // stacked.type.bits, items(target)
    columns = np.arange(len(operands.group.threads) * each * len(registers)).reshape(-1, len(registers), each)
    for number, register in enumerate(registers):
        parts = [_taken(stacked, columns[:, number, place]) for place in range(each)]
        operands.write(register, pack(operands.domain, parts))


def _exchange(instruction: Instruction, operands: GroupOperands) -> None:
    unit, table = (_HALF, matrices.sources(instruction))
    if "trans" not in instruction.modifiers:  # whole registers move, and they may hold floats
        unit, table = U32.raw, table[:, ::2] // 2
    held, (lane, place) = len(items(instruction.operands[1])) * 32 // unit.bits, np.divmod(table, 128 // unit.bits)
    firsts = np.arange(0, len(operands.group.threads), 32)[:, None, None]
    offered = _stacked(operands, instruction.operands[1], unit)
    _write(operands, instruction.operands[0], _taken(offered, (firsts + lane) * held + place))


def as_float(d: Domain, value: Value, format_: str) -> Value:
    return to_tf32(d, value, "rz") if format_ == "tf32" else d.convert(value, F32)


def _product(instruction: Instruction, operands: GroupOperands) -> None:
    product, d = matrices.product_of(instruction), operands.domain
    if not {*product.formats} <= {"f16", "bf16", "tf32", "f32"}:
        raise Undecidable(f"a matrix product of {product.formats[1]} has no symbolic form")
    types = [TYPES.get(name, F32) for name in product.formats]
    a, b, sums = (
        as_float(d, _stacked(operands, operand, type), name)
        for operand, type, name in zip(instruction.operands[1:4], types[1:], product.formats[1:], strict=True)
    )
    left, right = (table.reshape(-1).argsort() for table in product.tables[:2])
    row, column = np.divmod(product.tables[2].reshape(-1), product.n)
    warps = np.arange(len(operands.group.threads) // 32)[:, None]
    for k in range(product.k):
        factors = (
            _taken(a, warps * left.size + left[row * product.k + k]),
            _taken(b, warps * right.size + right[k * product.n + column]),
        )
        sums = d.real("fma", *factors, sums)
    _write(operands, instruction.operands[0], d.convert(sums, types[0]))
