import torch

rows = 6
length = 100


def reference(x, w):
    functions = torch.nn.functional
    return functions.max_pool1d(functions.leaky_relu(functions.conv1d(x, w, padding=2) + 0.25, 0.1), 2).clamp(max=3.5)


def get_inputs():
    return [torch.randn(rows, 1, length), torch.randn(1, 1, 5)]
