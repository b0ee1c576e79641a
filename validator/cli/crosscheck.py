"""`validate crosscheck`."""

from __future__ import annotations

from pathlib import Path

import click

from validator import doctor
from validator.cli.console import PATH, console_for, progress_shown, require_writable
from validator.crosscheck.compare import compare, pairs_in, rank_agreement
from validator.crosscheck.record import Record
from validator.model.errors import UsageError
from validator.reports import terminal


@click.command("crosscheck")
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--record", type=PATH, metavar="FILE", help="Save the GPU's outputs and times.")
def command(folders: tuple[Path, ...], record: Path | None) -> int:
    """Run the shipped kernels, or those in FOLDERS, on the simulator and on a GPU. Exits with 1 if any differ."""
    console, results = console_for(), []
    if record:
        require_writable(record)
    for kernel, reference in pairs_in(folders or [doctor.EXAMPLES]):
        with progress_shown() as progress:
            results.append(found := compare(kernel, reference, progress))
        console.print(terminal.plain(f"{kernel.name if not folders else kernel}: {found.outputs}"))
        if record:  # after each, since time on a GPU may end at any moment
            kernels = [each.recorded for each in results if each.recorded]
            record.write_text(Record(card=found.card, kernels=kernels).model_dump_json(indent=1) + "\n")
    if not results:
        raise UsageError("no kernel was found; give folders with X.cu beside X_ref.py, or kernel.* beside ref.py")
    agreeing = sum(found.agree for found in results)
    console.print(terminal.plain(f"{agreeing} of {len(results)} agree on {results[0].card}."))
    times = [pair for found in results for pair in found.times]
    if (agreement := rank_agreement(times)) is not None:
        console.print(f"Modelled against measured time: rank correlation {agreement:.2f} over {len(times)} runs.")
    return 0 if agreeing == len(results) else 1
