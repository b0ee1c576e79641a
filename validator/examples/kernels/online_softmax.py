import torch

rows = 16
columns = 256


def reference(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(1)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(rows, columns)]
