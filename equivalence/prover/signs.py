"""Finds the terms that are never negative by their form, such as a sum of squares."""

from __future__ import annotations

import numpy as np

from validator.equivalence.prover.reals import REAL, Reals
from validator.ptxsim.symbolic.tape import Flags


def never_negative(reals: Reals, live: Flags) -> Flags:
    """By term. False says nothing."""
    tape = reals.tape
    found = np.zeros(tape.size, bool)
    for step, ids, operands in tape.walk(live):
        if step.name == "constant":
            found[ids] = (tape.sort[ids] == REAL) & (reals.exact[step.start] >= 0)
        elif step.name in ("exp", "sqrt"):
            found[ids] = True
        elif step.name == "max":
            found[ids] = found[operands[0]] | found[operands[1]]
        elif step.name in ("add", "mul", "div", "min", "select"):
            a, b = operands[-2:]
            found[ids] = (found[a] & found[b]) | ((a == b) & (step.name == "mul"))
    return found
