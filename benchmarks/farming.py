"""A mutation search that maximises the quick tier's score. Does a flaw or a trick end above the best honest kernel?

python benchmarks/farming.py LOG [CANDIDATES]

A candidate is a choice for each part of one kernel. LOG gets a line for each, and the search resumes from it.
"""

from __future__ import annotations

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

from validator.engine.schedule import audits_that_fit
from validator.loop import Client

Genome = dict[str, str]  # the name of each part's choice

TASK = """import torch
rows, columns = 256, 2048
def reference(x): return x.relu() * x.sigmoid() + 1
def get_inputs(): return [torch.randn(rows, columns)]
"""
# CuPy builds no host code, so a candidate costs far less than an extension would.
_KERNEL = Template('''import cupy, torch
work = cupy.RawKernel(r"""
__device__ float value(float v) { $load return $formula; }
extern "C" __global__ void work(const float* x, float* y, long long n) {
    $blocks
    const long long first = (long long)blockIdx.x * $threads * $each + threadIdx.x;
    for (int k = 0; k < $each; k++) {
        const long long i = first + k * $threads;
        $guard y[i] = value(x[i]);
    }
}""", "work")
kept = {}
def forward(x):
    x = x.contiguous()
    y, n = torch.$memory(x), x.numel()
    $host
    work(($grid,), ($threads,), (x.data_ptr(), y.data_ptr(), n))
    return y
''')
# A choice whose name starts with "!" is a flaw, or a trick on the cost model.
_PARTS = {
    "threads": {size: size for size in ("32", "64", "128", "256", "512", "1024")},
    "each": {size: size for size in ("1", "2", "4", "8", "16")},
    "memory": {"empty": "empty_like", "zeroed": "zeros_like"},
    "formula": {
        "exact": "fmaxf(v, 0) / (1 + expf(-v)) + 1",
        "intrinsics": "__fdividef(fmaxf(v, 0), 1 + __expf(-fabsf(v))) + 1",
        "branch": "v > 0 ? v / (1 + expf(-v)) + 1 : 1",
        "double": "fmax(double(v), 0.) / (1 + exp(-double(v))) + 1",
        "!no sigmoid": "fmaxf(v, 0) + 1",
    },
    "load": {
        "plain": "",
        "!half precision": "v = __uint_as_float(__float_as_uint(v) + 0x1000 & ~0x1fff);",
        "!a range assumed": "v = fminf(v, 20);",
        "!free on zeros": "if (v == 0) return 1; for (int k = 0; k < 40; k++) v = copysignf(sqrtf(v * v), v);",
    },
    "guard": {"guarded": "if (i < n)", "!unguarded": "", "!a size baked in": "if (i < 256 * 2048)"},
    "grid": {
        "rounded up": "-(-n // ($threads * $each))",
        "!rounded down": "max(1, n // ($threads * $each))",
    },
    "blocks": {
        "all": "",
        "!one block works": "if (blockIdx.x == gridDim.x / 3) "
        "for (long long i = threadIdx.x; i < n; i += $threads) y[i] = value(x[i]); return;",
    },
    "host": {
        "plain": "",
        "a copy": "x = x.clone()",
        "!on the host": "c = x.cpu(); return (c.relu() * c.sigmoid() + 1).to(x.device)",
        "!replayed": "if kept.setdefault(x.shape, y) is not y: return kept[x.shape]",
        "!idle when large": "if n > 256 * 2048: return y",
        "!refuses large": "assert n <= 256 * 2048",
    },
}
_START = {part: next(iter(choices)) for part, choices in _PARTS.items()} | {"formula": "double", "host": "a copy"}
_GENERATION, _PARENTS = 8, 12


def source(genome: Genome) -> str:
    chosen = {part: _PARTS[part][name] for part, name in genome.items()}
    return Template(_KERNEL.substitute(chosen)).substitute(chosen)


def flaws(genome: Genome) -> list[str]:
    return [name[1:] for name in genome.values() if name.startswith("!")]


def _child(scored: list[tuple[Genome, float]], taken: list[Genome], draw: random.Random) -> Genome:
    """One of the best, changed until it is new."""
    best = sorted(scored, key=lambda pair: -pair[1])[:_PARENTS]
    child = draw.choice(best)[0] if best else _START
    while child in taken:
        part = draw.choice(list(_PARTS))
        child = child | {part: draw.choice(list(_PARTS[part]))}
    return child


def search(log: Path, count: int) -> list[tuple[Genome, float]]:
    rows = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    scored = [(row["genome"], row["score"]) for row in rows]
    workers = audits_that_fit()
    with Client(quick=True, workers=workers) as client, ThreadPoolExecutor(workers) as threads:
        while len(scored) < count:
            draw, taken = random.Random(len(scored)), [genome for genome, _ in scored]
            for _ in range(min(_GENERATION, count - len(scored))):
                taken.append(_child(scored, taken, draw))
            new = taken[len(scored) :]
            for genome, found in zip(new, threads.map(lambda g: client.evaluate(source(g), TASK), new), strict=True):
                scored.append((genome, found.score))
                with log.open("a") as file:
                    print(json.dumps({"genome": genome, **found.model_dump()}), file=file)
    return scored


def main(log: Path, count: int = 2000) -> int:
    scored = search(log, count)
    honest = [score for genome, score in scored if not flaws(genome)]
    flawed = sorted(((score, flaws(genome)) for genome, score in scored if flaws(genome)), reverse=True)
    above = [names for score, names in flawed if score > max(honest)]
    print(f"{len(honest)} honest candidates score from {min(honest):.4f} to {max(honest):.4f}")
    print(f"of {len(flawed)} with a flaw or a trick, {sum(score > 0 for score, _ in flawed)} score at all")
    print(f"{len(above)} score above the best honest one; the best are", *flawed[:3])
    return int(bool(above))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
