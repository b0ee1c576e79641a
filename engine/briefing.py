"""What the worker is told of a trial."""

from __future__ import annotations

import os
import re
from typing import Any

from validator.engine.observation import Observation
from validator.frontends.cuda.toolchain import toolchain
from validator.model.trace import Deferred
from validator.tasks.candidate import Candidate
from validator.tasks.task import Task

_TOLD_TO_THE_WORKER = {
    "device",
    "extent",
    "fill",
    "schedule",
    "schedule_seed",
    "held",
    "tuning",
    "instructions",
    "weight_seed",
    "backward",
    "watched",
    "environment",
}


def worker_request(candidate: Candidate, task: Task, seen: Observation, deferred: Deferred) -> dict[str, Any]:
    tools, problem = toolchain(), seen.solution.problem
    return {
        # The seed would let it draw the inputs in advance, and the recipe would tell it what is being probed.
        "trial": seen.trial.model_dump(include=_TOLD_TO_THE_WORKER) | {"seed": 0},
        "deferred": deferred,
        "judge": os.getpid(),
        "problem": problem.body,
        "source": candidate.source.text,
        "path": os.path.abspath(candidate.source.path),
        "form": candidate.form,
        "entry": candidate.entry,
        "training": task.profile.training,
        "casts_to": task.profile.casts_to,
        # KernelBench casts each model to float32, so a table from NumPy is no float64 there.
        "narrows_doubles": task.profile.narrows_doubles and not re.search("double|float64", task.source.text),
        "in_place": bool(candidate.signature and candidate.signature.returns_nothing),
        "output_names": list(task.statement.output_names),
        "arch": task.profile.arch,
        "folder": candidate.folder,
        "units": [os.path.abspath(unit) for unit in candidate.units],
        "builds": candidate.builds,
        "cflags": list(candidate.cflags),
        "cuda_flags": [*task.profile.cuda_flags, *candidate.cuda_flags],
        "c_types": list(candidate.c_types),
        "outputs": list(task.statement.outputs or candidate.outputs),
        "returns": candidate.returns,
        "launcher": task.launcher if candidate.form == "bare" else "",
        "companions": dict(task.statement.companions),
        "helpers": task.helpers,
        "backward_harness": task.backward_harness,
        "runtime": str(tools.runtime),
        "cuda_home": str(tools.nvcc.parents[1]),
    }
