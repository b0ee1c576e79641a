"""Each harness's rules for its own test."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    name: str
    tolerance: float | None = None  # None: by each output's type
    training: bool = True
    older_torch: bool = False  # the harness ran on a torch that let AT_DISPATCH take x.type()
    shares_namespace: bool = False  # the candidate's file runs among the reference's globals
    cuda_flags: tuple[str, ...] = ()  # for a .cu candidate, which states none of its own
    copies_weights: bool = False  # through load_state_dict
    broadcasts: bool = False  # its comparison takes an output of shape [1] for a scalar
    matched_share: float = 1.0  # of an output's elements, which must be close on the task's own inputs
    casts_to: str = ""  # the type that the model and every floating-point input are given
    any_float_output: bool = False  # it compares values, whatever their floating-point types
    arch: int = 80


KERNEL_AGENT = "kernelagent"
PROFILES = {
    profile.name: profile
    for profile in (
        Profile("kernelbench", shares_namespace=True),
        Profile("kernelbench-v0", tolerance=1e-2, older_torch=True, shares_namespace=True),
        Profile("sakana", tolerance=1e-2, older_torch=True),
        Profile("cuda-l1", tolerance=1e-2, older_torch=True, training=False, shares_namespace=True),
        Profile("robust-kbench", tolerance=1e-5, broadcasts=True, cuda_flags=("--use_fast_math",)),
        Profile("kernelbench-hard", training=False, copies_weights=True, any_float_output=True),
        Profile(KERNEL_AGENT, tolerance=1e-2, casts_to="bfloat16", any_float_output=True),
        Profile("cuda-agent", tolerance=1e-2, training=False, copies_weights=True, cuda_flags=("--use_fast_math",)),
        Profile("sol-execbench", tolerance=1e-2, matched_share=0.99),
        Profile("flashinfer-bench", tolerance=1e-2),
        Profile("gpu-mode", any_float_output=True),
        Profile("leetgpu"),
        Profile("tensara"),
    )
}
DEFAULT_PROFILE = "kernelbench"
