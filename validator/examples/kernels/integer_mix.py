import torch

n = 200


def reference(x: torch.Tensor) -> torch.Tensor:
    return ((x ^ x.flip(0)) + 9 * x + x.clamp(min=17)) % 2**20


def get_inputs() -> list[torch.Tensor]:
    return [torch.randint(-(2**20), 2**20, (n,), dtype=torch.int32)]
