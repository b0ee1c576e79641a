"""The operators that leave a kernel some latitude, and how the judge asks the reference about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from validator.model.arrays import Array
from validator.ptxsim.memory import Bytes

SELECTIONS = ("topk", "sort", "kthvalue", "median", "mode", "max", "min", "argmax", "argmin")
SCATTERS = ("scatter", "index_put", "index_put_impl", "index_copy", "put")
DECOMPOSITIONS = ("_linalg_eigh", "_linalg_svd", "linalg_qr", "linalg_eig")
OPEN = (*SELECTIONS, *SCATTERS, *DECOMPOSITIONS)
VARIANCES = ("native_group_norm", "native_layer_norm", "native_batch_norm", "var", "std", "var_mean", "std_mean")
DEGENERATE_GROUP = 8  # a variance of fewer values than this is often tiny by chance

# Another way to make the choices that no output shows: a method, and a number for it.
Turn = tuple[str, int]
ROTATIONS = 8  # of a run of equal values
NUDGES = 6  # of values that are equal up to their rounding
CANCELLING: Turn = ("cancelling", 0)  # each small group whose variance cancels becomes NaN


def plain_name(operator: str) -> str:
    """Without what marks a form that works in place."""
    return "index_put_impl" if operator == "_index_put_impl_" else operator.removesuffix("_")


@dataclass(frozen=True)
class Guidance:
    """The outputs of each call, for the reference to follow."""

    usual: list[list[Array]]
    candidate: list[list[Array]]
    turn: Turn | None = None
    compares: Literal["", "own-test", "held-out"] = (
        ""  # then the task's own comparison judges them, and none is followed
    )

    def encoded(self, blobs: list[Bytes]) -> dict[str, Any]:
        def encode(array: Array) -> dict[str, Any]:
            assert array.data is not None
            blobs.append(array.data)
            return {"dtype": array.dtype, "shape": array.shape, "blob": len(blobs) - 1}

        calls = zip(self.usual, self.candidate, strict=False)
        pairs = [[[encode(a), encode(b)] for a, b in zip(*call, strict=True)] for call in calls]
        return {"outputs": pairs, "turn": self.turn, "compares": self.compares}


class Said(BaseModel):
    """By the task's own comparison."""

    objection: str | None = None  # to the candidate's outputs
    accepts_the_reference: bool = True


class Latitude(BaseModel):
    """What a guided run of the reference has found; `choices.guide.Guide` has the meanings."""

    turns: list[Turn] = []
    exhaustive: bool = True
    undetermined: bool = False
    overwrites: bool = False
