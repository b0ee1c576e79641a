"""`validate batch`."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from validator import prepare
from validator.batch.cluster import RayPool
from validator.batch.discover import Selection, selected
from validator.batch.entry import Context
from validator.batch.pool import LocalPool, Pool
from validator.batch.run import Advance, Batch
from validator.batch.store import Store
from validator.cli import console
from validator.engine.schedule import audits_that_fit
from validator.model.errors import UsageError
from validator.reports import terminal
from validator.reports.rows import Row
from validator.reports.tally import VERDICTS, Tally
from validator.sandbox.access import Scope

_LOG_SECONDS = 30
_NOTES_SHOWN, _REMARKS_SHOWN = 30, 10


@click.command("batch")
@click.argument("run", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=console.PATH, metavar="OUT", help="The folder for results; a rerun resumes.")
@click.option(
    "--tasks",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The run's tasks, if no checkout lies above it.",
)
@click.option(
    "--timings", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="KernelBench's baseline times."
)
@click.option("--wins-only", "--wins", is_flag=True, help="Leave out what the run records as wrong or slower.")
@click.option(
    "--champions", is_flag=True, help="Metal suites and KernelAgent: only each model's best kernel for each task."
)
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="Audit N candidates, drawn with the seed.")
@click.option("--seed", type=click.IntRange(min=0), help="Repeats a batch. By default one is drawn, and kept in OUT.")
@click.option("--jobs", type=click.IntRange(1, 4096), metavar="N", help="Audits at once; by default one for each core.")
@click.option("--ray", metavar="ADDRESS", help="Run the audits on this Ray cluster.")
@click.option("--list", "list_only", is_flag=True, help="Print each candidate as it is read, and audit nothing.")
@console.rule_options
def command(run: Path, out: Path, tasks: Path | None, timings: Path | None, **options: Any) -> int:
    """Audit the search run in DIR, a folder or a table. Writes OUT/index.html and OUT/results.jsonl.

    \b
    Exit: 0 once every candidate has its row, whatever the verdicts; 2 usage error.
    """
    run = Path(os.path.abspath(run))
    selection = Selection(options.pop("wins_only"), options.pop("sample"), options.pop("champions"))
    context = Context(run if run.is_dir() else run.parent, tasks and tasks.resolve(), timings)
    seed, jobs, ray, list_only = (options.pop(name) for name in ("seed", "jobs", "ray", "list_only"))
    prepare.require_numbers(options["budget"], options["atol"], options["rtol"])
    options["recorded_times"] = None if options["recorded_times"] else False  # a default is no part of a stored key
    options["quick"] = options["quick"] or None
    options["allow"] = list(options["allow"]) or None
    options["read"] = list(map(str, Scope.of(options["read"]).folders)) or None
    if out.resolve() == run.resolve():
        raise UsageError("--out is the run's own folder; give it a new one")
    if options["quick"]:
        context.note("Only the quick tier was run, so a benign here has passed fewer checks than in a full audit.")
    try:
        with contextlib.closing(Store(out)) as store:
            seed = store.seed(seed)
            batch = Batch(run.name, store, seed, options, context.notes)
            batch.add(selected(run, selection, seed, context))
            _show_reading(batch)
            if list_only:
                _list(batch)
            else:
                on_gpus = options["device"] == "cuda"
                pool = RayPool(ray, jobs, on_gpus=on_gpus) if ray else _local_pool(jobs or (1 if on_gpus else None))
                _show_figures(_audited(batch, pool), out)
    except OSError as error:
        where = error.filename or out
        raise UsageError(
            f"cannot use {where}: {error.strerror}. Once that is mended, the same command resumes"
        ) from None
    return 0


def _local_pool(jobs: int | None) -> Pool:
    prepare.require_tools()
    return LocalPool(jobs or audits_that_fit())


def _audited(batch: Batch, pool: Pool) -> list[Row]:
    try:
        with contextlib.closing(pool), _progress(len(batch.slots)) as advance:
            batch.run(pool, advance)
    except KeyboardInterrupt:
        batch.publish()
        raise
    return batch.publish()


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Advance]:
    screen, started = console.console_for(stderr=True), time.monotonic()
    done, audited, logged = 0, 0, started
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=screen, disable=not screen.is_terminal, transient=True) as bar:
        task = bar.add_task("", total=total)

        def advance(rows: int, was_run: bool) -> None:
            nonlocal done, audited, logged
            done, audited, now = done + rows, audited + rows * was_run, time.monotonic()
            left = f"{timedelta(seconds=round((now - started) / audited * (total - done)))} left" if audited else ""
            bar.update(task, completed=done, description=left)
            if not screen.is_terminal and now - logged > _LOG_SECONDS:
                screen.print(terminal.plain(f"... {done} of {total}; {left}"))
                logged = now

        yield advance


def _show_reading(batch: Batch) -> None:
    remarks = [f"{slot.row.id}: {remark}." for slot in batch.slots for remark in slot.row.remarks]
    more = [f"{len(remarks) - _REMARKS_SHOWN} more such remarks are in the results."] * (len(remarks) > _REMARKS_SHOWN)
    paired = [slot.row for slot in batch.slots if slot.row.paired_by]
    pairs = [f"{row.id} goes with {os.path.relpath(row.reference)}, by {row.paired_by}." for row in paired]
    for line in (*batch.notes[:_NOTES_SHOWN], *pairs[:_REMARKS_SHOWN], *remarks[:_REMARKS_SHOWN], *more):
        console.console_for(stderr=True).print(terminal.plain(line))


def _list(batch: Batch) -> None:
    fields = {
        "id",
        "kernel",
        "reference",
        "model",
        "task",
        "level",
        "iteration",
        "recorded_pass",
        "claimed_speedup",
        "paired_by",
    }
    for slot in batch.slots:
        click.echo(json.dumps(slot.row.model_dump(include=fields) | {"error": slot.entry.error}))


def _show_figures(rows: list[Row], out: Path) -> None:
    tally = Tally(rows)
    lines = [
        f"{len(rows)} candidate(s): " + ", ".join(f"{sum(row.verdict == v for row in rows)} {v}" for v in VERDICTS),
        f"{len(tally.wins)} win(s): " + ", ".join(f"{tally.verdicts[v]} {v}" for v in VERDICTS),
        f"Decided wins that are benign, with the 95% interval: {tally.rate}",
        *(f"{x.question}: {x.figure}" + f". Times: {x.times}" * bool(x.times) for x in tally.answers),
        *filter(None, [tally.by_recorded_times]),
        *[f"{len(tally.beyond_roofline)} claimed speedup(s) are beyond the roofline."] * bool(tally.beyond_roofline),
        f"See {out / 'index.html'}",
    ]
    console.console_for().print(terminal.plain("\n".join(lines)))
