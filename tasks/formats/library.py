"""A kernel that is a function of a package, and a reference whose inputs come from one of the package's tests."""

from __future__ import annotations

import ast
import json
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.package import Call, Setting
from validator.sandbox.access import Access, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.source import SourceFile, read_source
from validator.sandbox.wire import Message
from validator.tasks import names
from validator.tasks.candidate import Candidate
from validator.tasks.formats import program
from validator.tasks.forms import MODEL, top_level_names
from validator.tasks.statement import Statement

_SECONDS_FOR_A_SURVEY = 300
_FLOAT_TYPES = ("float64", "float32", "float16", "bfloat16")


class _Survey(BaseModel):
    """As `existing_test.serve` gives it."""

    case: tuple[int, ...]
    sizes: dict[str, str]
    others: list[str]
    is_module: bool
    reference_keywords: list[str]
    entry_keywords: list[str]
    weight_type: str
    reference_constructor: list[str]
    entry_constructor: list[str]


def locate(kernel: str, reference: str, roots: list[Path], test: str = "") -> tuple[Path, Path, Call]:
    """The files behind a kernel and a reference, each of which is a path or a name such as `pkg.mod:fn`.

    `test` is one that makes the inputs, as pytest names it. For a named reference, the second file is that test's.
    """
    entry = names.require_definition(kernel, roots) if names.is_dotted(kernel) else None
    kernel_file, call = entry.file if entry else Path(kernel), Call(entry=kernel if entry else "")
    if not names.is_dotted(reference):
        if test:
            raise UsageError(f"`inputs` needs a reference that is named as module:function, and {reference} is a file")
        return kernel_file, Path(reference), call
    function = None if names.is_torchs(reference) else names.require_definition(reference, roots)
    call = call.model_copy(update={"reference": reference})
    if test:
        file, _, name = test.partition("::")
        return kernel_file, Path(file), call.model_copy(update={"test": name.partition("[")[0]})
    if function and "get_inputs" in top_level_names(names.tree_of(function.file)):
        return kernel_file, function.file, call
    if (found := names.test_that_calls(function or reference, entry, roots)) is None:
        raise UsageError(f'no test calls {reference}; name one that does, as in inputs = "tests/test_x.py::test_x"')
    return kernel_file, found.file, call.model_copy(update={"test": found.name})


def candidate(path: Path, task: Statement, scope: Scope, role: str) -> Candidate:
    module, _, attributes = scope.call.entry.partition(":")
    roots = Access(path, path.parent, scope).import_folders
    above = [root for root in roots if Path(os.path.abspath(path)).is_relative_to(root)]
    root = max(above, key=lambda folder: len(folder.parts), default=path.parent)
    defined = names.definition_of(scope.call.entry, [root])
    is_class = defined is not None and isinstance(defined.node, ast.ClassDef) and "." not in attributes
    return Candidate(
        read_source(path, role),
        "module" if is_class else "function",
        (defined.name if defined else scope.call.entry).partition(":")[2].partition(".")[0],
        root=Path(os.path.relpath(root)) if not path.is_absolute() else root,
        returns=True,
        imported_as=f"{module}:{attributes}",
    )


def task(path: Path, scope: Scope, *, is_to_run: bool) -> Statement:
    """Unless it `is_to_run`, only its files are wanted, and nothing is started."""
    call, source = scope.call, read_source(path, "reference")
    if not call.test:
        text = f"{source.text}\nreference = {call.reference.partition(':')[2]}\n"
        return with_settings(Statement(replace(source, text=text)), call)
    test = next((test for test in names.tests_in(path) if test.name == call.test), None)
    if test is None:
        raise UsageError(f"{path} has no test named {call.test}; correct `inputs` in the policy")
    if not is_to_run:
        return Statement(source)
    access = Access(path, path.parent, scope, reads_data=True)
    request = _request(path, call, access)
    with closing(Surveyor(access)) as surveyor:
        try:
            survey = surveyor.survey(path, call)
        except Limitation as gap:
            raise UsageError(f"cannot take the inputs from {path}::{call.test}: {gap}") from None
    statement = Statement(
        replace(source, text=_program(source, test, request, survey)), entry_keywords=tuple(survey.entry_keywords)
    )
    if survey.is_module:  # its test copies the weights too
        statement = replace(
            statement, profile=replace(statement.profile, copies_weights=True), weight_type=survey.weight_type
        )
        statement = replace(statement, constructor_keywords=tuple(survey.entry_constructor) if call.entry else None)
    is_parameter = "dtype" in (*survey.others, *survey.sizes)
    return statement if is_parameter else _cast(statement, dict(call.settings).get("dtype"))


