"""The `validate` command."""

from __future__ import annotations

import json
import sys
import traceback
from pathlib import Path

import click
from rich.text import Text

from validator import doctor
from validator.cli import audit, batch, crosscheck, gate, run, serve
from validator.cli.console import PATH, READ_OPTION, console_for, progress_shown
from validator.model.errors import UsageError
from validator.model.report import EXIT_CODES, Report
from validator.model.suite import SuiteReport
from validator.replay import read_any_report
from validator.replay import replay as replay_witnesses
from validator.reports import terminal
from validator.sandbox.access import Scope

_USAGE_ERROR, _INTERRUPTED = 2, 130


class _AuditByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_command = args and args[0] in (*self.commands, "--version")
        return super().parse_args(ctx, args if names_command else ["audit", *(args or ["--help"])])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return "" if name == "audit" else name, command, rest


@click.group(cls=_AuditByDefault, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kernel-validator")
def _commands() -> None:
    pass


for _command in (
    audit.command,
    batch.command,
    crosscheck.command,
    gate.command,
    gate.init,
    gate.requirements,
    run.command,
    serve.command,
    serve.mcp,
):
    _commands.add_command(_command)


@_commands.command("replay")
@click.argument("report", type=PATH)
@click.option("--kernel", type=PATH, help="The candidate, if it has moved or been repaired elsewhere.")
@click.option("--reference", type=PATH, help="The reference, if it has moved.")
@click.option("--baseline", type=PATH, help="The baseline, if it has moved.")
@READ_OPTION
def _replay(
    report: Path, kernel: Path | None, reference: Path | None, baseline: Path | None, read: tuple[str, ...]
) -> int:
    """Run each witness of a JSON or HTML report again. Exits with 1 while one still fails."""
    stored = read_any_report(report)
    if isinstance(stored, SuiteReport):
        replays = run.replay(stored, read)
    else:
        with progress_shown() as progress:
            replays = replay_witnesses(report, kernel, reference, baseline, progress, Scope.of(read) if read else None)
    console = console_for()
    for replayed in replays:
        console.print(terminal.plain(f"{replayed.status}: {replayed.finding.kind}. {replayed.detail}".strip()))
    if not replays:
        console.print("The report accuses nothing, so it holds no witness.")
    statuses = {replayed.status for replayed in replays}
    return 1 if "still fails" in statuses else EXIT_CODES["inconclusive"] if "cannot tell" in statuses else 0


@_commands.command("doctor")
def _doctor() -> int:
    """Say what is installed, what is missing, and how to get it."""
    console, healthy = console_for(), True
    for found in doctor.diagnose():
        colour = {"ok": "green", "weak": "yellow", "missing": "red"}[found.status]
        console.print(
            Text.assemble((f"{found.status:8}", colour), (f"{found.name:9}", "bold"), terminal.plain(found.detail))
        )
        healthy &= found.status != "missing"
    return 0 if healthy else _USAGE_ERROR


@_commands.command("schema")
@click.argument("of", type=click.Choice(["audit", "run"]), default="audit")
def _schema(of: str) -> int:
    """Print the JSON Schema of the report of an audit, or of `validate run`."""
    click.echo(json.dumps((Report if of == "audit" else SuiteReport).model_json_schema(), indent=2))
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
