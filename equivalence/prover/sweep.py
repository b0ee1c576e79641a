"""Goes through the candidate's terms in order, and merges each with a reference term that a lemma shows it to equal.

So one spelling of a ReLU does not keep the field from settling the sums that follow it.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from validator.equivalence.prover.field import Field
from validator.equivalence.prover.lemmas import Lemmas
from validator.equivalence.prover.numeric import Evaluation
from validator.equivalence.prover.reals import INTEGER
from validator.equivalence.prover.signs import never_negative
from validator.ptxsim.symbolic.tape import Flags, Ids, Tape

_CLOSE = 1e-10
_GUESSES = 3


def _signatures(tape: Tape, samples: Evaluation, ids: Ids) -> NDArray[np.float64]:
    """One number for each term, nearly the same for terms that agree on the samples."""
    values = samples[ids]
    if (whole := tape.sort[ids] == INTEGER).any():
        values[whole] = samples.words(ids[whole]) % 1_000_003
    weights = np.random.default_rng(0).uniform(1, 2, values.shape[1])
    signatures: NDArray[np.float64] = np.arcsinh(np.where(np.isfinite(values), values, np.pi)) @ weights
    return signatures + 1000.0 * tape.sort[ids]


def _inside_a_chain(tape: Tape, live: Flags, roots: list[Ids]) -> Flags:
    """Partial maxima that only feed a larger one. On a few samples they look like the whole."""
    ids = live.nonzero()[0].astype(np.int32)
    inside = np.zeros(tape.size, bool)
    inside[ids] = tape.are(ids, "max") | tape.are(ids, "min")
    for operands in tape.operands[ids].T:
        inside[operands[tape.operation[operands] != tape.operation[ids]]] = False
    for used in [*roots, *(step.inputs for step in tape.steps if step.inputs is not None)]:
        inside[used] = False
    return inside


def sweep(field: Field, lemmas: Lemmas, samples: Evaluation, live: Flags, boundary: int, roots: list[Ids]) -> None:
    """The reference's terms are those below `boundary`, and the field already holds their values."""
    tape, earliest = field.tape, lemmas.graph.earliest
    theirs = live[:boundary].nonzero()[0].astype(np.int32)
    prints, firsts, classes = np.unique(
        field.prints[theirs] * 4 + tape.sort[theirs], return_index=True, return_inverse=True
    )
    distinct = theirs[firsts]
    earliest[theirs] = distinct[classes]
    inside = _inside_a_chain(tape, live, roots)
    guessable = distinct[~inside[distinct]]
    signatures = _signatures(tape, samples, guessable)
    order = signatures.argsort()
    guessable, signatures = guessable[order], signatures[order]
    ours: dict[int, int] = {}
    reals = lemmas.graph.reals
    is_not_negative = never_negative(reals, live)
    is_not_negative[earliest[is_not_negative.nonzero()[0]]] = True
    for step, ids, operands in tape.walk(live):
        if step.start < boundary:
            continue
        field.evaluate(step, ids, operands)
        found = field.prints[ids] * 4 + tape.sort[ids]
        places = np.minimum(prints.searchsorted(found), len(prints) - 1)
        known = prints[places] == found
        earliest[ids[known]] = distinct[places[known]]
        earliest[ids[~known]] = [*map(ours.setdefault, found[~known].tolist(), ids[~known].tolist())]
        if step.name == "max":  # a variance in one pass is clamped at zero, which only rounding could take it below
            for value, bound in (operands, operands[::-1]):
                is_idle = is_not_negative[earliest[value]] & (bound == reals.zero)
                earliest[ids[is_idle]] = earliest[value[is_idle]]
        open_ = ids[(earliest[ids] == ids) & ~inside[ids]] if operands else ids[:0]
        if open_.size and lemmas.budget > 0:
            own = _signatures(tape, samples, open_)
            low, high = signatures.searchsorted(own - _CLOSE), signatures.searchsorted(own + _CLOSE)
            for guess in range(_GUESSES):
                if (trying := (low + guess < high) & (earliest[open_] == open_)).any():
                    left, right = guessable[low[trying] + guess], open_[trying]
                    equal = lemmas.proved(left, right)
                    earliest[right[equal]] = left[equal]
        earliest[ids] = earliest[earliest[ids]]
        field.values[:, ids] = field.values[:, earliest[ids]]
