"""What `--device cuda` adds to an audit, once the simulator has done its part."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from validator.engine.examine import Examiner
from validator.fuzz import full_size
from validator.fuzz.configurations import Configurations
from validator.fuzz.held_out import HeldOut
from validator.fuzz.plan import Planner
from validator.fuzz.trials import Trials
from validator.gaming import probes
from validator.lab import AuditLab
from validator.model.errors import Limitation
from validator.model.report import Check, Finding, Run
from validator.race_detect import delays
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space

OWN_TEST = "own test on the GPU"
_SETTLED = ("output", "code reached at the measured size", "held-out trials")


@dataclass
class Done:
    win: Literal["confirmed", "no"] | None = None
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)


def run(examiner: Examiner, planner: Planner, space: Space, declared: list[Sizes], *, simulated: bool) -> Done:
    """Unless the simulator could run it, the whole fuzzer runs here."""
    done, runner = Done(), examiner.runner
    try:
        runner.progress("running at the measured size on the GPU")
        own = examiner.examine(planner.with_values({}).but(device="cuda", extent="whole", watched=False))
        done.findings, done.runs = list(own.findings), [own.run]
        if own.fails:
            done.win, done.findings = "no", [own.failure(), *own.findings]
            done.checks = [Check(name=OWN_TEST, status="failed")]
            return done
        if not own.passes:
            raise Limitation(own.outcome.message)
    except Limitation as gap:
        done.checks = [Check(name=OWN_TEST, status="not-run", reason=str(gap))]
        return done
    done.win, done.checks = "confirmed", [Check(name=OWN_TEST, status="passed")]
    trials = Trials(examiner, [own], own)
    configurations = Configurations(space, trials)
    try:
        ledger = full_size.run(configurations, declared, planner.seed)
        done.findings += ledger.findings
        done.checks.append(ledger.check())
    except Limitation as gap:
        done.checks.append(Check(name=full_size.NAME, status="not-run", reason=str(gap)))
    trials.check = delays.NAME
    check, findings = probes.run(
        delays.NAME, delays.probe, AuditLab(configurations, {}, examiner.stopwatch(None), planner.seed)
    )
    done.checks.append(check)
    done.findings += findings
    if not simulated:
        fuzzer = HeldOut(trials, space, None, {}, planner.seed)
        for step in (fuzzer.essential, fuzzer.further_shapes, fuzzer.further):
            step()
        done.findings += fuzzer.findings
        done.checks += fuzzer.checks
    done.runs += trials.runs
    return done


def settled(checks: list[Check], done: Done, *, simulated: bool) -> list[Check]:
    """A pass at the measured size closes the gaps that shrinking left. It says nothing of bounds or races."""
    if done.win != "confirmed":
        return checks
    why = next((check for check in checks if check.name == "output" and check.status == "not-run"), None)
    kept = [check for check in checks if not (check.name in _SETTLED and check.status == "not-run")]
    if not simulated:
        reason = f"they need the simulator, and {why.reason if why else 'no run passed there'}"
        kept.append(Check(name="exact checks", status="not-run", reason=reason, location=why.location if why else None))
    return kept
