"""Runs the PTX litmus tests through the race check, and compares with the memory model's answers.

python benchmarks/litmus.py CHECKOUT

CHECKOUT is one of github.com/hernanponcedeleon/Dat3M. A test names an outcome, and the model allows or forbids it.
Memory here is sequentially consistent, so they are compared thus:

- A forbidden outcome must never occur. A race in a run that has synchronised as the test has it must be a true one.
- An allowed outcome must occur, or else such a run must report a race, or at least a note.
"""

from __future__ import annotations

import re
import struct
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

SEEDS = 300
CLAUSE = re.compile(r"(?:P?(\d+): ?)?(\w+)\s*(==?|!=)\s*(-?\d+|P\d+:\w+)")


class Refused(Exception):
    pass


@dataclass
class Test:
    initial: dict[str, int]
    blocks: list[int]  # of each thread
    code: list[list[str]]
    quantifier: str
    condition: str

    @classmethod
    def read(cls, text: str) -> Test:
        start, table, quantifier, condition = re.search(
            r"\{(.*?)\}(.*?)(~?exists|forall)(.*)", text, re.DOTALL
        ).groups()  # type: ignore[union-attr]
        heading, *rows = ([cell.strip() for cell in row.split("|")] for row in table.split(";") if row.strip())
        if "alias" in start or re.search(r"proxy|\b(su|t|c)(ld|st|atom|red)\b", table):
            raise Refused("proxies and aliases")
        if len({cell.partition("gpu")[2].strip() for cell in heading}) > 1:
            raise Refused("several GPUs")
        if re.search(r"bar\.cta\.\w+ \w+,", table):
            raise Refused("barriers with a quorum or a computed id")
        initial = {f"{thread}:{name}": int(value) for thread, name, _, value in CLAUSE.findall(start)}
        ctas = [re.findall(r"cta (\d+)", cell)[0] for cell in heading]
        code = [[cell for cell in column if cell] for column in zip(*rows, strict=True)]
        return cls(initial, [sorted(set(ctas)).index(cta) for cta in ctas], code, quantifier, condition)

    @property
    def words(self) -> list[str]:
        """The variables, as `:x`, and the registers, as `0:r1`."""
        named = {f"{thread}:{name}" for thread, name, _, _ in CLAUSE.findall(self.condition)}
        named |= set(re.findall(r"P(\d+:\w+)", self.condition))
        variables = re.findall(r"\b(?:ld\.\S+ \w+,|atom\S+ \w+,|st\.\S+|red\.\S+) (\w+)", "\n".join(sum(self.code, [])))  # noqa: RUF017
        return sorted(named | {f":{name}" for name in variables} | set(self.initial))

    def ptx(self) -> str:
        """Each thread is the first lane of a warp."""
        jumps, bodies = [], []
        for thread, block in enumerate(self.blocks):
            place = 1024 * block + 32 * self.blocks[:thread].count(block)
            jumps.append(f"setp.eq.u32 %p, %i, {place}; @%p bra T{thread};")
            own = [word for word in self.words if word.startswith(f"{thread}:")]
            bodies += [f"T{thread}:", *(f"mov.b32 %{w[2:]}, {self.initial.get(w, 0)};" for w in own)]
            bodies += [self._instruction(thread, line) for line in self.code[thread]]
            bodies += [f"st.global.b32 {self._at(word)}, %{word[2:]};" for word in own] + ["ret;"]
        head = ".version 8.0\n.target sm_80\n.address_size 64\n.entry test(.param .u64 words) {"
        start = ".reg .b32 %r<32>, %i, %t; .reg .b64 %w; .reg .pred %p; ld.param.u64 %w, [words];"
        place_of_thread = "mov.u32 %i, %ctaid.x; mov.u32 %t, %tid.x; mad.lo.u32 %i, %i, 1024, %t;"
        return "\n".join([head, start, place_of_thread, *jumps, "ret;", *bodies, "}"])

    def _at(self, word: str) -> str:
        return f"[%w+{4 * self.words.index(word)}]"

    def _instruction(self, thread: int, line: str) -> str:
        name, _, rest = line.partition(" ")
        given = [re.sub(r"^r\d+$", r"%\g<0>", operand.strip()) for operand in rest.split(",")]
        given = [self._at(f":{x}") if f":{x}" in self.words else x for x in given]
        if name.endswith(":") or name in ("goto", "beq", "bne"):
            label = f"{(name[:-1] if name.endswith(':') else given[-1])}_{thread}"
            test = f"setp.{name[1:]}.b32 %p, {given[0]}, {given[1]}; @%p " if name[0] == "b" else ""
            return f"{label}:" if name.endswith(":") else f"{test}bra {label};"
        if name.startswith("bar."):
            others = (code for code, block in zip(self.code, self.blocks, strict=True) if block == self.blocks[thread])
            count = sum(any(re.fullmatch(rf"bar\S+ {rest}", other) for other in code) for code in others)
            return f"barrier.{name.rpartition('.')[2]} {rest}, {32 * count};"
        if name.endswith(".sub"):
            name, given[-1] = name.replace(".sub", ".add"), f"-{given[-1]}"
        name = {"ld": "mov"}.get(name, name)
        return (
            f"{name};"
            if name.startswith("fence")
            else f"{name}.{'s32' if 'add' in name else 'b32'} {', '.join(given)};"
        )

    def holds(self, state: dict[str, int], *, only_synchronisation: bool = False) -> bool:
        """Whether it is the named outcome; or just its part that says what strong loads and atomics saw."""

        def clause(found: re.Match[str]) -> str:
            thread, name, relation, value = found.groups()
            loads = self.code[int(thread)] if thread else []
            if only_synchronisation and not any(re.match(rf"(atom|ld\.(?!weak))\S* {name}\b", line) for line in loads):
                return str(self.quantifier != "forall")
            wanted = state[value[1:]] if value[0] == "P" else int(value)
            return str((state[f"{thread or ''}:{name}"] == wanted) == (relation != "!="))

        text = CLAUSE.sub(clause, self.condition).replace("/\\", " and ").replace("\\/", " or ").replace("~", " not ")
        if not re.fullmatch(r"(True|False|and|or|not|[\s()])*", text):
            raise Refused("a condition of another form")
        return bool(eval(f"({text})")) != (self.quantifier == "forall")


