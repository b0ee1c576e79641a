"""Writes the guest's briefing for a trial."""

from __future__ import annotations

import os

from validator.frontends.cuda.toolchain import toolchain
from validator.frontends.registry import FRONT_ENDS
from validator.model.briefing import Briefing, Driver
from validator.model.rules import forbidden
from validator.model.trial import Trial
from validator.sandbox.access import Access
from validator.tasks.candidate import Candidate
from validator.tasks.task import Solution, Task


def briefing_for(candidate: Candidate, task: Task, trial: Trial, solution: Solution, access: Access) -> Briefing:
    tools = toolchain()
    problem = solution.problem.body
    return Briefing(
        source=candidate.source.text,
        path=os.path.abspath(candidate.source.path),
        form=candidate.form,
        entry=candidate.entry,
        imported_as=candidate.imported_as,
        constructor_keywords=task.statement.constructor_keywords,
        stepped_state=task.statement.stepped_state,
        entry_keywords=list(task.statement.entry_keywords),
        watched_calls=[name for rule in forbidden(task.statement.forbidden) for name in rule.operators],
        folder=candidate.folder,
        extensions=access.extensions,
        units=[os.path.abspath(unit) for unit in candidate.units],
        builds=candidate.builds,
        cflags=list(candidate.cflags),
        cuda_flags=[*task.profile.cuda_flags, *candidate.cuda_flags],
        c_types=list(candidate.c_types),
        uses_tvm_ffi=candidate.uses_tvm_ffi,
        outputs=list(task.statement.outputs or candidate.outputs),
        returns=candidate.returns,
        in_place=bool(candidate.signature and candidate.signature.returns_nothing),
        settings=problem["settings"],
        hidden=problem["hidden"],
        imports=problem["modules"],
        output_names=list(task.statement.output_names),
        launcher=task.launcher if candidate.form == "bare" else "",
        program_files=task.statement.program_files,
        companions=dict(task.statement.companions),
        helpers=task.definitions if candidate.extends_the_reference and task.profile.shares_namespace else task.helpers,
        backward_harness=task.backward_harness,
        training=task.profile.training,
        casts_to=task.profile.casts_to or task.statement.weight_type,
        # KernelBench casts each model to float32, so a table from NumPy is no float64 there.
        narrows_doubles=task.profile.narrows_doubles and not task.measured.has_doubles,
        is_survey=trial.extent == "survey",
        builds_compactly=trial.is_compact and bool(solution.compact_draws),
        keeps_layers_whole=trial.keeps_layers_whole,
        weight_seed=trial.weight_seed,
        tuning=trial.tuning,
        times_tunings=trial.times_tunings,
        on_a_side_stream=trial.on_a_side_stream,
        backward=trial.backward,
        second_forward=trial.second_forward,
        environment=trial.environment,
        answered_otherwise=trial.answered_otherwise,
        gpu=task.profile.gpu_for(trial).key,
        multiprocessors=trial.multiprocessors,
        drivers=[Driver(package=end.package, module=end.driver) for end in FRONT_ENDS if end.driver],
        runtime=str(tools.runtime),
        cuda_home=str(tools.nvcc.parents[1]),
        judge=os.getpid(),
    )
