"""Reads a table of times that were recorded on GPUs, and counts the work behind each row."""

from __future__ import annotations

import hashlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from validator import prepare
from validator.engine.examine import Examiner
from validator.engine.outputs import Tolerances
from validator.engine.schedule import cores
from validator.engine.timing import surveyed
from validator.model.cost.demand import Demand
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.profiles import PROFILES
from validator.ptxsim.gpus import GPUS, Gpu
from validator.sandbox.budget import Budget
from validator.tasks.formats.registry import read_task
from validator.tasks.task import Task

_BUDGET = 120


class Row(BaseModel):
    task: str  # the same for every version of a task, so that they fall in one half
    reference: Path
    kernel: Path | None = None  # None where the reference itself was timed
    profile: str
    arch: str
    machine: str  # hosts differ in speed
    seconds: float
    reference_seconds: float | None = None

    @property
    def is_for_fitting(self) -> bool:
        return hashlib.sha256(self.task.encode()).digest()[0] % 2 == 0


class Counted(BaseModel):
    demand: Demand | None = None
    refusal: str = ""


@dataclass
class Sample:
    row: Row
    gpu: Gpu
    demand: Demand
    reference: Demand | None  # where both were timed


def _of_reference(row: Row) -> Counted:
    task = Task(read_task(row.reference), PROFILES[row.profile], Budget(_BUDGET), binds_function=False)
    with closing(task):
        if task.measured.outputs is None:
            return Counted(refusal="the reference needs real values")
        return Counted(demand=task.measured.demand)


def _of_candidate(row: Row) -> Counted:
    with prepare.open_runner(row.kernel, row.reference, row.profile, _BUDGET, lambda _: None, row.arch) as runner:
        cost = Examiner(runner, Tolerances()).stopwatch(None).cost(runner, surveyed({}, 1))
        return Counted(demand=cost.demand) if cost else Counted(refusal=runner.runs[-1].outcome)


def _count(row: Row, file: Path) -> None:
    try:
        counted = _of_candidate(row) if row.kernel else _of_reference(row)
    except (Limitation, OutOfTime, UsageError) as error:
        counted = Counted(refusal=str(error))
    file.write_text(counted.model_dump_json())


def _file(folder: Path, row: Row) -> Path:
    key = repr((str(row.reference), row.profile, row.kernel and (str(row.kernel), row.arch)))
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"


def samples(rows: list[Row], folder: Path) -> list[Sample]:
    """Of the rows that can be modelled. Counts are kept in the folder, so a run that was stopped goes on."""
    folder.mkdir(exist_ok=True)
    references = [row.model_copy(update={"kernel": None}) for row in rows]
    wanted = [*rows, *(plain for plain, row in zip(references, rows, strict=True) if row.reference_seconds)]
    missing = {file: row for row in wanted if not (file := _file(folder, row)).exists()}
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_count, missing.values(), missing))

    def demand(row: Row) -> Demand | None:
        return Counted.model_validate_json(_file(folder, row).read_bytes()).demand

    return [
        Sample(row, GPUS[row.arch], own, demand(plain) if row.reference_seconds else None)
        for row, plain in zip(rows, references, strict=True)
        if (own := demand(row))
    ]
