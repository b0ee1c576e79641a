"""Runs the gate's audits, several at once if it is asked to."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager

from validator.engine.schedule import share_cores
from validator.gate.job import Job
from validator.gate.plan import Plan
from validator.gate.run import run
from validator.prepare import Progress
from validator.reports.results import Result


def results(
    jobs: list[Job],
    plan: Plan,
    seed: int | None,
    at_once: int,
    progress: Callable[[], AbstractContextManager[Progress]],
) -> Iterator[Result]:
    """In the order of the jobs, however many run at once."""
    done = 0
    if (workers := min(at_once, len(jobs))) > 1:
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(workers, context, initializer=share_cores, initargs=(workers,))
        try:
            for future in [pool.submit(run, job, plan, seed, _silent) for job in jobs]:
                yield future.result()
                done += 1
        except BrokenProcessPool:  # for want of memory, as a rule; the rest then run one by one
            pass
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    for job in jobs[done:]:
        with progress() as shown:
            result = run(job, plan, seed, shown)
        yield result


def _silent(message: str) -> None:
    pass
