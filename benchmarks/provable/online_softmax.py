import torch

rows = 16
columns = 256


def reference(x):
    return x.softmax(1)


def get_inputs():
    return [torch.randn(rows, columns)]
