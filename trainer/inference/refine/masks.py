"""Measures and operations on bool masks."""

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv
from pipeline.estimators.protocols import Box
from trainer.inference.prediction import Logits, Mask, resized

SIDE = 256  # of the square on which masks are compared
_LEAST_REGION = 0.1  # of the largest's area
_THIN = 0.005  # half the width of a thin part, as a share of the picture's diagonal


def small_mask(logits: Logits) -> Mask:
    """Returns the mask on the square on which masks are compared."""
    return resized(logits, (SIDE, SIDE)) > 0


def iou(one: Mask, other: Mask) -> NDArray[np.float64]:
    """Returns the intersection over union of masks [..., H, W]. It is 1 where both are empty."""
    both, either = (np.count_nonzero(mask, axis=(-2, -1)) for mask in (one & other, one | other))
    return np.where(either, both / np.maximum(either, 1), 1.0)


def grown(mask: Mask, radius: int) -> Mask:
    """Dilates a mask with a disc."""
    cv2 = import_opencv()
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    return np.asarray(cv2.dilate(mask.view(np.uint8), disc) > 0)


def shared_outline(mask: Mask, other: Mask) -> float:
    """Returns the share of a mask's outline that lies within a pixel of another's."""
    own, theirs = (each & grown(~each, 1) for each in (mask, other))
    return float(grown(theirs, 1)[own].mean()) if own.any() else 0.0


def large_regions(mask: Mask) -> list[Mask]:
    """Returns a mask's connected regions without the specks, the largest first."""
    _, regions = import_opencv().connectedComponents(mask.view(np.uint8))
    areas = np.bincount(regions.ravel())[1:]
    return [regions == at + 1 for at in np.argsort(-areas)[:10] if areas[at] >= _LEAST_REGION * areas.max()]


def touching(mask: Mask, *others: Mask) -> Mask:
    """Returns the regions of a mask that overlap each of the others."""
    count, regions = import_opencv().connectedComponents(mask.view(np.uint8))
    kept = np.all([np.bincount(regions[mask & other], minlength=count) for other in others], axis=0)
    return np.asarray(kept[regions])


def box_of(mask: Mask) -> Box:
    """Returns the box round a mask that is not empty."""
    (left, top, width, height), (down, across) = import_opencv().boundingRect(mask.view(np.uint8)), mask.shape
    return left / across, top / down, (left + width) / across, (top + height) / down


def thin_parts(rough: Mask, body: Mask) -> Mask:
    """Returns the lines and spokes of a rough mask that stand out from a body. A blurry mask has none."""
    radius = max(round(_THIN * np.hypot(*rough.shape)), 1)
    thin = rough & ~body & ~grown(~grown(~rough, radius), radius)
    return touching(thin, grown(body, 1), ~grown(body, 3 * radius))
