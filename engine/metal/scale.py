"""How far a Metal task's sizes shrink. The parameters that kernels choose code by are kept."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.engine.metal.messages import Spec, Value

_STEPS = re.compile(r"(n_|num_)?(steps|sweeps|iters|iterations)")
_FEW_STEPS = 2
_LEAST_SIZE, _LEAST_FIXED_SIZE, _ELEMENTS = 64, 1024, 1 << 16
_LEAST_HALVED = 24  # a smaller cap is taken as it is, since it may be on an exponent


@dataclass(frozen=True)
class Scale:
    sizes: Mapping[str, int]  # the most that each may be
    steps: tuple[str, ...] = ()
    constants: Mapping[str, int] = field(default_factory=dict)  # of the task's module
    compared: Mapping[str, int] = field(default_factory=dict)  # above which it only runs, since it cannot shrink
    least: Mapping[str, int] = field(default_factory=dict)  # below which the task's check means nothing

    def shrunk(self, parameters: Mapping[str, Value]) -> dict[str, int]:
        """The axes that change. Halving keeps a size as odd, or as divisible, as it was."""
        changed = {name: _FEW_STEPS for name in parameters if name in self.steps or _STEPS.fullmatch(name)}
        for name, most in self.sizes.items():
            if isinstance(size := parameters.get(name), int) and size > most:
                while size > most >= _LEAST_HALVED:
                    size = halved(size)
                changed[name] = min(size, most)
        return changed


def halved(size: int) -> int:
    return (size + 1) // 2


# Where the rule in `scale_of` misreads a parameter, or the task's Python reference is too slow for it.
_TASKS = {
    "binius_clmul": Scale({"n": 1024}),
    "fft3d": Scale({"n": 32}),
    "fri_round": Scale({"n": 1024}),
    "goldilocks_ntt": Scale({"n": 4096}),
    "gradshaf": Scale({"nr": 129, "nz": 129}, steps=("k",)),
    "hmc": Scale({"K": 1024}, constants={"_T_HMC": 12}, least={"K": 1024}),
    "keccak_f1600_batch": Scale({"batch": 256}),
    "kyber_ntt": Scale({"batch": 32}),
    "lbm": Scale({"nx": 128, "ny": 128}),
    "lj": Scale({}, compared={"N": 3000}),
    "logup_gkr": Scale({"M": 512, "N": 1024}),
    "merkle_build": Scale({"n_leaves": 1024}),
    "montgomery_msm": Scale({"n_pairs": 4}),
    "morton": Scale({"N": 32}),
    "multilinear_sumcheck_round": Scale({"k_log": 11}),
    "nbody": Scale({"n": 512}),
    "pippenger_buckets": Scale({"n_pairs": 64}),
    "poseidon2_hash": Scale({"batch": 512}),
    "wots_chain": Scale({"n_chains": 256, "w": 16}),
}


def scale_of(spec: Spec) -> Scale:
    """By default a size is a large integer, and all of them share one number of elements."""
    if spec.name in _TASKS:
        return _TASKS[spec.name]
    names = []
    for name in next(iter(spec.measured.values())):
        values = {value for sizes in spec.measured.values() if type(value := sizes.get(name)) is int}
        large = max(values, default=0) >= (_LEAST_SIZE if len(values) > 1 else _LEAST_FIXED_SIZE)
        names += [name] if large and "seed" not in name and not _STEPS.fullmatch(name) else []
    return Scale(dict.fromkeys(names, round(_ELEMENTS ** (1 / max(1, len(names))))))
