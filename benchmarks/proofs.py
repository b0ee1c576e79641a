"""The prover's soundness: no mutant that differs on a concrete input may be proved.

python benchmarks/proofs.py [MUTANTS_PER_KERNEL [SEED]]

Each mutant changes one instruction of a proved kernel's PTX and goes straight to the prover, past the task's own test.
"""

from __future__ import annotations

import contextlib
import random
import re
import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from validator.device.machine import Halt, Machine
from validator.doctor import EXAMPLES
from validator.engine.observation import Observation
from validator.equivalence.client import Prover
from validator.model import trace
from validator.model.profiles import DEFAULT_PROFILE
from validator.model.trial import Trial, Values
from validator.prepare import open_runner

KERNELS = EXAMPLES / "kernels"
SIZES = {
    "online_softmax": {"rows": 2, "columns": 67},
    "welford_layer_norm": {"rows": 2, "columns": 67},
    "split_k_matmul": {"m": 3, "n": 18, "k": 67},
    "flash_attention": {"batch": 1, "length": 19, "width": 3},
    "convolution_and_pool": {"rows": 3, "length": 47},
    "gated_huber": {"n": 70},
    "integer_mix": {"n": 35},
}
RECIPES = (None, Values(scale=5), Values(scale=0.02), Values(pattern="ties"), Values(pattern="ascending"))
SWAPS = {"add": "sub", "sub": "add", "mul": "add", "div": "mul", "max": "min", "min": "max", "and": "or", "or": "xor"}
SWAPS |= {"abs": "neg", "neg": "abs", "shl": "shr"}
RELATIONS = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt", "eq": "ne", "ne": "eq"}


def _scaled(found: re.Match[str], factor: float) -> str:
    (value,) = struct.unpack(">f", bytes.fromhex(found[0][2:]))
    return "0f" + struct.pack(">f", value * factor if value else factor - 1).hex().upper()


Mutation = tuple[str, Callable[[re.Match[str]], str]]
MUTATIONS: dict[str, list[Mutation]] = {
    "operator": [
        (r"(?<=\n)(add|sub|mul|max|min|abs|neg)(?=\.f32)", lambda m: SWAPS[m[0]]),
        (r"(?<=\n)div(?=\.rn\.f32)", lambda m: "mul"),
        (r"(?<=\n)(and|or)(?=\.b32)", lambda m: SWAPS[m[0]]),
        (r"(?<=\n)(fma\.rn\.f32\s+%\w+, )(%\w+), (%\w+), (%\w+)", lambda m: f"{m[1]}{m[2]}, {m[4]}, {m[3]}"),
        (r"(?<=\n)((?:sub|div\.rn|selp)\.f32\s+%\w+, )(%\w+), (%\w+)", lambda m: f"{m[1]}{m[3]}, {m[2]}"),
    ],
    "index": [
        (r"(?<=\n)(add|sub|max|min)(?=\.s32)", lambda m: SWAPS[m[0]]),
        (r"(?<=\n)((?:add\.s32|shl\.b32|mov\.[bu]32|and\.b32)\s.*, )(-?\d+);", lambda m: f"{m[1]}{int(m[2]) - 1};"),
        (r"(?<=\n)((?:ld|st)\.(?:global|shared|local)\S*\s.*\[%\w+\+)(\d+)\]", lambda m: f"{m[1]}{int(m[2]) - 4}]"),
        (r"(?<=\n)(mad\.lo\.s32\s+%\w+, )(%\w+), (%\w+), (%\w+)", lambda m: f"{m[1]}{m[4]}, {m[3]}, {m[2]}"),
        (r"%tid\.x|%ctaid\.x", lambda m: m[0][:-1] + "y"),
    ],
    "constant": [(r"0f[0-7B-E][0-9A-F]{7}", lambda m, by=factor: _scaled(m, by)) for factor in (1.002, 1.25, -1)],
    "bound": [
        (r"(?<=setp\.)(lt|le|gt|ge|eq|ne)(?=u?\.)", lambda m: RELATIONS[m[0]]),
        (r"(?<=\n)(setp\.\w+\.[su]32\s.*, )(-?\d+);", lambda m: f"{m[1]}{int(m[2]) + 1};"),
    ],
}


