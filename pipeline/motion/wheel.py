"""Eq. 8: the Middlebury colour wheel, for synthetic and real flow alike."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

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


def colour_wheel(flow: Any, xp: Any = np) -> Any:
    """Colours a flow field [..., 2] as uint8 RGB [..., 3]: hue is direction, and saturation is length.

    With `xp=torch` it takes and gives tensors, on any device, and never waits for that device.
    """
    x, y = flow[..., 0], flow[..., 1]
    saturation = xp.hypot(x, y)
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


def read_wheel(picture: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Turns a flow picture [H, W, 3] back into flow [H, W, 2], as a share of its longest vector."""
    hue, saturation, _ = np.moveaxis(np.asarray(Image.fromarray(picture).convert("HSV")) / 255, -1, 0)
    # The wheel's corners are those of HSV's hexagon, with other distances between them.
    place = np.interp(hue, np.linspace(0, 1, 7), np.cumsum([0, *(steps for _, steps in _CORNERS)]))
    angle = 2 * np.pi * np.minimum(place / (len(_HUES) - 1), 1)
    return np.stack([saturation * np.cos(angle), saturation * np.sin(angle)], axis=-1)
