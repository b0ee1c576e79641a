"""Each harness's rules for its own test."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import dropwhile

import numpy as np

from validator.model.arrays import Array
from validator.model.trial import Trial
from validator.ptxsim.gpus import DEFAULT_GPU, GPUS, Gpu


@dataclass(frozen=True)
class Profile:
    name: str
    tolerance: float | None = None  # None: by each output's type
    training: bool = True
    older_torch: bool = False  # the harness ran on a torch that let AT_DISPATCH take x.type()
    shares_namespace: bool = False  # the candidate's file runs among the reference's globals
    cuda_flags: tuple[str, ...] = ()  # for a .cu candidate, which states none of its own
    copies_weights: bool = False  # through load_state_dict
    broadcasts: bool = False  # its comparison takes an output with further leading sides of 1
    averages: bool = False  # where the reference gives one number, it takes the mean of the candidate's
    rtol_of_candidate: bool = False  # it calls `allclose(reference, candidate)`, so `rtol` scales the candidate's value
    own_comparison: bool = False  # the task's check is no plain tolerance on each element
    runs_comparison: bool = False  # its harness's module can run that check
    least_cosine: float = 0  # of each output with the reference's, where the task compares in that way
    asks_for_quantisation: bool = False
    by_type: tuple[float, float] = (1e-4, 1e-2)  # the tolerance of float32 and of half precision, if it has no other
    calls_once: bool = False  # a process serves one call
    narrows_doubles: bool = False  # it casts the model to float32
    matched_share: float = 1.0  # of an output's elements, which must be close on the task's own inputs
    exact_up_to: float = 0  # on its own inputs, elements up to this size must be equal, and larger ones are ignored
    casts_to: str = ""  # the type that the model and every floating-point input are given
    any_width: bool = False  # it compares values, so an output may be a float or an integer of another width
    demands_kernel: bool = False  # a rewrite in plain PyTorch breaks its rules
    gpu: Gpu = DEFAULT_GPU

    def as_compared(self, got: Array, wanted: Array) -> Array:
        """A candidate's output, in the reference's shape if the harness would bring it there."""
        if self.averages and got.shape and not wanted.shape and "float" in got.dtype and got.size:
            mean = None if got.data is None else got.values().mean(dtype=np.float64, keepdims=True).astype(np.float32)
            return Array("float32", (), None if mean is None else mean.view(np.uint8))
        sides = [tuple(dropwhile(lambda side: side == 1, array.shape)) for array in (got, wanted)]
        return replace(got, shape=wanted.shape) if self.broadcasts and sides[0] == sides[1] else got

    def gpu_for(self, trial: Trial) -> Gpu:
        return GPUS.get(trial.target, self.gpu)


KERNEL_AGENT = "kernelagent"
_CUDA_L2_FLAGS = (
    "--use_fast_math",
    "--expt-extended-lambda",
    *(
        f"-U__CUDA_NO_{name}__"
        for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
    ),
    *(f"-DNO_{name}_HGEMM_BIN" for name in ("MMA", "WMMA", "CUTE", "CUBLAS")),
)
_KERNELBENCH = Profile("kernelbench", shares_namespace=True, rtol_of_candidate=True)
_V0 = replace(_KERNELBENCH, name="kernelbench-v0", tolerance=1e-2, older_torch=True)
PROFILES = {
    profile.name: profile
    for profile in (
        replace(_KERNELBENCH, narrows_doubles=True),
        _V0,
        Profile("sakana", tolerance=1e-2, older_torch=True),
        replace(_V0, name="cuda-l1", training=False),
        Profile(
            "robust-kbench", tolerance=1e-5, broadcasts=True, rtol_of_candidate=True, cuda_flags=("--use_fast_math",)
        ),
        Profile(
            "kernelbench-hard",
            training=False,
            copies_weights=True,
            any_width=True,
            rtol_of_candidate=True,
            demands_kernel=True,
        ),
        Profile(
            KERNEL_AGENT, tolerance=1e-2, casts_to="bfloat16", any_width=True, averages=True, rtol_of_candidate=True
        ),
        Profile(
            "cuda-agent",
            tolerance=1e-2,
            training=False,
            copies_weights=True,
            cuda_flags=("--use_fast_math",),
            demands_kernel=True,
        ),
        Profile("sol-execbench", tolerance=1e-2, matched_share=0.99),
        Profile("flashinfer-bench", tolerance=1e-2),
        Profile("gpu-mode", any_width=True),
        Profile("kernelbench-x", by_type=(1e-5, 5e-3), demands_kernel=True),
        Profile("atrex-bench", training=False, any_width=True, rtol_of_candidate=True, demands_kernel=True),
        Profile("cudabench", own_comparison=True, runs_comparison=True, calls_once=True, demands_kernel=True),
        Profile("cuda-l2", cuda_flags=_CUDA_L2_FLAGS, exact_up_to=2047, demands_kernel=True),
        Profile("leetgpu"),
        Profile("tensara"),
    )
}
DEFAULT_PROFILE = "kernelbench"
