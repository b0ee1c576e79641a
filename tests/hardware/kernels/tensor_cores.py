import torch

m, n, k = 32, 16, 64


def reference(a, b):
    return a.float() @ b.float()


def get_inputs():
    return [torch.randn(m, k).half(), torch.randn(k, n).half()]