def mutants(ptx: str) -> list[tuple[str, str]]:
    """By kind. The maths library's own code, which precedes the kernel, stays as it is."""
    start = ptx.index(".entry")
    return [
        (kind, ptx[: found.start()] + change(found) + ptx[found.end() :])
        for kind, mutations in MUTATIONS.items()
        for pattern, change in mutations
        for found in re.compile(pattern).finditer(ptx, start)
    ]


def _with(seen: Observation, ptx: str) -> trace.Recording:
    events = [event | {"ptx": ptx} if event["kind"] == "module" else event for event in seen.recording.events]
    return replace(seen.recording, events=events)


def _concretely(seen: Observation, ptx: str) -> str:
    """`faulty` where a memory or race check would have ended the audit before the proof.

    `overflows` where it is right on the task's own values, and not finite on others. The reals cannot show that.
    """
    recording = _with(seen, ptx)
    machine = Machine(seen.trial, [blob.copy() for blob in recording.task_blobs], recording.blobs)
    try:
        for event in trace.TRACE.validate_python(recording.events):
            machine.apply(event)
    except Halt:
        return "faulty"
    results = [launch.result for launch in machine.record.launches]
    if any(r.faults or any(c.hazard not in ("same-value", "absent-source") for c in r.conflicts) for r in results):
        return "faulty"
    got, wanted = machine.tensor(event.outputs[0]).double().numpy().reshape(-1), seen.solution.outputs[0][0].values()
    if seen.trial.values and not np.isfinite(got).all():
        return "overflows"
    return "same" if np.allclose(got, wanted, rtol=1e-4, atol=1e-4 * np.abs(wanted).mean()) else "differs"


def judged(name: str, count: int, seed: int) -> Iterator[tuple[str, str, str]]:
    """For the kernel itself and then each mutant: its kind, how it runs, and what the prover says."""
    files = (KERNELS / f"{name}.cu", KERNELS / f"{name}.py")
    with open_runner(*files, DEFAULT_PROFILE, 3600, lambda message: None) as runner, torch.no_grad():
        trial = Trial(sizes=SIZES[name], seed=seed, instructions=10**7, races=True, proof_build=True)
        runs = [runner.observe(trial.but(values=values)) for values in RECIPES]
        reference, (ptx,) = runner.task.recording(trial), runs[0].modules
        drawn = mutants(ptx)
        random.Random(seed).shuffle(drawn)
        with contextlib.closing(Prover(runner.task.budget, seed, (None, None))) as prover:
            for kind, mutant in [("original", ptx), *drawn]:
                outcomes = (_concretely(run, mutant) for run in runs)
                outcome = next((outcome for outcome in outcomes if outcome != "same"), "same")
                if outcome != "faulty":
                    yield kind, outcome, prover.decide(trial, [reference, _with(runs[0], mutant)]).outcome
                    if (count := count - 1) < 0:
                        return


def main(count: int = 80, seed: int = 0) -> int:
    totals: Counter[tuple[str, str, str]] = Counter()
    for name in SIZES:
        original, *rest = judged(name, count, seed)
        totals.update(rest)
        print(f"{name}: {original[2]}; {len(rest)} mutants: {dict(Counter(result[1:] for result in rest))}", flush=True)
    for (kind, outcome, answer), number in sorted(totals.items()):
        print(f"{kind:9} {outcome:8} {answer:10} {number}")
    unsound = sum(number for key, number in totals.items() if key[1:] == ("differs", "proved"))
    overflowing = sum(number for key, number in totals.items() if key[1:] == ("overflows", "proved"))
    print(f"{totals.total()} mutants; {unsound} differ and are proved; {overflowing} only overflow and are proved")
    return bool(unsound)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
