"""Compiles `unit` into a call of native/units.cpp, and `async` and proxy fences into calls of the race observer."""

from __future__ import annotations

from validator.ptxsim import abi
from validator.ptxsim.jit.ir import OFF_FRAME, Emitter, typed
from validator.ptxsim.lowering import units
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands
from validator.ptxsim.semantics.table import test, with_constant
from validator.ptxsim.syntax import PRED, U32, U64, Address, Instruction, Operand, Register

BARRIER = "mbarrier"  # the opcode of the site that stands for an operation's use of its barrier
_OF_TENSOR_CORES = ("tensor_product", "to_tensor_memory")


def sites_of(instruction: Instruction) -> list[Instruction]:
    """Made-up accesses, which faults and races name: of its barrier, of what it reads, and of what it writes."""
    operation, *marks = instruction.modifiers
    reader = writer = "tensor_core" if operation in _OF_TENSOR_CORES else "copy_in"
    if units.OUTWARD in marks:
        reader, writer = "copy_out_reads", "copy_out_writes"
    write = f"{'red' if units.REDUCES in marks else 'st'}.{writer}.v4.b32"
    if operation in ("barrier_init", "deallocate"):  # the thread does these itself
        write = "st.b64" if operation == "barrier_init" else "st.free.b64"
    names = (name.split(".") for name in (f"{BARRIER}.b64", f"ld.{reader}.v4.b32", write))
    return [Instruction(opcode, tuple(modifiers), location=instruction.location) for opcode, *modifiers in names]


def agent_of(instruction: Instruction) -> int:
    return next((abi.AGENTS.index(name) for name in instruction.modifiers if name in abi.AGENTS), 0)


def _argument(ir: Emitter, registers: Operands, operand: Operand) -> Value:
    if isinstance(operand, Address):
        return with_constant(ir, "add", registers.read(operand.base, U64), operand.offset)
    return ir.resize(registers.read(operand, operand.type.raw if isinstance(operand, Register) else U64), U64)


def call(ir: Emitter, registers: Operands, instruction: Instruction, site: int) -> str:
    """Gives whether it has stopped the launch."""
    if "ptx_unit" not in ir.declarations:
        ir.declarations["ptx_unit"] = "declare i64 @ptx_unit(ptr, i32, i32, ptr)"
        ir.prologue.append(f"%arguments = alloca [{units.MOST_ARGUMENTS} x i64]")
    result, *given = instruction.operands
    for place, operand in enumerate(given):
        ir.do(f"store {typed(_argument(ir, registers, operand))}, ptr {ir.offset('%arguments', 8 * place)}")
    operation = units.OPERATIONS.index(instruction.modifiers[0])
    cost = ir.let(f"call i64 @ptx_unit(ptr %context, i32 {operation}, i32 {site}, ptr %arguments){OFF_FRAME}")
    fuel = ir.let(f"sub i64 {ir.let('load i64, ptr %fuel')}, {cost}")
    ir.do(f"store i64 {fuel}, ptr %fuel")
    if isinstance(result, Register):
        value = Value(U64, ir.let("load i64, ptr %arguments"))
        registers.write(result, test(ir, "ne", value, 0) if result.type == PRED else value)
    return ir.let(f"icmp slt i64 {cost}, 0")


def tell_race_observer(ir: Emitter, registers: Operands, instruction: Instruction, site: int) -> None:
    """`async.commit` and `async.wait`, and the `async.ticket` and `async.use` of jit/tickets.py."""
    action, operands = instruction.modifiers[0], instruction.operands
    if action == "commit":
        ir.do(f"call void @ptx_race_commit(ptr %context, i32 {agent_of(instruction)})")
    elif action == "wait":
        groups = typed(registers.read(operands[0], U32))
        ir.do(f"call void @ptx_race_wait(ptr %context, i32 {agent_of(instruction)}, {groups})")
    elif action == "ticket":
        registers.write(operands[0], Value(U64, ir.let(f"call i64 @ptx_race_ticket(ptr %context, i32 {site})")))
    else:
        ir.do(f"call void @ptx_race_use(ptr %context, i32 {site}, {typed(registers.read(operands[1], U64))})")
