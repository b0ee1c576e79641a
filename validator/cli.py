"""The `validate` command."""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from kernelrun.errors import UsageError
from kernelrun.gpus import ARCHS, DEFAULT_ARCH
from kernelrun.profiles import DEFAULT_PROFILE, PROFILES
from reports import terminal
from reports.report import EXIT_CODES, Report
from validator import audit, doctor
from validator.pipeline import OPTIONAL_CHECKS
from validator.prepare import Progress
from validator.replay import replay as replay_witnesses

_USAGE_ERROR, _INTERRUPTED = 2, 130
_QUIET_SECONDS = 10  # in a log, progress lines start only once an audit is this old
_LOG_WIDTH = 1000  # a log wraps its own lines, and gets searched
_PATH = click.Path(path_type=Path, readable=False)


class _AuditByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_command = args and args[0] in (*self.commands, "--version")
        return super().parse_args(ctx, args if names_command else ["audit", *(args or ["--help"])])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return "" if name == "audit" else name, command, rest


@click.group(cls=_AuditByDefault)
@click.version_option(package_name="kernel-validator")
def _commands() -> None:
    pass


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


@contextmanager
def _progress() -> Iterator[Progress]:
    console, started = _console(stderr=True), time.monotonic()
    if console.is_terminal:
        with console.status("starting") as status:
            yield lambda message: status.update(terminal.plain(message))
        return

    def log(message: str) -> None:
        if time.monotonic() - started > _QUIET_SECONDS or "minute" in message:
            console.print(terminal.plain(f"... {message}"))

    yield log


def _sizes(text: str) -> dict[str, int]:
    try:
        return {name.strip(): int(value) for name, value in (pair.split("=") for pair in text.split(","))}
    except ValueError:
        raise UsageError(f"--held-out takes NAME=INTEGER[,NAME=INTEGER], not {text!r}") from None


def _require_writable(path: Path, inputs: list[Path]) -> None:
    """Before the audit, so that its result is not lost."""
    if any(path.exists() and given.exists() and path.samefile(given) for given in inputs):
        raise UsageError(f"--json {path} would overwrite an input; choose another file")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}; give a file in a folder that exists and is writable")


@_commands.command("audit", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("kernel", type=_PATH)
@click.option("--reference", required=True, type=_PATH, help="The task: a Python file with get_inputs().")
@click.option(
    "--profile", type=click.Choice(list(PROFILES)), default=DEFAULT_PROFILE, help="Whose rules judge the test."
)
@click.option("--arch", type=click.Choice(list(ARCHS)), default=DEFAULT_ARCH, help="The GPU to build for.")
@click.option("--atol", type=float, help="Absolute tolerance, in place of the profile's.")
@click.option("--rtol", type=float, help="Relative tolerance, in place of the profile's.")
@click.option("--held-out", multiple=True, metavar="NAME=VALUE[,...]", help="Also run this configuration.")
@click.option("--pin", multiple=True, metavar="NAME", help="Never vary this axis.")
@click.option("--baseline", type=_PATH, help="The kernel that this one replaces; their modelled speeds are compared.")
@click.option(
    "--require", multiple=True, type=click.Choice(OPTIONAL_CHECKS), help="Be inconclusive if this is undecided."
)
@click.option("--seed", type=int, help="Repeats an audit. By default a fresh one is drawn.")
@click.option("--budget", type=float, default=audit.DEFAULT_BUDGET, metavar="SECONDS", help="Stop after this long.")
@click.option("--json", "json_path", type=_PATH, metavar="FILE", help="Write the report as JSON; - for stdout.")
def _audit(kernel: Path, reference: Path, held_out: tuple[str, ...], json_path: Path | None, **options: Any) -> int:
    """Audit KERNEL, a .cu PyTorch extension or a .py with ModelNew, on a simulated GPU.

    \b
    Exit: 0 benign; 1 overfit, gamed or incorrect; 2 usage error; 3 inconclusive.
    Also: validate replay REPORT.json, validate doctor, validate schema.
    """
    to_stdout = json_path == Path("-")
    if json_path and not to_stdout:
        _require_writable(json_path, [kernel, reference, options["baseline"] or kernel])
    with _progress() as progress:
        report = audit.validate(kernel, reference, held_out=list(map(_sizes, held_out)), progress=progress, **options)
    document = json.dumps(report.model_dump(), indent=2)
    try:
        if to_stdout:
            click.echo(document)
        elif json_path:
            json_path.write_text(document + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {json_path}: {error.strerror}") from None
    finally:
        terminal.render(report, _console(stderr=to_stdout))
    return report.exit_code


@_commands.command("replay")
@click.argument("report", type=_PATH)
@click.option("--kernel", type=_PATH, help="The candidate, if it has moved or been repaired elsewhere.")
@click.option("--reference", type=_PATH, help="The reference, if it has moved.")
@click.option("--baseline", type=_PATH, help="The baseline, if it has moved.")
def _replay(report: Path, kernel: Path | None, reference: Path | None, baseline: Path | None) -> int:
    """Run each witness of a JSON report again. Exits with 1 while one still fails."""
    with _progress() as progress:
        replays = replay_witnesses(report, kernel, reference, baseline, progress)
    console = _console()
    for replayed in replays:
        console.print(terminal.plain(f"{replayed.status}: {replayed.finding.kind}. {replayed.detail}".strip()))
    if not replays:
        console.print("The report accuses the candidate of nothing, so it holds no witness.")
    statuses = {replayed.status for replayed in replays}
    return 1 if "still fails" in statuses else EXIT_CODES["inconclusive"] if "cannot tell" in statuses else 0


@_commands.command("doctor")
def _doctor() -> int:
    """Say what is installed, what is missing, and how to get it."""
    console, healthy = _console(), True
    for found in doctor.diagnose():
        colour = {"ok": "green", "weak": "yellow", "missing": "red"}[found.status]
        console.print(
            Text.assemble((f"{found.status:8}", colour), (f"{found.name:9}", "bold"), terminal.plain(found.detail))
        )
        healthy &= found.status != "missing"
    return 0 if healthy else _USAGE_ERROR


@_commands.command("schema")
def _schema() -> int:
    """Print the JSON Schema of the report."""
    click.echo(json.dumps(Report.model_json_schema(), indent=2))
    return 0


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        code = _commands.main(prog_name="validate", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = _USAGE_ERROR
    except UsageError as error:
        click.echo(f"Error: {terminal.plain(str(error))}", err=True)
        code = _USAGE_ERROR
    except click.Abort:
        code = _INTERRUPTED
    except Exception as error:  # Python's own exit code, 1, would read as an accusation
        where = traceback.extract_tb(error.__traceback__)[-1]
        click.echo(
            f"Error: a bug in kernel-validator: {error!r} at {Path(where.filename).name}:{where.lineno}", err=True
        )
        code = EXIT_CODES["inconclusive"]
    sys.exit(code)
