"""What `atom` and `red` store, given what they found."""

from __future__ import annotations

from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.floating import flush
from validator.ptxsim.semantics.table import pack, test, unpack, with_constant
from validator.ptxsim.syntax import F32, Type

OPERATIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


def updated(d: Domain, operation: str, type: Type, old: Value, operands: list[Value], space: str) -> Value:
    """All values are the raw bits of `type`. Outside shared memory, a sum of floats flushes subnormals."""
    if type == F32 and operation == "add" and space != "shared":
        a, b = (flush(d, d.reinterpret(value, F32)) for value in (old, operands[0]))
        return d.reinterpret(flush(d, d.real("add", a, b)), F32.raw)
    if type.is_float and operation == "add":
        lanes = zip(unpack(d, old, type.lane), unpack(d, operands[0], type.lane), strict=True)
        return pack(d, [d.real("add", a, b) for a, b in lanes])
    given = operands[0]
    if operation == "exch":
        return given
    if operation == "cas":
        return d.select(d.compare("eq", old, given), operands[1], old)
    if operation == "inc":
        return d.select(d.compare("ge", old, given), d.constant(old.type, 0), with_constant(d, "add", old, 1))
    if operation == "dec":
        wraps = d.integer("or", test(d, "eq", old, 0), d.compare("gt", old, given))
        return d.select(wraps, given, with_constant(d, "sub", old, 1))
    return d.reinterpret(d.integer(operation, d.reinterpret(old, type), d.reinterpret(given, type)), type.raw)
