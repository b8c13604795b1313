"""Optional data augmentation of a whole batch, on its device."""

import math
from collections.abc import Iterable
from random import Random

import torch
from torch import Tensor

from pipeline.common.transfer import to_device
from pipeline.motion import colour_wheel, read_wheel
from trainer.data.augmentation import Augmentation
from trainer.data.batch import Batch
from trainer.data.warp import warp

_LUMA = (0.299, 0.587, 0.114)


def augment(batch: Batch, settings: Augmentation, seed: int, positions: Iterable[int]) -> Batch:
    """Zooms, shifts and recolours each sample as its position in the run decides, all its frames alike."""
    if not settings.changes_batches:
        return batch
    rows = [_draw(settings, Random(f"{seed}~{position}")) for position in positions]
    draws = to_device([torch.tensor(rows)], batch.pixels.device)[0]
    affines, factors, angles = draws.split([6, 3, 1], dim=1)
    pixels = batch.pixels.clone()
    if settings.zoom > 1 or settings.shift:
        planes = pixels.movedim(-1, 3)
        planes[:] = warp(planes.flatten(1, 3), affines).view(planes.shape)
    image, flow = pixels[..., :3].unbind(2)
    # Under `still_flow = "image"` the image stands in for the flow, and must go on doing so.
    stands_in = (image == flow).flatten(1).all(1).view(-1, 1, 1, 1, 1)
    if settings.colour_jitter:
        image[:] = _jitter(image, factors)
    flow[:] = torch.where(stands_in, image, _turn(flow, angles) if settings.turn_flow else flow)
    return Batch(pixels)


def _draw(settings: Augmentation, rng: Random) -> list[float]:
    """Returns an affine's six numbers, three colour factors and an angle."""
    zoom, dx, dy, angle, *colours = (rng.uniform(-1, 1) for _ in range(7))
    scale, reach = settings.zoom**zoom, 2 * settings.shift  # the grid spans -1..1
    factors = [1 + settings.colour_jitter * each for each in colours]
    return [scale, 0, reach * dx, 0, scale, reach * dy, *factors, math.radians(settings.turn_flow * angle)]


def _jitter(image: Tensor, factors: Tensor) -> Tensor:
    """Scales the saturation, contrast and brightness of uint8 [B, frames, H, W, 3] by factors [B, 3]."""
    saturation, contrast, brightness = factors.T.reshape(3, -1, 1, 1, 1, 1)
    rgb = image.float()
    grey = torch.stack([weight * rgb[..., n] for n, weight in enumerate(_LUMA)]).sum(0)[..., None]
    rgb = torch.lerp(grey.mean((1, 2, 3), keepdim=True), torch.lerp(grey, rgb, saturation), contrast)
    return rgb.mul_(brightness).round_().clamp_(0, 255).byte()


def _turn(flow: Tensor, angles: Tensor) -> Tensor:
    """Turns the vectors of uint8 flow pictures [B, frames, H, W, 3] by angles [B, 1], in radians."""
    x, y = read_wheel(flow, torch).unbind(-1)
    cos, sin = angles.cos().view(-1, 1, 1, 1), angles.sin().view(-1, 1, 1, 1)
    turned: Tensor = colour_wheel(torch.stack([cos * x - sin * y, sin * x + cos * y], -1), torch, scaled=True)
    return turned
