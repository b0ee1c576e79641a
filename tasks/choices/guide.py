"""What a run of the reference is told of the candidate's choices, and what it says of those that it could not see."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from validator.tasks.latitude import ROTATIONS, Latitude, Turn


@dataclass
class Guide:
    outputs: list[tuple[torch.Tensor, torch.Tensor]]  # of one call: the reference's usual ones, and the candidate's
    turn: Turn | None  # how to make a choice that no output shows; None for the usual way
    turns: set[Turn] = field(default_factory=set)  # those that would give another answer here
    exhaustive: bool = True  # those turns move every element that any valid answer could
    undetermined: bool = False  # some valid answers are beyond any turn, so a mismatch shows nothing
    overwrites: bool = False  # it scatters several values to one place

    def saw_tie(self, size: int) -> None:
        """So many things are equal, and no output shows which of them was taken."""
        if size > 1:
            self.turns |= {("rotate", places) for places in range(min(size, ROTATIONS))} | {("reverse", 0)}
            self.exhaustive &= size <= ROTATIONS

    def reordered(self, is_first: torch.Tensor) -> torch.Tensor:
        """This turn's order of the last axis, within runs of equal things. `is_first` flags where each run starts."""
        places, starts, sizes = runs(is_first)
        if self.turn and self.turn[0] == "rotate":
            return starts + (places - starts + self.turn[1]) % sizes
        if self.turn and self.turn[0] == "reverse":
            return starts + sizes - 1 - (places - starts)
        return places


def runs(is_first: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each element of the last axis: its place, and the start and the size of its run."""
    places = torch.arange(is_first.shape[-1]).expand(is_first.shape)
    starts = torch.where(is_first, places, 0).cummax(-1).values
    sizes = torch.zeros_like(starts).scatter_add_(-1, starts, torch.ones_like(starts)).gather(-1, starts)
    return places, starts, sizes


def first_of_equals(ordered: torch.Tensor) -> torch.Tensor:
    is_first = torch.ones(ordered.shape, dtype=torch.bool)
    is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    return is_first


def latitude_of(guides: list[Guide]) -> Latitude:
    return Latitude(
        turns=sorted({turn for guide in guides for turn in guide.turns}),
        exhaustive=all(guide.exhaustive for guide in guides),
        undetermined=any(guide.undetermined for guide in guides),
        overwrites=any(guide.overwrites for guide in guides),
    )
