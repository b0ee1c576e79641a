"""Finds the format of a task and of a candidate. The first adapter that knows a path takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.model.errors import UsageError
from validator.sandbox.access import NO_SCOPE, Scope
from validator.tasks.candidate import Candidate
from validator.tasks.formats import (
    atrex,
    cuda_agent,
    cuda_l2,
    cudabench,
    files,
    folders,
    gpu_mode,
    hard,
    kernelbench_x,
    leetgpu,
    library,
    robust_kbench,
    sol,
    tensara,
)
from validator.tasks.statement import Statement

_TASKS: tuple[Callable[[Path], Statement | None], ...] = (
    leetgpu.task,
    tensara.task,
    robust_kbench.task,
    cudabench.task,
    sol.task,
    gpu_mode.task,
    hard.task,
    atrex.task,
    kernelbench_x.task,
    cuda_l2.task,
)
_CANDIDATES: tuple[Callable[[Path, Statement, str], Candidate | None], ...] = (
    cudabench.candidate,
    cuda_l2.candidate,
    kernelbench_x.candidate,
    sol.candidate,
    cuda_agent.candidate,
    folders.candidate,
)
_IN_A_TASK_FOLDER = (
    "challenge.py",
    "def.py",
    "definition.json",
    "func_forward.py",
    "reference.py",
    "ref.py",
    "model.py",
    "problem.py",
)


@contextmanager
def _reading(role: str, path: Path) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UsageError(f"the {role} {path} is nested too deeply to analyse") from None
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or path}, for the {role}: {error.strerror}") from None


def _task_file(path: Path) -> Path:
    if path.is_dir():
        inside = next((path / name for name in _IN_A_TASK_FOLDER if (path / name).is_file()), None)
        if inside is None:
            raise UsageError(f"the reference {path} is not a file, and holds none of {', '.join(_IN_A_TASK_FOLDER)}")
        return inside
    return path


def read_task(path: Path, scope: Scope = NO_SCOPE, *, is_to_run: bool = True) -> Statement:
    """Unless it `is_to_run`, only its files are wanted."""
    with _reading("reference", path):
        path = _task_file(path)
        if scope.call.reference:
            return library.task(path, scope, is_to_run=is_to_run)
        statement = next(filter(None, (adapter(path) for adapter in _TASKS)), None) or files.task(path)
        return library.with_settings(statement, scope.call)


def read_candidate(path: Path, task: Statement, role: str = "candidate", scope: Scope = NO_SCOPE) -> Candidate:
    with _reading(role, path):
        if scope.call.entry:
            return library.candidate(path, task, scope, role)
        found = next(filter(None, (adapter(path, task, role) for adapter in _CANDIDATES)), None)
        return found or files.candidate(path, task, role)
