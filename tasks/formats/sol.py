"""SOL-ExecBench and FlashInfer-Bench: a definition, its workloads and a solution, all in JSON."""

from __future__ import annotations

import ast
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import parse_python, read_source
from validator.tasks.candidate import Candidate
from validator.tasks.formats import program
from validator.tasks.formats.unpack import unpacked
from validator.tasks.statement import Statement

_MATCHED_IN_MOE = 0.95


class _Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: int = 0
    expression: str = ""


class _Tensor(BaseModel):
    shape: list[str | int] | None
    dtype: str
    description: str | None = None


class _Definition(BaseModel):
    name: str
    axes: dict[str, _Axis]
    inputs: dict[str, _Tensor]
    outputs: dict[str, _Tensor]
    reference: str
    constraints: list[str] = []
    op_type: str | None = None
    custom_inputs_entrypoint: str | None = None


class _Tolerance(BaseModel):
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float | None = Field(default=None, gt=0, le=1)


class _Workload(BaseModel):
    axes: dict[str, int]
    inputs: dict[str, dict[str, Any]]
    tolerance: _Tolerance = _Tolerance()

    @model_validator(mode="before")
    @classmethod
    def _out_of_a_trace(cls, line: Any) -> Any:
        return line.get("workload", line) if isinstance(line, dict) else line


class _Options(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["--use_fast_math"]


class _Spec(BaseModel):
    entry_point: str = Field(pattern=r"^.+::\w+$")
    destination_passing_style: bool = True
    binding: str | None = None
    language: str | None = None  # only FlashInfer-Bench's spelling, whose default binding is tvm-ffi
    compile_options: _Options | None = None


class _Source(BaseModel):
    path: str
    content: str


class _Solution(BaseModel):
    spec: _Spec
    sources: list[_Source] = Field(min_length=1)


def task(path: Path) -> Statement | None:
    if path.suffix != ".json":
        return None
    source = read_source(path, "reference")
    definition = program.parsed(path, source.text, _Definition)
    root = next((folder.parent for folder in path.absolute().parents if folder.name == "definitions"), None)
    listing, workloads = _workloads(path, definition.name, root)
    _tie_scalars_to_axes(workloads)
    measured = max(workloads, key=lambda workload: math.prod(workload.axes.values()))
    if missing := [name for name, axis in definition.axes.items() if axis.type == "var" and name not in measured.axes]:
        raise UsageError(f"a workload in {listing} gives no value for the axis {missing[0]}")
    axes = {name: measured.axes.get(name, axis.value) for name, axis in definition.axes.items() if axis.type != "expr"}
    stored = any(given.get("type") == "safetensors" for given in measured.inputs.values())
    described = definition.model_dump() | {"given": measured.inputs, "zeroed": root is None}
    tolerance = measured.tolerance
    constraints = [text for text in definition.constraints if _names_only(text, axes)]
    profile = PROFILES["flashinfer-bench" if root else "sol-execbench"]
    # FlashInfer-Bench has evaluators of their own for these operators.
    if root and (definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name):
        profile = replace(profile, matched_share=_MATCHED_IN_MOE)
    if root and definition.name.startswith(("dsa_sparse_attention", "dsa_topk_indexer")):
        profile = replace(profile, own_comparison=True)
    allowed = (None, None) if profile.own_comparison else (tolerance.max_atol, tolerance.max_rtol)
    alike = (other.axes for other in workloads if (other.inputs, other.tolerance) == (measured.inputs, tolerance))
    return Statement(
        program.program(source, axes, "sol", {"definition": described}, tolerance=allowed, CONSTRAINTS=constraints),
        replace(profile, matched_share=tolerance.required_matched_ratio or profile.matched_share),
        entry="run",
        outputs=tuple(range(len(definition.inputs), len(definition.inputs) + len(definition.outputs))),
        output_names=tuple(definition.outputs),
        returns=True,
        listed=program.others(axes, alike),
        timed=program.others(axes, (other.axes for other in workloads)),
        pinned=frozenset(name for name in axes if stored or definition.axes[name].type == "const"),
        files=(listing,),
        root=root,
    )


def _workloads(path: Path, name: str, root: Path | None) -> tuple[Path, list[_Workload]]:
    in_a_set = sorted((root / "workloads").rglob("*.jsonl")) if root else []
    places = [path.with_suffix(".jsonl"), path.with_name("workload.jsonl"), *(p for p in in_a_set if p.stem == name)]
    listing = next((place for place in places if place.is_file()), None)
    if listing is None:
        raise UsageError(f"the definition {path} has no workloads; put a workload.jsonl beside it")
    lines = enumerate(read_source(listing, "task file").text.split("\n"), 1)
    return listing, [program.parsed(listing, line, _Workload, number) for number, line in lines if line.strip()]


def _tie_scalars_to_axes(workloads: list[_Workload]) -> None:
    """A scalar that moves with an axis through all workloads is that axis, and so follows it to other sizes."""
    for name in workloads[0].inputs:
        values = [workload.inputs.get(name, {}).get("value") for workload in workloads]
        equals = [axis for axis in workloads[0].axes if values == [other.axes.get(axis) for other in workloads]]
        for workload in workloads if len(equals) == 1 and len(set(values)) > 1 else ():
            workload.inputs[name] = {"type": "axis", "axis": equals[0]}


def _names_only(constraint: str, axes: dict[str, int]) -> bool:
    try:
        tree = parse_python(constraint)
    except SyntaxError:  # some are prose
        return False
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return names <= axes.keys() and [type(statement) for statement in tree.body] == [ast.Expr]


def candidate(path: Path, task: Statement, role: str) -> Candidate | None:
    if path.suffix != ".json":
        return None
    packed = read_source(path, role)
    solution = program.parsed(path, packed.text, _Solution)
    spec, options = solution.spec, solution.spec.compile_options or _Options(cuda_cflags=[])
    name, _, entry = spec.entry_point.rpartition("::")
    texts = {source.path: source.content for source in solution.sources}
    if name not in texts:
        raise UsageError(f"the entry point of {path} is in {name}, which is not among its sources")
    folder = unpacked(packed, texts)
    source = replace(read_source(folder / name, role), sha256=packed.sha256)
    found = Candidate(source, "function", entry, given=path, root=folder, returns=not spec.destination_passing_style)
    if name.endswith(".py"):
        return found
    binding = spec.binding or ("tvm-ffi" if spec.language else "torch")
    return replace(
        found,
        form="bare" if binding == "tvm-ffi" else "extension",
        uses_tvm_ffi=binding == "tvm-ffi",
        units=tuple(folder / other for other in texts if other != name and other.endswith((".cu", ".cpp", ".cc"))),
        cflags=tuple(options.cflags),
        cuda_flags=tuple(options.cuda_cflags),
        unsupported=""
        if binding in ("torch", "tvm-ffi")
        else f"it is bound through {binding}, which this version does not run",
    )
