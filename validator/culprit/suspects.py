"""Lines that look guilty where no mutant cures the output, and the line of host code behind a launch."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from validator.culprit.mutants import Locate, Mutant
from validator.culprit.padding import summed_padding
from validator.culprit.ptx import Launched
from validator.culprit.sizes import Size
from validator.culprit.text import Text, holds, rounds_down
from validator.model.names import plain_name

_ALLOCATION = re.compile(r"\b(?:new_)?(?:empty|zeros|full)\s*\(")
_OF_A_SHAPE = re.compile(r"\w+\.(?:size\(-?\d\)|shape\[-?\d\])")
_UNSTABLE = (
    (r"exp\w*\(|[sc]\w+h[f(]", "It has an exponential, and the output is not finite.", "Keep this exponent small."),
    (r"-\s*(\w+)\s*\*\s*\1\b", "It subtracts a square, which cancels far from zero.", "Subtract the mean first."),
)


@dataclass(frozen=True)
class Suspect:
    line: int  # counted from 0
    why: str
    advice: str


class Suspects:
    """All are in the candidate's main file."""

    def __init__(self, text: Text, ran: set[int], sizes: Sequence[Size]) -> None:
        """`ran`: the lines of the failing trial. `sizes`: those at fault come first."""
        self.text, self.ran = text, ran
        self._changed = [size for size in sizes if size.passing != size.failing]
        # At a file's top level, a number is harmless until something uses it.
        self.inner = [number for number in sorted(ran) if text.code[number][:1].isspace()]

    def behind_shape(self, kernel: Launched, *, of_grid: bool) -> int | None:
        """The line that decides its grid, or else its block."""
        launch = self.text.launch(plain_name(kernel.name), self.ran)
        if launch is None:
            return None
        line, shape, _ = launch
        found = self.text.behind(line, shape[0 if of_grid else min(1, len(shape) - 1)])
        guilty = [n for n, code in found if of_grid and (rounds_down(code) or re.search(r"min\b", code))]
        computed = [n for n, code in found if re.search(r"[/*]|cdiv", code)]
        named = [n for n, code in found if not code.strip().isidentifier()]
        return (guilty or self._with_a_size(found) or self._read_twice(found) or computed or named or [line])[0]

    def behind_launch(self, mutant: Mutant) -> int | None:
        if mutant.shape:
            return self.behind_shape(mutant.kernel, of_grid=mutant.shape.grid != mutant.kernel.shape.grid)
        launch = self.text.launch(plain_name(mutant.kernel.name), self.ran)
        if launch is None:
            return None
        line, _, arguments = launch
        chosen = [x for n, x in enumerate(arguments) if any(n == argument.position for argument in mutant.arguments)]
        found = [step for number, argument in chosen for step in self.text.behind(number, argument)]
        spelled = [n for n, code in found if mutant.number is not None and holds(code, mutant.number)]
        computed = [n for n, code in found if re.search(r"[-+*/]", code) and len(chosen) == 1]
        return [
            *spelled,
            *self._with_a_size(found),
            *self._read_twice(found),
            *computed,
            *(n for n, _ in chosen),
            line,
        ][0]

    def _with_a_size(self, found: list[tuple[int, str]]) -> list[int]:
        lines = [n for size in self._changed if size.passing > 2 for n, code in found if holds(code, size.passing)]
        return [n for n in lines if any(n in self.text.sizes_spelled([n], size.passing) for size in self._changed)]

    def _read_twice(self, found: list[tuple[int, str]]) -> list[int]:
        """Definitions that read a side of a tensor which another name near them has too."""

        def names_of(side: str, number: int) -> set[str]:
            near = "\n".join(self.text.code[max(0, number - 6) : number + 7])
            return set(re.findall(rf"(\w+) = {re.escape(side)}\s*[,;\n]", near))

        return [n for n, code in found if _OF_A_SHAPE.fullmatch(code.strip()) and len(names_of(code.strip(), n)) > 1]

    def of_a_wrong_shape(self) -> Iterator[Suspect]:
        """The last allocation is taken for the output's, unless a `return` names another."""
        code = self.text.code
        returned = {name for n in self.inner if "return" in code[n] for name in re.findall(r"\w+", code[n])}
        named = [n for n in self.inner if returned.intersection(re.findall(r"(\w+) = ", code[n]))]
        for number in [*reversed(named), *reversed(self.inner)]:
            if made := _ALLOCATION.search(self.text.code[number]):
                found = self.text.behind(number, self.text.code[number][made.end() :])
                computed = [n for n, code in found if re.search(r"[-+/]", code)]
                line = [*self._with_a_size(found), *self._read_twice(found), *computed, number][0]
                yield Suspect(line, "The output's shape comes from it.", "Compare this size with the reference's.")

    def with_constants(self, reals: Mapping[str, tuple[float, float]]) -> Iterator[Suspect]:
        changed = [*((f"`{name}`", old) for name, (old, _) in reals.items())]
        changed += [(size.name, size.passing) for size in self._changed if size.passing > 2]
        for name, value in changed:
            for line in self.text.sizes_spelled(self.inner, value):
                why = f"It holds {value:g}, which {name} is only where the kernel passes."
                yield Suspect(line, why, "Take this constant from the arguments.")

    def ignoring(self, axes: Sequence[str]) -> Iterator[Suspect]:
        """An init argument that nothing reads, even if the model keeps it."""
        code = self.text.code
        start = next((n for n, line in enumerate(code) if re.match(r"class ModelNew\b", line)), len(code))
        end = next((n for n in range(start + 1, len(code)) if code[n][:1].strip()), len(code))
        for name in axes:
            lines = [n for n in range(start, end) if re.search(rf"\b{re.escape(name)}\b", code[n])]
            if lines and all(code[n].strip() == f"self.{name} = {name}" for n in lines[1:]):
                yield Suspect(lines[-1], f"It takes `{name}`, and nothing reads that.", "Pass this argument on.")

    def with_remainders(self, failing: list[Launched], passing: list[Launched], locate: Locate) -> Iterator[Suspect]:
        def lines(kernels: list[Launched], *, inexact: bool) -> set[int]:
            dropped = ((locate(x), kernel.remainder(x)) for kernel in kernels for x in kernel.body)
            return {place.line - 1 for place, left in dropped if place and left is not None and bool(left) == inexact}

        on_the_host = {
            number
            for kernel in failing
            for launch in filter(None, [self.text.launch(plain_name(kernel.name), self.ran)])
            for line, argument in launch[2]
            for number, code in self.text.behind(line, argument)
            if rounds_down(code)
        }
        why, advice = "Its division drops a remainder", "This division drops a remainder. Cover it."
        for line in sorted(lines(failing, inexact=True) - lines(passing, inexact=True)):
            if re.search(r"[/&]|>>", self.text.code[line]):  # or it is the compiler's, for an unrolled loop
                yield Suspect(line, f"{why} here, and none where the kernel passes.", advice)
        yield from (Suspect(line, f"{why}, if there is one.", advice) for line in sorted(on_the_host))

    def summing_padding(self) -> Iterator[Suspect]:
        why, advice = "Masked elements stop being zero there, and are then summed.", "Mask this value before its sum."
        for node, _ in summed_padding([f"{line}\n" for line in self.text.code]):
            if node.lineno - 1 in self.ran:
                yield Suspect(node.lineno - 1, why, advice)

    def run_only_when_wrong(self, ran_when_right: set[int]) -> Iterator[Suspect]:
        for line in self.inner:
            if line not in ran_when_right and re.search(r"[^=!<>]=[^=]|store|return", self.text.code[line]):
                yield Suspect(line, "It ran in no trial that was right.", "Compare this path with the usual one.")

    def unstable(self, *, overflows: bool) -> Iterator[Suspect]:
        for pattern, why, advice in _UNSTABLE[not overflows :]:
            yield from (Suspect(n, why, advice) for n in self.inner if re.search(pattern, self.text.code[n]))

    def bounding(self, kernels: list[Launched], locate: Locate) -> Iterator[Suspect]:
        for size in self._changed[:1]:
            for kernel in kernels:
                for test in (statement for statement in kernel.body if statement.opcode == "setp"):
                    compared = [kernel.value(text) for _, text in test.sources]
                    if size.failing in compared and None in compared and (place := locate(test)):
                        why = f"It is the first to test an index against {size.name}."
                        yield Suspect(place.line - 1, why, "Check that the threads cover all of this range.")
