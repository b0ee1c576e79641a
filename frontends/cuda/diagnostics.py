"""Reads a compiler's complaint, and says whose fault it can be."""

from __future__ import annotations

import re
from dataclasses import dataclass

_LOCATED = re.compile(
    r"^(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:fatal |catastrophic )?error(?: #[\w-]+)?: (.*)$", re.MULTILINE
)
_MISSING_HEADER = re.compile(r'([^\s:"]+): No such file|cannot open source file "([^"]+)"')
_LIBRARY_HEADER = re.compile(r"(cu|nv|nccl|npp|mkl|omp|Python|Eigen|boost|kittens).*")
_LIBRARY_NAME = re.compile(r"(?i)\b\w*(cublas|cudnn|cusparse|cusolver|cufft)\w*")
_OUT_OF_RESOURCES = re.compile(
    r"(?i)out of memory|memory exhausted|cannot allocate|killed|no space left|internal (compiler )?error"
)
# No header could make these go away, unless the line itself uses something of torch's.
_HEADER_INDEPENDENT = re.compile(
    r"expression must have a constant value|a variable length array|missing closing quote"
    r"|missing terminating|unrecognized token"
    r"|stray '|invalid preprocessing directive|unterminated|duplicate parameter name"
    r"|has already been declared in the current scope|__global__ function must have a \"void\" return type"
)
_TORCH_NAME = re.compile(r"\b(torch|at|c10|py|pybind11|std)::|\b(AT|C10|TORCH)_")


@dataclass(frozen=True)
class Complaint:
    message: str
    file: str = ""  # relative to the build's source folder; empty if the error lies elsewhere
    line: int = 0

    @property
    def missing_header(self) -> str:
        found = _MISSING_HEADER.search(self.message)
        return (found[1] or found[2]) if found else ""

    def this_machine_lacks(self, source_line: str) -> str:
        """What the error shows to be missing here, that the candidate's own machine may have had."""
        if _OUT_OF_RESOURCES.search(self.message):
            return "the resources to compile it"
        if self.missing_header.startswith(("cutlass/", "cute/")):
            return f"the header {self.missing_header} (try: pip install 'kernel-validator[cutlass]')"
        if self.missing_header.startswith(("tvm/", "dlpack/")):
            return f"the header {self.missing_header} (try: pip install 'kernel-validator[tvm-ffi]')"
        if _LIBRARY_HEADER.fullmatch(self.missing_header):
            return f"the header {self.missing_header}"
        found = _LIBRARY_NAME.search(f"{self.message} {source_line}")
        return f"the library call {found[0]}" if found else ""

    def is_header_independent(self, source_line: str) -> bool:
        return bool(self.file and _HEADER_INDEPENDENT.search(self.message) and not _TORCH_NAME.search(source_line))


def first_complaint(output: str, root: str) -> Complaint:
    output = output.replace("\u2018", "'").replace("\u2019", "'")
    if found := _LOCATED.search(output):
        inside = found[1].startswith(f"{root}/")
        where = (found[1].removeprefix(f"{root}/"), int(found[2] or found[3])) if inside else ()
        return Complaint(found[4][:500], *where)
    lines = [line.strip() for line in output.splitlines() if re.search("error|fatal|multiple definition", line)]
    return Complaint((lines[0] if lines else output.strip())[-500:].replace(f"{root}/", ""))
