"""Edits that mask a Triton kernel's tiles, each side of a tile against its own size."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice, permutations

from validator.culprit.padding import summed_padding
from validator.outline import Kernel, closing, code_of, kernels, split_at
from validator.repair.edits import Edit, Fault, split

TRITON_ACCESS = re.compile(r"\btl\.(load|store|atomic_\w+)\(")
_DEFINITION = re.compile(r"^\s*(\w+)\s*=(?!=)(.*)$", re.MULTILINE)
_LOOP = re.compile(r"for (\w+) in (?:tl\.)?range\((?:0, )?(?:(\w+), (\w+)|tl\.cdiv\((\w+), (\w+)\))\)")
_MOST_GUESSES, _DEEPEST = 3, 4


def tiles(fault: Fault) -> Iterator[Edit]:
    for kernel in (kernel for kernel in kernels(fault.lines, fault.places) if kernel.is_triton):
        body = "".join(fault.lines[n] for n in kernel.body)
        defined = dict(reversed(_DEFINITION.findall("\n".join(map(code_of, split(body))))))
        indices = [name for name, code in reversed(defined.items()) if "tl.arange(" in code and "None" not in code]
        for limits in islice(_limits(indices, kernel), _MOST_GUESSES):
            new = split(_masked(body, defined, limits))
            yield Edit("masks its tiles", dict(zip(kernel.body, new, strict=True)))


def padded_sums(fault: Fault) -> Iterator[Edit]:
    changed: dict[int, str] = {}
    for node, mask in summed_padding(fault.lines):
        if node.lineno == node.end_lineno:
            line = fault.lines[node.lineno - 1].encode()  # a node's columns count bytes
            start, value, end = (
                line[: node.col_offset],
                line[node.col_offset : node.end_col_offset],
                line[node.end_col_offset :],
            )
            changed[node.lineno - 1] = f"{start.decode()}tl.where({mask}, {value.decode()}, 0.0){end.decode()}"
    yield Edit("keeps masked elements out of a sum", changed)


def _limits(indices: list[str], kernel: Kernel) -> Iterator[dict[str, str]]:
    """A size for each index. By name first, as `offs_m` has `M`."""
    named = {index: size for index in indices for size in kernel.integers if index.lower().endswith(size.lower())}
    others = [index for index in indices if index not in named]
    for sizes in permutations([size for size in kernel.integers if size not in named.values()], len(others)):
        yield named | dict(zip(others, sizes, strict=True))
    yield named


def _masked(body: str, defined: Mapping[str, str], limits: Mapping[str, str]) -> str:
    """Every line keeps its number."""
    for access in reversed(list(TRITON_ACCESS.finditer(body))):
        end = closing(body, access.end() - 1)
        arguments = body[access.end() : end]
        if end is None or re.search("mask|boundary_check|<", arguments):
            continue
        pointer = _expanded(split_at(arguments, ",")[0], defined, limits)
        if "make_block_ptr" in pointer:
            sides = 2 if re.search(r"order=\(\d, \d\)", body) else 1
            added = f"boundary_check={tuple(range(sides))}" + ', padding_option="zero"' * (access[1] == "load")
        elif tests := list(_tests(pointer, body[: access.start()], defined, limits)):
            added = f"mask={' & '.join(tests)}" + ", other=0" * (access[1] == "load")
        else:
            continue
        given = arguments.rstrip().rstrip(",")
        body = f"{body[: access.end()]}{given}, {added}{arguments[len(given) :]}{body[end:]}"
    return body


def _expanded(code: str, defined: Mapping[str, str], indices: Mapping[str, str]) -> str:
    """With the definitions that it rests on, down to the indices."""
    names: list[str] = []
    for _ in range(_DEEPEST):
        new = [name for name in re.findall(r"\w+", code) if name in defined and name not in (*indices, *names)]
        names += new
        code = " ".join([code, *(defined[name] for name in dict.fromkeys(new))])
    return code


def _tests(pointer: str, before: str, defined: Mapping[str, str], limits: Mapping[str, str]) -> Iterator[str]:
    loops = {found[2] or found[4]: found for found in _LOOP.finditer(before)}
    for index, limit in limits.items():
        if use := re.search(rf"\b{index}\b(\[[None:, ]+\])?", pointer):
            loop = loops.get(limit)
            # A loop that moves a pointer along leaves the index where it began.
            is_moved = loop and not re.search(rf"\b{loop[1]}\b", defined[index])
            start = (f"{loop[1]} * {loop[5]} + " if loop[5] else f"{loop[1]} + ") if loop and is_moved else ""
            yield f"({start}{use[0]} < {limit})"
