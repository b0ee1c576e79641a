"""The GPU's random generators, as tests and activation checkpointing use them. They draw a CPU's numbers."""

from __future__ import annotations

from typing import Any

import torch

from validator.device.modes import DeviceRandom, names_cuda, unintercepted


def install(device: DeviceRandom) -> None:
    real: Any = torch.Generator

    class AnyGenerator(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

    class Generator(real, metaclass=AnyGenerator):  # type: ignore[misc]
        def __new__(cls, device: Any = "cpu") -> Any:
            return super().__new__(OnDevice) if names_cuda(device) or isinstance(device, int) else real(device)

    class OnDevice(Generator):
        device = torch.device("cuda", 0)

        def __init__(self, device: object = None) -> None:
            pass

    def get_state(device_index: object = None) -> torch.Tensor:
        with unintercepted():
            return device.state.clone()

    def set_state(state: torch.Tensor, device_index: object = None) -> None:
        with unintercepted():
            device.state = state.clone()

    vars(torch)["Generator"] = Generator
    vars(torch.cuda).update(
        get_rng_state=get_state,
        set_rng_state=set_state,
        get_rng_state_all=lambda: [get_state()],
        set_rng_state_all=lambda states: set_state(next(iter(states))),
        initial_seed=lambda: device.initial_seed,
    )
