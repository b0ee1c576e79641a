import torch

m = 32
n = 48
k = 256


def reference(a, b):
    return a @ b


def get_inputs():
    return [torch.randn(m, k), torch.randn(k, n)]
