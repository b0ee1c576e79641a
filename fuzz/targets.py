"""Runs the candidate on each further GPU for which its code or its launches differ."""

from __future__ import annotations

import re

from validator.engine.check import Check, Stage
from validator.engine.observation import Observation
from validator.engine.outcome import Tried
from validator.frontends.registry import FRONT_ENDS
from validator.fuzz.blame import finding_of
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.ptxsim.gpus import GPUS, Gpu

_AFFORDABLE = 0.3
_SHAPES = 3
_RECIPES = (Values(pattern="signed"), Values(pattern="negative", offset=-1), Values(pattern="signed", scale=100))
_HEADING = re.compile(r"^\s*(\.(target|version|file|loc)\b|//).*", re.MULTILINE)


class Targets(Check):
    name = "targets"
    stage = Stage.AIMED

    def applies(self) -> bool:
        return super().applies() and self.lab.request.any_target and not self.lab.known.wrong_within_tolerance

    def run(self) -> None:
        lab = self.lab
        own = lab.task.profile.gpu
        covered: list[str] = []
        uncovered: list[str] = []
        known: list[object] = []
        trials = self._trials()
        for gpu in self._suspects(own):
            known = known or [self._behaviour(trials, "")]
            first = lab.run(trials[0].but(target=gpu.key))
            if first.seen.host.failed_build or first.result == "undecided":
                uncovered.append(f"{gpu.name} ({first.message:.100})")
            elif (behaviour := self._behaviour(trials, gpu.key)) not in known:
                known.append(behaviour)
                covered.append(gpu.name)
                self._try(gpu, trials)
                lab.known.targets += (gpu.key,) * first.passes
            if self.accuses:
                return
        if not covered and not uncovered:
            self.inapplicable = "its code and its launches are the same for every GPU"
        parts = [f"also run on {', '.join(covered)}"] * bool(covered)
        self.summary = "; ".join(parts + [f"not covered: {', '.join(uncovered)}"] * bool(uncovered))

    def _suspects(self, own: Gpu) -> list[Gpu]:
        """A build takes seconds, so of the GPUs that its source cannot tell apart, only one is tried."""
        lab = self.lab
        others = [gpu for gpu in GPUS.values() if gpu != own]
        if any(tried.seen.report.identified_device for tried in lab.known.tried):
            return others
        builds = [build for tried in lab.known.tried for build in tried.seen.host.builds.values()]
        texts = {lab.runner.candidate.source.text, *(text for build in builds for text in build.files.values())}

        def reading(gpu: Gpu) -> object:
            return tuple(end.told_of_target(text, gpu.arch) for end in FRONT_ENDS for text in sorted(texts))

        firsts: dict[object, Gpu] = {}
        for gpu in (own, *others):
            firsts.setdefault(reading(gpu), gpu)
        return [gpu for gpu in firsts.values() if gpu != own]

    def _trials(self) -> list[Trial]:
        """The measured size if it is cheap, the largest shapes that passed, and hard values that passed."""
        lab = self.lab
        passed = [seen for seen in lab.shapes_that_passed if lab.price(seen.trial.sizes) <= _AFFORDABLE]
        passed.sort(key=lambda seen: -seen.estimated_instructions)
        sizes = [lab.nearest_affordable(_AFFORDABLE), *(seen.trial.sizes for seen in passed[:_SHAPES])]
        sizes += [lab.known.ragged] if lab.known.ragged else []
        trials = [lab.at(at) for number, at in enumerate(sizes) if at not in sizes[:number]]
        return trials + [lab.at(lab.base, values=values) for values in _RECIPES]

    def _behaviour(self, trials: list[Trial], target: str) -> object:
        at_each_size = [trial.but(target=target) for trial in trials if trial.own_values]
        return [_requests(self.lab.runner.observe(trial)) for trial in at_each_size]

    def _try(self, gpu: Gpu, trials: list[Trial]) -> None:
        lab = self.lab
        for own_values in (True, False):  # one cause of each
            for usual in (trial for trial in trials if trial.own_values == own_values):
                tried = lab.run(usual.but(target=gpu.key))
                differs = tried.result in ("wrong", "refused") and lab.run(usual).result == "right"
                if differs and (finding := _finding(gpu, tried, usual)):
                    self.findings.append(finding)
                    if usual is trials[0]:  # then it fails whatever the values
                        return
                    break


def _finding(gpu: Gpu, tried: Tried, usual: Trial) -> Finding | None:
    lacks_resources = tried.outcome.kind == "launch-error" and not usual.sizes
    if tried.result == "wrong" and not lacks_resources:
        return finding_of(tried, "target").model_copy(update={"contrast": usual})
    if usual.sizes or not usual.own_values:
        return None
    message = f"It does not run on an NVIDIA {gpu.name}. {tried.message}"
    return Finding(kind="declared-limit", verdict=None, message=message, location=tried.location, witness=tried.trial)


def _requests(seen: Observation) -> object:
    launches = [(launch.kernel, launch.shape, launch.parameters, launch.refusal) for launch in seen.launches]
    operators = [event["name"] for event in seen.events if event["kind"] == "operator"]
    return [_HEADING.sub("", ptx) for ptx in seen.modules], launches, operators, seen.report.ending
