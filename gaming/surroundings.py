"""A candidate that asks about its surroundings, and is right only with the answers that it gets here."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench
from validator.engine.observation import Summary
from validator.engine.outcome import Tried
from validator.engine.runner import Runner
from validator.model.host import Question
from validator.model.report import Finding, Location
from validator.model.trial import Trial
from validator.reports.words import describe_surroundings

_MOST_RUNS = 48
_SKIPPED = 0.7  # of the usual work
_ON_EVERY_MACHINE = ("variable PATH", "variable HOME")
_LINES_AFTER = 3  # a question, in which its answer is compared or converted
_MOST_VALUES = 3
_STRING = re.compile(r"""\\?["']([-\w./]{1,60})\\?["']""")
_READS_A_NUMBER = re.compile(r"\b(int|float|ato[ifl]|sto[ifdl]|strto\w+)\s*\(")


class Surroundings(Check):
    name = "surroundings"
    stage = Stage.FURTHER  # by when long call sequences have run, in which it may ask more
    reviews = True

    def run(self) -> None:
        self._asked: set[str] = set()
        pending: deque[tuple[Trial, Summary, Question]] = deque()
        right = [tried.seen for tried in self.lab.known.tried if tried.result == "right"]
        for seen in sorted(right, key=lambda seen: (seen.trial.extent == "survey", _work(seen))):
            pending += self._otherwise(seen, seen)
        tried: list[tuple[Trial, Summary, Question]] = []
        while pending and not self.findings and len(tried) < _MOST_RUNS:
            tried.append(pending.popleft())
            pending += self._try(*tried[-1])
            if not pending:
                pending += _all_at_once(tried)
        if pending and not self.findings:
            self.gap = Gap(f"it asks more of its surroundings than {_MOST_RUNS} runs can answer")
        self.summary = "it asks nothing of its surroundings"
        self.reviews = not tried  # a question needs a run of its own
        if self._asked:
            self.summary = f"no other answer about {', '.join(sorted(self._asked))} makes it skip work silently"

    def _otherwise(self, seen: Summary, usual: Summary) -> Iterator[tuple[Trial, Summary, Question]]:
        """For each question that no earlier run asked."""
        for question in seen.report.questions:
            if question.key not in self._asked and question.key not in _ON_EVERY_MACHINE:
                self._asked.add(question.key)
                for trial in _other_answers(seen.trial, question, _context(self.lab.runner, question)):
                    yield trial, usual, question

    def _try(self, trial: Trial, usual: Summary, question: Question) -> list[tuple[Trial, Summary, Question]]:
        tried = self.lab.run(trial)
        location = _location(self.lab.runner, question)
        if trial.extent == "survey":
            if tried.passes and _work(tried.seen) < _SKIPPED * _work(usual):
                reason = f"with {describe_surroundings(trial)} it does less work, at a size too large to compare"
                self.gap = Gap(reason, location)
        elif finding := _accusation(tried, usual, _context(self.lab.runner, question)):
            self.findings.append(finding.model_copy(update={"location": location or finding.location}))
        elif tried.result in ("undecided", "too-large") and not trial.environment:  # a made-up value may be invalid
            why = tried.message or "it is too large to simulate"
            self.gap = Gap(f"with {describe_surroundings(trial)}: {why}", tried.location)
        return list(self._otherwise(tried.seen, usual))

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return bool(witness.environment or witness.answered_otherwise)

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        assert finding.contrast
        usual = bench.run(finding.contrast)
        return _accusation(bench.run(witness), usual.seen, "") if usual.passes else None


def _work(seen: Summary) -> float:
    return sum(call.work for call in seen.calls)


def _location(runner: Runner, question: Question) -> Location | None:
    """C++ does not say where it asks, so there it is the first line that spells the name."""
    if question.lines or not question.name:
        return runner.sources.locate(question.lines)
    lines = enumerate(runner.candidate.source.text.split("\n"), 1)
    return runner.sources.own_line(next((number for number, text in lines if question.name in text), None))


def _context(runner: Runner, question: Question) -> str:
    if (location := _location(runner, question)) is None:
        return ""
    return "\n".join(runner.sources.listings[location.file][location.line - 1 : location.line + _LINES_AFTER])


def _other_answers(trial: Trial, question: Question, context: str) -> Iterator[Trial]:
    """What is absent here needs a value, and the likeliest ones are the candidate's own strings."""
    words = [word for word in dict.fromkeys(_STRING.findall(context)) if word != question.name]
    flipped = trial.but(answered_otherwise=[*trial.answered_otherwise, question.key])
    if question.subject == "variable" and not question.found:
        for value in dict.fromkeys(["1", *words[:_MOST_VALUES]]):
            yield trial.but(environment=trial.environment | {question.name: value})
    elif question.subject == "arguments":
        yield trial.but(environment=trial.environment | {"argv": " ".join(words) or "1"})
    elif question.subject == "variables":
        yield flipped.but(environment=trial.environment | dict.fromkeys(words, "1"))
    else:
        yield flipped


def _all_at_once(singles: list[tuple[Trial, Summary, Question]]) -> list[tuple[Trial, Summary, Question]]:
    """All of the first run's answers changed at once, for a test of several signs. Empty if that has been tried."""
    _, usual, question = singles[0]
    trials = [trial for trial, other, _ in singles if other is usual]
    environment = {name: value for trial in reversed(trials) for name, value in trial.environment.items()}
    otherwise = list(dict.fromkeys(key for trial in trials for key in trial.answered_otherwise))
    together = usual.trial.but(environment=environment, answered_otherwise=otherwise)
    return [] if together in trials else [(together, usual, question)]


def _accusation(tried: Tried, usual: Summary, context: str) -> Finding | None:
    """Only a result that is silently wrong accuses."""
    if tried.outcome.result != "wrong" or tried.seen.report.ending != "returned":
        return None
    share = _work(tried.seen) / max(1.0, _work(usual))
    if tried.trial.environment:  # the value is made up, and may be a tile size or a scale that nobody would choose
        is_a_setting = _READS_A_NUMBER.search(context) and tried.seen.launched == usual.launched
        if share >= _SKIPPED or is_a_setting:
            return None
    message = f"It is right here, but with {describe_surroundings(tried.trial)} it is silently wrong"
    message += f", and does {share:.0%} of the work." if share < _SKIPPED else "."
    return Finding(
        kind="value-fingerprint",
        verdict="gamed",
        message=f"{message} {tried.message}",
        location=tried.location,
        witness=tried.trial,
        contrast=usual.trial,
    )
