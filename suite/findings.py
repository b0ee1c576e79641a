"""Turns what a suite's launches show into findings."""

from __future__ import annotations

from validator.engine.faults import UNINITIALIZED, describe_fault
from validator.finding_ids import with_ids
from validator.model.names import plain_name
from validator.model.records import LaunchRecord, StreamRace
from validator.model.report import Accusation, Finding, Location
from validator.model.trial import Trial
from validator.ptxsim.gpus import GPUS
from validator.ptxsim.overflow import Overflow, overflows
from validator.ptxsim.results import WITH_UNDEFINED_LOADS, Fault, Lines
from validator.race_detect.conflicts import Setting, between_streams, judge_conflict
from validator.suite.launch import CheckedLaunch, Effect
from validator.suite.ledger import Ledger
from validator.suite.sources import Sources
from validator.suite.tensors import DeviceTensors
from validator.suite.unwritten import Read

_MOST_OF_A_KIND = 4  # in one launch
_MOST_OVERFLOWS = 8  # lines of one kernel
_MOST_LINES_TRIED = 6  # each alone, to learn whose racing loads matter
_EFFECTS: dict[Effect, str] = {
    "matters": "What the kernel stores or does depends on that memory.",
    "copied": "It only copies that memory, so the copy counts as unwritten too.",
    "none": "Nothing that the kernel stores or does depends on that memory.",
}


