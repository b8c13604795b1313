"""Modulated deformable convolution that gathers whole feature vectors, and not one number at a time."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear

TAPS = 9  # of a 3x3 kernel


class DeformableConv(nn.Conv2d):
    """torchvision's `DeformConv2d` with a 3x3 kernel and no bias, summed over several inputs."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, bias=False)

    def forward(self, inputs: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Tensor:  # type: ignore[override]
        """Each input is a map [B, C, H, W], each tap's (dy, dx) [B, 18, H, W] and modulation [B, 9, H, W]."""
        maps, offsets, modulation = (
            torch.stack([x.permute(0, 2, 3, 1) for x in field]) for field in zip(*inputs, strict=True)
        )
        _, batch, height, width, channels = maps.shape
        # In float32: half precision cannot tell sub-pixel positions apart.
        rows, weights = _corners(offsets.float(), modulation.float())
        # A bilinear sample is a weighted sum of four pixels, which is what `embedding_bag` computes. The
        # inputs share the kernel, so their samples are summed in the same bag and multiplied once.
        samples = _weighted_sums(maps.flatten(0, 3).float(), rows, weights)
        kernel = self.weight.permute(0, 2, 3, 1).flatten(1)
        return linear(samples.view(batch, height, width, TAPS * channels), kernel).permute(0, 3, 1, 2)


def _weighted_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """For each of [M, k] rows and weights, sums those rows of a table [P, C], to give [M, C]."""
    if torch.compiler.is_exporting():  # ONNX has no such operator, and would loop over the M sums
        sums: Tensor = reduce(
            torch.add, (table[row] * weight[:, None] for row, weight in zip(rows.T, weights.T, strict=True))
        )
        return sums
    return embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


def _corners(offsets: Tensor, modulation: Tensor) -> tuple[Tensor, Tensor]:
    """From [N, B, H, W, 2k] and [N, B, H, W, k]: the 4N pixels around each tap, and their weights.

    Both are [B * H * W * k, 4N], and pixels are counted through all N inputs.
    """
    inputs, batch, height, width, _ = modulation.shape
    dy, dx = offsets.unflatten(4, (TAPS, 2)).unbind(5)
    tap, picture, row, column = (
        torch.arange(count, device=offsets.device) for count in (TAPS, inputs * batch, height, width)
    )
    ys, y_weights = _either_side(row[:, None, None] + tap // 3 - 1 + dy, height)
    xs, x_weights = _either_side(column[:, None] + tap % 3 - 1 + dx, width)
    row_starts = (picture.view(inputs, batch, 1, 1, 1) * height + ys) * width
    pixels, weights = row_starts[:, None] + xs, (y_weights * modulation)[:, None] * x_weights
    return pixels.reshape(4 * inputs, -1).T.contiguous(), weights.reshape(4 * inputs, -1).T.contiguous()


def _either_side(places: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Along one axis, [2, ...]: the pixel before each place and the one after. Outside, they weigh 0."""
    before = places.detach().floor()
    pixels = torch.stack([before, before + 1])
    weights = torch.stack([before + 1 - places, places - before])
    return pixels.long().clamp(0, length - 1), weights * ((pixels >= 0) & (pixels < length))
