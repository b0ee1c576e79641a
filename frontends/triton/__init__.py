"""Triton. Its own front end runs in the guest, and the rest of each compilation is a build like any other."""

from __future__ import annotations

import ast
import json
import math
import re

from validator.frontends.interface import FrontEnd
from validator.model.report import Location
from validator.ptxsim.gpus import WARP
from validator.sandbox.build_request import BuildRequest
from validator.sandbox.source import SourceFile, parse_python

_OPERATIONS_ON_A_TILE = 128  # in a long kernel that is not unrolled
_NAMES_SHARED = re.compile(r"inline_asm.*shared")
_BY_TARGET = re.compile(r"target_info|get_current_target|inline_asm|tensor_descriptor|TensorDescriptor|gluon")


def _has_maths(request: BuildRequest) -> bool:
    return any(re.search(r"__nv_|math\.(erf|log|sin|cos)", text) for text in request.files.values())


def _widest_tile(request: BuildRequest) -> int:
    """Elements for each thread. A loop that is unrolled takes as long to build as a wider tile, and counts as one."""
    warps = re.search(r'"num_warps": ([1-9]\d?)', request.cuda_flags[0])
    threads = WARP * (int(warps[1]) if warps else 1)
    tiles = [_elements_of(line) // threads for text in request.files.values() for line in text.splitlines()]
    return max([*tiles, sum(tiles) // _OPERATIONS_ON_A_TILE])


def _elements_of(operation: str) -> int:
    shapes = re.findall(r"tensor<((?:\d{1,9}x)+)", operation)
    return max((math.prod(map(int, shape.split("x")[:-1])) for shape in shapes), default=0)


def _with_private_shared_memory(request: BuildRequest, built: bytes) -> str | None:
    """Gluon and inline assembly can reach it."""
    is_private = all(name.endswith(".ttir") and not _NAMES_SHARED.search(text) for name, text in request.files.items())
    return json.loads(built)["stages"]["ptx"] if is_private else None


def _decorators(source: SourceFile, name: str) -> list[ast.expr]:
    """Those that are Triton's of this name. torch and numba have a `jit` too."""
    try:
        nodes = list(ast.walk(parse_python(source.text)))
    except SyntaxError:
        return []
    spellings = {f"triton.{name}"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("triton"):
            spellings |= {imported.asname or name for imported in node.names if imported.name == name}
    every = [decorator for node in nodes if isinstance(node, ast.FunctionDef) for decorator in node.decorator_list]
    return [decorator for decorator in every if ast.unparse(getattr(decorator, "func", decorator)) in spellings]


def _first_kernel(source: SourceFile) -> Location | None:
    for decorator in _decorators(source, "jit"):
        text = "@" + ast.unparse(getattr(decorator, "func", decorator))
        return Location(file=str(source.path), line=decorator.lineno, text=text)
    return None


def _configurations(source: SourceFile) -> int:
    """The longest list that is written out in an `autotune`."""
    counts = [1]
    for decorator in _decorators(source, "autotune"):
        if isinstance(decorator, ast.Call):
            given = [*decorator.args[:1], *(word.value for word in decorator.keywords if word.arg == "configs")]
            counts += [len(configs.elts) for configs in given if isinstance(configs, ast.List | ast.Tuple)]
    return max(counts)


def _told_of_target(text: str, arch: int) -> int | None:
    """For anything else, Triton only picks other instructions of the same meaning."""
    return arch if "triton" in text and _BY_TARGET.search(text) else None


FRONT_END = FrontEnd(
    "triton",
    compiler=f"{__name__}.compiler",
    package="triton",
    driver=f"{__name__}.driver",
    slow_imports=(
        *("triton", "triton.experimental.gluon", "triton.backends.nvidia.driver", "triton.tools.tensor_descriptor"),
        f"{__name__}.driver",
    ),
    needs_proof_build=_has_maths,
    widest_tile=_widest_tile,
    with_private_shared_memory=_with_private_shared_memory,
    told_of_target=_told_of_target,
    first_kernel=_first_kernel,
    configurations=_configurations,
)