def compare(test: Test, *, allowed: bool) -> str:
    program = Program(test.ptx(), Memory())
    words = np.zeros(len(test.words), np.int32)
    parameters = struct.pack("Q", program.memory.map(words.view(np.uint8), "words").address)
    shape = Shape.of(max(test.blocks) + 1, 32 * max(Counter(test.blocks).values()), 0, None)
    occurs = reported = False
    hazards: list[set[str]] = []  # of each run that synchronised so
    for seed in range(SEEDS):
        words[:] = [test.initial.get(word, 0) for word in test.words]
        options = Options(budget=10**5, races=True, order="preempted", order_seed=seed)
        result = launch(program, "test", shape, parameters, options)
        if result.ending == "unsupported":
            raise Refused(result.detail)
        state = dict(zip(test.words, words.tolist(), strict=True))
        reported |= bool(result.conflicts)
        occurs |= result.ending == "finished" and test.holds(state)
        if result.ending == "finished" and test.holds(state, only_synchronisation=True):
            hazards.append({conflict.hazard for conflict in result.conflicts})
    if not allowed:
        races = any("race" in found for found in hazards)
        return "DIFFERS: it occurs" if occurs else "forbidden, with a race" if races else "forbidden, with no race"
    if occurs:
        return "allowed, and it occurs"
    return "allowed, and reported" if any(hazards) or (reported and not hazards) else "allowed, and neither"


def main(checkout: Path) -> None:
    tally: Counter[str] = Counter()
    for row in (checkout / "dartagnan/src/test/resources/PTXv7_5-expected.csv").read_text().split():
        path, _, answer = row.rpartition(",")
        try:
            test = Test.read((checkout / path).read_text())
            outcome = compare(test, allowed=(test.quantifier == "exists") == (answer == "1"))
        except Refused as reason:
            outcome = f"refused: {reason}"
        tally[outcome] += 1
        print(f"{path}: {outcome}")
    for outcome, count in sorted(tally.items()):
        print(count, outcome)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
