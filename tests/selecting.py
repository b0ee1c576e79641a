"""Groups of checks, for tests that need only some of an audit."""

from contextlib import ExitStack

from validator import pipeline
from validator.equivalence.bounds.check import BoundsAtAllSizes
from validator.equivalence.check import Equivalence
from validator.fuzz.held_out import HeldOutCheck
from validator.gaming.decoy import KernelsContribute
from validator.gaming.ignored import InputsUsed
from validator.gaming.precision import Precision
from validator.gaming.recognition import Recognition
from validator.gaming.sequences import CallSequences
from validator.gaming.statistics import RunningStatistics
from validator.gaming.surroundings import Surroundings
from validator.race_detect.ordering import HappensBefore
from validator.race_detect.perturb import Schedules

HELD_OUT = [check for check in pipeline.CHECKS if issubclass(check, HeldOutCheck)]
PROBES = [CallSequences, InputsUsed, KernelsContribute, Precision, Recognition, RunningStatistics, Surroundings]
RACES = [HappensBefore, Schedules]
PROOFS = [Equivalence, BoundsAtAllSizes]


class Selection(ExitStack):
    """Each call holds for the rest of a test. The task's own test always runs."""

    chosen = pipeline.CHECKS
    goes_further = True
    finds_lines = False

    def only(self, *checks):
        self.chosen = checks
        self.enter_context(pipeline.only(*checks, goes_further=self.goes_further, finds_lines=self.finds_lines))

    def add(self, *checks):
        self.only(*self.chosen, *checks)

    def drop(self, *checks):
        self.only(*(check for check in self.chosen if check not in checks))

    def minimum(self):
        self.goes_further = False
        self.only(*self.chosen)
