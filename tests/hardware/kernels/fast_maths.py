import torch

n = 160


def reference(x):
    return torch.stack([x.exp(), x.log(), x.sin(), x.cos(), x.rsqrt(), 1 / x])


def get_inputs():
    return [torch.rand(n) * 3 + 0.1]
