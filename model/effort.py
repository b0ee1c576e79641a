"""Prices the audit's own work from counts, so that one seed plans one audit on any machine.

A unit is about a second of one core.
"""

from __future__ import annotations

PER_RUN = 0.12  # the same for a replay, so that no plan depends on which traces are kept
PER_LOOPED_ROW = 3e-4
PER_OPERATOR = 3e-5  # of the reference
_PER_INSTRUCTION = 1.2e-9
_PER_OPERATION = 4e-11
_PER_BYTE = 3e-9
_PER_EVENT = 4e-4
_PER_BUILD, _PER_TRANSLATED = 0.1, 2e-4


def of_code(instructions: int) -> float:
    """Of building a kernel of this size, and of translating it for the simulator."""
    return _PER_BUILD + instructions * _PER_TRANSLATED


def of_mutant(instructions: int) -> float:
    """Of replaying a trace with a kernel of this size changed."""
    return 0.02 + instructions * _PER_TRANSLATED


def of_outline(operators: int) -> float:
    return 0.004 + operators * 2e-4


def of_reference(operations: float, bytes: float) -> float:
    return operations * _PER_OPERATION + bytes * _PER_BYTE


def of_candidate(instructions: float, operations: float, bytes: float, events: float) -> float:
    return instructions * _PER_INSTRUCTION + 2 * of_reference(operations, bytes) + events * _PER_EVENT
