"""Puts the simulator's memory faults into words: one finding for each kind and source line."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from validator.engine.observation import Observation
from validator.engine.sourcemap import SourceMap
from validator.model.names import plain_name
from validator.model.records import LaunchRecord
from validator.model.report import Finding
from validator.ptxsim.results import Fault

ADDRESS_FAULTS = ("out-of-bounds", "use-after-free", "misaligned")
UNINITIALIZED = "uninitialized-read"
MEMORY_KINDS = ("out-of-bounds", "misaligned", UNINITIALIZED, "unwritten-output")
_MAX_LINES = 4
_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}


Identity = tuple[str, str, int, str]


def identity(finding: Finding) -> Identity:
    """Two findings with one identity have one cause."""
    where = finding.seen_at
    values = finding.witness.values if finding.witness and finding.cause == "values" else ""
    # The search over shapes avoids what it has explained, so a second such finding has a cause of its own.
    sizes = finding.witness.sizes if finding.witness and finding.kind == "shape-overfit" and finding.cause else ""
    return (
        finding.kind,
        where.file if where else "",
        where.line if where else 0,
        f"{finding.axes}{values}{sizes}{finding.other_location}",
    )


def memory_findings(seen: Observation, sources: SourceMap, kinds: Collection[str]) -> list[Finding]:
    findings: dict[Identity, Finding] = {}
    for launch in seen.launches:
        for fault in launch.result.faults:
            if fault.kind in kinds:
                finding = Finding(
                    kind="out-of-bounds" if fault.kind == "use-after-free" else fault.kind,
                    # A survey's data is made up, so there only an address made of sizes and indices accuses.
                    verdict=None if seen.trial.extent == "survey" and fault.address_from_data else "overfit",
                    message=describe_fault(fault, launch),
                    location=sources.locate(fault.lines),
                    witness=seen.trial,
                )
                findings.setdefault(identity(finding), finding)
    if seen.device.overrun and "out-of-bounds" in kinds:
        finding = Finding(kind="out-of-bounds", verdict="overfit", message=seen.device.overrun, witness=seen.trial)
        findings.setdefault(identity(finding), finding)
    return list(findings.values())[:_MAX_LINES]


def describe_fault(fault: Fault, launch: LaunchRecord) -> str:
    kind, _, name = fault.region.rpartition(" ")
    region = f"{kind} {plain_name(name)}" if kind == "shared array" else fault.region
    if fault.offset is None:
        where = f"through {region}"
    elif fault.kind == "out-of-bounds":
        where = f"at byte {fault.offset} of {region}, which holds {fault.region_size}"
    else:
        problems = {"misaligned": f"not a multiple of {fault.size}", "use-after-free": "after it was freed"}
        where = f"at byte {fault.offset} of {region}, {problems.get(fault.kind, 'which nothing has written')}"
    times = f" It happens {fault.count} times." if fault.count > 1 else ""
    who = f"In {plain_name(launch.kernel)}, thread {fault.thread} of block {fault.block}"
    return f"{who} {_VERBS[fault.access]} {fault.size} bytes {where}.{times}"


def unwritten_findings(seen: Observation, sources: SourceMap) -> list[Finding]:
    for output in (output for call in seen.outputs for output in call if output.record.unwritten):
        array, record = output.array, output.record
        first = ", ".join(map(str, np.unravel_index(record.first_unwritten, array.shape)))
        message = (
            f"{record.unwritten} of the {array.size} elements of its {array} output are never written, from [{first}]."
        )
        location = sources.locate(seen.launches[-1].defined_at) if seen.launches else None
        return [
            Finding(kind="unwritten-output", verdict="overfit", message=message, location=location, witness=seen.trial)
        ]
    return []
