"""What every check is given, whatever the kind of task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

from validator.engine.knowledge import Knowledge, Request
from validator.engine.observation import Summary
from validator.engine.outcome import Tried
from validator.engine.runner import Incidents
from validator.model.report import Run
from validator.model.trial import Trial


class Workplace(ABC):
    """One check's own, so that no other check can change its plan."""

    def __init__(self, request: Request, progress: Callable[[str], None]) -> None:
        self.request = request
        self.seed = request.seed
        self.progress = progress
        self.check = ""  # its name
        self.known = Knowledge()
        self.tried: list[Tried] = []  # in this stage
        self.incidents: Incidents = {}

    def begin_stage(self, known: Knowledge) -> None:
        self.known = replace(known)
        self.tried = []

    def end_step(self) -> None:  # noqa: B027
        """Lets go of what is large, since a stage has many checks."""

    @property
    def has_large_trials(self) -> bool:
        """Whether even its cheapest trials take so much memory that only one check may run at a time."""
        return False

    @abstractmethod
    def end_stage(self) -> list[Run]:
        """Gives every trial of the stage, for the report."""

    @abstractmethod
    def run(self, trial: Trial) -> Tried: ...

    @property
    def nearest(self) -> Summary:
        """The run with values that is nearest to the measured size."""
        assert self.known.nearest
        return self.known.nearest.seen

    @property
    def all_tried(self) -> list[Tried]:
        return [*self.known.tried, *self.tried]