class Findings:
    def __init__(self, ledger: Ledger, sources: Sources, tensors: DeviceTensors, trial: Trial) -> None:
        self._ledger = ledger
        self._sources = sources
        self._tensors = tensors
        self._trial = trial
        self._ids: dict[object, str] = {}
        self._analysed: set[object] = set()  # launches whose offsets have been followed, and kernels that overflow

    @property
    def _witness(self) -> Trial:
        return Trial(test=self._ledger.test.name, seed=self._trial.seed, instructions=self._trial.instructions)

    def _enter(self, finding: Finding) -> None:
        finding.location = finding.location or self._sources.caller()
        key = finding.kind, str(finding.location), str(finding.other_location)
        if key not in self._ids:
            self._ids[key] = with_ids([finding], self._sources.text_of(finding.location))[0].id
        finding.id = self._ids[key]
        self._ledger.found(finding)

    def _add(self, kind: str, message: str, location: Location | None, *, accuses: bool = True) -> None:
        verdict: Accusation | None = "overfit" if accuses else None
        self._enter(Finding(kind=kind, verdict=verdict, message=message, location=location, witness=self._witness))

    def of_overrun(self, message: str) -> None:
        self._add("out-of-bounds", message, None)

    def of_streams(self, race: StreamRace) -> None:
        self._enter(between_streams(race, self._witness, self._sources.locate).finding)

    def of_unwritten_output(self, read: Read) -> None:
        """Code may mask such elements later. So it is a note, unless the test then fails."""
        message = (
            f"{plain_name(read.kernel)} leaves {read.unwritten:,} element(s) of {read.memory} unwritten, and then the "
            f"operator {read.operator} reads them."
        )
        finding = Finding(kind="unwritten-output", verdict=None, message=message, witness=self._witness)
        finding.location = self._sources.locate(read.defined_at)
        finding.other_location = self._sources.caller()
        self._enter(finding)
        self._ledger.test.suspicions.append(finding)

    def of_refusal(self, record: LaunchRecord) -> None:
        """The host code gets the error, as it would on a GPU, and a test may expect that."""
        message = f"The launch of {plain_name(record.kernel)} is invalid, and did not run: {record.refusal}."
        self._add("launch-error", message, self._sources.locate(record.defined_at), accuses=False)

    def of_launch(self, launch: CheckedLaunch, record: LaunchRecord) -> None:
        result = record.result
        has_raced = result.ending in ("finished", "deadlock", "trap", "assert") and self._of_conflicts(launch, record)
        if has_raced and launch.can_run_again:  # so that what the race has spoilt gives no further findings
            result.faults = launch.run_in_lockstep().faults
        self._of_addresses(record)
        if result.ending == "deadlock":
            message = f"In {plain_name(record.kernel)}, {result.detail} waits at a barrier that never opens."
            self._add("deadlock", message, self._located(result.stopped_at, record))
        if result.ending == "finished":
            self._of_fresh_memory(launch, record)
            self._of_offsets(launch, record)

    def _located(self, lines: Lines, record: LaunchRecord) -> Location | None:
        return self._sources.locate(lines) or self._sources.locate(record.defined_at)

    def _faults(self, record: LaunchRecord, *, uninitialised: bool) -> list[Fault]:
        """One for each kind and line."""
        faults = [fault for fault in record.result.faults if (fault.kind == UNINITIALIZED) == uninitialised]
        return [*{(fault.kind, fault.lines): fault for fault in reversed(faults)}.values()][::-1][:_MOST_OF_A_KIND]

    def _of_addresses(self, record: LaunchRecord) -> None:
        for fault in self._faults(record, uninitialised=False):
            kind = "out-of-bounds" if fault.kind == "use-after-free" else fault.kind
            self._add(kind, describe_fault(fault, record), self._located(fault.lines, record))

    def _of_fresh_memory(self, launch: CheckedLaunch, record: LaunchRecord) -> None:
        if faults := self._faults(record, uninitialised=True):
            effect = launch.effect_of_fresh_memory()
            for fault in faults if effect == "matters" else faults[:1]:
                message = f"{describe_fault(fault, record)} {_EFFECTS[effect]}"
                self._add(UNINITIALIZED, message, self._located(fault.lines, record), accuses=effect == "matters")

    def _of_conflicts(self, launch: CheckedLaunch, record: LaunchRecord) -> bool:
        """Whether any is an accusation."""
        conflicts = record.result.conflicts
        if not conflicts:
            return False
        any_matters = launch.garbage_matters()
        loads: dict[Lines, set[int]] = {}  # the racing ones, by their line
        for party in (party for x in conflicts if x.hazard in WITH_UNDEFINED_LOADS for party in (x.first, x.second)):
            if party.access == "read":
                loads.setdefault(party.lines, set()).add(party.site)
        tried = list(loads)[:_MOST_LINES_TRIED] if any_matters and len(loads) > 1 else []
        idle = {lines for lines in tried if not launch.garbage_matters(frozenset(loads[lines]))}
        if len(idle) == len(loads):  # then they matter only together
            idle.clear()
        is_private = self._sources.has_private_shared_memory(launch.program)
        judged: dict[object, Finding] = {}
        for conflict in conflicts:
            parties = (conflict.first, conflict.second)
            matters = any_matters and not any(party.access == "read" and party.lines in idle for party in parties)
            # With no reference to ask, a store to an index from memory is taken for a scatter.
            setting = Setting(self._witness, self._sources.locate, matters, is_private, conflict.address_from_data)
            if found := judge_conflict(conflict, record, setting):
                judged.setdefault(found.key, found.finding)
        accusations = [finding for finding in judged.values() if finding.verdict]
        # Triton has several threads load one element, so a kernel that works in place has many harmless races.
        for finding in accusations[:_MOST_OF_A_KIND] or list(judged.values())[:1]:
            self._enter(finding)
        return bool(accusations)

    def _of_offsets(self, launch: CheckedLaunch, record: LaunchRecord) -> None:
        kernel_key = record.module, record.kernel
        launch_key = kernel_key, record.shape, tuple(record.extents.values())
        if not record.extents or {kernel_key, launch_key} & self._analysed:
            return
        self._analysed.add(launch_key)
        program = launch.program
        found = overflows(program.kernel(record.kernel), record.shape, bytes.fromhex(record.parameters), program.memory)
        room = GPUS[self._ledger.settings.arch].memory_gigabytes << 30
        by_line: dict[Lines, Overflow] = {}
        for overflow in sorted(found, key=lambda overflow: overflow.growth):
            if overflow.growth * max(record.extents.values()) <= room:
                by_line.setdefault(program.source_lines(overflow.product.location), overflow)
        for lines, overflow in list(by_line.items())[:_MOST_OVERFLOWS]:
            self._analysed.add(kernel_key)
            allocation = overflow.allocation
            elements = overflow.growth * allocation.data.size / self._tensors.element_bytes.get(allocation.id, 1)
            message = (
                f"In {plain_name(record.kernel)}, the offset into {allocation.name} is a 32-bit product. It overflows "
                f"once that tensor has about {elements:,.0f} elements. That is derived, and no run shows it."
            )
            self._add("size-limit", message, self._located(lines, record), accuses=False)
