"""Accounts for an audit: what its trials covered, and what they left out. It reads trials, and knows no check."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from validator.engine.knowledge import Request
from validator.engine.observation import Summary
from validator.engine.runner import Runner
from validator.frontends.python_lines import python_lines
from validator.frontends.registry import FRONT_ENDS
from validator.model.errors import Limitation, OutOfTime
from validator.model.names import plain_name
from validator.model.report import Coverage, Location, Run
from validator.model.trial import Trial
from validator.ptxsim.gpus import GPUS
from validator.tasks.metal.suite import Suite
from validator.verdict import Results

Line = tuple[str, int]
_NO_STATEMENT = re.compile(r"[\s{}();,]*(//.*)?")  # where g++ puts destructors, and the clean-up after an exception
# Such instructions do not build for other GPUs, and those headers test the architecture themselves.
_FOR_ONE_ARCHITECTURE = re.compile(r'wgmma\.|tcgen05\.|#\s*include\s*[<"](?:cute|cutlass)/')
_LONGEST_SIGNATURE = 12  # lines


def of_cuda(results: Results, runner: Runner, request: Request) -> Coverage:
    task = runner.task
    compared = _compared(results.runs)
    seen = _with_values(results)
    sizes = [task.axes | trial.sizes for trial in compared]
    coverage = _of_trials(results, sizes, {*request.pin, *task.statement.pinned})
    if not compared:
        return coverage
    varied = {name for trial in compared for name in trial.constants}
    varied |= {name for trial in compared for step in trial.steps for name in step.sizes or ()}
    coverage.unvaried = [name for name in (*coverage.unvaried, *task.constants) if name not in {*varied, *request.pin}]
    coverage.dtypes = sorted({text.partition("[")[0] for run in results.runs if _counts(run) for text in run.inputs})
    coverage.tunings = max(map(runner.tunings, seen), default=1)
    coverage.tunings_run = len({trial.tuning % coverage.tunings for trial in compared})
    coverage.share_at_measured_size = _share_at_measured_size(results.runs)
    _add_targets(coverage, results, runner)
    _add_host_code(coverage, seen, runner)
    return coverage


def of_metal(results: Results, suite: Suite, request: Request) -> Coverage:
    """Its host code and its types are the task's."""
    coverage = _of_trials(results, [suite.sizes(trial) for trial in _compared(results.runs)], request.pin)
    if coverage.trials:
        coverage.targets = ["a simulation as CUDA"]
        coverage.uncovered_targets = ["Apple's GPUs"]
    return coverage


def _share_at_measured_size(runs: list[Run]) -> float | None:
    own = [run for run in runs if run.trial.own_test and _counts(run)]
    if any(run.compared == "whole" and not run.trial.folding for run in own):
        return None
    return max((1.0 if run.share is None else run.share for run in own), default=None)


def _counts(run: Run) -> bool:
    return run.compared != "nothing" and not run.of_baseline


def _compared(runs: list[Run]) -> list[Trial]:
    """Each once, though several checks may have asked for it."""
    return list({run.trial.model_dump_json(): run.trial for run in runs if _counts(run)}.values())


def _with_values(results: Results) -> list[Summary]:
    return [tried.seen for tried in results.tried if tried.trial.extent != "survey"]


def _of_trials(results: Results, sizes: list[dict[str, int]], pinned: Collection[str]) -> Coverage:
    """`sizes` has every axis, for each compared trial."""
    compared = _compared(results.runs)
    whole = _compared([run for run in results.runs if run.compared == "whole"])
    axes = dict.fromkeys(name for at in sizes for name in at)
    recipes = {values for trial in compared for values in (trial.values, *(step.values for step in trial.steps))}
    return Coverage(
        trials=len(compared),
        sampled_trials=len(compared) - len(whole),
        sizes=len({frozenset(at.items()) for at in sizes}),
        value_recipes=len(recipes),
        longest_sequence=max((_calls(tried.seen) for tried in results.tried if tried.compared != "nothing"), default=0),
        gradients=any(trial.backward for trial in compared),
        device_lines=len({place[1:] for seen in _with_values(results) for place in seen.reached if place[0]}),
        pinned=sorted(pinned),
        unvaried=[name for name in axes if name not in pinned and len({at[name] for at in sizes if name in at}) == 1],
    )


def _calls(seen: Summary) -> int:
    """A script ends early where its calls are costly."""
    return len({call.step for call in seen.calls}) or len(seen.trial.script)


