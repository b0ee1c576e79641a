"""Writes a term as a short formula."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from validator.equivalence.prover.constants import spelled
from validator.equivalence.prover.reals import Reals

_INFIX = {"lt": ("<", 0), "eq": ("==", 0), "add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2)}
_INFIX |= {f"i{name}": form for name, form in _INFIX.items()}
_INFIX |= {"iand": ("&", 0), "ior": ("|", 0), "ixor": ("^", 0), "ishl": ("<<", 0), "ishr": (">>", 0)}
_CHAINS = ("add", "max", "min", "iadd")
_LONGEST, _SHOWN_TERMS, _MOST_COUNTED = 200, 3, 100_000


def formula(reals: Reals, id: int) -> str:
    """As deep as fits."""
    texts = (_Printer(reals).text(id, depth) for depth in range(9, 0, -1))
    return next((text for text in texts if len(text) <= _LONGEST), "...")


class _Printer:
    def __init__(self, reals: Reals) -> None:
        self.reals, self.tape = reals, reals.tape

    def _members(self, id: int) -> list[int]:
        name, members, pending = self.tape.name(id), list[int](), [id]
        while pending and len(members) < _MOST_COUNTED:
            if self.tape.name(top := pending.pop()) == name:
                pending += self.tape.arguments(top)[::-1]
            else:
                members.append(top)
        return members if name in ("add", "iadd") else list(dict.fromkeys(members))

    def text(self, id: int, depth: int, binding: int = 0) -> str:
        step = self.tape.steps[self.tape.step_of[id]]
        name, operands = step.name, self.tape.arguments(id)
        if name == "constant":
            return spelled(step.detail) if isinstance(step.detail, Fraction) else str(step.detail)
        if name == "variable":
            label, shape = step.detail
            return str(label) + (f"[{','.join(map(str, np.unravel_index(id - step.start, shape)))}]" if shape else "")
        if not operands:
            return f"{step.detail[1]}(...)[{id - step.start}]" if name == "apply" else "?"
        if not depth:
            return "..."
        if name == "sub" and operands[0] == self.reals.zero:
            return "-" + self.text(operands[1], depth, 3)
        symbol, strength = _INFIX.get(name, ("", 0))
        operands = self._members(id) if name in _CHAINS else operands
        shown = operands if len(operands) <= _SHOWN_TERMS else operands[:1]
        loose = name in ("add", "mul")
        parts = [
            self.text(x, depth - 1, strength + (bool(symbol) and place > 0 and not loose))
            for place, x in enumerate(shown)
        ]
        parts += [f"... {len(operands) - 1} more"] * (len(shown) < len(operands))
        if not symbol:
            return f"{name}({', '.join(parts)})"
        joined = f" {symbol} ".join(parts)
        return f"({joined})" if strength < binding or (binding and not strength) else joined
