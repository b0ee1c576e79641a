import torch
import triton
import triton.language as tl

BLOCK = 128


@triton.jit
def add_kernel(x, y, out, n, MASKS: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if MASKS:
        tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)
    else:
        tl.store(out + i, tl.load(x + i, mask=i < n), mask=i <= n)  # past the end


@triton.jit
def double_rows_kernel(x, stride, WIDTH: tl.constexpr):
    row = x + tl.program_id(0) * stride + tl.arange(0, WIDTH)  # a 32-bit product
    tl.store(row, tl.load(row) * 2)


@triton.jit
def center_on_last_kernel(x, WIDTH: tl.constexpr):
    last = tl.load(x + WIDTH - 1)  # which every lane loads, and one overwrites after the sum
    row = tl.load(x + tl.arange(0, WIDTH))
    tl.store(x + tl.arange(0, WIDTH), row - tl.sum(row * last))


@triton.jit
def unused_kernel(x):
    tl.store(x, 1.0)  # never runs


def add(x, y, masks=True):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, y, out, x.numel(), masks, BLOCK)
    return out


def double_rows_(x):
    """Its rows are shorter than its blocks, so several warps load each element that one of them overwrites."""
    double_rows_kernel[(len(x),)](x, x.stride(0), x.shape[1])
    return x
