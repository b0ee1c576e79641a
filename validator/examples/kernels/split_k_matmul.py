import torch

m = 32
n = 48
k = 256


def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(m, k), torch.randn(k, n)]
