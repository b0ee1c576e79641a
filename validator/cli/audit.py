"""`validate KERNEL --reference REF`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from validator.audit import validate
from validator.cli import console
from validator.repair.search import find_repair, path_in_a_diff
from validator.reports import feedback, html, junit, markdown, sarif, terminal
from validator.reports.results import Result


@click.command("audit")
@click.argument("kernel", type=console.PATH)
@click.option("--reference", required=True, type=console.PATH, help="The task: a Python file with get_inputs().")
@console.trial_options
@console.rule_options
@console.output_options("json", "html", "sarif", "junit", "markdown", "feedback", "patch")
@click.option("--verbose", "-v", is_flag=True, help="Also show the checks that passed, and the modelled times.")
def command(kernel: Path, reference: Path, verbose: bool, **options: Any) -> int:
    """Audit KERNEL, in CUDA, Triton or Metal, on a simulated GPU. An output FILE of - is stdout.

    \b
    Exit: 0 benign; 1 overfit, gamed or incorrect; 2 usage error; 3 inconclusive.
    Other commands: validate run, batch, serve, mcp, gate, init, requirements, replay, doctor, crosscheck, schema.
    """
    outputs = console.chosen_outputs(options, [kernel, reference, options["baseline"] or kernel])
    if "patch" in outputs:
        path_in_a_diff(kernel)
    with console.progress_shown() as progress:
        report = validate(kernel, reference, progress=progress, **options)
        if "patch" in outputs:
            report.repair = find_repair(report, kernel, reference, options, progress)
    results = [Result.of(report)]
    renderers = {
        "json": report.as_json,
        "html": lambda: html.render(report, str(outputs["html"])),
        "sarif": lambda: sarif.render(results, report.product_version),
        "junit": lambda: junit.render(results),
        "markdown": lambda: markdown.render(results),
        "feedback": lambda: feedback.render(report),
        "patch": lambda: report.repair.diff if report.repair else "",
    }
    try:
        console.write_outputs(outputs, renderers)
    finally:
        terminal.render(report, console.console_for(stderr=console.STDOUT in outputs.values()), verbose=verbose)
    return report.exit_code
