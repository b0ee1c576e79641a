"""`validate gate` and `validate init`."""

from __future__ import annotations

import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from validator.audit import MAX_SEED, version
from validator.cli import console
from validator.content import SECRET_VARIABLE
from validator.gate import parallel, run
from validator.gate.init import write_policy
from validator.gate.job import Job
from validator.gate.plan import Plan, plan
from validator.gate.requirements import requirements_of
from validator.gate.revision import Revision
from validator.model.errors import UsageError
from validator.reports import html, junit, markdown, sarif, terminal, workflow
from validator.reports.results import Result

_CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "JENKINS_URL", "TEAMCITY_VERSION", "TF_BUILD")
_MOST_JOBS = 256
_COLOURS = {"fails": "red", "warns": "yellow", "passes": "green"}


@click.command("gate")
@click.option("--since", metavar="REV", help="Audit only what this branch changed, under REV's policy.")
@click.option("--config", type=console.PATH, metavar="FILE", help="In place of validate.toml or pyproject.toml.")
@click.option("--out", type=console.PATH, metavar="DIR", help="Write each report there, as JSON and HTML.")
@click.option("--seed", type=click.IntRange(0, MAX_SEED - 1), metavar="N", help="Repeats a run that printed its seed.")
@click.option("--jobs", type=click.IntRange(1, _MOST_JOBS), default=1, metavar="N", help="Audits to run at once.")
@console.SHARD_OPTION
@click.option("--save-witnesses", is_flag=True, help="Keep each failure as a regression test.")
@click.option("--annotations", "annotate", is_flag=True, help="Print GitHub Actions' workflow commands.")
@console.output_options("sarif", "junit", "markdown")
def command(
    since: str | None,
    config: Path | None,
    out: Path | None,
    seed: int | None,
    jobs: int,
    shard: tuple[int, int],
    save_witnesses: bool,
    annotate: bool,
    **options: Any,
) -> int:
    """Audit the kernels that validate.toml lists.

    \b
    Exit: 0 passed; 1 a finding fails the build; 2 usage error; 3 an audit was inconclusive.
    """
    folder = config.parent if config else Path()
    outputs = console.chosen_outputs(options, [config or Path("validate.toml")])
    if not folder.is_dir():
        raise UsageError(f"the folder of --config {config} does not exist")
    screen = console.console_for(stderr=console.STDOUT in outputs.values())
    with tempfile.TemporaryDirectory(prefix="validate-gate-") as scratch, console.commands_stopped(annotate):
        planned = plan(
            folder, config.name if config else None, None if since is None else Revision(since, folder, Path(scratch))
        )
        for notice in planned.notices:
            screen.print(terminal.plain(notice, "yellow"))
        drawn = []
        if seed is None and since is not None and planned.jobs and _author_could_know_the_seeds():
            seed = secrets.randbelow(10**9)
            drawn.append(f"This run drew the seed {seed}. To repeat it, add --seed {seed}")
            screen.print(terminal.plain(drawn[0]))
        try:
            results = list(_audits(planned, shard, jobs, seed, screen, out, save_witnesses))
        except OSError as error:
            raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
        failing = sum(bool(result.errors) for result in results)
        screen.print(
            f"\n{len(results)} audit(s), {failing} failing; {len(planned.unchanged)} kernel(s) unchanged.",
            highlight=False,
        )
    for line in workflow.render(results, planned.notices) if annotate else ():
        click.echo(line)
    renderers = {
        "sarif": lambda: sarif.render(results, version(), planned.notices),
        "junit": lambda: junit.render(results, planned.notices),
        "markdown": lambda: markdown.render(results, planned.notices + drawn),
    }
    console.write_outputs(outputs, renderers)
    return run.exit_code(results)


def _author_could_know_the_seeds() -> bool:
    """In CI without a secret, as for a pull request from a fork. There the content alone would give them."""
    in_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false", "no") for name in _CI_VARIABLES)
    return in_ci and not os.environ.get(SECRET_VARIABLE)


def _audits(
    planned: Plan,
    shard: tuple[int, int],
    at_once: int,
    seed: int | None,
    screen: Console,
    out: Path | None,
    save_witnesses: bool,
) -> Iterator[Result]:
    if out:
        out.mkdir(parents=True, exist_ok=True)
    numbers = range(shard[0] - 1, len(planned.jobs), shard[1])
    jobs = [planned.jobs[number] for number in numbers]
    results = parallel.results(jobs, planned, seed, at_once, console.progress_shown)
    for number, job, result in zip(numbers, jobs, results, strict=True):
        _show(job, result, screen)
        if out and (report := result.report):
            report.notices = planned.notices + result.remarks
            stem = _report_name(job, planned.jobs[:number])
            (out / f"{stem}.json").write_text(report.as_json())
            (out / f"{stem}.html").write_text(html.render(report, f"{stem}.html"), encoding="utf-8")
        for file in run.save_witnesses(job, result, planned.witnesses[-1]) if save_witnesses else ():
            screen.print(terminal.plain(f"  saved {file}"))
        yield result


def _report_name(job: Job, earlier_jobs: list[Job]) -> str:
    earlier = [other.shown_reference for other in earlier_jobs if other.title == job.title]
    name = run.file_name(job.title)
    if earlier and job.shown_reference != earlier[0]:
        name += f"-{run.file_name(str(job.shown_reference))}"
    if job.shown_reference in earlier:
        name += "-changed-reference"
    return name


def _show(job: Job, result: Result, screen: Console) -> None:
    against = f", against {result.reference}" if job.other_references else ""
    evidence = f" ({result.report.evidence})" if result.report and result.verdict == "benign" else ""
    screen.print(
        terminal.plain(
            f"\n{result.title} {result.status}: {result.verdict}{evidence}{against}", f"bold {_COLOURS[result.status]}"
        )
    )
    for remark in result.remarks:
        screen.print(terminal.plain(f"  {remark}"))
    for problem in result.worth_showing:
        if problem.finding:
            terminal.print_finding(problem.finding, screen)
            state = f"waived: {problem.waiver}" if problem.waiver else problem.level
            screen.print(terminal.plain(f"  id: {problem.finding.id}; {state}", "dim"))
        else:
            screen.print(terminal.plain(f"  {problem.message}"))


@click.command("init")
def init() -> int:
    """Write a first validate.toml for the kernels below this folder."""
    with console.progress_shown() as progress:
        lines = write_policy(Path(), progress)
    for line in lines:
        console.console_for().print(terminal.plain(line))
    return 0


@click.command("requirements")
@click.option("--since", metavar="REV", help="Those of REV, so that a change cannot choose what is installed.")
def requirements(since: str | None) -> int:
    """Print what this project's code and tests import, for `pip install -r`. It leaves out torch and Triton."""
    with tempfile.TemporaryDirectory(prefix="validate-gate-") as scratch:
        folder = Path()
        if since is not None:
            revision = Revision(since, folder, Path(scratch))
            revision.copy(lambda path: path.suffix.lower() in (".py", ".toml", ".cfg", ".txt", ".md", ".rst"))
            folder = revision.folder
        click.echo("\n".join(requirements_of(folder)))
    return 0
