"""From a shard's members to uint8 tensors of the network's size, on any device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pipeline.shardset.errors import damaged
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardReader
from pipeline.shardset.schema import MASK, Entry

_MOST_SIDE = 2.5  # times that of the network's input: 720p at 512


def decode(shard: ShardReader, entry: Entry, member: str) -> Tensor:
    """Decodes a JPEG member as uint8 [H, W, 3], or a PNG member as [H, W]."""
    return torch.from_numpy(np.array(picture_of(shard, entry, member)))


def decode_padded(
    shard: ShardReader, entry: Entry, member: str, flipped: Sequence[int], *, with_mask: bool = False
) -> Tensor:
    """Decodes a JPEG member as [H, W, 4], flipped along these axes.

    The last channel is the mask, or padding.
    """
    picture = picture_of(shard, entry, member)
    if with_mask:
        mask = picture_of(shard, entry, MASK)
        if mask.size != picture.size:
            raise damaged(shard.path, f"{entry.key}.{MASK} is not the size of its image")
        picture.putalpha(mask)
    # Pillow keeps four bytes a pixel, so this unpacks nothing, and each pixel flips as one number.
    pixels = np.frombuffer(picture.tobytes("raw", "RGBA" if with_mask else "RGBX"), np.uint32)
    turned = np.flip(pixels.reshape(picture.height, picture.width, 1), tuple(flipped))
    return torch.from_numpy(turned.copy().view(np.uint8))


def resize_picture(rgb: Tensor, size: int) -> Tensor:
    """Resizes uint8 [H, W, C] to [C, size, size]."""
    return resize_pictures(rgb[None], size)[0]


def resize_pictures(rgb: Tensor, size: int) -> Tensor:
    """Resizes uint8 [B, H, W, C] to [B, C, size, size], channels-last, where torch is fastest."""
    pictures = rgb.permute(0, 3, 1, 2)
    return _bicubic(pictures, (size, size)) if rgb.is_cpu else resize_as_floats(pictures, size)


def downscale_if_large(rgb: Tensor, size: int) -> Tensor:
    """Downscales a large [H, W, C] image early, to save queue memory and a large copy to the GPU."""
    return resize_picture(rgb, size).permute(1, 2, 0) if max(rgb.shape[:2]) > _MOST_SIDE * size else rgb


def resize_as_floats(pictures: Tensor, size: int) -> Tensor:
    """Resizes uint8 [B, C, H, W] on a GPU as a CPU does, which clips overshoot after each axis."""
    values = pictures.float()
    for shape in ((pictures.shape[2], size), (size, size)):
        values = _bicubic(values, shape).round_().clamp_(0, 255)
    return values.to(torch.uint8)


def _bicubic(pictures: Tensor, shape: tuple[int, int]) -> Tensor:
    return interpolate(pictures, shape, mode="bicubic", antialias=True)
