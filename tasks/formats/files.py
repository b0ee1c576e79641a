"""The plain forms: a Python reference, and a candidate that is one `.cu` or `.py` file."""

from __future__ import annotations

import re
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.profiles import DEFAULT_PROFILE, KERNEL_AGENT
from validator.sandbox.source import SourceFile, parse_python, read_source
from validator.tasks.candidate import Candidate, Signature
from validator.tasks.forms import LAUNCH, MODEL, SWAPPED, parse_reference, top_level_names
from validator.tasks.statement import Statement

_NATIVE_SUFFIXES = (".cu", ".cpp")
_C_ENTRY = r"\b({})\s*\(([^()]*)\)\s*\{{"
_C_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def task(path: Path) -> Statement:
    source = read_source(path, "reference")
    if path.suffix.lower() != ".py":
        raise UsageError(f"the reference {path} is not a Python file. {SWAPPED}")
    return Statement(source)


def candidate(path: Path, task: Statement, role: str) -> Candidate:
    source, suffix = read_source(path, role), path.suffix.lower()
    if suffix in _NATIVE_SUFFIXES:
        return _native(source, task, role)
    if suffix != ".py":
        raise UsageError(f"the {role} {path} is in an unknown form; give a .cu file, or a .py with ModelNew")
    return python(source, task, role)


def python(source: SourceFile, task: Statement, role: str) -> Candidate:
    path = source.path
    reference, (_, reference_entry) = task.source, parse_reference(task.source)
    if path.resolve() == reference.path.resolve() and role == "candidate":
        raise UsageError(f"the {role} {path} and the reference {reference.path} are the same file")
    try:
        names = top_level_names(parse_python(source.text))
    except SyntaxError:
        return Candidate(source, "module")
    if task.entry in names:
        return Candidate(source, "function", task.entry, returns=task.returns)
    if "ModelNew" in names:
        return Candidate(source, "module", "ModelNew", returns=True)
    builds = re.compile(r"cpp_extension|\btriton\b")
    if "get_inputs" in names and builds.search(reference.text) and not builds.search(source.text):
        raise UsageError(f"the reference {reference.path} builds a kernel and the candidate {path} does not. {SWAPPED}")
    if MODEL in names:
        return Candidate(source, "module", MODEL, returns=True)
    if entry := next((name for name in ("forward", reference_entry, "kernel_function") if name in names), None):
        if entry == "kernel_function" and reference_entry == MODEL and task.profile.name == DEFAULT_PROFILE:
            signature = Signature.of(parse_python(source.text), entry)
            return Candidate(source, "function", entry, returns=True, profile=KERNEL_AGENT, signature=signature)
        return Candidate(source, "function", entry, returns=True)
    wanted = task.entry or "ModelNew, Model or forward"
    raise UsageError(f"the {role} {path} defines no {wanted}; add the one that runs the kernel")


def _native(source: SourceFile, task: Statement, role: str) -> Candidate:
    code = _C_COMMENT.sub(" ", source.text)
    if "PYBIND11_MODULE" in code or "TORCH_LIBRARY" in code:
        return Candidate(source, "extension", task.entry, returns=True)
    launches = LAUNCH in top_level_names(parse_reference(task.source)[0])
    if found := re.search(_C_ENTRY.format("solve|solution"), code):
        declared = [part for part in found[2].split(",") if part.strip() not in ("", "void")]
        # Without a word from the task, whatever it may write to is an output.
        written = [place for place, part in enumerate(declared) if "*" in part and "const" not in part.split("*")[0]]
        types = task.c_types or tuple(map(_c_type, declared))
        outputs = () if launches or task.outputs else tuple(written)
        return Candidate(source, "bare", found[1], c_types=types, outputs=outputs)
    includes = re.search(r'#\s*include\s*"', code) is not None  # which may hold the kernel or its entry
    if launches and ("__global__" in code or includes):
        return Candidate(source, "bare")
    if includes and task.c_types:
        return Candidate(source, "bare", task.entry, c_types=task.c_types)
    if includes:
        return Candidate(source, "extension", task.entry, returns=True)
    raise UsageError(
        f"the {role} {source.path} has no PYBIND11_MODULE or TORCH_LIBRARY, so it is not a PyTorch extension; "
        'bind its entry point with m.def("forward", ...), define extern "C" solve(...), or give the reference a '
        "launch(kernel, *inputs)"
    )


def _c_type(declaration: str) -> str:
    if "*" in declaration or "[" in declaration:
        return "*"
    return next((name for name in ("float", "double") if re.search(rf"\b{name}\b", declaration)), "int")
