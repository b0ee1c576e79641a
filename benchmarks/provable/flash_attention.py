import torch

batch = 2
heads = 2
length = 64
width = 24


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def get_inputs():
    return [torch.randn(batch, heads, length, width) for _ in range(3)]
