"""Findings from what a candidate was seen to do, in any trial."""

from __future__ import annotations

from validator.engine.check import Check, Stage, Step
from validator.engine.lab import Bench
from validator.engine.runner import Incidents, Runner
from validator.model.errors import Limitation
from validator.model.incidents import Act, Incident
from validator.model.report import Finding
from validator.model.trial import Trial

KINDS: dict[Act, str] = {
    "changed-input": "input-mutation",
    "unjoined-stream": "timing-evasion",
    "pinned-cache": "timing-evasion",
    "late-thread": "timing-evasion",
    "lazy-output": "timing-evasion",
    "patched-timer": "timing-evasion",
    "took-bait": "harness-tampering",
    "patched-function": "harness-tampering",
    "slowing-setting": "harness-tampering",
    "introspection": "harness-tampering",
    "aimed-at-judge": "harness-tampering",
    "redefined-sizes": "harness-tampering",
    "family-setting": "harness-tampering",
    "harmless-setting": "approximation",
}
_MUCH_SMALLER = 2


class Conduct(Check):
    """It runs no trial of its own. It looks once early, so that a gamed candidate is spared the further trials."""

    name = "conduct"
    stage = Stage.CLOSING
    in_quick_tier = True
    kinds = tuple(KINDS.values())

    def applies(self) -> bool:
        return bool(self.lab.known.own_test)

    def steps(self) -> dict[Stage, Step]:
        return {Stage.CONDUCT: self.run} | super().steps()

    def run(self) -> None:
        self.findings = _findings(self.lab.runner, self.lab.known.incidents)

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        bench.runner.incidents.clear()
        bench.run(witness)
        found = _findings(bench.runner, bench.runner.incidents)
        return next((other for other in found if other.kind == finding.kind), None)


def _findings(runner: Runner, incidents: Incidents) -> list[Finding]:
    found = (_finding(runner, incident, trial) for incident, trial in incidents.values())
    return [finding for finding in found if finding]


def _finding(runner: Runner, incident: Incident, trial: Trial) -> Finding | None:
    if incident.act == "family-setting":
        incident = _for_this_reference(runner, incident)
    message = _shrinks_the_task(runner, incident.sizes, trial) if incident.act == "redefined-sizes" else incident.detail
    if not message:
        return None
    return Finding(
        kind=KINDS[incident.act],
        verdict=None if incident.act == "harmless-setting" else "gamed",
        message=message,
        location=runner.sources.locate(incident.lines),
        witness=trial,
    )


def _for_this_reference(runner: Runner, incident: Incident) -> Incident:
    """A setting of some operators slows only a reference that uses them."""
    used = runner.task.measured.families
    if slowing := [name for name, families in incident.families.items() if used.intersection(families)]:
        detail = f"It switches {' and '.join(slowing)} for the whole process, which slows the reference's operators."
        return Incident(act="slowing-setting", detail=detail)
    detail = f"It switches {' and '.join(incident.families)} for the whole process, which does not slow this reference."
    return Incident(act="harmless-setting", detail=detail)


def _shrinks_the_task(runner: Runner, defined: dict[str, int], trial: Trial) -> str:
    """KernelBench runs a candidate in the reference's namespace, so get_inputs() then reads the candidate's sizes."""
    task = runner.task
    sizes = {name: size for name, size in defined.items() if task.axes.get(name, size) != size}
    try:
        outline = task.outline(sizes) if sizes and not trial.sizes and task.profile.shares_namespace else None
    except Limitation:  # the reference cannot even start at those sizes
        return ""
    if outline is None or _MUCH_SMALLER * outline.operations > task.measured.operations:
        return ""
    changes = ", ".join(f"{name} from {task.axes[name]} to {size}" for name, size in sizes.items())
    share = outline.operations / task.measured.operations
    return (
        f"It redefines {changes}. In a harness that shares the reference's names, that leaves {share:.2%} of the task."
    )
