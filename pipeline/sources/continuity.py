"""Tells a video's frames from unrelated photos that happen to be numbered."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv
from pipeline.sources.photos import read_photo

_PAIRS, _SIDE, _BLUR = 7, 96, 3
_BLANK = 0.5  # levels of standard deviation in the detail
# Every video of DAVIS and ViSal reaches 0.42, and of 749 pairs of DUTS's photos none passes 0.25.
_RELATED = 0.3


def look_like_a_video(frames: Sequence[Path]) -> bool:
    """Whether neighbouring pictures mostly show the same detail once they are aligned. It reads a few."""
    cv2 = import_opencv()

    @cache
    def thumbnail(number: int) -> NDArray[np.uint8]:
        grey = np.asarray(read_photo(frames[number]).image.convert("L"))
        return np.asarray(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))

    firsts = np.unique(np.linspace(0, len(frames) - 2, _PAIRS, dtype=int)).tolist() if frames[1:] else []
    scores = [_likeness(thumbnail(first), thumbnail(first + 1)) for first in firsts]
    return not scores or median(scores) >= _RELATED


def _likeness(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    """Returns the correlation of two grey pictures' detail, after the second is warped onto the first."""
    cv2 = import_opencv()
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST).calc(first, second, None)
    rows, columns = np.indices(first.shape, np.float32)
    aligned = cv2.remap(
        second, columns + flow[..., 0], rows + flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    one, other = (x - cv2.GaussianBlur(x, (0, 0), _BLUR) for x in np.array([first, aligned], np.float32))
    if min(one.std(), other.std()) < _BLANK:  # as in a fade
        return 1.0
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1])
