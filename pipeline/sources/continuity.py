"""Tells a video's frames from unrelated photos that happen to be numbered."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv
from pipeline.sources.photos import read_photo
from pipeline.sources.pictures import Pixels, rim_of

_PAIRS, _SIDE, _BLUR = 7, 96, 3
_BLANK, _PLAIN = 0.5, 2  # standard deviations of the detail, in levels: of a picture, and of an object
_SAME_BACKDROP, _SAME_COLOUR = 8, 32  # levels
_LEAST_PIXELS = 30
# Every video of DAVIS, FBMS and ViSal reaches 0.3, and pairs of DUTS's photos stay near 0.05.
_RELATED = 0.25


def look_like_a_video(frames: Sequence[Path]) -> bool:
    """Whether neighbouring pictures mostly show the same detail once they are aligned. It reads a few."""
    cv2 = import_opencv()

    @cache
    def thumbnail(number: int) -> NDArray[np.uint8]:
        return np.asarray(
            cv2.resize(read_photo(frames[number]).rgb(), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        )

    firsts = np.unique(np.linspace(0, len(frames) - 2, _PAIRS, dtype=int)).tolist() if frames[1:] else []
    scores = [_likeness_of_objects(aligned(thumbnail(first), thumbnail(first + 1))) for first in firsts]
    return not scores or median(scores) >= _RELATED


def aligned(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Pixels:
    """Returns [2, H, W, 3]: the first picture, and the second warped onto it."""
    cv2 = import_opencv()
    greys = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (first, second))
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST).calc(*greys, None)
    rows, columns = np.indices(first.shape[:2], np.float32)
    warped = cv2.remap(
        second, columns + flow[..., 0], rows + flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return np.array([first, warped], np.float32)


def likeness(pair: Pixels) -> float:
    """Returns the correlation of an aligned pair's detail."""
    detail = _detail(pair, np.ones(pair.shape[1:3], bool))
    return 1.0 if detail.std(1).min() < _BLANK else _correlation(detail)  # blank, as in a fade


def _likeness_of_objects(pair: Pixels) -> float:
    """Any two outlines on a plain backdrop can be warped to match, so what lies inside them decides."""
    objects = (np.abs(pair - np.median(rim_of(pair[0]), axis=0)).max(3) > _SAME_BACKDROP).all(0)
    inside = import_opencv().erode(objects.astype(np.uint8), np.ones((5, 5))) > 0
    if inside.sum() >= _LEAST_PIXELS:
        if np.ptp(np.median(pair[:, inside], axis=1), axis=0).max() > _SAME_COLOUR:
            return 0.0
        if (detail := _detail(pair, inside)).std(1).max() >= _PLAIN:
            return _correlation(detail)
    return likeness(pair)


def _detail(pair: Pixels, region: Pixels) -> Pixels:
    """Returns [2, pixels]: each picture's grey level in a region, less its local mean in that region."""
    cv2, weights = import_opencv(), region.astype(np.float32)
    greys = np.array([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in pair])
    total, *sums = (cv2.GaussianBlur(each, (0, 0), _BLUR)[region] for each in (weights, *greys * weights))
    return np.asarray(greys[:, region] - np.array(sums) / total)


def _correlation(detail: Pixels) -> float:
    return float(np.corrcoef(detail)[0, 1]) if detail.std(1).all() else 0.0
