"""Edits of what a kernel starts from: initial values, fresh memory, and the layout of its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from validator.outline import code_of, host_lines, kernels
from validator.repair.edits import Edit, Fault, after, before, substitutions

_FINITE = r"-?(?:\d[\d.]*(?:e\+?\d+)?f?|FLT_MIN)(?![\w.])"
_TENSOR = re.compile(r"(?:const\s+)?((?:torch|at)::Tensor)\s*&?\s*(\w+)(?=\s*[,)])")
_CPP_FUNCTION = re.compile(r"^[^\n;=(]*\b\w+\s*\(([^;{()]*::Tensor[^;{()]*)\)\s*\{", re.MULTILINE)
_ENTRY = re.compile(r"\s*def (?:forward|kernel_function|run|custom_kernel)\(([^()]*)\).*:$")


def initial_values(fault: Fault) -> Iterator[Edit]:
    lines = fault.lines
    for kernel in kernels(lines, fault.places):
        infinity = 'float("inf")' if kernel.is_triton else "INFINITY"
        code = "".join(lines[n] for n in kernel.body)
        for extreme, start in (("max", f"-{infinity}"), ("min", infinity)):
            what = f"starts a {extreme}imum at {'minus ' * (extreme == 'max')}infinity"
            updated = re.findall(rf"(\w+) = [\w.:]*{extreme}\w*\(", code)
            names = "|".join([rf"\w*(?i:{extreme}|best)\w*", *updated])
            yield from substitutions(what, lines, kernel.body, rf"\b((?:{names})\s*=\s*){_FINITE}", rf"\g<1>{start}")
            if extreme in code:
                padding = rf"(other=|\]\s*:\s*){_FINITE}"
                yield from substitutions(what, lines, kernel.body, padding, rf"\g<1>{start}")


def zeroed_memory(fault: Fault) -> Iterator[Edit]:
    """Only where the kernel reads it or adds to it. Elsewhere zeros would hide an element that it never writes."""
    if fault.finding.kind == "uninitialized-read" or "atomic" in "".join(fault.lines):
        fresh = r"(torch::|at::|torch\.|\.new_)empty(?=(?:_like)?\()"
        yield from substitutions("starts from zeros", fault.lines, host_lines(fault.lines), fresh, r"\1zeros")


def tuned_outputs(fault: Fault) -> Iterator[Edit]:
    """An autotuner runs a kernel many times on the caller's buffers."""
    lines = fault.lines
    for kernel in kernels(lines, fault.places):
        code = "".join(lines[n] for n in kernel.body)
        tuners = [n for n in range(kernel.start) if "autotune(" in lines[n]]
        for option, access in (("reset_to_zero", r"atomic_add"), ("restore_value", r"store|atomic_\w+")):
            if tuners and (names := list(dict.fromkeys(re.findall(rf"tl\.(?:{access})\(\s*(\w+)", code)))):
                keys = [n for n in range(tuners[-1], kernel.start) if "key=" in lines[n]]
                yield from substitutions(f"adds `{option}`", lines, keys, r"\bkey=", f"{option}={names}, key=")


def contiguous_inputs(fault: Fault) -> Iterator[Edit]:
    what, lines, text = "makes its inputs contiguous", fault.lines, "".join(fault.lines)
    changed: dict[int, str] = {}
    for function in _CPP_FUNCTION.finditer(text):
        first, last = (text.count("\n", 0, place) for place in function.span())
        changed |= {n: _TENSOR.sub(r"\1 \2", lines[n]) for n in range(first, last + 1)}
        copies = [f"{name} = {name}.contiguous();" for _, name in _TENSOR.findall(function[1] + ")")]
        changed[last] = after([changed[last]], 0, *copies)[0]
    in_python: dict[int, str] = {}
    for number, line in enumerate(lines[:-1]):
        if entry := _ENTRY.match(code_of(line)):
            formals = [re.match(r"\s*(\w*)\s*(?::\s*([\w.]*))?\s*(=?)", formal) for formal in entry[1].split(",")]
            names = [
                x[1] for x in formals if x and x[1] not in ("self", "") and not x[3] and "Tensor" in (x[2] or "Tensor")
            ]
            body = next(n for n in range(number + 1, len(lines)) if lines[n].strip() or n == len(lines) - 1)
            in_python |= before(lines, body, *(f"{name} = {name}.contiguous()" for name in names))
    yield from (Edit(what, in_python), Edit(what, changed))
