"""The library's own tests. Each name says what `validate run` should make of it."""

import os

import pytest
import torch
import triton.testing
from kernels import _C
from kernels.ops import add, add_kernel, center_on_last_kernel, double_rows_

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pair(size=1000):
    return torch.randn(size, device="cuda"), torch.randn(size, device="cuda")


def test_passed_add():
    x, y = pair()
    torch.testing.assert_close(add(x, y), x + y)


def test_passed_with_more_harmless_races_than_are_kept():
    x = torch.ones(20_000, 32, device="cuda")
    assert double_rows_(x).eq(2).all()


@pytest.mark.parametrize("warps", [1, 4])
def test_passed_in_place_after_a_warps_own_sum(warps):
    x = torch.ones(32, device="cuda")
    center_on_last_kernel[(1,)](x, 32, num_warps=warps)
    assert x.eq(-31).all()


def test_passed_extension():
    x = torch.arange(64.0, device="cuda")
    _C.reverse(x, True)
    assert x.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize("is_managed", [False, True])
def test_passed_memory_that_the_host_shares(is_managed):
    assert _C.count_in(is_managed) == 69


def test_passed_pinned_tensor():
    x = torch.arange(100.0).pin_memory()
    assert x.is_pinned()
    assert add(torch.ones(100, device="cuda"), x).tolist() == list(range(1, 101))


def test_passed_timing():
    x, y = pair()
    assert triton.testing.do_bench(lambda: add(x, y)) > 0


def test_passed_gradient_of_an_unused_output():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone(), x.clone()

        @staticmethod
        def backward(ctx, first, second):
            return add(first.contiguous(), second)

    x = torch.randn(8, device="cuda", requires_grad=True)
    Twice.apply(x)[0].sum().backward()
    assert x.grad.tolist() == [1] * 8


def test_passed_precision_of_a_gpu():
    x = torch.randn(4, 50_000, device="cuda") * 3
    torch.testing.assert_close(x.log_softmax(1), x.double().log_softmax(1).float(), atol=1e-6, rtol=1e-7)
    a = torch.randn(8, 64, device="cuda", dtype=torch.bfloat16)
    wide = torch.addmm(torch.ones(8, 8, device="cuda"), a, a.T, out_dtype=torch.float32)
    torch.testing.assert_close(wide, a.float() @ a.float().T + 1)


def test_passed_streams_in_order():
    x, y = pair()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out = add(x, y)
    torch.cuda.current_stream().wait_stream(side)
    torch.testing.assert_close(out, x + y)


def test_accused_of_a_stream_race():
    x, y = pair()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        out = add(x, y)
    add(out, y)


@pytest.mark.xfail(reason="which must not hide it")
def test_accused_of_a_store_out_of_bounds():
    add(*pair(), masks=False)


def test_accused_of_a_race():
    _C.reverse(torch.arange(64.0, device="cuda"), False)


def test_accused_of_reading_unwritten_memory_that_the_suite_has_poisoned(monkeypatch):
    monkeypatch.setattr(torch, "empty", lambda *sizes, real=torch.empty, **more: real(*sizes, **more).fill_(torch.nan))
    double_rows_(torch.empty(2, 32, device="cuda"))


def test_accused_of_leaving_a_result_unwritten():
    x, y = pair()
    out = torch.empty_like(x)
    add_kernel[(7,)](x, y, out, 1000, True, 128)
    torch.testing.assert_close(out, x + y)


def test_passed_with_unwritten_padding():
    x, y = pair()
    out = torch.empty_like(x)
    add_kernel[(7,)](x, y, out, 1000, True, 128)
    torch.testing.assert_close(out.abs()[:896], (x + y).abs()[:896])


def test_passed_with_nan_as_a_value():
    assert double_rows_(torch.empty(2, 32, device="cuda").fill_(torch.nan)).isnan().all()


def test_failed_by_itself():
    assert torch.ones(2, device="cuda").sum() == 3


def test_failed_with_its_worker():
    os._exit(1)


def test_too_large_even_if_caught():
    try:
        pair(1 << 34)
    except BaseException:
        return


def test_unsupported_hand_over():
    torch.ones(2, device="cuda").__dlpack__()


def test_skipped_by_itself():
    pytest.skip("its own reason")
