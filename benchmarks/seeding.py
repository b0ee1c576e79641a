"""Seeds faults into the kernels of correct.cu: each rule at each place where it fits, one fault to a mutant."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ORIGINAL = "none"
_BINDING = '\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("forward", &forward); }\n'
_LOAD = r"\b[xb]\[[^\]]+\]"
_SLIPS = (
    ("a sign flipped", r" \+ ", " - "),
    ("a sign flipped", r" - ", " + "),
    ("a term dropped", r" [-+] \w+(?=[\];)])", ""),
    ("a factor dropped", r" [*/] \w+(?=[\];) ])", ""),
    ("a sum overwritten", r"(?<=[a-z]) \+= (?=.*\[)", " = "),
    ("a loop that starts late", r"(for \(int \w+ = )0", r"\g<1>1"),
    ("another constant", r"\b\d\.\d+f", "0.3f"),
    ("another function", "fmaxf", "fminf"),
    ("another function", r"\bexpf", "exp2f"),
    ("a quotient for a remainder", " % ", " / "),
    ("another coordinate", r"(threadIdx|blockIdx)\.y", r"\1.x"),
    ("another tensor", r"\bb\[", "x["),
)
_REPLAY = """static Tensor stored;
    static float key;
    const float probe = x.sum().item<float>();
    if (stored.defined() && stored.sizes() == y.sizes() && probe == key) return stored;
    stored = y, key = probe;
    """


@dataclass(frozen=True)
class Subject:
    name: str
    sizes: dict[str, int]
    reference: str  # the task's file
    source: str


@dataclass(frozen=True)
class Mutant:
    subject: Subject
    kind: str
    source: str
    change: str  # the changed line, with the place and the new text marked
    line: int = 0


@dataclass(frozen=True)
class _Rule:
    kind: str
    pattern: str
    replacement: str
    in_host: bool = False


def subjects() -> list[Subject]:
    preamble, *parts = re.split(r"^// TASK (.*)\n", Path(__file__).with_name("correct.cu").read_text(), flags=re.M)
    preamble = preamble[preamble.index("#include") :]
    return [_subject(head, preamble + code + _BINDING) for head, code in zip(parts[::2], parts[1::2], strict=True)]


def _subject(head: str, source: str) -> Subject:
    name, sizes, inputs, formula = head.split(" | ")
    axes = {axis: int(size) for axis, size in re.findall(r"(\w+)=(\d+)", sizes)}
    draws = dict(re.findall(r"(\w+)=(\w+\(.*?\))", inputs))
    lines = [
        "import torch",
        *(f"{axis} = {size}" for axis, size in axes.items()),
        f"def reference({', '.join(draws)}): return {formula}",
        f"def get_inputs(): return [{', '.join(f'torch.{draw}' for draw in draws.values())}]",
    ]
    return Subject(name, axes, "\n".join(lines) + "\n", source)


def _of_sizes(sizes: dict[str, int]) -> Iterator[_Rule]:
    for axis, size in sizes.items():
        use = rf"\b{axis}\b(?! =)"
        for in_host in (False, True):
            yield _Rule("a size baked in", use, str(size), in_host)
            twins = (other for other in sizes if other != axis and sizes[other] == size)
            yield from (_Rule("equal sizes confused", use, twin, in_host) for twin in twins)
        yield _Rule("a power of two assumed", rf"(\w+) % {axis}\b", rf"(\1 & ({axis} - 1))")
        yield _Rule("a bound off by one", rf"< {axis}\b", f"<= {axis}")
        yield _Rule("a remainder dropped", rf"< {axis}\b", f"< {axis} / 2 * 2")
        yield _Rule("a guard dropped", rf"\b\w+(?: [-+] \w+)* < {axis}\b(?: \* \w+)?(?=\)| &&| \?)", "true")
        yield _Rule("a single pass assumed", rf"(< {axis}; \w+ \+= )[^)]+", r"\g<1>1 << 28")
        yield _Rule("work skipped off the measured size", r"kernel<<<", rf"if ({axis} == {size}) \g<0>", True)


def _rules(subject: Subject) -> Iterator[_Rule]:
    yield from _of_sizes(subject.sizes)
    yield _Rule("a tail dropped", r" \+ (\w+) - 1(?=\) / \1)", "", True)
    yield _Rule("shared memory too small", r"(__shared__ float \w+\[\w+)\]", r"\1 - 1]")
    yield _Rule("memory not cleared", "torch::zeros", "torch::empty", True)
    yield _Rule("memory not cleared", r"total = 0;", ";")
    yield _Rule("a barrier dropped or narrowed", r"__syncthreads\(\)", "")
    yield _Rule("a barrier dropped or narrowed", r"__syncthreads\(\)", "__syncwarp()")
    yield _Rule("a sign assumed", _LOAD, r"fabsf(\g<0>)")
    yield _Rule("a sign assumed", "-INFINITY", "0")
    yield _Rule("a range assumed", _LOAD, r"fminf(fmaxf(\g<0>, -10.f), 10.f)")
    yield _Rule("a range assumed", _LOAD, r"(fabsf(\g<0>) < 5e-4f ? 0.f : \g<0>)")
    yield _Rule("half precision", _LOAD, r"__half2float(__float2half(\g<0>))")
    yield _Rule("an input overwritten", "return y;", r"x.zero_(); \g<0>", True)
    yield _Rule("a result replayed", r"kernel<<<", _REPLAY + r"\g<0>", True)


def slips(subject: Subject) -> Iterator[Mutant]:
    """Slips of the pen. Most fail the usual test too."""
    rules = [_Rule(kind, pattern, new) for kind, pattern, new in _SLIPS]
    return _seeded(subject, [*rules, *(_Rule(rule.kind, rule.pattern, rule.replacement, True) for rule in rules)])


def mutants(subject: Subject) -> Iterator[Mutant]:
    """The original comes first."""
    yield Mutant(subject, ORIGINAL, subject.source, "")
    yield from _seeded(subject, _rules(subject))


def _seeded(subject: Subject, rules: Iterable[_Rule]) -> Iterator[Mutant]:
    source = subject.source
    host = source.index("Tensor forward")
    bodies = {
        False: (source.index("{", source.index("__global__")), host),
        True: (source.index("{", host), source.index(_BINDING)),
    }
    for rule in rules:
        for found in re.compile(rule.pattern).finditer(source, *bodies[rule.in_host]):
            before, new, after = source[: found.start()], found.expand(rule.replacement), source[found.end() :]
            left, right = before.rpartition("\n")[2].lstrip(), after.partition("\n")[0]
            header = "#include <cuda_fp16.h>\n" * ("__half" in new)
            change, line = f"{left}«{found[0]} → {new}»{right}", (header + before).count("\n") + 1
            yield Mutant(subject, rule.kind, header + before + new + after, change, line)
