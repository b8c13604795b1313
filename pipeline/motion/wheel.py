"""Eq. 8: the Middlebury colour wheel, for synthetic and real flow alike."""

from functools import cache
from typing import Any

import numpy as np

# The corners of the wheel, each with the number of steps to the next.
_CORNERS = [
    ((255, 0, 0), 15),
    ((255, 255, 0), 6),
    ((0, 255, 0), 4),
    ((0, 255, 255), 11),
    ((0, 0, 255), 13),
    ((255, 0, 255), 6),
]
_HUES = np.array(
    [
        np.add(start, np.trunc(np.subtract(end, start) * step / steps))
        for (start, steps), (end, _) in zip(_CORNERS, _CORNERS[1:] + _CORNERS[:1], strict=True)
        for step in range(steps)
    ]
)


def colour_wheel(flow: Any, xp: Any = np, *, scaled: bool = False) -> Any:
    """Colours a flow field [..., 2] as uint8 RGB [..., 3]: hue is direction, and saturation is length.

    The longest vector is fully saturated, unless the field is `scaled` to lengths of at most 1 already.
    With `xp=torch` it takes and gives tensors, on any device, and never waits for that device.
    """
    x, y = flow[..., 0], flow[..., 1]
    saturation = xp.hypot(x, y)
    if not scaled:
        peak = saturation.max()
        saturation = saturation / xp.where(peak > 0, peak, 1)
    place = (xp.arctan2(-y, -x) / np.pi + 1) / 2 * (len(_HUES) - 1)
    step = xp.asarray(place, dtype=xp.int64)
    place = place - xp.floor(place)
    channels = []
    for ink, change in _inks(xp, flow.dtype, flow.device):
        level = change[step]  # in place from here: at 4K each temporary is 33 MB, and the heap keeps it
        level *= place
        level += ink[step]
        level *= saturation
        level *= -1
        level += 255
        channels.append(xp.asarray(level, dtype=xp.uint8))
    return xp.stack(channels, -1)


@cache
def _inks(xp: Any, dtype: Any, device: Any) -> Any:
    """For each channel: how far each hue lies below white, and how that changes towards the next hue."""
    inks = 255 - _HUES.T
    return xp.asarray(np.stack([inks, np.diff(inks, append=inks[:, -1:])], 1), dtype=dtype, device=device)


def read_wheel(picture: Any, xp: Any = np) -> Any:
    """Turns a uint8 flow picture [..., 3] back into flow [..., 2], as a share of its longest vector."""
    red, green, blue = (picture[..., channel] / 255 for channel in range(3))
    most = xp.maximum(xp.maximum(red, green), blue)
    chroma = most - xp.minimum(xp.minimum(red, green), blue)
    sixths = xp.where(
        red == most, green - blue, xp.where(green == most, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue = sixths / chroma.clip(1e-6) % 6
    # The wheel's corners are those of HSV's hexagon, with other distances between them.
    place: Any = sum(steps * (hue - corner).clip(0, 1) for corner, (_, steps) in enumerate(_CORNERS))
    angle, length = 2 * np.pi * (place / (len(_HUES) - 1)).clip(0, 1), chroma / most.clip(1e-6)
    return xp.stack([length * xp.cos(angle), length * xp.sin(angle)], -1)
