"""Finds a library's kernels and their references by reading its tests: a test calls one of each."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.tasks import names
from validator.tasks.candidate import defaults_of
from validator.tasks.dependencies import python_text

_REFERENCE_WORDS = {
    "ref",
    "reference",
    "naive",
    "torch",
    "pytorch",
    "baseline",
    "eager",
    "native",
    "golden",
    "expected",
}
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_LAUNCHES = re.compile(r"@triton\.jit|@triton\.autotune|\bload_inline\b|cpp_extension|torch\.ops\.(?!aten)")
_OF_ONE_SIDE = {*_REFERENCE_WORDS, "tri", "triton", "cuda", "fused", "custom", "kernel", "test", "clone", "copy"}
_COPYING = re.compile(r"\.(clone|detach|contiguous|float|double|requires_grad_)\((True)?\)|\.to\(torch\.float\d*\)")
_NAME = re.compile(r"[A-Za-z_]\w*")
_DEEPEST_IMPORT = 3


@dataclass(frozen=True)
class Found:
    entry: names.Definition
    reference: str
    test: names.Test


class Finder:
    def __init__(self, roots: Sequence[Path], extensions: Sequence[str]) -> None:
        self._roots = roots
        self._extensions = set(extensions)
        self._launches = functools.cache(self._leads_to_a_kernel)

    def pairs(self, folder: Path) -> Iterator[Found]:
        """For each kernel, the first test that calls it and one reference with the same arguments."""
        seen = set()
        for file in names.test_files(folder):
            for test in names.tests_in(file):
                calls = test.calls(self._roots)
                references = [found for found in calls if _is_named_as_a_reference(found)]
                kernels = [found for found in calls if found not in references and self._is_a_kernel(found, file)]
                for kernel in (kernel for kernel in kernels if kernel not in seen):
                    alike = [other for other in references if _are_alike(other, kernel, calls)]
                    if len(alike) == 1 and sum(_are_alike(alike[0], other, calls) for other in kernels) == 1:
                        seen.add(kernel)
                        yield Found(kernel, alike[0].name, test)
                    elif not references and (namesake := _namesake_in_torch(kernel, calls[kernel], test)):
                        seen.add(kernel)
                        yield Found(kernel, namesake, test)

    def _is_a_kernel(self, found: names.Definition, test_file: Path) -> bool:
        assert found.node
        is_helper = found.file == test_file or "util" in found.file.stem or "assert" in found.name.partition(":")[2]
        return not is_helper and self._launches(found.file, _DEEPEST_IMPORT)

    def _leads_to_a_kernel(self, file: Path, depth: int) -> bool:
        if _LAUNCHES.search(python_text(file)):
            return True
        imported = names.imports_of(file, names.module_name(file, self._roots)).values()
        if any({name.partition(":")[0], name.replace(":", ".")} & self._extensions for name in imported):
            return True
        definitions = (names.definition_of(name, self._roots) for name in imported if ":" in name and depth)
        return any(self._launches(found.file, depth - 1) for found in definitions if found and found.file != file)


def _is_named_as_a_reference(found: names.Definition) -> bool:
    return not _REFERENCE_WORDS.isdisjoint(word.lower() for word in _WORD.findall(found.name.partition(":")[2]))


def _are_alike(reference: names.Definition, kernel: names.Definition, calls: dict[names.Definition, ast.Call]) -> bool:
    """Both are modules or both are functions, and the test gives them the same arguments, or copies of those."""
    is_module = [isinstance(x.node, ast.ClassDef) and "." not in x.name.partition(":")[2] for x in (reference, kernel)]
    as_written = [calls[reference], calls[kernel]]
    bare = [_without_defaults(found, calls[found]) for found in (reference, kernel)]
    return is_module[0] == is_module[1] and (_have_the_same_arguments(*as_written) or _have_the_same_arguments(*bare))


def _without_defaults(callee: names.Definition, call: ast.Call) -> ast.Call:
    """Drops each keyword that only repeats its default, since the other side need not know it."""
    if not isinstance(function := callee.node, ast.FunctionDef):
        return call
    defaults = {name: ast.unparse(value) for name, value in defaults_of(function).items()}
    keywords = [word for word in call.keywords if defaults.get(word.arg or "") != ast.unparse(word.value)]
    return ast.Call(call.func, call.args, keywords)


def _namesake_in_torch(kernel: names.Definition, call: ast.Call, test: names.Test) -> str | None:
    """Such as `torch.nn:LayerNorm` for `FusedLayerNorm`."""
    alike = (name for name, other in test.calls_of_torch().items() if _have_the_same_arguments(call, other))
    return next((name for name in alike if kernel.name.endswith(name.partition(":")[2])), None)


def _have_the_same_arguments(*calls: ast.Call) -> bool:
    places = min(len(call.args) for call in calls)
    first, second = ([*map(_without_copying, [*call.args, *(x.value for x in call.keywords)])] for call in calls)
    return first[:places] == second[:places] and sorted(first) == sorted(second)


def _without_copying(argument: ast.expr) -> str:
    """So `x_ref.detach().clone()` reads as `x` does."""
    text = _COPYING.sub("", ast.unparse(argument))
    return _NAME.sub(lambda name: "_".join(_words_of(name[0])), text)


def _words_of(name: str) -> list[str]:
    return [word for word in name.rstrip("0123456789").lower().split("_") if word and word not in _OF_ONE_SIDE]
