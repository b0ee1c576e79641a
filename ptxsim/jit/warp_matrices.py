"""`mma` and `exchange`: a thread leaves its operands at the start of its frame, and native/matrix.cpp does the rest."""

from __future__ import annotations

from collections.abc import Iterable

from validator.ptxsim import matrices
from validator.ptxsim.jit.ir import Emitter, typed
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands
from validator.ptxsim.semantics.table import Registers
from validator.ptxsim.syntax import U32, U64, Instruction, Type, items
from validator.ptxsim.tensor_cores import adder_for, tables_in_order

_EXCHANGED_BYTES = 16


def _word(instruction: Instruction) -> Type:
    return U64 if "f64" in instruction.modifiers else U32


def staging_bytes(code: Iterable[Instruction]) -> int:
    counts = (sum(len(items(x)) for x in i.operands) * _word(i).bytes for i in code if i.opcode in matrices.OPCODES)
    return max((max(count, _EXCHANGED_BYTES) for count in counts), default=0)


def _plan(instruction: Instruction, target: int) -> list[int]:
    if instruction.opcode == "exchange":
        table = matrices.sources(instruction)
        return [table.shape[1], *table.reshape(-1).tolist()]
    product = matrices.product_of(instruction)
    adder = adder_for(product, target)
    head = [
        product.m,
        product.n,
        product.k,
        int(product.saturates),
        *(matrices.FORMATS[x].code for x in product.formats),
        adder.group,
        adder.fraction_bits,
        -adder.least_exponent,
        int(adder.through_half),
        product.scales,
        matrices.SCALE_FORMATS.get(product.scale_format, 0),
    ]
    return head + [place for table in tables_in_order(product, adder) for place in table.reshape(-1).tolist()]


def stage(ir: Emitter, registers: Operands, instruction: Instruction) -> Value:
    """Gives the address of the plan."""
    name, word = f"plan.{instruction.name}.{len(items(instruction.operands[0]))}", _word(instruction)
    if name not in ir.declarations:
        plan = _plan(instruction, registers.target)
        ir.declarations[name] = (
            f"@{name} = private constant [{len(plan)} x i16] [{', '.join(f'i16 {n}' for n in plan)}]"
        )
    for place, item in enumerate(item for operand in instruction.operands[1:] for item in items(operand)):
        ir.do(f"store {typed(registers.read(item, word))}, ptr {ir.offset('%frame', place * word.bytes)}")
    return Value(U64, ir.let(f"ptrtoint ptr @{name} to i64"))


def collect(ir: Emitter, registers: Registers, instruction: Instruction) -> None:
    word = _word(instruction)
    for place, item in enumerate(items(instruction.operands[0])):
        registers.write(item, Value(word, ir.field("%frame", place * word.bytes, f"i{word.bits}")))
