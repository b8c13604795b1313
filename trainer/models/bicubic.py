"""Bicubic resizing as two matrix products. torch's own kernel visits the channels one at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def bicubic(x: Tensor, size: Sequence[int], *, antialias: bool = False) -> Tensor:
    """Resizes [B, C, H, W] to [B, C, *size], in the precision of `x`."""
    batch, channels, height, width = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(batch * height, width, channels)
    with torch.autocast(x.device.type, enabled=False):
        wider = torch.bmm(_weights(width, size[1], rows, antialias), rows).view(batch, height, -1)
        taller = torch.bmm(_weights(height, size[0], wider, antialias), wider)
    return taller.view(batch, *size, channels).permute(0, 3, 1, 2)


def _weights(before: int, after: int, batch: Tensor, antialias: bool) -> Tensor:
    """[len(batch), after, before]. Resizing is linear, so its matrix is the resized identity."""
    identity = torch.eye(before, device=batch.device)[None, None]
    matrix: Tensor = interpolate(identity, (after, before), mode="bicubic", antialias=antialias)[0]
    return matrix.to(batch.dtype).expand(batch.shape[0], -1, -1)
