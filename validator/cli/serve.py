"""`validate serve` and `validate mcp`."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from validator import prepare
from validator.cli import console
from validator.engine.schedule import audits_that_fit
from validator.loop.cluster import Cluster
from validator.loop.messages import TOKEN_VARIABLE
from validator.loop.pool import Pool
from validator.loop.rules import Rules
from validator.loop.worker import LocalWorker
from validator.model.errors import UsageError
from validator.sandbox.project import real

_PORT = 10907  # KernelGYM's
_QUEUE = 128
_WORKERS = click.IntRange(1, 4096)
_REPORTS = click.option(
    "--reports", type=console.PATH, metavar="DIR", help="Keep each report and its sources, for `validate replay`."
)


@click.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), default=_PORT, show_default=True, help="0 picks a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help=f"Any but loopback needs ${TOKEN_VARIABLE}.")
@click.option("--workers", "--jobs", type=_WORKERS, metavar="N", help="Audits at once; by default one for each core.")
@click.option(
    "--queue",
    type=click.IntRange(0, 100_000),
    default=_QUEUE,
    metavar="N",
    help="Requests that may wait. [default: 128]",
)
@click.option("--ray", metavar="ADDRESS", help="Run the workers on this Ray cluster.")
@_REPORTS
@console.trial_options
@console.rule_options
def command(port: int, host: str, workers: int | None, queue: int, ray: str | None, **options: Any) -> int:
    """Answer KernelGYM's POST /evaluate and /evaluate/batch from warm workers. Its page is at /docs."""
    http = _needing_extra("validator.serve.http", "serve")
    rules = Rules(options, options.pop("reports"))
    token = os.environ.get(TOKEN_VARIABLE, "")
    with (
        http.listening(host, port, token) as listener,
        _pool(workers, queue, ray, on_gpus=options["device"] == "cuda") as pool,
    ):
        http.serve(listener, pool, rules, token, lambda address: click.echo(f"Serving at {address}"))
    return 0


@click.command("mcp")
@click.option("--workers", "--jobs", type=_WORKERS, default=1, metavar="N", help="Audits at once. [default: 1]")
@_REPORTS
@console.trial_options
@console.rule_options
def mcp(workers: int, **options: Any) -> int:
    """Give a coding agent the audit as a tool, over the Model Context Protocol on stdin and stdout."""
    tools = _needing_extra("validator.serve.tools", "mcp")
    rules = Rules(options, options.pop("reports"))
    with _pool(workers, _QUEUE, None, on_gpus=False) as pool:
        tools.server(pool, rules, real(Path.cwd())).run()
    return 0


def _needing_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"`validate {extra}` needs an extra ({error}); run: pip install 'kernel-validator[{extra}]'"
        ) from None


@contextlib.contextmanager
def _pool(workers: int | None, queue: int, ray: str | None, *, on_gpus: bool) -> Iterator[Pool]:
    with contextlib.ExitStack() as opened:
        if ray:
            cluster = opened.enter_context(contextlib.closing(Cluster(ray, on_gpus=on_gpus)))
            pool = Pool(cluster.worker, workers or cluster.size, queue)
        else:
            prepare.require_tools()
            size = workers or (1 if on_gpus else audits_that_fit())
            pool = Pool(partial(LocalWorker, size), size, queue)
        yield opened.enter_context(contextlib.closing(pool))