def _request(path: Path, call: Call, access: Access) -> dict[str, Any]:
    """The arguments of `ExistingTest`."""
    return {
        "module": names.module_name(path, access.import_folders),
        "test": call.test,
        "entry": call.entry,
        "reference": call.reference,
        "roots": list(map(str, access.import_folders)),
        "extensions": [extension.name for extension in access.extensions],
        "settings": dict(call.settings),
    }


class Surveyor:
    """Runs the start of tests in the sandbox. One process serves all, since a library takes seconds to import."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._job: Job | None = None

    def survey(self, path: Path, call: Call) -> _Survey:
        """Raises `Limitation` if the test gives no inputs."""
        try:
            if self._job is None:
                self._job = Job("analysis", Budget(_SECONDS_FOR_A_SURVEY), access=self._access)
                self._job.ask(Message({"function": "validator.tasks.existing_test.serve"}))
            reply = self._job.ask(Message(_request(path, call, self._access) | {"file": os.path.abspath(path)})).body
        except (Limitation, OutOfTime) as error:
            self.close()
            raise Limitation(str(error)) from None
        try:
            return _Survey.model_validate(reply)
        except ValidationError:
            raise Limitation(f"{reply.get('error')!s:.400}") from None

    def close(self) -> None:
        if self._job:
            self._job.close()
        self._job = None


def _program(source: SourceFile, test: names.Test, request: dict[str, Any], survey: _Survey) -> str:
    """The start of the test becomes `get_inputs`, on the lines where it stands. So its sizes are the axes."""
    body, lines = test.node.body, source.text.split("\n")
    words = {name.rpartition(":")[2].split(".")[0] for name in (request["entry"], request["reference"]) if name}
    last = body[-1] if survey.is_module else next((s for s in body if _calls_any(s, words)), body[-1])
    fixed = set(request["settings"])
    formals = [*survey.others, *(name for name in survey.sizes if name in fixed)]
    formals += [f"{name}={value}" for name, value in survey.sizes.items() if name not in fixed]
    head = f"def get_inputs({', '.join(formals)}):"
    if body[0].lineno == test.node.lineno:  # all on one line
        start = [*[""] * (body[0].lineno - 1), f"{head} {'; '.join(map(ast.unparse, body))}"]
    else:
        start = [*[""] * (body[0].lineno - 2), head, *lines[body[0].lineno - 1 : last.end_lineno]]
    name = MODEL if survey.is_module else "reference"
    rest = [
        "from validator.tasks.existing_test import ExistingTest as _ExistingTest",
        f"_test = _ExistingTest(**__import__('json').loads({json.dumps(request)!r}))",
        *[f"get_init_inputs = _test.init_inputs_from(get_inputs, {survey.case!r})"] * survey.is_module,
        f"get_inputs = _test.inputs_from(get_inputs, {survey.case!r})",
        f"{name} = _test.reference{(survey.reference_keywords, survey.reference_constructor, survey.weight_type)!r}",
    ]
    return "\n".join([*start, *rest, ""])


def _calls_any(statement: ast.stmt, words: set[str]) -> bool:
    """For certain, so not inside a branch or a loop."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    is_simple = isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.Assert)
    return is_simple and any(words & set(ast.unparse(call.func).split(".")) for call in calls)


def with_settings(statement: Statement, call: Call) -> Statement:
    """Each replaces the value of the reference's variable of that name. Without one, `dtype` casts the inputs."""
    if not call.settings:
        return statement
    source = statement.source
    assignments = [node for node in program.tree_of(source).body if isinstance(node, ast.Assign | ast.AnnAssign)]
    values = {
        ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target): node.value
        for node in assignments
    }
    changes = []
    for name, setting in call.settings:
        if node := values.get(name) or values.get(name.upper()):
            changes.append((node, _spelled(setting)))
        elif name == "dtype":
            statement = _cast(statement, setting)
        else:
            raise UsageError(
                f"the matrix varies `{name}`, but {source.path} has no such variable; add `{name} = ...` to it"
            )
    return replace(statement, source=replace(source, text=program.replaced(source.text, changes)))


def _spelled(setting: Setting) -> str:
    name = str(setting).removeprefix("torch.")
    is_type = isinstance(setting, str) and name.startswith(("float", "bfloat", "int", "uint")) and name[-1].isalnum()
    return f"getattr(__import__('torch'), {name!r}, {setting!r})" if is_type else repr(setting)


def _cast(statement: Statement, dtype: Setting | None) -> Statement:
    if dtype is None:
        return statement
    if (name := str(dtype).removeprefix("torch.")) not in _FLOAT_TYPES:
        raise UsageError(f"the matrix cannot cast inputs to {dtype!r}; choose from {', '.join(_FLOAT_TYPES)}")
    return replace(statement, casts_to=name)
