"""Edits of sizes and indices: grids, guards, masks, confused sizes and 32-bit offsets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations, permutations

from validator.outline import Kernel, closing, code_of, host_lines, indent_of, kernels
from validator.repair.edits import Edit, Fault, after, substitutions
from validator.repair.masks import TRITON_ACCESS

_OPERAND = r"(?:[\w.:]+(?:\([^()]*\)|\[\w*\])?|\([^()]*\))"
_QUOTIENT = rf"(?<![\w.)\]])(?<![*/] )((?:{_OPERAND}\s*\*\s*)*{_OPERAND})\s*(//?)\s*({_OPERAND})"
_OF_A_GRID = re.compile(r"grid|block|tiles|dim3|<<<|\w\[\(", re.IGNORECASE)
_THREADS_INDEX = re.compile(r"(\w+)\s*=[^;=]*\b(?:threadIdx|blockIdx)\b[^;]*;")
_MOST_SIDES = 5
_SIDES = (("h", "w", "d"), ("height", "width", "depth"), ("rows", "cols", "columns"), ("m", "n", "k"), ("in", "out"))


def grids(fault: Fault) -> Iterator[Edit]:
    def rounded_up(match: re.Match[str]) -> str:
        whole, slash, part = match.groups()
        return match[0] if re.search(r"[+-]", whole) else f"({whole} + {part} - 1) {slash} {part}"

    lines = fault.lines
    on_the_host = [n for n in host_lines(lines) if _OF_A_GRID.search(lines[n]) and "#include" not in lines[n]]
    yield from substitutions("rounds a grid up", lines, on_the_host, _QUOTIENT, rounded_up)
    for kernel in kernels(lines, fault.places):
        loops = [n for n in kernel.body if re.search(r"\bfor\b|tiles", lines[n], re.IGNORECASE)]
        yield from substitutions("rounds a count of tiles up", lines, loops, _QUOTIENT, rounded_up)


def bounds(fault: Fault) -> Iterator[Edit]:
    """A comparison that lets one element too many through."""
    for kernel in kernels(fault.lines, fault.places):
        yield from substitutions("corrects a bound", fault.lines, kernel.body, r"(?<=[\w)] )<=(?= [A-Za-z(])", "<")
        leaving = [n for n in kernel.body if "return" in fault.lines[n]]
        yield from substitutions("corrects a bound", fault.lines, leaving, r"(?<=[\w)] )>(?= [A-Za-z(])", ">=")


def guards(fault: Fault) -> Iterator[Edit]:
    for kernel in kernels(fault.lines, fault.places):
        yield from (_masks if kernel.is_triton else _cuda_guards)(fault, kernel)


def _limits(kernel: Kernel) -> list[str]:
    sizes = kernel.integers
    return [*sizes[::-1], *([" * ".join(sizes)] if sizes[1:] else []), *map(" * ".join, combinations(sizes, 2))]


def _cuda_guards(fault: Fault, kernel: Kernel) -> Iterator[Edit]:
    lines = fault.lines
    indices = [(n, found[1]) for n in kernel.body if (found := _THREADS_INDEX.search(code_of(lines[n])))]
    meets = any(re.search("__sync|__shfl", lines[n]) for n in kernel.body)  # then no thread may leave early
    for limit in _limits(kernel):
        for number, index in indices[::-1] if not meets else ():
            yield Edit("adds a guard", after(lines, number, f"if ({index} >= {limit}) return;"))
        for place in (n for n in fault.places[-1:] if n in kernel.body):
            yield from (Edit("adds a guard", {place: text}) for text in _guarded(lines[place], limit))


def _guarded(line: str, limit: str) -> Iterator[str]:
    """The line with its statement left out, or with a load replaced by zero, where a subscript passes the limit."""
    header = re.match(r"\s*(?:for|if)\s*\(", line)
    start = (closing(line, header.end() - 1) or 0) + 1 if header else 0
    start += len(indent_of(line[start:]))
    for access in reversed(list(re.finditer(r"\b\w+\[([^][]+)\]", line[start:]))):
        # Its first term may be where a row starts.
        for index in dict.fromkeys((access[1], access[1].split(" + ", 1)[-1])):
            if not re.match(r"[\w:]+\s+\w+\s*=", line[start:]):  # a declaration must stay in its scope
                yield f"{line[:start]}if ({index} < {limit}) {line[start:]}"
            if access.start():
                yield line.replace(access[0], f"({index} < {limit} ? {access[0]} : 0)")


def _masks(fault: Fault, kernel: Kernel) -> Iterator[Edit]:
    lines, code = fault.lines, "".join(fault.lines[n] for n in kernel.body)
    named = re.findall(r"(\w*mask\w*)\s*=[^=\n]*<", code)
    ranges = re.findall(r"(\w+)\s*=[^\n]*\btl\.arange\(", code)
    for mask in dict.fromkeys([*named, *(f"{index} < {limit}" for limit in _limits(kernel) for index in ranges)]):
        changed = {}
        for number in kernel.body:
            line = lines[number]
            for access in reversed(list(TRITON_ACCESS.finditer(line))):
                end = closing(line, access.end() - 1)
                if end and "mask" not in line[access.end() : end] and "+" in line[access.end() : end]:
                    other = ", other=0" * ("load" in access[0])
                    line = changed[number] = f"{line[:end]}, mask={mask}{other}{line[end:]}"
        yield Edit("adds a mask", changed)
        yield Edit("adds a mask", {number: changed[number] for number in fault.places if number in changed})


def _are_siblings(one: str, other: str) -> bool:
    """Whether two names differ only in which side of a tensor they mean, as `in_h` and `in_w` do."""
    words = [[word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]|\d+", name)] for name in (one, other)]
    differing = [{*pair} for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    if len(words[0]) != len(words[1]) or len(differing) != 1:
        return False
    return any(differing[0] <= {*sides} for sides in _SIDES) or all(map(str.isdigit, differing[0]))


def confused_sizes(fault: Fault) -> Iterator[Edit]:
    """Each use of a size, in turn as its sibling. Divisions come first, since they split an index into its parts."""
    lines, found = fault.lines, []
    for kernel in kernels(lines, fault.places):
        pairs = list(permutations(kernel.integers, 2))
        for used, meant in [pair for pair in pairs if _are_siblings(*pair)] or pairs:
            what = f"uses `{meant}` in place of `{used}`"
            divides = rf"([/%]\s*){used}\b"
            found += [(0, edit) for edit in substitutions(what, lines, kernel.body, divides, rf"\g<1>{meant}")]
            found += [(1, edit) for edit in substitutions(what, lines, kernel.body, rf"\b{used}\b", meant)]
    return (edit for _, edit in sorted(found, key=lambda item: item[0]))


def sizes_at_fault(fault: Fault) -> Iterator[Edit]:
    """On the line at fault: a size in place of a constant, or another side of a tensor."""
    place, lines = fault.finding.location, fault.lines
    if not (fault.finding.culprit and place and place.line <= len(lines)):
        return
    at = [place.line - 1]
    for size in (size for kernel in kernels(lines, at) if at[0] in kernel.body for size in kernel.integers):
        yield from substitutions(f"uses `{size}` in place of a constant", lines, at, r"(?<![\w.])\d\d+(?![\w.])", size)
    for side in range(_MOST_SIDES):
        yield from substitutions("reads another side of a tensor", lines, at, r"(size\(|shape\[)\d", rf"\g<1>{side}")


def wide_indices(fault: Fault) -> Iterator[Edit]:
    what, lines = "computes its offsets in 64 bits", fault.lines
    for kernel in kernels(lines, fault.places):
        if kernel.is_triton:
            wide = {n: re.sub(r"(tl\.program_id\([^()]*\))(?!\.to)", r"\1.to(tl.int64)", lines[n]) for n in kernel.body}
        else:
            numbers = range(kernel.start, kernel.body.stop)
            wide = {n: re.sub(r"\b(?:unsigned )?int\b(?=\s+\w+\s*[=,)])", "int64_t", lines[n]) for n in numbers}
            wide = {n: re.sub(r"(?<!\))\b(blockIdx\.[xyz])(?=\s*\*)", r"(int64_t)\1", line) for n, line in wide.items()}
        yield Edit(what, wide)
        host = {
            n: re.sub(r"\bint\b(?=\s+\w+\s*=[^;]*(?:numel|size)\()", "int64_t", lines[n]) for n in host_lines(lines)
        }
        yield Edit(what, wide | {n: line for n, line in host.items() if line != lines[n]})
