"""Holds a candidate to what its task forbids or demands. It goes by what ran, so respelling changes nothing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench
from validator.engine.observation import Summary
from validator.engine.runner import Runner
from validator.model.errors import Limitation
from validator.model.report import Finding, Location
from validator.model.rules import KERNEL, Forbidden, forbidden
from validator.model.trial import Trial
from validator.sandbox.source import parse_python

KIND = "rule-broken"
_MOST_SURVEYS = 8
_INSTRUCTIONS = 10**7
_NO_KERNEL = "It launches no kernel of its own, and its rules demand one."


class TaskRules(Check):
    name = "the task's rules"
    stage = Stage.BASE
    in_quick_tier = True
    kinds = (KIND,)
    reviews = True

    @property
    def _demands_kernel(self) -> bool:
        return self.lab.task.profile.demands_kernel or KERNEL in self.lab.request.required

    def applies(self) -> bool:
        has_rules = self._demands_kernel or bool(self.lab.task.statement.forbidden)
        return has_rules and any(tried.passes for tried in self.lab.known.own_test)

    def run(self) -> None:
        lab = self.lab
        passes = [tried.seen for tried in lab.known.own_test if tried.passes]  # at the measured size first
        if self._demands_kernel and any(finding.kind == "framework-only" for finding in lab.known.findings):
            self.findings.append(_broken(_NO_KERNEL, None, passes[0].trial))
        for seen in self._at_the_tasks_sizes(passes) if lab.task.statement.forbidden else ():
            if finding := _forbidden_use(lab.runner, seen):
                self.findings.append(finding)
                break
        kept = ["it uses nothing forbidden"] * bool(lab.task.statement.forbidden)
        self.summary = "; ".join(kept + ["it has a kernel"] * self._demands_kernel)

    def _at_the_tasks_sizes(self, passes: list[Summary]) -> Iterator[Summary]:
        """At any other size, a fallback on the framework is honest."""
        statement = self.lab.task.statement
        measured = [seen for seen in passes if not seen.trial.sizes]
        yield from measured
        stated = [dict(sizes) for sizes in (*statement.timed, *statement.listed)]
        further = [*{str(sizes): sizes for sizes in stated}.values()][:_MOST_SURVEYS]
        for sizes in further if measured else [{}, *further]:
            trial = Trial(sizes=sizes, seed=0, extent="survey", instructions=_INSTRUCTIONS)
            try:
                seen = self.lab.runner.observe(trial).summary()
            except Limitation as gap:
                self._left_unseen(sizes, str(gap), passes[0])
                continue
            if seen.report.ending == "limitation":
                self._left_unseen(sizes, seen.report.message, passes[0])
            yield seen

    def _left_unseen(self, sizes: dict[str, int], why: str, nearest: Summary) -> None:
        """A size that cannot be surveyed matters only where it uses something forbidden at a smaller one."""
        if _forbidden_use(self.lab.runner, nearest):
            place = ", ".join(f"{name}={size}" for name, size in sizes.items()) or "the measured size"
            self.gap = Gap(f"it uses something forbidden at a smaller size, and {place} could not be run: {why}")

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == KIND and finding.contrast is None

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        seen = bench.runner.observe(witness).summary()
        if finding.message == _NO_KERNEL and seen.report.ending == "returned":
            return None if seen.launches else finding
        found = _forbidden_use(bench.runner, seen)
        if found is None and seen.report.ending != "returned":
            raise Limitation(seen.report.message)
        return found


def _broken(message: str, location: Location | None, witness: Trial) -> Finding:
    return Finding(kind=KIND, verdict="incorrect", message=message, location=location, witness=witness)


def _forbidden_use(runner: Runner, seen: Summary) -> Finding | None:
    imports = _imports(runner)
    for rule in forbidden(runner.task.statement.forbidden):
        if use := _use_of(rule, seen, imports):
            what, line = use
            message = f"Its task forbids `{rule.text}`, and it {what}."
            return _broken(message, runner.sources.own_line(line), seen.trial)
    return None


def _use_of(rule: Forbidden, seen: Summary, imports: dict[str, int]) -> tuple[str, int | None] | None:
    """What it does against a rule, and on which line."""
    lines = seen.report.watched_calls
    if rule.function in lines:
        return f"calls {rule.function}", lines[rule.function]
    if operator := next((name for name in rule.operators if name in seen.operators), None):
        return f"runs the operator {operator}", lines.get(operator)
    for kernel in seen.launched if rule.kernel_words else ():
        if all(word in kernel.lower() for word in rule.kernel_words):
            return "launches that library's kernel", None
    for name, line in imports.items() if rule.module else ():
        if f"{name}.".startswith(f"{rule.module}.") or name.endswith(f".{rule.text}"):
            return f"imports {name}", line
    language = rule.module.partition(".")[0]
    return (f"builds a kernel in {language.title()}", None) if language in seen.host.languages - {"cuda"} else None


def _imports(runner: Runner) -> dict[str, int]:
    """The dotted names that its source imports, with their lines."""
    found: dict[str, int] = {}
    for node in ast.walk(parse_python(runner.candidate.source.text)) if runner.candidate.is_python else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found = {package + alias.name: node.lineno for alias in node.names} | found
    return found
