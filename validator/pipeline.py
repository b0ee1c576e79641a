"""Runs the checks in order, and hands each one's results to the next."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from validator import on_gpu, prepare, proving
from validator.engine import faults
from validator.engine.examine import Examiner
from validator.engine.outputs import Tolerances
from validator.engine.runner import Runner
from validator.fuzz import tunings
from validator.fuzz.configurations import Configurations
from validator.fuzz.held_out import HeldOut
from validator.fuzz.own_test import Gap, OwnTest, OwnTestResult
from validator.fuzz.plan import Planner
from validator.fuzz.rigid import refuses_every_size
from validator.fuzz.trials import Trials
from validator.gaming import conduct, decoy, probes
from validator.lab import AuditLab
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.report import Check, Finding, Location, Proof, Run, Speed
from validator.race_detect import ordering, perturb
from validator.tasks.forms import globals_read_by
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space

OPTIONAL_CHECKS = (proving.CHECK,)
FURTHER_TRIALS = "further trials"  # the check that stands for all that the budget cut off


@dataclass(frozen=True)
class Request:
    held_out: Sequence[Mapping[str, int]]
    pin: Collection[str]
    seed: int
    budget: float
    atol: float | None
    rtol: float | None
    required: Collection[str] = ()
    recorded_pass: bool = False  # the search says that it passed at the measured size


@dataclass
class Results:
    tolerances: Tolerances
    own: OwnTestResult = field(default_factory=OwnTestResult)
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    speed: Speed | None = None
    unreached: list[Location] = field(default_factory=list)
    proofs: list[Proof] = field(default_factory=list)
    recorded_pass: bool = False  # found beside the candidate


class Pipeline:
    def __init__(self, runner: Runner, baseline: Runner | None, request: Request) -> None:
        self.runner, self.task, self.baseline, self.request = runner, runner.task, baseline, request
        self.results = Results(prepare.tolerances(self.task, request.atol, request.rtol))
        pinned = {*request.pin, *self.task.statement.pinned}
        self.planner = Planner(self.task, request.seed, pinned)
        self.space = Space(self.task, pinned | self._restated_globals())

    def _restated_globals(self) -> set[str]:
        """The reference's model reads these from its file, and the candidate has copies that no caller can change."""
        return self.runner.candidate.own_globals & globals_read_by(self.task.source, self.task.entry)

    def run(self) -> Results:
        results, request = self.results, self.request
        try:
            self.runner.progress("reading the reference")
            declared = self._declared()
            results.tolerances = prepare.tolerances(self.task, request.atol, request.rtol)
            examiner = Examiner(self.runner, results.tolerances)
            results.own = self._own_test(examiner)
        except (Limitation, OutOfTime) as gap:
            results.own.output_gap = Gap(str(gap))
        own = results.own
        passes = [run.seen for run in own.examinations if run.passes]
        kernel_use, decoys = decoy.check(self.runner, passes if own.win != "no" else [])
        results.findings, results.checks = own.findings + decoys, [*_own_test_checks(own), kernel_use]
        results.runs = [examination.run for examination in own.examinations]
        if own.examinations:
            try:
                self._beyond_own_test(examiner, declared)
                if self.runner.gpu and results.own.win != "no":
                    self._on_gpu(examiner, declared)
            except OutOfTime as end:
                results.checks.append(Check(name=FURTHER_TRIALS, status="not-run", reason=str(end)))
        results.checks += proving.checks(results.proofs, required=proving.CHECK in request.required)
        return results

    def _own_test(self, examiner: Examiner) -> OwnTestResult:
        """It is a win if any autotune configuration passes, since that may be the one that was measured."""
        first = OwnTest(examiner, self.planner, self.request.recorded_pass).run()
        count = max((run.seen.configurations for run in first.examinations), default=1)
        for self.planner.tuning in range(1, count) if first.win == "no" else ():
            if (other := OwnTest(examiner, self.planner, self.request.recorded_pass).run()).win != "no":
                return other
        self.planner.tuning = 0
        return first

    def _declared(self) -> dict[str, Sizes]:
        assert self.task.measured
        declared = {}
        for sizes in self.request.held_out:
            spelled = ",".join(f"{name}={value}" for name, value in sizes.items())
            if not sizes or self.task.outline(sizes) is None:
                raise UsageError(f"the reference does not accept the held-out configuration {spelled}")
            declared[f"held-out {spelled}"] = {
                name: size for name, size in sizes.items() if size != self.task.axes[name]
            }
        return declared

    def _beyond_own_test(self, examiner: Examiner, declared: dict[str, Sizes]) -> None:
        try:
            self._search(examiner, declared)
        finally:  # what was found before the budget ended stands
            self._conduct()
            self.results.findings = probes.without_symptoms(self.results.findings)

    def _search(self, examiner: Examiner, declared: dict[str, Sizes]) -> None:
        results, earlier = self.results, self.results.own.examinations
        compared = [run for run in earlier if run.compared_whole]
        if results.own.win != "no" and (home := next((run for run in compared if run.passes), None)):
            self._of_a_win(Trials(examiner, earlier, home), declared)
        elif returned := next((run for run in earlier if run.seen.calls and run.trial.extent != "survey"), None):
            # It may be wrong only because it skips the work at the measured size.
            trials = Trials(examiner, earlier, returned)
            self._probe(Configurations(self.space, trials), returned.trial.sizes, probes.fingerprints([], []))
            results.runs += trials.runs
        if results.own.win != "no" and not any(run.passes for run in compared):
            results.checks.append(
                Check(name="held-out trials", status="not-run", reason="no run of the task's own test passed whole")
            )
        if results.own.win != "no" and any(finding.kind == "declared-limit" for finding in results.findings):
            self._rigidity(examiner)

    def _of_a_win(self, trials: Trials, declared: dict[str, Sizes]) -> None:
        results, own_findings = self.results, self.results.findings
        baseline = Examiner(self.baseline, results.tolerances) if self.baseline else None
        gate, results.findings = HeldOut(trials, self.space, baseline, declared, self.request.seed), []
        try:
            self._held_out(gate, declared, own_findings)
        except OutOfTime as end:
            gate.cut_short(str(end))
            raise
        finally:
            found = [*gate.findings, *(f for f in own_findings if not gate.shapes.supersedes(f))]
            results.findings = _without_vague_races(results.findings + found)
            results.checks += gate.checks
            results.runs += trials.runs
            if any(finding.verdict == "incorrect" for finding in gate.findings):
                results.own.win = "no"
            results.unreached = trials.unreached
        results.speed = gate.speed.report()

    def _held_out(self, gate: HeldOut, declared: dict[str, Sizes], own_findings: list[Finding]) -> None:
        results, trials = self.results, gate.trials
        gate.essential()
        hard = [f.witness.values for f in gate.findings if f.verdict and f.witness and f.witness.values]
        unrestricted = Configurations(self.space, trials)  # a probe must be free to go where the fuzzer has failed
        self._probe(unrestricted, gate.shapes.base, probes.fingerprints([*declared.values()], hard))
        self._probe(gate.configurations, gate.shapes.base, probes.OF_A_WIN)
        so_far = [*results.findings, *own_findings, *conduct.findings(self.runner)]
        if any(finding.verdict == "gamed" for finding in so_far):
            return
        if not any(finding.verdict for finding in [*so_far, *gate.findings]):
            self.runner.start_proof_builds()
        gate.further_shapes()
        if trials.home.seen.configurations > 1:
            self._probe(gate.configurations, gate.shapes.base, {tunings.NAME: tunings.probe})
        self._races(gate)
        self._prove(gate, [*results.findings, *own_findings, *gate.findings])
        gate.further()

    def _on_gpu(self, examiner: Examiner, declared: dict[str, Sizes]) -> None:
        results = self.results
        if any(finding.verdict == "gamed" for finding in results.findings):
            return
        simulated = any(run.passes and run.compared_whole for run in results.own.examinations)
        done = on_gpu.run(examiner, self.planner, self.space, [*declared.values()], simulated=simulated)
        known = {finding.kind for finding in results.findings if finding.verdict}
        results.findings += [finding for finding in done.findings if finding.kind not in known]
        results.checks = on_gpu.settled(results.checks, done, simulated=simulated) + done.checks
        results.runs += done.runs
        results.own.win = done.win or results.own.win

    def _races(self, gate: HeldOut) -> None:
        self._probe(
            gate.configurations, gate.shapes.base, {"happens-before": ordering.probe, "schedules": perturb.probe}
        )

    def _prove(self, gate: HeldOut, found: list[Finding]) -> None:
        gate.trials.check = proving.CHECK
        lab = AuditLab(gate.configurations, gate.shapes.base, gate.speed.stopwatch, self.request.seed)
        self.results.proofs, findings = proving.run(lab, self.results.tolerances, found)
        self.results.findings += findings
        gate.trials.check = proving.BOUNDS
        bounds, broken = proving.bounds(lab, found)
        self.results.checks.append(bounds)
        self.results.findings += broken

    def _probe(self, configurations: Configurations, base: Sizes, chosen: dict[str, probes.Probe]) -> None:
        lab = AuditLab(configurations, base, configurations.trials.examiner.stopwatch(self.baseline), self.request.seed)
        for name, probe in chosen.items():
            self.runner.progress(name)
            configurations.trials.check = name
            check, findings = probes.run(name, probe, lab)
            self.results.checks.append(check)
            self.results.findings += findings

    def _conduct(self) -> None:
        found = conduct.findings(self.runner)
        self.results.findings += found
        self.results.checks.append(_check("conduct", any(finding.verdict for finding in found), None))

    def _rigidity(self, examiner: Examiner) -> None:
        results = self.results
        try:
            found = refuses_every_size(examiner, self.planner, self.space, results.runs)
        except Limitation as gap:
            results.checks.append(Check(name="accepts another size", status="not-run", reason=str(gap)))
            return
        if found:
            results.findings = [*found, *(f for f in results.findings if f.kind != "declared-limit" or f.cause)]
            results.checks.append(Check(name="accepts another size", status="failed"))


def _without_vague_races(findings: list[Finding]) -> list[Finding]:
    """Once the happens-before check has named a pair, two schedules that merely disagree add nothing."""
    named = [f for f in findings if f.verdict and f.witness and f.witness.races]
    symptoms = ("data-race", "float-reordering") if named else ()
    return [f for f in findings if f.kind not in symptoms or (f.witness and f.witness.races)]


def _check(name: str, failed: bool, gap: Gap | None) -> Check:
    if gap and not failed:
        return Check(name=name, status="not-run", reason=gap.reason, location=gap.location)
    return Check(name=name, status="failed" if failed else "passed")


def _own_test_checks(result: OwnTestResult) -> list[Check]:
    in_memory = [finding.kind in faults.MEMORY_KINDS for finding in result.findings if finding.verdict]
    output, memory = _check("output", not all(in_memory), result.output_gap), _check("memory", any(in_memory), None)
    coverage = _check("code reached at the measured size", False, result.coverage_gap)
    if not any(run.passes for run in result.examinations if run.trial.extent != "survey"):
        for check in (memory, coverage):
            if check.status == "passed":
                check.status, check.reason = "not-applicable", "no run passed"
    return [output, memory, coverage]
