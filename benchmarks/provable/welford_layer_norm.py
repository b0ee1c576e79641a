import torch

rows = 16
columns = 256


def reference(x, gain, bias):
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias)


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(columns), torch.randn(columns)]