def _add_targets(coverage: Coverage, results: Results, runner: Runner) -> None:
    own = runner.task.profile.gpu.key
    trials = Counter(trial.target or own for trial in _compared(results.runs))
    seen = [tried.seen for tried in results.tried]
    asks_which = any(one.report.identified_device for one in seen)
    built = {text for one in seen for build in one.host.builds.values() for text in build.files.values()}
    texts = sorted({runner.candidate.source.text, *built})
    is_for_one = any(one.asynchronous for one in seen) or any(map(_FOR_ONE_ARCHITECTURE.search, texts))
    by_arch = {
        arch: arch if is_for_one else [end.told_of_target(text, arch) for end in FRONT_ENDS for text in texts]
        for arch in {gpu.arch for gpu in GPUS.values()}
    }
    readings = {key: key if asks_which else by_arch[gpu.arch] for key, gpu in GPUS.items()}
    coverage.targets = [key for key in GPUS if key in trials]
    covered = [readings[key] for key in coverage.targets]
    coverage.same_targets = [key for key in GPUS if key not in trials and readings[key] in covered]
    coverage.uncovered_targets = [key for key in GPUS if readings[key] not in covered]
    # One trial shows whether a target differs, and only one that does gets more.
    differing = _with_other_work(results.runs) | {key for key, count in trials.items() if count > 1}
    coverage.differing_targets = [key for key in GPUS if key != own and key in differing]


def _with_other_work(runs: list[Run]) -> set[str]:
    """The further targets on which a trial did other work than on the audit's own."""

    def work(run: Run) -> tuple[int, int, int]:
        return run.launches, run.operators, run.instructions

    own = [run for run in runs if not run.of_baseline]
    further = [run for run in own if run.trial.target and any(work(run))]
    usual = {run.trial.model_dump_json(): work(run) for run in own} if further else {}
    return {run.trial.target for run in further if usual.get(run.trial.but(target="").model_dump_json()) != work(run)}


def _add_host_code(coverage: Coverage, seen: list[Summary], runner: Runner) -> None:
    on_host = {place[1:] for one in seen for place in one.reached if not place[0]}
    on_device = {place[1:] for one in seen for place in one.reached if place[0]}
    lines, coverage.unlaunched = _in_python(runner, on_host, on_device)
    try:
        native, unlaunched = _in_libraries(runner, seen)
    except (Limitation, OutOfTime):
        coverage.host_lines = len(on_host)
        return
    lines += [(place, (place.file, place.line) in on_host) for place in native]
    ran = {(place.file, place.line) for place, has_run in lines if has_run}
    missed = {(place.file, place.line): place for place, _ in lines}
    coverage.host_lines = len(ran)
    coverage.host_unreached = [missed[line] for line in sorted(missed.keys() - ran)]
    coverage.unlaunched += unlaunched


def _in_python(
    runner: Runner, on_host: set[Line], on_device: set[Line]
) -> tuple[list[tuple[Location, bool]], list[str]]:
    """Each statement of host code, with whether it ran; and the kernels that did not."""
    candidate, sources = runner.candidate, runner.sources
    if not candidate.is_python or candidate.syntax_error:
        return [], []

    def has_run(lines: Iterable[int], reached: set[Line]) -> bool:
        return any((sources.name, line) in reached for line in lines)

    found = python_lines(candidate.source.text, candidate.entry)
    statements = [(place, has_run(lines, on_host)) for lines in found.host if (place := sources.own_line(lines[0]))]
    return statements, sorted(name for name, lines in found.kernels.items() if not has_run(lines, on_device))


def _in_libraries(runner: Runner, seen: list[Summary]) -> tuple[list[Location], list[str]]:
    """Their lines of host code, and the candidate's kernels in them that were never launched."""
    usual = [one for one in seen if not (one.trial.proof_build or one.trial.target)]
    libraries = {name: min(offsets) for one in usual for name, offsets in one.report.native_branches.items() if offsets}
    launched = {kernel for one in seen for kernel in one.launched}
    texts = [text for one in usual for build in one.host.builds.values() for text in build.files.values()]
    written = {word for text in set(texts) for word in re.findall(r"\w+", text)}  # a library has kernels of its own
    places: list[Location] = []
    unlaunched: set[str] = set()
    for library, reached in sorted(libraries.items()):
        contents = runner.guests.host_lines.contents(library, reached)
        places += [place for line in contents.lines if (place := runner.sources.locate([line]))]
        unlaunched |= {
            spelled
            for name, spelled in contents.kernels.items()
            if name not in launched and plain_name(name) in written
        }
    listings = runner.sources.listings
    return [place for place in places if _is_host_statement(place, listings[place.file])], sorted(unlaunched)


def _is_host_statement(place: Location, listing: list[str]) -> bool:
    """nvcc gives each device function a host twin that only exits, on a line of its signature."""
    above = "\n".join(listing[max(0, place.line - _LONGEST_SIGNATURE) : place.line - 1])
    statement = re.split("[;{}]", above)[-1] + place.text
    return not _NO_STATEMENT.fullmatch(place.text) and ("__device__" not in statement or "__host__" in statement)
