"""Edits that add a missing barrier, wait or fence, or put a launch on the caller's stream."""

from __future__ import annotations

import re
from collections.abc import Iterator

from validator.outline import Lines, code_of, depths, host_lines, indent_of, kernels
from validator.repair.edits import Edit, Fault, after, before, substitutions

_MOST_PLACES = 6
_WAIT = r"((?:wait_group[\w.]*|wait_prior|store_wait)[ (<]\s*(?:pendings=)?)[1-9]\d*"
_STREAM = "at::cuda::getCurrentCUDAStream()"
_STREAM_HEADER = "#include <ATen/cuda/CUDAContext.h>"


def _starts_a_statement(lines: Lines, number: int) -> bool:
    earlier = next((code for n in reversed(range(number)) if (code := code_of(lines[n]))), "")
    own = code_of(lines[number]).strip()
    return bool(own) and earlier.endswith((";", "{", "}")) and not own.startswith("else")


def barriers(fault: Fault) -> Iterator[Edit]:
    """Between the two accesses, and else before their loop goes round. Places outside branches come first."""
    lines, depth = fault.lines, depths(fault.lines)
    for kernel in kernels(lines, fault.places) if fault.places else ():
        first, last = min(fault.places), max(fault.places)
        if kernel.is_triton:
            yield Edit("adds a barrier", before(lines, last, "tl.debug_barrier()"))
            continue
        between = sorted(range(first + 1, last + 1), key=lambda n: (depth[n], -n))
        ends = [n for n in range(last + 1, kernel.body.stop - 1) if depth[n + 1] < min(depth[last : n + 1])]
        usable = [[n for n in part if _starts_a_statement(lines, n)][:_MOST_PLACES] for part in (between, ends)]
        # A read that a later trip overwrites needs the barrier at the loop's end.
        for number in [n for part in usable[:: -1 if fault.places[0] == last else 1] for n in part]:
            indent = indent_of(lines[number]) + "    " * lines[number].lstrip().startswith("}")
            yield Edit("adds a barrier", before(lines, number, "__syncthreads();", indent=indent))


def waits(fault: Fault) -> Iterator[Edit]:
    lines, message = fault.lines, fault.finding.message
    for kernel in kernels(lines, fault.places):
        yield from substitutions("waits for all that is in flight", lines, kernel.body, _WAIT, r"\g<1>0")
        if "cp.async.bulk.wait_group" in message:
            for number in (n for n in kernel.body if "bulk.commit_group" in lines[n]):
                wait = 'asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");'
                yield Edit("waits for a bulk store", after(lines, number, wait))
        if "fence.proxy.async" in message and fault.places and not kernel.is_triton:
            fence = 'asm volatile("fence.proxy.async;" ::: "memory");'
            yield Edit("adds a proxy fence", before(lines, fault.places[-1], fence))


def callers_stream(fault: Fault) -> Iterator[Edit]:
    def with_stream(launch: re.Match[str]) -> str:
        count = re.sub(r"\([^()]*\)", "", re.sub(r"\([^()]*\)", "", launch[1])).count(",") + 1
        return f"<<<{launch[1]}{', 0' * (count == 2)}, {_STREAM}>>>" if count < 4 else launch[0]

    lines = fault.lines
    changed = {n: re.sub(r"<<<(.*?)>>>", with_stream, lines[n]) for n in host_lines(lines) if "<<<" in lines[n]}
    for number, line in enumerate(lines) if changed and _STREAM_HEADER not in "".join(lines) else ():
        if "#include <torch/" in line and number < min(changed):
            changed |= after(lines, number, _STREAM_HEADER)
    yield Edit("launches on the caller's stream", changed)
