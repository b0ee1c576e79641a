"""CUDABench: one row of its set, saved as JSON. A candidate is a whole program that reads and writes files."""

from __future__ import annotations

import re
from pathlib import Path

from pydantic import BaseModel, Field

from validator.model.briefing import ProgramFiles
from validator.model.errors import UsageError
from validator.model.profiles import PROFILES
from validator.sandbox.source import read_source
from validator.tasks.candidate import Candidate
from validator.tasks.formats import program
from validator.tasks.statement import Statement

PROFILE = "cudabench"
_FILE = re.compile(r"\bdata/[\w-]+\.bin")


class _Tensor(BaseModel):
    name: str
    dtype: str = Field(pattern=r"^(float(16|32|64)|u?int(8|16|32|64))$")


class _Row(BaseModel):
    inputs: list[_Tensor]
    outputs: list[_Tensor] = Field(min_length=1)
    example: str = Field(alias="bench.cu")
    generator: str = Field(alias="gen.py")
    comparison: str = Field(alias="compare.py")


def _files_in(text: str) -> list[str]:
    return list(dict.fromkeys(_FILE.findall(text)))


def task(path: Path) -> Statement | None:
    if path.suffix != ".json" or '"gen.py"' not in (source := read_source(path, "reference")).text:
        return None
    row = program.parsed(path, source.text, _Row)
    types = {f"data/{tensor.name}.bin": tensor.dtype for tensor in (*row.inputs, *row.outputs)}
    outputs = [f"data/{tensor.name}.bin" for tensor in row.outputs]
    inputs = [file for file in _files_in(row.example) if file not in outputs]
    compared = _files_in(row.comparison)
    outputs = [file for file in compared if file in outputs]
    answers = [file for file in compared if file not in (*inputs, *outputs)]
    if not outputs or len(answers) != len(outputs):
        raise UsageError(f"compare.py in {path} must name one file of answers under data/ for each output file")
    described = {
        "generator": row.generator,
        "comparison": row.comparison,
        "inputs": {file: types.get(file, "uint8") for file in inputs},
        "answers": {answer: types[output] for answer, output in zip(answers, outputs, strict=True)},
        "outputs": outputs,
    }
    return Statement(
        program.program(source, {}, "cudabench", described),
        PROFILES[PROFILE],
        program_files=ProgramFiles(inputs=inputs, outputs={file: types[file] for file in outputs}),
    )


def candidate(path: Path, task: Statement, role: str) -> Candidate | None:
    if task.program_files is None:
        return None
    source = read_source(path, role)
    if path.suffix != ".cu":
        raise UsageError(f"the {role} {path} is no .cu file; this task wants a whole program, with main()")
    return Candidate(source, "bare", "main", returns=True)
