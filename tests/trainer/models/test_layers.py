"""Our own layers against the libraries', in values and in gradients."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import interpolate
from torchvision.ops import deform_conv2d

from trainer.models.bicubic import bicubic
from trainer.models.deformable import DeformableConv


def assert_alike(ours, theirs, *inputs, weights=()):
    results = []
    for function in (ours, theirs):
        leaves = [x.clone().requires_grad_() for x in inputs]
        output = function(*leaves)
        direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        gradients = torch.autograd.grad(output, [*leaves, *weights], direction)
        with torch.inference_mode():
            results.append([output, function(*inputs), *gradients])
    for own, expected in zip(*results, strict=True):
        torch.testing.assert_close(own, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@given(st.integers(0, 10**6), st.tuples(*[st.integers(1, 9)] * 2), st.tuples(*[st.integers(1, 20)] * 2))
def test_the_matrix_products_are_a_bicubic_resize(seed, before, after):
    torch.manual_seed(seed)
    x = torch.randn(2, 3, *before)
    assert_alike(lambda x: bicubic(x, after), lambda x: interpolate(x, after, mode="bicubic"), x)


@pytest.mark.parametrize("reach", [0, 1, 10], ids=["untrained", "near", "far past the edges"])
@pytest.mark.parametrize("size", [(1, 1), (7, 12), (40, 30)])
def test_gathering_is_torchvisions_deformable_convolution(reach, size):
    torch.manual_seed(0)
    layer = DeformableConv(5)
    inputs = torch.randn(2, 3, 5, *size), reach * torch.randn(2, 3, 18, *size), torch.rand(2, 3, 9, *size)

    def by_torchvision(*inputs):
        each = zip(*inputs, strict=True)
        return sum(deform_conv2d(x, offsets, layer.weight, padding=1, mask=mask) for x, offsets, mask in each)

    assert_alike(
        lambda *inputs: layer(list(zip(*inputs, strict=True))),
        by_torchvision,
        *inputs,
        weights=[layer.weight],
    )
