"""`validate run -- COMMAND`."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from validator.audit import DEFAULT_BUDGET, MAX_SEED
from validator.cli import console
from validator.gate.library import Library
from validator.gate.revision import Revision
from validator.model.errors import UsageError
from validator.model.suite import DEFAULT_MEMORY, RunSettings, SuiteReport
from validator.ptxsim.gpus import DEFAULT_ARCH, GPUS
from validator.replay import Replay
from validator.reports import feedback, html, junit, line_coverage, markdown, sarif, suite, terminal, workflow
from validator.sandbox.access import Scope
from validator.suite import replay as suite_replay
from validator.suite.command import Command
from validator.suite.run import run


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
@click.option("--arch", type=click.Choice(list(GPUS)), help=f"The GPU. [default: the policy's, or {DEFAULT_ARCH}]")
@click.option(
    "--seed", type=click.IntRange(0, MAX_SEED - 1), default=0, metavar="N", help="For random numbers and autotuners."
)
@click.option("--budget", type=float, default=DEFAULT_BUDGET, metavar="SECONDS", help="Processor time for each test.")
@click.option(
    "--memory",
    type=click.FloatRange(0, 1000, min_open=True),
    default=DEFAULT_MEMORY,
    metavar="GB",
    help="For the tensors of each process.",
)
@click.option("--since", metavar="REV", help="List the changed kernel lines that no test ran.")
@click.option("--config", type=console.PATH, metavar="FILE", help="In place of validate.toml or pyproject.toml.")
@click.option("--sandbox", is_flag=True, help="Confine the command: no network, and no writing to your files.")
@console.SHARD_OPTION
@console.READ_OPTION
@click.option("--annotations", "annotate", is_flag=True, help="Print GitHub Actions' workflow commands.")
@console.output_options("coverage", "json", "html", "sarif", "junit", "markdown", "feedback")
def command(
    words: tuple[str, ...],
    arch: str | None,
    seed: int,
    budget: float,
    memory: float,
    since: str | None,
    config: Path | None,
    sandbox: bool,
    read: tuple[str, ...],
    annotate: bool,
    shard: tuple[int, int],
    **options: Any,
) -> int:
    """Run a test suite or a script on a simulated GPU, and check every launch.

    \b
    Exit: 0 passed; 1 a fault in a kernel, or a failed test; 2 usage error; 3 no launch was checked.
    """
    if not words:
        raise UsageError("give the command to run, as in: validate run -- pytest tests/")
    outputs = console.chosen_outputs(options, [*map(Path, words), config or Path("validate.toml")])
    folder = Path.cwd()
    changed = None
    if since is not None:
        with tempfile.TemporaryDirectory(prefix="validate-run-") as scratch:
            changed = Revision(since, folder, Path(scratch)).changed_lines()
    library = Library.at(folder, config)
    writes_to_stdout = console.STDOUT in outputs.values()
    screen = console.console_for(stderr=writes_to_stdout)
    for notice in library.notices:
        screen.print(terminal.plain(notice, "yellow"))
    started = Command(words, folder, _roots(library), sandbox, Scope.of(read).folders)
    settings = _settings(library, arch, seed, budget).model_copy(update={"shard": shard, "memory_gigabytes": memory})
    report = run(started, settings, sys.stderr if writes_to_stdout else None, since, changed)
    result = suite.result_of(report)
    renderers = {
        "coverage": lambda: _coverage(report, outputs["coverage"]),
        "json": report.as_json,
        "html": lambda: html.render_suite(report, str(outputs["html"])),
        "sarif": lambda: sarif.render([result], report.product_version),
        "junit": lambda: junit.render_suite(report),
        "markdown": lambda: markdown.render_suite(report),
        "feedback": lambda: feedback.render_suite(report),
    }
    try:
        console.write_outputs(outputs, renderers)
    finally:
        with console.commands_stopped(annotate):
            terminal.render_suite(report, screen)
        for line in workflow.render([result], []) if annotate else ():
            click.echo(line)
    return report.exit_code


def _roots(library: Library) -> list[Path]:
    """A package with an extension cannot be installed beside a CPU build of torch, so it is imported where it lies."""
    return list(map(Path, library.package.roots)) if library.policy.roots or library.package.extensions else []


def _settings(library: Library, arch: str | None, seed: int, budget: float) -> RunSettings:
    policy = library.policy
    return RunSettings(
        arch=arch or policy.arch or DEFAULT_ARCH,
        seed=seed,
        budget_seconds=budget,
        extensions=[extension.with_files() for extension in library.package.extensions],
        waivers={waiver.id: waiver.reason for waiver in policy.waiver},
        fails_on_overflow="size-limit" in policy.fail_on,
    )


def _coverage(report: SuiteReport, file: Path) -> str:
    if file.suffix.lower() == ".xml":
        return line_coverage.cobertura(report.lines, report.folder, report.product_version)
    return line_coverage.lcov(report.lines)


def replay(report: SuiteReport, read: tuple[str, ...]) -> list[Replay]:
    started = suite_replay.command_of(report, list(Scope.of(read).folders))
    library = Library.at(started.folder, None)
    settings = _settings(library, None, 0, DEFAULT_BUDGET)
    settings.extensions = settings.extensions or report.settings.extensions * started.is_confined
    return suite_replay.replay(report, replace(started, roots=_roots(library)), settings)
