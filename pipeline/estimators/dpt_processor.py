"""The usual settings of transformers' `DPTImageProcessor`, which takes seconds to import, in plain torch."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Literal

import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor
from torch.nn.functional import interpolate


class _Size(BaseModel):
    height: PositiveInt
    width: PositiveInt


class DptProcessor(BaseModel):
    """A `preprocessor_config.json`. One with values that this cannot follow fails to validate."""

    do_resize: Literal[True] = True
    size: _Size | PositiveInt = 384
    resample: Literal[2, 3] = 3  # bilinear or bicubic
    keep_aspect_ratio: bool = False
    ensure_multiple_of: PositiveInt = 1
    do_center_crop: Literal[False] | None = None
    do_pad: Literal[False] | None = None
    do_rescale: Literal[True] = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)

    def __call__(self, images: Tensor, **_: object) -> SimpleNamespace:
        """Takes uint8 [B, 3, H, W], and gives the network's input as `pixel_values`."""
        size, mode = self._size_for(*images.shape[2:]), "bilinear" if self.resample == 2 else "bicubic"
        if images.device.type == "cpu":
            pixels = interpolate(images, size, mode=mode, antialias=True).float()
        else:  # which has no kernel for 8 bits
            pixels = interpolate(images.float(), size, mode=mode, antialias=True).clamp_(0, 255).round_()
        if not self.do_normalize:
            return SimpleNamespace(pixel_values=pixels * self.rescale_factor)
        means, stds = (torch.tensor([self.image_mean, self.image_std]) * (1 / self.rescale_factor)).tolist()
        for channel, mean, std in zip(pixels.unbind(1), means, stds, strict=True):
            channel.sub_(mean).div_(std)  # by plain numbers, for which a GPU waits on no copy
        return SimpleNamespace(pixel_values=pixels)

    def post_process_depth_estimation(
        self, output: Any, sizes: Sequence[tuple[int, ...]]
    ) -> list[dict[str, Tensor]]:
        """Resizes each map to its image's (height, width)."""
        return [
            {"predicted_depth": interpolate(depth[None, None], size, mode="bicubic")[0, 0]}
            for depth, size in zip(output.predicted_depth, sizes, strict=True)
        ]

    def _size_for(self, *sides: int) -> list[int]:
        wanted = [self.size] * 2 if isinstance(self.size, int) else [self.size.height, self.size.width]
        scales = [new / old for new, old in zip(wanted, sides, strict=True)]
        if self.keep_aspect_ratio:
            scales = [min(scales, key=lambda scale: abs(1 - scale))] * 2
        unit = self.ensure_multiple_of
        return [max(round(side * scale / unit), 1) * unit for side, scale in zip(sides, scales, strict=True)]
