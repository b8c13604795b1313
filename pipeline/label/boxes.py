"""Turns an image's boxes into masks, each box by itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.estimators.protocols import Features, PromptedModel
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import Box

Window = tuple[slice, slice]  # rows and columns


class Patch(NamedTuple):
    """One box's object. It never reaches outside the box."""

    window: Window
    pixels: Mask
    confidence: float  # the IoU that SAM expects
    fill: float  # the share of the box that the box round the object covers


def patch_of(sam: PromptedModel, features: Features, box: Box, shape: tuple[int, ...]) -> Patch:
    """Returns the reading of a box that is surest, largest and fills it best. `shape` is the image's."""
    (left, top, right, bottom), (height, width) = box, shape
    logits, quality = sam.from_box(features, (left / width, top / height, right / width, bottom / height))
    window = _span(top, bottom, height), _span(left, right, width)
    readings = (above_zero(each, shape, window) for each in logits.cpu().numpy())
    patches = (Patch(window, at, own, _fill(at)) for at, own in zip(readings, quality.tolist(), strict=True))
    # The readings are mostly a whole and its parts, and a box means the whole.
    return max(patches, key=lambda patch: patch.confidence * patch.fill * np.count_nonzero(patch.pixels))


def with_patches(mask: Mask, patches: Sequence[Patch]) -> Mask:
    """Returns the union of a mask and these objects."""
    union = mask.copy()
    for patch in patches:
        union[patch.window] |= patch.pixels
    return union


def above_zero(logits: NDArray[np.float32], shape: tuple[int, ...], window: Window | None = None) -> Mask:
    """Stretches SAM's square of logits over an image of this shape, and returns the mask in a window."""
    rows, columns = window or (slice(0, shape[0]), slice(0, shape[1]))
    corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]])
    source = tuple((corners / shape[::-1] * len(logits)).ravel().tolist())
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return np.asarray(Image.fromarray(logits).resize(size, Image.Resampling.BILINEAR, source)) > 0


def _span(start: float, stop: float, side: int) -> slice:
    """Rounds a box's side to whole pixels, of which it keeps at least one."""
    first = min(round(start), side - 1)
    return slice(first, max(round(stop), first + 1))


def _fill(pixels: Mask) -> float:
    left, top, right, bottom = Image.fromarray(pixels).getbbox() or (0, 0, 0, 0)
    return (right - left) * (bottom - top) / pixels.size
