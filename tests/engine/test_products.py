import pytest
import torch

from validator.device.products import WideProducts


def test_half_products_are_summed_in_float32_and_rounded_once():
    a, b = torch.randn(2, 40, 40, generator=torch.Generator().manual_seed(0)).half()
    image, weight = a.view(1, 4, 20, 20), b[:3, :36].reshape(3, 4, 3, 3)
    with WideProducts():
        product, convolved = a @ b, torch.conv2d(image, weight)
    assert torch.equal(product, (a.float() @ b.float()).half())
    assert torch.equal(convolved, torch.conv2d(image.float(), weight.float()).half())


def test_mixed_types_fail_as_they_do_in_torch():
    with WideProducts(), pytest.raises(RuntimeError, match="same dtype"):
        torch.ones(2, 2).half() @ torch.ones(2, 2)
