import torch

rows = 6
length = 100


def reference(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    functions = torch.nn.functional
    return functions.max_pool1d(functions.leaky_relu(functions.conv1d(x, w, padding=2) + 0.25, 0.1), 2).clamp(max=3.5)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(rows, 1, length), torch.randn(1, 1, 5)]
