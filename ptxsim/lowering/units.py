"""`unit`: an operation of the hardware beside the threads. native/units.h carries them out, and symbolic/units.py too.

Its first operand takes the result, and the rest are numbers of 64 bits. Addresses among them are generic.
"""

from __future__ import annotations

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.lowering.code import Code, Source
from validator.ptxsim.syntax import SINK, Address, Instruction, Operand, Symbol

OPCODE = "unit"
OPERATIONS = (
    "barrier_init",  # barrier, count
    "barrier_arrive",  # barrier, arrivals, bytes to expect, whether the arrivals leave for good; gives the old state
    "barrier_test",  # barrier, parity
    "cluster_arrive",
    "cluster_test",
    "cancel_cluster",  # answer, barrier, whether every block gets the answer
    "store_and_signal",  # native/copies.cpp says what these five take
    "bulk_copy",
    "tensor_copy",
    "bulk_commit",
    "bulk_wait",
    "allocate",  # native/tensor_memory.cpp says what these five take
    "deallocate",
    "tensor_product",
    "to_tensor_memory",
    "tensor_commit",
)
MOST_ARGUMENTS = 16
TESTS = ("barrier_test", "cluster_test")
REDUCES = "reduces"  # marks a copy that combines its data with what is there
OUTWARD = "outward"  # marks a copy to global memory
REDUCTIONS = ("", "add", "min", "max", "inc", "dec", "and", "or", "xor")
# The numbers that a tensor map gives its types.
ELEMENTS = {"u32": 2, "b32": 2, "s32": 3, "u64": 4, "b64": 4, "s64": 5, "f16": 6, "f32": 7, "f64": 9, "bf16": 10}


def call(code: Code, operation: str, *arguments: Source, result: Operand = SINK) -> None:
    """`operation` may have marks after dots."""
    code.do(f"{OPCODE}.{operation}", result, *arguments)


def generic(code: Code, operand: Operand, space: str) -> Address:
    if not isinstance(operand, Address):
        raise Unsupported("not an address")
    if space == "shared" or (isinstance(operand.base, Symbol) and operand.base.name in code.shared_arrays):
        return code.word("cvta.shared.u64", code.pointer(operand, "shared").sized(64)).at()
    return Address(operand.base, operand.offset)


def is_test(instruction: Instruction) -> bool:
    return instruction.opcode == OPCODE and instruction.modifiers[0] in TESTS


def reduction_of(instruction: Instruction) -> int:
    return next((REDUCTIONS.index(name) for name in instruction.modifiers if name in REDUCTIONS), 0)


def element_of(instruction: Instruction) -> int:
    return next((ELEMENTS[name] for name in instruction.modifiers if name in ELEMENTS), 0)
