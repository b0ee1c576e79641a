"""Says in words which part of an output is wrong."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def region(flagged: NDArray[np.bool_]) -> str:
    """Such as "the last 5 columns"; empty unless the flagged elements lie along one edge."""
    if flagged.all() or not flagged.ndim:
        return ""
    flat = ("elements", flagged.reshape(-1))
    names = {flagged.ndim - 1: "columns", flagged.ndim - 2: "rows"} if flagged.ndim > 1 else {}
    sides = [
        (names.get(axis, f"slices of axis {axis}"), np.moveaxis(flagged, axis, 0).reshape(size, -1).max(axis=1))
        for axis, size in enumerate(flagged.shape)
        if flagged.ndim > 1
    ]
    found = []
    for name, hit in [*sides, flat]:
        count = int(hit.sum())
        for edge, part in (("last", hit[-count:]), ("first", hit[:count])):
            if 0 < count < hit.size and part.all():
                words = (
                    f"the {edge} {count} {name}"
                    if count > 1
                    else f"the {edge} {name.replace('s of', ' of').removesuffix('s')}"
                )
                found.append((count / hit.size, words))
    return min(found, key=lambda pair: pair[0])[1] if found else ""
