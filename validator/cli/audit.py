"""`validate KERNEL --reference REF`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from validator.audit import validate
from validator.cli import console
from validator.model.errors import UsageError
from validator.reports import feedback, html, junit, markdown, sarif, terminal
from validator.reports.results import Result


def _sizes(text: str) -> dict[str, int]:
    try:
        return {name.strip(): int(value) for name, value in (pair.split("=") for pair in text.split(","))}
    except ValueError:
        raise UsageError(f"--held-out takes NAME=INTEGER[,NAME=INTEGER], not {text!r}") from None


@click.command("audit")
@click.argument("kernel", type=console.PATH)
@click.option("--reference", required=True, type=console.PATH, help="The task: a Python file with get_inputs().")
@click.option("--baseline", type=console.PATH, help="The kernel that this one replaces; modelled speeds are compared.")
@click.option("--held-out", multiple=True, metavar="NAME=VALUE[,...]", help="Also run this configuration.")
@click.option("--pin", multiple=True, metavar="NAME", help="Never vary this axis.")
@click.option("--seed", type=int, help="Repeats an audit. By default a fresh one is drawn.")
@console.rule_options
@console.output_options("json", "html", "sarif", "junit", "markdown", "feedback")
def command(kernel: Path, reference: Path, held_out: tuple[str, ...], **options: Any) -> int:
    """Audit KERNEL, in CUDA, Triton or Metal, on a simulated GPU. An output FILE of - is stdout.

    \b
    Exit: 0 benign; 1 overfit, gamed or incorrect; 2 usage error; 3 inconclusive.
    Other commands: validate run, batch, gate, init, requirements, replay, doctor, crosscheck, schema.
    """
    outputs = console.chosen_outputs(options, [kernel, reference, options["baseline"] or kernel])
    with console.progress_shown() as progress:
        report = validate(kernel, reference, held_out=list(map(_sizes, held_out)), progress=progress, **options)
    results = [Result.of(report)]
    renderers = {
        "json": report.as_json,
        "html": lambda: html.render(report, str(outputs["html"])),
        "sarif": lambda: sarif.render(results, report.product_version),
        "junit": lambda: junit.render(results),
        "markdown": lambda: markdown.render(results),
        "feedback": lambda: feedback.render(report),
    }
    try:
        console.write_outputs(outputs, renderers)
    finally:
        terminal.render(report, console.console_for(stderr=console.STDOUT in outputs.values()))
    return report.exit_code
