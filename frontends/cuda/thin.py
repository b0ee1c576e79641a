"""Writes the thin stand-in for the torch headers, cut down to what one extension names."""

from __future__ import annotations

import re
from pathlib import Path

from validator.frontends.cuda import operators
from validator.sandbox.build_request import INCLUDE_LINE, BuildRequest

# The first pattern that matches a real header's path gives its stand-in. Those that match none,
# or map to nothing, are missing from the thin build, and the real headers get the last word.
_STAND_INS = (
    (r"torch/(extension|python|torch|csrc/utils/pybind)\.h", "extension"),
    (r"torch/(all|script|cuda|nn/functional.*)\.h", "torch"),
    (r"torch/csrc/(autograd/python_variable|Exceptions)\.h", "python_api"),
    (r"torch/library\.h", "library"),
    (r"torch/types\.h", "types"),
    (r"pybind11/(pybind11|stl|pytypes|cast|functional|numpy)\.h", "pybind"),
    (r"c10/cuda/CUDA(Exception|Macros)\.h", "cuda_exception"),
    (r"c10/cuda/CUDA(Stream|Functions)\.h", "cuda_stream"),
    (r"c10/cuda/CUDAGuard\.h", "cuda_guard"),
    (r"ATen/cuda/(CUDAContext(Light)?|Exceptions|CUDAUtils|CUDABlas)\.h", "cuda_context"),
    (r"ATen/(AccumulateType|OpMathType)\.h", "accumulate"),
    (r"ATen/cuda/EmptyTensor\.h", "empty_tensor"),
    (r"(ATen|c10)/.*", "aten"),
)
# The real headers bring in most of the standard library. Each of these costs time, so it comes only when named.
_BROUGHT_IN = {
    "algorithm": r"max|min|clamp|\w*sort|fill\w*|copy\w*|find\w*|reverse|transform|equal|\w+_element|\w+_bound|\w+_of"
    r"|for_each|count\w*|unique|remove\w*|minmax|swap_ranges|rotate",
    "numeric": r"accumulate|iota|gcd|lcm|inner_product|partial_sum|reduce",
    "functional": r"function|multiplies|plus|minus|hash|bind|c?ref|greater|less",
    "memory": r"\w+_ptr|make_(unique|shared)",
    "map": r"(multi)?map",
    "set": r"(multi)?set",
    "unordered_map": r"unordered_map",
    "unordered_set": r"unordered_set",
    "list": r"list",
    "deque": r"deque",
    "mutex": r"\w*mutex|\w+_lock|lock_guard|call_once|once_flag",
    "atomic": r"atomic",
    "thread": r"thread|this_thread",
    "chrono": r"chrono",
    "complex": r"complex",
    "variant": r"variant",
    "random": r"mt19937\w*|random_device|\w+_distribution",
    "iomanip": r"set(w|precision|fill)",
}
_STREAMS = re.compile(r"cout|cerr|endl|\w*stringstream|ostream")
_HALF = re.compile(
    r"(?i).*(half|bfloat|bf16|REDUCED_FLOAT).*|C10_(HOST|DEVICE|RESTRICT|UNLIKELY|LIKELY).*|CUDA_KERNEL_ASSERT"
)
_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/', re.DOTALL)


def write_headers(request: BuildRequest, folder: Path, torch_include: Path) -> None:
    text = "\n".join(request.files.values())
    code = _COMMENT.sub(" ", text)
    names = set(re.findall(r"[A-Za-z_]\w*", code))
    called = set(re.findall(r"\b([A-Za-z_]\w*)\s*\(", code)) | set(re.findall(r"\b(?:at|torch)::(\w+)", code))
    generated = {
        "kv/wanted.inc": _wanted(code, names),
        "kv/methods.inc": operators.methods(torch_include, called),
        "kv/functions.inc": operators.functions(torch_include, called),
    }
    for header in set(INCLUDE_LINE.findall(text)):
        part = next((part for pattern, part in _STAND_INS if re.fullmatch(pattern, header)), None)
        real = (torch_include / header, torch_include / "torch/csrc/api/include" / header)
        if part and ".." not in header and len(header) < 200 and any(path.is_file() for path in real):
            generated[header] = f"#include <kv/{part}.h>\n"
    for name, content in generated.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    (folder / "torch").mkdir(exist_ok=True)
    (folder / "torch" / "headeronly").symlink_to(torch_include / "torch" / "headeronly")


def _wanted(code: str, names: set[str]) -> str:
    standard = names if re.search(r"using\s+namespace\s+std\b", code) else set(re.findall(r"\bstd\s*::\s*(\w+)", code))
    # std::min and std::max come with <vector>, all but their overloads for a braced list.
    if not re.search(r"\b(min|max)\s*(<[^>]*>)?\s*\(\s*\{", code):
        standard = standard - {"min", "max"}
    lines = [
        f"#include <{header}>"
        for header, pattern in _BROUGHT_IN.items()
        if any(re.fullmatch(pattern, name) for name in standard)
    ]
    if any(map(_STREAMS.fullmatch, standard)):
        lines += ["#include <iostream>", "#include <sstream>", "#define KV_WANTS_STREAMS"]
    if any(map(_HALF.fullmatch, names - {name for name in names if re.match(r"half_|.*[a-z]_half$", name)})):
        lines += [f"#include <torch/headeronly/util/{name}.h>" for name in ("Half", "BFloat16")]
    lines += [
        f"#include <torch/headeronly/util/{name}.h>" for name in ("Float8_e4m3fn", "Float8_e5m2") if name in names
    ]
    if "functional" in names:
        lines.append("#define KV_WANTS_FUNCTIONAL")
    if any(name.startswith("TORCH_LIBRARY") for name in names):
        lines.append("#define KV_WANTS_LIBRARY")
    if "PyObject" in names:
        lines.append("#define KV_WANTS_PYTHON")
    return "\n".join([*lines, ""])
