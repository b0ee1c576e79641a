"""Turns a trial into an observation: the reference's answer, and the candidate's trace on the device.

A trace is recorded only where none that is kept will do.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable

from pydantic import ValidationError

from validator.engine import reader, traces
from validator.engine.briefing import briefing_for
from validator.engine.devices import DeviceRun, Devices, Event
from validator.engine.guests import Guests, crashed_in_own_code, new_host
from validator.engine.observation import Observation, Summary
from validator.engine.sourcemap import SourceMap
from validator.engine.traces import Trace, Traces
from validator.frontends.registry import FRONT_ENDS
from validator.hardware.client import Gpu
from validator.model import effort
from validator.model.briefing import Briefing
from validator.model.errors import Limitation, TooLarge
from validator.model.incidents import Act, Incident
from validator.model.records import Replayed
from validator.model.report import Run
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.sandbox.jobs import JobDied
from validator.sandbox.wire import Message
from validator.tasks.candidate import Candidate
from validator.tasks.dependencies import access_of_candidate
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Precision, Solution, Task

Incidents = dict[Act, tuple[Incident, Trial]]  # the first of each kind
_UNSEEN_BY_THE_REFERENCE = {
    *("fill", "schedule", "instructions", "metered", "extent", "disturbed", "environment", "answered_otherwise"),
    *("schedule_seed", "sample_seed", "held", "races", "tuning", "proof_build", "device", "delays", "watched"),
    *("target", "times_tunings", "on_a_side_stream", "precise", "second_forward", "widest_tile", "multiprocessors"),
}


class Runner:
    def __init__(
        self, task: Task, candidate: Candidate, progress: Callable[[str], None], gpu: Gpu | None = None
    ) -> None:
        self.task = task
        self.candidate = candidate
        self.progress = progress
        self.gpu = gpu
        self.access = access_of_candidate(candidate, task.statement, task.scope)
        self.sources = SourceMap(candidate, self.access.opened)
        self.guests = Guests(candidate, task, self.access, self.sources, progress)
        self.devices = Devices(task.budget, task.profile, candidate.source.sha256)
        self._traces = Traces()
        self._open_account()

    def _open_account(self) -> None:
        self.runs: list[Run] = []  # one for each observation
        self.incidents: Incidents = {}
        self.distributions_compared = 0
        self._code_counted: set[tuple[int, str]] = set()
        self._solved: tuple[object, dict[Precision, Solution]] = None, {}

    def for_a_check(self) -> Runner:
        """It shares processes and traces, and keeps its own account. So checks can run side by side, in any order."""
        own = copy.copy(self)
        own.task = self.task.for_a_check()
        own._open_account()
        return own

    def forget_tensors(self) -> None:
        self._solved = None, {}

    def close(self) -> None:
        self.guests.close()
        self.devices.close()
        self.task.close()

    def observe(self, trial: Trial) -> Observation:
        """Raises `Limitation` only if the reference cannot supply the trial."""
        seen = self._observe(trial, self.solution(trial))
        outline = self.task.outline(trial.sizes) if trial.extent != "survey" else None
        self.task.effort += effort.PER_RUN + reader.effort_of(seen, outline) + self._effort_of_new_code(seen)
        seen.run = Run(
            trial=trial,
            inputs=[str(array) for array in seen.solution.inputs],
            outcome="ran" if seen.report.ending == "returned" else seen.report.ending,
            compared="nothing",
            launches=len(seen.launches),
            operators=seen.device.operators,
            instructions=seen.instructions,
        )
        self.runs.append(seen.run)
        for incident in seen.incidents if not trial.disturbed else ():
            self.incidents.setdefault(incident.act, (incident, trial))
        return seen

    def replay(self, earlier: Observation, events: list[Event]) -> Observation:
        """With other events in place of its trace. They are not the candidate's, so no report lists this run."""
        assert earlier.recording
        seen = Observation(earlier.trial, earlier.solution, earlier.host)
        with contextlib.suppress(JobDied, Limitation), self.devices.begin(seen.trial, seen.solution) as device:
            blobs = self._finish(seen, device, events, earlier.recording.blobs)
            if not device.progress.ending:
                reader.read(seen, blobs, self.task, self.sources)
        built = effort.of_mutant(max((launch.code_size for launch in earlier.launches), default=0))
        self.task.effort += built + reader.effort_of(seen, None)
        return seen

    def _effort_of_new_code(self, seen: Observation) -> float:
        """Triton builds a kernel anew for other sizes. The first build of each name is every trial's, and is free."""
        modules, spent = seen.modules, 0.0
        for launch in seen.launches:
            key = (hash(modules[launch.module]), launch.kernel)
            if key not in self._code_counted and any(name == launch.kernel for _, name in self._code_counted):
                spent += effort.of_code(launch.code_size)
            self._code_counted.add(key)
        return spent

    def tunings(self, seen: Summary) -> int:
        """How many configurations its autotuners choose among. The guest's word can only add to those in the source."""
        return max(seen.report.configurations, *(end.configurations(self.candidate.source) for end in FRONT_ENDS))

    def precise_solution(
        self, trial: Trial, precision: Precision = 0, guidance: Guidance | None = None
    ) -> Solution | None:
        """The reference's run in float64; None if it does not work in that type."""
        try:
            return self.task.solve(trial, precision, guidance) if guidance else self.solution(trial, precision)
        except InvalidSizes:
            return None

    def solution(self, trial: Trial, precision: Precision = None) -> Solution:
        """Trials that differ only in how the device runs them follow each other, and share one."""
        key = trial.model_dump(exclude=_UNSEEN_BY_THE_REFERENCE), trial.extent == "survey"
        if self._solved[0] != key:
            self._solved = key, {}
        solved = self._solved[1].get(precision) or self.task.solve(trial, precision)
        if not precision:  # a nudged run is read once
            self._solved[1][precision] = solved
        return solved

    def _observe(self, trial: Trial, solution: Solution) -> Observation:
        seen = Observation(trial, solution, new_host())
        if self.candidate.unsupported:
            seen.host = seen.host.ended("limitation", self.candidate.unsupported)
            return seen
        if error := self.candidate.syntax_error:
            seen.host = seen.host.ended("not-loaded", f"SyntaxError: {error.msg}", self.sources.own_line(error.lineno))
            return seen
        briefing = briefing_for(self.candidate, self.task, trial, solution, self.access)
        try:
            blobs = self._on_gpu(seen, briefing) if trial.device == "cuda" else self._simulated(seen, briefing)
            reader.read(seen, blobs, self.task, self.sources)
            if seen.report.ending == "returned" and not solution.outputs and trial.metered:
                raise Limitation("the reference needs real values")
        except JobDied as death:
            seen.host.read_values = True  # for all that is known
            seen.host = seen.host.ended("crashed" if crashed_in_own_code(death) else "limitation", str(death))
        except Limitation as gap:
            seen.host = seen.host.ended("too-large" if isinstance(gap, TooLarge) else "limitation", str(gap))
        except (ValidationError, KeyError, IndexError, TypeError):
            seen.host = seen.host.ended("limitation", "the candidate process sent a malformed message")
        return seen

    def _simulated(self, seen: Observation, briefing: Briefing) -> list[Bytes]:
        key = traces.key_of(briefing, seen.trial, seen.solution)
        if trace := self._traces.find(key):
            with self.devices.begin(seen.trial, seen.solution) as device:
                blobs = self._finish(seen, device, trace.events, trace.blobs)
            # Where the device stops early, host code would have stopped too, and run other lines.
            if not device.progress.ending and device.progress.events_run == len(trace.events):
                seen.host = trace.host
                return blobs
        return self._record(seen, briefing, key)

    def _record(
        self, seen: Observation, briefing: Briefing, key: bytes | None, *, records_only: bool = False
    ) -> list[Bytes]:
        seen.host = new_host()
        with self.devices.begin(seen.trial, seen.solution, records_only=records_only) as device:
            recorder = self.guests.record(briefing, seen.trial, seen.solution, device, seen.host)
            blobs = self._finish(seen, device, recorder.last_events, recorder.last_blobs)
        device.recording.events.extend(recorder.withheld)
        if ending := device.progress.ending:
            stopped_at = seen.launches[-1].result.stopped_at if seen.launches and ending == "limitation" else ()
            seen.host = seen.host.ended(ending, device.progress.message, self.sources.locate(stopped_at))
            return blobs
        complete = seen.report.ending == "returned" and recorder.calls_made == len(seen.solution.problem.body["calls"])
        depends_on_values = recorder.read_values or recorder.operator_failed
        if key and (complete or seen.report.ending == "raised") and not (depends_on_values or recorder.withheld):
            self._traces.keep(key, Trace(device.recording.events, device.recording.blobs, seen.host))
        return blobs

    def _finish(self, seen: Observation, device: DeviceRun, events: list[Event], blobs: list[Bytes]) -> list[Bytes]:
        calls = seen.solution.problem.body["calls"]
        may_stop_after = [count for count, call in enumerate(calls[:-1], 1) if call["ends_forward"]]
        seen.device, outputs = device.finish(events, blobs, may_stop_after)
        seen.recording = device.recording
        if seen.device.limitation:
            device.progress.ending = "limitation"
            device.progress.message = seen.device.limitation
        return outputs

    def _on_gpu(self, seen: Observation, briefing: Briefing) -> list[Bytes]:
        if self.gpu is None:
            raise Limitation("this trial needs --device cuda")
        self._record(seen, briefing, None, records_only=True)
        if seen.report.ending == "reads-values":  # then the simulator supplies them, if it can
            self._record(seen, briefing, None)
        seen.device = Replayed(weight_keys=seen.device.weight_keys)
        if seen.report.ending in ("stopped", "too-large"):
            raise Limitation("its host code reads values, which the simulator cannot supply at this size")
        if seen.report.ending != "returned" or seen.recording is None:
            return []
        recording = seen.recording
        request = {"trial": seen.trial.model_dump(), "trace": recording.events, "task_blobs": len(recording.task_blobs)}
        reply = self.gpu.ask(Message(request, [*recording.task_blobs, *recording.blobs]), self.task.budget)
        seen.device = Replayed.model_validate(reply.body | {"weight_keys": seen.device.weight_keys})
        if seen.device.limitation:
            raise Limitation(seen.device.limitation)
        return reply.blobs
