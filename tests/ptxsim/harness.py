"""Runs PTX on numpy arrays."""

import struct
from functools import cache

import numpy as np

from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.ptxsim.syntax import TYPES

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


def run(program, kernel, *arguments, grid=1, block=1, shared=0, fresh=(), **options):
    """Arrays are passed as pointers and integers as int32. Those at the indices in `fresh` start poisoned."""
    parameters = b""
    for index, argument in enumerate(arguments):
        if isinstance(argument, np.ndarray):
            mapped = program.memory.map(argument.view(np.uint8), f"argument {index}", initialised=index not in fresh)
            parameters += bytes(-len(parameters) % 8) + struct.pack("Q", mapped.address)
        else:
            parameters += struct.pack("i", argument)
    grid, block = ((*np.atleast_1d(sizes).tolist(), 1, 1)[:3] for sizes in (grid, block))
    return launch(program, kernel, Shape(grid, block, shared), parameters, Options(**options))


@cache
def _one_instruction(instruction, result, sources):
    lines = []
    for index, type in enumerate((result, *sources)):
        lines += [f".reg .{'pred' if type == 'pred' else TYPES[type].raw.kind + str(TYPES[type].raw.bits)} %v{index};"]
    for index, type in enumerate(sources, 1):
        if type == "pred":
            lines += [f"ld.global.u64 %w, [%p+{8 * index}];", f"setp.ne.u64 %v{index}, %w, 0;"]
        else:
            lines += [f"ld.global.b{TYPES[type].raw.bits} %v{index}, [%p+{8 * index}];"]
    lines += [f"{instruction} {', '.join(f'%v{n}' for n in range(len(sources) + 1))};"]
    if result == "pred":
        lines += ["selp.u64 %w, 1, 0, %v0;", "st.global.u64 [%p], %w;"]
    else:
        lines += [f"st.global.b{TYPES[result].raw.bits} [%p], %v0;"]
    body = "\n".join(lines)
    return Program(
        f"""{HEADER}.entry k(.param .u64 rows) {{
            .reg .u64 %p, %w; .reg .u32 %i;
            ld.param.u64 %p, [rows]; mov.u32 %i, %ctaid.x; mad.wide.u32 %p, %i, {8 * (len(sources) + 1)}, %p;
            {body} ret; }}""",
        Memory(),
    )


def evaluate(instruction, result, sources, rows):
    """The bits that one instruction gives for each row of operand bits."""
    table = np.array([[0, *(int(value) % 2**64 for value in row)] for row in rows], np.uint64)
    outcome = run(_one_instruction(instruction, result, tuple(sources)), "k", table.reshape(-1), grid=len(rows))
    assert outcome.ending == "finished", outcome.detail
    return table[:, 0].tolist()
