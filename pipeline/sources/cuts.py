"""Finds scene cuts. Two frames are enough to tell, since a build's worker sees no more of a video."""

from typing import Any

from pipeline.common.opencv import import_opencv
from pipeline.sources.continuity import aligned, likeness
from pipeline.sources.videos import Rgb

_SIDE, _BINS = 96, 8
# Either alone cuts real shots: fast motion breaks the likeness, and a flash changes the colours.
_OTHER_COLOURS, _OTHER_DETAIL = 0.25, 0.3


def is_cut(first: Rgb, second: Rgb) -> bool:
    """Whether two neighbouring frames differ both in their colours and, once aligned, in their detail."""
    cv2 = import_opencv()

    def histogram(rgb: Rgb) -> Any:
        sample = cv2.resize(rgb, (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST)
        return cv2.calcHist([sample], [0, 1, 2], None, [_BINS] * 3, [0, 256] * 3)

    if cv2.compareHist(histogram(first), histogram(second), cv2.HISTCMP_BHATTACHARYYA) < _OTHER_COLOURS:
        return False
    thumbnails = (cv2.resize(rgb, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for rgb in (first, second))
    return likeness(aligned(*thumbnails)) < _OTHER_DETAIL
