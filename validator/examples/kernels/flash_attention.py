import torch

batch = 2
heads = 2
length = 64
width = 24


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(batch, heads, length, width) for _ in range(3)]
