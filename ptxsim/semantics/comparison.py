"""Comparisons and selection."""

from __future__ import annotations

from validator.ptxsim.semantics.bits import invert
from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.floating import operand
from validator.ptxsim.semantics.table import Step, row, test, unknown
from validator.ptxsim.syntax import PRED

_ORDERED = ("eq", "ne", "lt", "le", "gt", "ge", "nan")
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OPPOSITE = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "num": "nan"}
_MODIFIERS = " ".join([*_ORDERED, *_UNSIGNED, *_OPPOSITE, "and or xor ftz"])


def _outcomes(d: Domain, s: Step) -> list[Value]:
    """The comparison and its negation, each combined with the optional third operand."""
    a, b = operand(d, s, 1), operand(d, s, 2)
    relation = s.which(*_ORDERED, *_UNSIGNED, *_OPPOSITE)
    if relation in _OPPOSITE:
        holds = invert(d, d.compare(_OPPOSITE[relation], a, b))
    elif relation in _UNSIGNED:
        holds = d.compare(_UNSIGNED[relation], d.reinterpret(a, a.type.raw), d.reinterpret(b, b.type.raw))
    else:
        holds = d.compare(relation, a, b)
    outcomes = [holds, invert(d, holds)]
    if combine := s.which("and", "or", "xor"):
        return [d.integer(combine, outcome, s.source(3, PRED)) for outcome in outcomes]
    return outcomes


@row("setp", _MODIFIERS, floats=None)
def _setp(d: Domain, s: Step) -> list[Value]:
    return _outcomes(d, s)


@row("set", _MODIFIERS, floats=None)
def _set(d: Domain, s: Step) -> Value:
    type = s.instruction.types[0]
    if s.lane is not None:
        type = type.sized(16)
    elif type.lanes > 1:
        raise unknown(s.instruction)
    return d.select(_outcomes(d, s)[0], d.constant(type, 1.0 if type.is_float else -1), d.constant(type, 0))


@row("selp", floats=None)
def _selp(d: Domain, s: Step) -> Value:
    return d.select(s.source(3, PRED), s.source(1), s.source(2))


@row("slct", "ftz", floats=None)
def _slct(d: Domain, s: Step) -> Value:
    type = s.instruction.types[0]
    return d.select(test(d, "ge", operand(d, s, 3), 0), s.source(1, type), s.source(2, type))
