"""Prepares frames for a flow model: fits those that are too large or too small, and finds repeats."""

from collections.abc import Sequence

import numpy as np

from pipeline.common.opencv import import_opencv
from pipeline.estimators.protocols import Rgb


def same_picture(one: Rgb, other: Rgb) -> bool:
    """Whether two frames are equal. A few rows settle most cases."""
    return one is other or (np.array_equal(one[::64], other[::64]) and np.array_equal(one, other))


def at_least(size: int | Sequence[int], frame: Rgb) -> Rgb:
    """Pads a frame to at least this side, or (height, width), by repeating its last row and column."""
    below, right = np.subtract(size, frame.shape[:2]).clip(0)
    return np.pad(frame, ((0, below), (0, right), (0, 0)), "edge") if below or right else frame


def shrink(frame: Rgb, longest_side: int | None) -> Rgb:
    """Downscales a frame to at most this side. None keeps it as it is."""
    if longest_side is None or max(frame.shape[:2]) <= longest_side:
        return frame
    height, width = (max(round(side * longest_side / max(frame.shape[:2])), 1) for side in frame.shape[:2])
    cv2 = import_opencv()
    return np.asarray(cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA))
