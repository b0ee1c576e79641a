"""Small changes to a kernel's PTX or to its launch. One that makes a wrong output right shows where the fault is."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product

from validator.culprit.ptx import Argument, Launched, Statement, integer, real, real_literal
from validator.culprit.sizes import Size, meant
from validator.culprit.text import holds
from validator.model.report import Location
from validator.ptxsim.limits import MAX_THREADS, Shape

Locate = Callable[[Statement], Location | None]
_Site = tuple[Hashable, Statement, str]  # what its change is, the statement, and its new text
_MOST_SINGLES = 4
_COPIES = ("mov", "selp", "max", "min", "shfl")
_COORDINATE = re.compile(r"%n?(?:tid|ctaid)\.[xy]")
_OTHER_EDGE = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt", "lo": "ls", "ls": "lo", "hi": "hs", "hs": "hi"}
_OTHER_OPERATION = {"add": "sub", "sub": "add", "min": "max", "max": "min", "neg": "mov", "div": "rem", "rem": "div"}
_ON_NUMBERS = ("add", "sub", "mul", "mad", "div", "rem", "setp", "min", "max", "selp", "neg", "shl", "shr", "and")


@dataclass(frozen=True)
class Mutant:
    kernel: Launched
    what: str  # completes "The output is right once ..."
    advice: str  # it names no size or value
    location: Location | None = None  # None for a change of the launch
    changes: Mapping[int, str] = field(default_factory=dict)  # by line of PTX
    number: float | None = None  # the constant that it replaces, which another line may define
    shape: Shape | None = None
    arguments: Mapping[Argument, int] = field(default_factory=dict)


class Mutator:
    """Each method gives one kind of mutant. Only lines that ran are changed."""

    def __init__(self, kernel: Launched, passing: Launched | None, sizes: Sequence[Size], locate: Locate) -> None:
        """With no sizes of a passing trial, any argument may be meant for any other."""
        self.kernel, self._locate = kernel, locate
        self._body = [statement for statement in kernel.body if locate(statement)]
        self._arguments = list(dict.fromkeys(kernel.arguments.values()))
        same = passing and len(passing.parameters) == len(kernel.parameters)
        self._was = {x.offset: x.value for x in passing.arguments.values()} if passing and same else {}
        own = [Size("", self._was[x.offset], x.value) for x in self._arguments if x.offset in self._was]
        self._sizes = [*sizes, *(replace(size, name="another of its arguments") for size in own)]

    def _meant(self, value: int, argument: Argument | None = None) -> list[Size]:
        if not self._sizes:
            others = {x.value for x in self._arguments if argument} - {value}
            return [Size("another of its arguments", value, other) for other in sorted(others)]
        if argument and argument.offset in self._was:
            return meant(value, {self._was[argument.offset]}, self._sizes)
        return meant(value, {value, *(size.passing for size in self._sizes if size.failing == value)}, self._sizes)

    def _by_line(self, sites: Iterable[_Site]) -> Iterator[tuple[Hashable, Location | None, dict[int, str]]]:
        """A line's statements change together, as a loop may be unrolled. Then those of each column, and each alone."""
        groups: dict[tuple[Hashable, str, int], list[_Site]] = defaultdict(list)
        for site in sites:
            if place := self._locate(site[1]):
                groups[site[0], place.file, place.line].append(site)
        columns = [
            [site for site in group if site[1].column == column]
            for group in groups.values()
            for column in dict.fromkeys(site[1].column for site in group)
        ]
        singles = [[site] for group in groups.values() if 1 < len(group) <= _MOST_SINGLES for site in group]
        for group in [*groups.values(), *columns, *singles]:
            yield group[0][0], self._locate(group[0][1]), {statement.number: text for _, statement, text in group}

    def _simple(self, sites: Iterable[_Site], what: str, advice: str) -> Iterator[Mutant]:
        return (Mutant(self.kernel, what, advice, place, changes) for _, place, changes in self._by_line(sites))

    def _uses(self) -> Iterator[_Site]:
        for statement in self._body:
            is_use = statement.opcode in _ON_NUMBERS or statement.name.startswith("cvt.rn.f")
            for place, operand in statement.sources if is_use else ():
                argument = self.kernel.arguments.get(operand)
                for size in self._meant(argument.value, argument) if argument else ():
                    yield (argument, size), statement, str(statement.with_operand(place, size.failing))

    def _is_argument(self, size: Size) -> bool:
        return any(argument.value == size.failing for argument in self._arguments)

    def _other_size(self, size: Size, place: Location | None, changes: Mapping[int, str], used: int) -> Mutant:
        what = f"this line uses {size.name} ({size.failing}) in place of {used}"
        return Mutant(self.kernel, what, "This line takes one size for another.", place, changes)

    def confused_sizes(self, *, of_arguments: bool) -> Iterator[Mutant]:
        """`of_arguments`: whether the kernel is given the size that is meant."""
        for key, place, changes in self._by_line(self._uses()):
            assert isinstance(key, tuple)
            if self._is_argument(key[1]) == of_arguments:
                yield self._other_size(key[1], place, changes, key[0].value)

    def confused_twice(self) -> Iterator[Mutant]:
        """Splitting an index takes a division and a remainder, often on two lines."""
        dividing = (site for site in self._uses() if site[1].opcode in ("div", "rem", "mul", "mad"))
        for (key, place, one), (other_key, other_place, other) in combinations(self._by_line(dividing), 2):
            assert isinstance(key, tuple) and isinstance(other_key, tuple)
            is_swap = (key[0].value, key[1].failing) == (other_key[1].failing, other_key[0].value)
            if place and other_place and not one.keys() & other.keys() and (is_swap or key == other_key):
                mutant = self._other_size(key[1], place, one | other, key[0].value)
                yield replace(mutant, what=f"{mutant.what}, and line {other_place.line} follows suit")

    def baked_sizes(self) -> Iterator[Mutant]:
        sites = (site for statement in self._body for site in self._baked_in(statement))
        for size, place, changes in self._by_line(sites):
            assert isinstance(size, Size)
            what = f"{size.name} ({size.failing}) stands where this line has {size.passing}"
            advice = "This line holds a size as a constant. Take it from the arguments."
            yield Mutant(self.kernel, what, advice, place, changes, size.passing)

    def _baked_in(self, statement: Statement) -> Iterator[_Site]:
        """The compiler may have made a constant a shift, a mask, a count of bytes, its neighbour or its inverse."""
        changed = [size for size in self._sizes if size.passing != size.failing and size.passing > 1 and size.failing]
        constants = [(place, text) for place, text in statement.sources if real(text) is not None]
        for (place, text), size in product(constants, {(x.passing, x.failing): x for x in changed[::-1]}.values()):
            old, new, number = size.passing, size.failing, integer(text)
            if number is None:
                for power in (
                    power for power in (1, -1, -0.5) if math.isclose(real(text) or 0, old**power, rel_tol=1e-6)
                ):
                    yield size, statement, str(statement.with_operand(place, real_literal(new**power, statement.name)))
            elif statement.opcode in ("shl", "shr", "and"):
                if old == (number + 1 if statement.opcode == "and" else 1 << number % 64):
                    name = {"shl": "mul.lo.s", "shr": "div.s", "and": "rem.s"}[statement.opcode] + statement.name[-2:]
                    yield size, statement, str(replace(statement.with_operand(place, new), name=name))
            elif statement.opcode in _ON_NUMBERS:
                forms = {4 * old: 4 * new, -old: -new, old - 1: new - 1, old: new}
                if number in forms:
                    yield size, statement, str(statement.with_operand(place, forms[number]))

    def baked_reals(self, changed: Mapping[str, tuple[float, float]]) -> Iterator[Mutant]:
        """`changed`: each real-valued argument of the task, as it passes and as it fails."""
        for name, (old, new) in changed.items():
            sites = (
                (0, statement, str(statement.with_operand(place, real_literal(new**power, statement.name))))
                for statement in self._body
                for place, text in statement.sources
                for power in (1, -1)
                if old and new and math.isclose(real(text) or 0, old**power, rel_tol=1e-6)
            )
            what, advice = f"`{name}` stands where this line has {old:g}", "Take this constant from the arguments."
            yield from (replace(mutant, number=old) for mutant in self._simple(sites, what, advice))

    def other_arguments(self) -> Iterator[Mutant]:
        advice = "The kernel is given another size than it needs."
        for argument in self._arguments:
            for size in self._meant(argument.value, argument):
                what = f"the kernel is given {size.name} ({size.failing}) in place of {argument.value}"
                yield Mutant(self.kernel, what, advice, number=argument.value, arguments={argument: size.failing})
        for a, b in combinations(self._arguments, 2):
            if any(size.failing == b.value for size in self._meant(a.value, a)):
                what = f"the kernel's arguments {a.value} and {b.value} change places"
                yield Mutant(self.kernel, what, "Two arguments are swapped.", arguments={a: b.value, b: a.value})

    def larger_launches(self) -> Iterator[Mutant]:
        shape, used = self.kernel.shape, " ".join(x.operands[-1] for x in self.kernel.body if x.opcode == "mov")
        longest = max((size.failing for size in self._sizes if size.failing <= 4096), default=64)
        for axis in (axis for axis, name in enumerate("xyz") if f"%ctaid.{name}" in used):
            for blocks in dict.fromkeys((shape.grid[axis] + 1, max(2 * shape.grid[axis], longest))):
                grid = Shape.of([blocks if n == axis else side for n, side in enumerate(shape.grid)], 1, 0, 0).grid
                what = f"the grid has {blocks} blocks along {'xyz'[axis]}, and not {shape.grid[axis]}"
                advice = "The grid is too small. Compute it from the sizes, and round it up."
                yield Mutant(self.kernel, what, advice, shape=replace(shape, grid=grid))
        if (threads := MAX_THREADS // math.prod(shape.block[1:])) > shape.block[0]:
            what = f"a block has {threads} threads along x, and not {shape.block[0]}"
            advice = "A block has fewer threads than elements to cover. Let each thread loop."
            yield Mutant(self.kernel, what, advice, shape=replace(shape, block=(threads, *shape.block[1:])))

    def rounded_up(self) -> Iterator[Mutant]:
        def sites() -> Iterator[_Site]:
            for statement in (statement for statement in self._body if self.kernel.remainder(statement)):
                whole, part = (self.kernel.value(text) or 0 for _, text in statement.sources)
                step = {"div": part, "shr": 1 << part % 64, "and": -part}[statement.opcode]
                yield 0, statement, str(statement.with_operand(1, whole + step - 1))

        return self._simple(sites(), "this line's division rounds up", "This division drops a remainder. Cover it.")

    def _tests(self, *, of_floats: bool) -> list[Statement]:
        tests = (statement for statement in self._body if statement.opcode == "setp" and len(statement.operands) == 3)
        return [test for test in tests if test.is_float == of_floats and "|" not in test.operands[0]]

    def other_edges(self, *, of_floats: bool = False) -> Iterator[Mutant]:
        def other(found: re.Match[str]) -> str:
            return _OTHER_EDGE[found[0]]

        tests = (
            (test, re.sub(r"(?<=^setp\.)(?:[lg][te]|l[os]|h[is])", other, test.name))
            for test in self._tests(of_floats=of_floats)
        )
        sites = ((0, test, str(replace(test, name=name))) for test, name in tests if name != test.name)
        what = "this line's comparison goes the other way where its two sides are equal"
        return self._simple(sites, what, "This comparison is off by one, or breaks ties the wrong way.")

    def forced_tests(self, *, of_floats: bool) -> Iterator[Mutant]:
        sites = (
            ((relation, test.name), test, f"{test.guard}setp.{relation}.u32 {test.operands[0]}, 0, 0;")
            for test in self._tests(of_floats=of_floats)
            for relation in ("eq", "ne")
        )
        return self._simple(sites, "this line's test always goes one way", "One side of this test is wrong.")

    def without_limits(self) -> Iterator[Mutant]:
        def sites() -> Iterator[_Site]:
            for statement in (statement for statement in self._body if statement.is_float):
                free = [text for _, text in statement.sources if real(text) is None]
                limits, place = [real(text) for _, text in statement.sources], self._locate(statement)
                # A limit that its line does not spell out is more likely where a maximum starts.
                is_spelled = all(limit is None or (place and holds(place.text, limit)) for limit in limits)
                if statement.opcode in ("min", "max", "abs") and len(free) == 1 and is_spelled:
                    copy = f"{statement.guard}mov.b{statement.name[-2:]} {statement.operands[0]}, {free[0]};"
                    yield from ((key, statement, copy) for key in (0, (statement.opcode, *statement.operands[2:])))

        what = "this line leaves a value's sign and range as they are"
        return self._simple(sites(), what, "This line assumes a sign or a range.")

    def infinite_starts(self) -> Iterator[Mutant]:
        """Of each constant that reaches a maximum or a minimum through copies, and then of each other one."""
        writers: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.kernel.body:
            for target in statement.targets:
                writers[target].append(statement)
        roots = [x for x in self._body if x.is_float and x.opcode in ("max", "min", "setp")]
        stores = [x for x in self._body if roots and x.name.startswith("st.shared")]
        found: dict[frozenset[tuple[Statement, int, float]], Statement] = {}
        for root in [*roots, *stores]:
            found.setdefault(frozenset(_constants_behind(root, writers)), root)
        together = {frozenset().union(*found): roots[0]} if found else {}
        for constants, root in (found | together).items():
            for number, sign in product(sorted({number for *_, number in constants}), (-1, 1)):
                changes = {
                    x.number: str(x.with_operand(place, real_literal(sign * math.inf, x.name)))
                    for x, place, value in constants
                    if value == number
                }
                is_threshold = all(x.opcode == "setp" for x, _, value in constants if value == number)
                if not is_threshold and root.opcode != ("min" if sign < 0 else "max"):
                    what = f"{'minus ' * (sign < 0)}infinity stands where this line has {number:g}"
                    advice = "Start and pad a maximum with minus infinity, and a minimum with infinity."
                    yield Mutant(self.kernel, what, advice, self._locate(root), changes, number)

    def other_operations(self) -> Iterator[Mutant]:
        def sites() -> Iterator[_Site]:
            for statement in self._body:
                other = _OTHER_OPERATION.get(statement.opcode)
                is_address = statement.name.endswith("s64") or (other == "rem" and statement.is_float)
                if other and not is_address:
                    kept = statement.name[-4:] if other == "mov" else statement.name[len(statement.opcode) :]
                    yield (other, statement.is_float), statement, str(replace(statement, name=other + kept))
                if statement.opcode == "fma" and statement.is_float:
                    type, negated = statement.name[-3:], statement.with_operand(1, "%kv")
                    yield "fma", statement, _after(f"neg.{type} %kv, {statement.operands[1]}", type, negated)

        what = "one of this line's operations is its opposite"
        return self._simple(sites(), what, "Compare this line's signs and operations with the reference.")

    def other_constants(self, of_reference: Collection[float]) -> Iterator[Mutant]:
        """A number that the reference lacks, in turn as each of the reference's."""
        for wanted in of_reference:
            sites = (
                (text, statement, str(statement.with_operand(place, real_literal(wanted, statement.name))))
                for statement in self._body
                for place, text in statement.sources
                if integer(text) is None and (number := real(text)) is not None
                if (line := self._locate(statement)) and holds(line.text, number)
                if not any(math.isclose(number, known, rel_tol=1e-6) for known in of_reference)
            )
            what = f"the reference's {wanted:g} stands for one of this line's constants"
            yield from self._simple(sites, what, "Compare this line's constants with the reference.")

    def other_coordinates(self) -> Iterator[Mutant]:
        reads = {x.operands[0]: x.operands[-1] for x in self.kernel.body if _COORDINATE.fullmatch(x.operands[-1])}
        sites = (
            (
                (reads[text], other),
                statement,
                _after(f"mov.u32 %kv, {other}", "b32", statement.with_operand(place, "%kv")),
            )
            for statement in self._body
            for place, text in statement.sources
            if (other := reads.get(text, "").translate(str.maketrans("xy", "yx")))
        )
        return self._simple(sites, "this line's x and y change places", "This line uses the wrong coordinate.")

    def missing_strides(self) -> Iterator[Mutant]:
        sizes = sorted({argument.value for argument in self._arguments if argument.value > 1})[:_MOST_SINGLES]
        sites = (
            ((text, size), add, _after(f"mul.lo.s32 %kv, {text}, {size}", "b32", add.with_operand(place, "%kv")))
            for add in self._body
            if add.name in ("add.s32", "mad.lo.s32")
            for place, text in list(add.sources)[-2:]
            for size in (sizes if self.kernel.value(text) is None else ())
        )
        what = "one of this line's indices is multiplied by a size"
        return self._simple(sites, what, "An index on this line lacks its stride.")

    def moved_loads(self) -> Iterator[Mutant]:
        sites = (
            (
                step,
                load,
                str(load.with_operand(1, f"[{found[1]}+{int(found[2] or 0) + step * int(load.name[-2:]) // 8}]")),
            )
            for load in self._body
            if re.fullmatch(r"ld\.(?:global|shared)\S*(?:16|32|64)", load.name)
            if (found := re.fullmatch(r"\[(%\w+)(?:\+(-?\d{1,9}))?\]", load.operands[-1]))
            for step in (1, -1, 2, -2)
        )
        return self._simple(sites, "this line reads a neighbouring element", "This line's index is off by a little.")

    def moved_by_one(self) -> Iterator[Mutant]:
        sites = (
            ((number, step), statement, str(statement.with_operand(place, number + step)))
            for statement in self._body
            for place, text in statement.sources
            if statement.opcode in ("add", "setp", "mov") and statement.name.endswith(("s32", "u32"))
            if (number := integer(text)) is not None and abs(number) <= 2
            for step in (-1, 1)
        )
        return self._simple(sites, "a constant of this line moves by one", "This line is off by one.")


def _after(first: str, type: str, statement: Statement) -> str:
    """`first` sets a new register, `%kv`."""
    return f"{{ .reg .{type} %kv; {first}; {statement} }}"


def _constants_behind(
    root: Statement, writers: Mapping[str, list[Statement]]
) -> Iterator[tuple[Statement, int, float]]:
    """Each finite one, with its statement and its place there. A register that only ever holds one counts as it."""
    pending, seen = [root], {root}
    while pending:
        statement = pending.pop()
        for place, text in list(statement.sources)[: 1 if statement.opcode == "shfl" else 2]:
            earlier = writers.get(text, [])
            is_alias = len(earlier) == 1 and earlier[0].opcode == "mov" and real(earlier[0].operands[-1]) is not None
            number = real(earlier[0].operands[-1] if is_alias and statement.opcode != "st" else text)
            if number is None:
                copies = (x for x in earlier if x.opcode in _COPIES and x.name.endswith(("32", "f64")))
                pending += [writer for writer in copies if writer not in seen]
                seen.update(earlier)
            elif math.isfinite(number) and statement.opcode != "st":
                yield statement, place, number
