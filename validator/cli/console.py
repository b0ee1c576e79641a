"""What the commands share: the console, progress, and the files that they write."""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from validator.audit import DEFAULT_BUDGET
from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.model.rules import PRECISIONS
from validator.pipeline import OPTIONAL_CHECKS
from validator.prepare import DEVICES, Progress
from validator.ptxsim.gpus import DEFAULT_ARCH, GPUS
from validator.reports import terminal

PATH = click.Path(path_type=Path, readable=False)
STDOUT = Path("-")
_QUIET_SECONDS = 10  # in a log, between progress lines
_LOG_WIDTH = 1000  # a log wraps its own lines, and gets searched
_OUTPUTS = {
    "coverage": "line coverage of device code: LCOV, or Cobertura if FILE ends in .xml",
    "json": "the report as JSON",
    "html": "the report as a page",
    "sarif": "SARIF, for code scanning",
    "junit": "JUnit XML",
    "markdown": "Markdown, for a pull request",
    "feedback": "a text for a search loop, with no held-out size in it",
    "patch": "a repair that a full audit has checked, as a unified diff; empty if none is found",
}
READ_OPTION = click.option(
    "--read", multiple=True, metavar="DIR", help="A folder outside the project, or of data, that the code may read."
)


def _shard(context: object, parameter: object, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes K/N with K from 1 to N, such as 2/4, and not {text!r}")
    return int(found[1]), int(found[2])


SHARD_OPTION = click.option(
    "--shard", default="1/1", metavar="K/N", callback=_shard, help="Run only the Kth of N parts."
)


def _held_out(context: object, parameter: object, texts: tuple[str, ...]) -> list[dict[str, int]]:
    return list(map(_sizes, texts))


def _sizes(text: str) -> dict[str, int]:
    try:
        return {name.strip(): int(value) for name, value in (pair.split("=") for pair in text.split(","))}
    except ValueError:
        raise UsageError(f"--held-out takes NAME=INTEGER[,NAME=INTEGER], not {text!r}") from None


_TRIALS = (
    click.option("--baseline", type=PATH, help="The kernel that this one replaces; modelled speeds are compared."),
    click.option(
        "--held-out", multiple=True, metavar="NAME=VALUE[,...]", callback=_held_out, help="Also run this configuration."
    ),
    click.option("--pin", multiple=True, metavar="NAME", help="Never vary this axis."),
    click.option("--seed", type=int, help="Repeats an audit. By default a fresh one is drawn."),
)
_RULES = (
    click.option("--quick", is_flag=True, help="Run only the most telling trials, and stop at the first accusation."),
    click.option("--profile", type=click.Choice(list(PROFILES)), help="Whose rules judge the test; else its format's."),
    click.option(
        "--arch",
        type=click.Choice(list(GPUS)),
        help=f"Audit on this GPU alone. [default: {DEFAULT_ARCH}, and any other on which it differs]",
    ),
    click.option("--device", type=click.Choice(DEVICES), default="sim", help="cuda: also run and time it on a GPU."),
    click.option("--atol", type=float, help="Absolute tolerance, in place of the profile's."),
    click.option("--rtol", type=float, help="Relative tolerance, in place of the profile's."),
    click.option(
        "--modelled-times", "recorded_times", flag_value=False, default=True, help="Metal: ignore the search's times."
    ),
    READ_OPTION,
    click.option(
        "--require",
        multiple=True,
        type=click.Choice(OPTIONAL_CHECKS),
        help="A proof, a kernel of its own, or the same bits on every run.",
    ),
    click.option("--allow", multiple=True, metavar="KIND", help="Make this kind of finding a note."),
    click.option("--precision", type=click.Choice(list(PRECISIONS)), help="Cast the model and its inputs."),
    click.option(
        "--budget", type=float, default=DEFAULT_BUDGET, metavar="SECONDS", help="Processor time for an audit."
    ),
)


def console_for(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


@contextmanager
def progress_shown() -> Iterator[Progress]:
    console, logged = console_for(stderr=True), time.monotonic()
    if console.is_terminal:
        with console.status("starting") as status:
            yield lambda message: status.update(terminal.plain(message))
        return

    def log(message: str) -> None:
        nonlocal logged
        if time.monotonic() - logged > _QUIET_SECONDS or "minute" in message:
            console.print(terminal.plain(f"... {message}"))
            logged = time.monotonic()

    yield log


@contextmanager
def commands_stopped(in_a_workflow: bool) -> Iterator[None]:
    """So that no line of users' text in the log is taken for a workflow command."""
    token = secrets.token_hex(16)
    if in_a_workflow:
        click.echo(f"::stop-commands::{token}")
    try:
        yield
    finally:
        if in_a_workflow:
            click.echo(f"::{token}::")


def _together(options: Sequence[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """One decorator for them all. The help lists them in this order."""

    def add(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return add


trial_options = _together(_TRIALS)
rule_options = _together(_RULES)


def output_options(*names: str) -> Callable[[Any], Any]:
    return _together(
        [click.option(f"--{name}", type=PATH, metavar="FILE", help=f"Write {_OUTPUTS[name]}.") for name in names]
    )


def chosen_outputs(options: dict[str, Any], inputs: Iterable[Path]) -> dict[str, Path]:
    """Takes them out of `options`, and checks them before the audit, so that its result is not lost."""
    chosen = {name: path for name in _OUTPUTS if (path := options.pop(name, None))}
    if len({path.absolute() for path in chosen.values()}) < len(chosen):
        raise UsageError(f"two of --{', --'.join(chosen)} name one file; give each its own")
    sources = [given for given in inputs if os.path.exists(given)]
    for name, path in ((name, path) for name, path in chosen.items() if path != STDOUT):
        if os.path.exists(path) and any(map(path.samefile, sources)):
            raise UsageError(f"--{name} {path} would overwrite an input; choose another file")
        require_writable(path)
    return chosen


def require_writable(path: Path) -> None:
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}; give a file in a folder that exists and is writable")


def write_outputs(chosen: Mapping[str, Path], renderers: Mapping[str, Callable[[], str]]) -> None:
    """One that cannot be written does not cost the others."""
    failures = []
    for name, path in chosen.items():
        try:
            if path == STDOUT:
                click.echo(renderers[name](), nl=False)
            else:
                path.write_text(renderers[name](), encoding="utf-8", errors="replace")
        except OSError as error:
            failures.append(f"cannot write {path}: {error.strerror}")
    if failures:
        raise UsageError("; ".join(failures))
