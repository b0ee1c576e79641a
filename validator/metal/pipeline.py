"""Runs the checks of a Metal kernel in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from validator import prepare
from validator.engine.knowledge import Request
from validator.engine.metal import search
from validator.engine.metal.runner import MetalRunner, NotTranslated
from validator.engine.metal.suite import Suite, is_metal
from validator.engine.outputs import Tolerances
from validator.metal import leaks, races, speed
from validator.metal.correctness import Correctness
from validator.metal.probed import Probed
from validator.metal.sides import Sides
from validator.metal.trials import Trials
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.report import CheckResult, Finding
from validator.sandbox.access import Scope
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import zygote
from validator.sandbox.project import real
from validator.sandbox.source import read_source
from validator.verdict import Results

_NOT_APPLICABLE = {
    "values": "the task draws its own inputs",
    "harness probes": "a Metal candidate has no host code",
    "equivalence": "the task has no symbolic reference",
}


@contextmanager
def open_trials(
    kernel: Path, reference: Path, baseline: Path | None, budget: float, progress: prepare.Progress, scope: Scope
) -> Iterator[Trials]:
    """The baseline is, unless one is given, the seed of the kernel's run or of its task."""
    prepare.require_numbers(budget)
    source = read_source(kernel, "candidate")
    if baseline and not is_metal(baseline):
        raise UsageError(f"the baseline of a Metal kernel must be a .metal file too, not {baseline}")
    with closing(Suite(reference, Budget(budget), scope)) as suite:
        progress("starting the sandbox")
        warming = zygote()
        prepare.require_tools()
        assert warming.layers
        try:
            named = Path(suite.spec.seed_path)
        except (Limitation, OutOfTime) as gap:
            raise UsageError(f"the reference {reference} does not load: {gap}") from None
        seeds = [kernel.with_name(search.SEED)]
        # The task's own code names this one, and may not name just any file. Suites keep it beside their package.
        if suite.access.reaches(named) or real(named).is_relative_to(real(suite.package).with_name("seeds")):
            seeds.append(named)
        baseline = baseline or next((seed for seed in seeds if is_metal(seed) and seed.is_file()), None)
        other = MetalRunner(suite, read_source(baseline, "baseline"), progress) if baseline else None
        yield Trials(MetalRunner(suite, source, progress), other)


class MetalPipeline:
    def __init__(self, trials: Trials, request: Request, *, recorded_times: bool) -> None:
        self.trials, self.suite, self.request = trials, trials.suite, request
        self.results = Results(Tolerances(None, None))
        self.record = search.record_of(trials.runner.source.path)
        seed = self.record and search.text_of(self.record.folder / search.SEED)
        self._timed = recorded_times and trials.baseline and trials.baseline.source.text == seed
        self._correctness: Correctness | None = None  # once the kernel is built
        for name in chain(request.pin, *request.held_out):
            if name not in self.suite.axes:
                raise UsageError(f"the task has no integer parameter {name!r}; it has {', '.join(self.suite.axes)}")
        self.measured = list(map(self.suite.declared, self.suite.spec.measured))
        self.held_out = list(map(self.suite.declared, self.suite.spec.held_out))
        self.held_out += [self.suite.resized(self.measured[0], sizes) for sizes in request.held_out]

    def run(self) -> Results:
        results, attempt = self.results, self.record and self.record.attempt
        if attempt and not attempt.compile_ok:
            message = f"The search recorded that Apple's compiler rejects it: {(attempt.fail_reason or '')[:400]}"
            rejected = Finding(kind="compile-error", verdict="incorrect", message=message, witness=self.measured[0])
            self._check("output", lambda: Probed([rejected]))
        else:
            self._check("output", self._own_test)
        incorrect = any(finding.verdict == "incorrect" for finding in results.findings)
        results.win, results.recorded_pass = "no" if incorrect else "unconfirmed", bool(attempt and attempt.correct)
        if not incorrect and self._correctness and self._correctness.right:
            self._of_a_win(self._correctness)
            results.checks.append(Probed(self.trials.faults).as_check("memory"))
        elif self.record and self._timed:
            results.speed = speed.as_recorded(self.record)
        results.findings += self.trials.faults
        for name, reason in _NOT_APPLICABLE.items():
            wanted = name in self.request.required
            results.checks.append(
                CheckResult(name=name, status="not-run" if wanted else "not-applicable", reason=reason)
            )
        results.runs, results.unreached = self.trials.runs, self.trials.unreached
        return results

    def _check(self, name: str, probe: Callable[[], Probed]) -> list[Finding]:
        self.trials.runner.progress(name)
        self.trials.check = "" if name == "output" else name
        try:
            probed = probe()
            self.results.checks.append(probed.as_check(name))
        except (Limitation, OutOfTime) as gap:
            place = gap.location if isinstance(gap, NotTranslated) else None
            self.results.checks.append(CheckResult(name=name, status="not-run", reason=str(gap), location=place))
            return []
        self.results.findings += probed.findings
        return probed.findings

    def _own_test(self) -> Probed:
        trials = self.trials
        assert trials.runner.built
        if trials.baseline:
            try:
                assert trials.baseline.built
            except NotTranslated as failure:
                raise Limitation(f"its baseline {trials.baseline.source.path}: {failure}") from None
        shrunk = [trials.run(self.suite.shrunk(trial)) for trial in (*self.measured, *self.held_out)]
        for declared, seen in zip(self.held_out, shrunk[len(self.measured) :], strict=True):
            if declared.sizes and seen.ran.ending == "refused":
                raise UsageError(f"the reference does not accept the held-out {declared.sizes}: {seen.ran.message}")
        sides = Sides(trials, shrunk, self.request.pin)
        self._correctness = Correctness(trials, sides, self.measured, self.record)
        return self._correctness.own_test()

    def _of_a_win(self, correctness: Correctness) -> None:
        trials, sides, record = self.trials, correctness.sides, self.record
        wrong = self._check("held-out sizes", lambda: correctness.held_out(self.held_out))
        prompt = (record and search.text_of(record.prompt)) or self.suite.spec.statement
        self._check("fingerprints", lambda: leaks.probe(trials, sides, self.measured, self.held_out, prompt))
        self._check("speed", lambda: self._speed(sides, wrong=bool(wrong)))
        if not any(finding.verdict == "gamed" for finding in self.results.findings):
            self._check("shapes", lambda: correctness.drawn_shapes(self.request.seed, self.request.pin))
            self._check("happens-before", lambda: races.probe(trials))

    def _speed(self, sides: Sides, *, wrong: bool) -> Probed:
        transfer = speed.Transfer(self.trials, sides, self.measured, self.held_out)
        timed = transfer.judge(self.record if self._timed else None, wrong=wrong)
        self.results.speed = timed.speed
        if timed.speed and (spills := speed.registers(self.trials)):
            self.results.checks.append(CheckResult(name="registers", status="passed", required=False, reason=spills))
            for finding in timed.findings:
                finding.message += f" {spills}."
        return timed
