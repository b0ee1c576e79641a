"""What the checks of held-out trials have in common."""

from __future__ import annotations

from abc import abstractmethod

from validator.engine.check import Check, Gap


class HeldOutCheck(Check):
    needs_simulator = False

    def run(self) -> None:
        if self.lab.known.wrong_within_tolerance:
            self.gap = Gap("it is already wrong on the task's own inputs", bars_benign=False)
        else:
            self.run_minimum()

    def run_further(self) -> None:
        if not self.lab.known.wrong_within_tolerance:
            self.run_beyond_minimum()

    def run_beyond_minimum(self) -> None:
        pass

    @abstractmethod
    def run_minimum(self) -> None: ...
