"""The networks as a competent PyTorch user writes them: the libraries' own layers, channels-last."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import deform_conv2d

from trainer.models.deformable import DeformableConv
from trainer.models.sad import Sad, embed, nearest_cells
from trainer.models.two_stream import TwoStream
from trainer.runtime.hardware import Hardware


def baseline_of(network: TwoStream, hardware: Hardware) -> TwoStream:
    """A copy on the device. Run it inside `library_layers`."""
    baseline = copy.deepcopy(network)
    hardware.place(baseline)
    return baseline


@contextmanager
def library_layers(hardware: Hardware) -> Iterator[None]:
    """Autocast, with torch's bicubic resize, torchvision's deformable convolution and SAD as written."""
    resize = partial(interpolate, mode="bicubic")
    with (
        patch("trainer.models.depthflow.bicubic", resize),
        patch("trainer.models.tsanet.bicubic", resize),
        patch.object(DeformableConv, "forward", _deformable_by_torchvision),
        patch.object(Sad, "forward", direct_sad),
        torch.autocast(hardware.device.type, hardware.precision, enabled=hardware.precision != torch.float32),
    ):
        yield


def _deformable_by_torchvision(layer: DeformableConv, inputs: Sequence[tuple[Tensor, ...]]) -> Tensor:
    with torch.autocast(layer.weight.device.type, enabled=False):  # it has no bfloat16
        outputs = [
            deform_conv2d(x.float(), offsets.float(), layer.weight, padding=1, mask=modulation.float())
            for x, offsets, modulation in inputs
        ]
    total: Tensor = sum(outputs[1:], outputs[0])
    return total


def direct_sad(sad: Sad, features: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    """Eq. 4 as it is written: each output pixel's features and offsets are joined, and go through the MLP."""
    terms = []
    for z in features:
        dy, dx = (nearest_cells(size[axis], z.shape[2 + axis], z.device)[1] for axis in (0, 1))
        nearest = interpolate(z, tuple(size), mode="nearest-exact").permute(0, 2, 3, 1).to(z.dtype)
        offsets = (embed(dy)[:, None], embed(dx))
        terms += [nearest, *(offset.to(z.dtype).expand(len(z), *size, -1) for offset in offsets)]
    logits: Tensor = sad.rest(sad.first(torch.cat(terms, dim=-1))).permute(0, 3, 1, 2)
    return logits
