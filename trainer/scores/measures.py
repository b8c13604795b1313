"""DAVIS's measures: J and F for one frame, and their mean, recall and decay over a video."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
_TOLERANCE = 0.008  # of the frame's diagonal


def region_similarity(predicted: Mask, truth: Mask) -> float:
    """J: intersection over union."""
    union = np.count_nonzero(predicted | truth)
    return float(np.count_nonzero(predicted & truth) / union) if union else 1.0


def contour_accuracy(predicted: Mask, truth: Mask) -> float:
    """F: the harmonic mean of the shares of each boundary that lie near the other."""
    radius = math.ceil(_TOLERANCE * math.hypot(*truth.shape))
    predicted, truth = _cropped(predicted, truth)
    stride = truth.shape[1] + radius  # so that no disc reaches round into the next row
    ours, theirs = _boundary(predicted, stride), _boundary(truth, stride)
    if not len(ours) or not len(theirs):
        return float(len(ours) == len(theirs))
    precision, recall = (_share_within(radius, stride, *pair) for pair in ((ours, theirs), (theirs, ours)))
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def over_video(values: Sequence[float]) -> dict[str, float]:
    """Returns the mean, recall and decay of one measure over a video's frames."""
    scores = np.asarray(values)
    # Five evenly spread edges, rounded half up; each quarter includes both of its edges.
    edges = [(quarter * (len(scores) - 1) + 2) // 4 for quarter in range(5)]
    first, *_, last = (scores[start : end + 1].mean() for start, end in pairwise(edges))
    return {
        "mean": float(scores.mean()),
        "recall": float((scores > 0.5).mean()),
        "decay": float(first - last),
    }


def _cropped(one: Mask, other: Mask) -> tuple[Mask, Mask]:
    """To the box round both objects, with the pixel on each side that their boundaries need."""
    either = one | other
    rows, columns = (np.flatnonzero(either.any(axis)) for axis in (1, 0))
    box = tuple(slice(max(at[0] - 1, 0), at[-1] + 2) if len(at) else slice(1) for at in (rows, columns))
    return one[box], other[box]


def _boundary(mask: Mask, stride: int) -> NDArray[np.intp]:
    """Each pixel that differs from its right, lower or lower-right neighbour, as row * stride + column."""
    differs = np.zeros((len(mask), stride), bool)
    width = mask.shape[1]
    np.not_equal(mask[:-1], mask[1:], out=differs[:-1, :width])
    differs[:, : width - 1] |= mask[:, :-1] != mask[:, 1:]
    differs[:-1, : width - 1] |= mask[:-1, :-1] != mask[1:, 1:]
    return np.flatnonzero(differs)


def _share_within(radius: int, stride: int, points: NDArray[np.intp], others: NDArray[np.intp]) -> float:
    """The same as dilating `others` with a disc, at a cost that follows the boundary and not the frame.

    Each row of the disc is a range of numbers to look for. Most points find a match in the first few.
    """
    others, unmatched = np.append(others, np.iinfo(np.intp).max), points
    for row in sorted(range(-radius, radius + 1), key=abs):
        half_width = math.isqrt(radius**2 - row**2)
        starts = unmatched + (row * stride - half_width)
        unmatched = unmatched[others[others.searchsorted(starts)] > starts + 2 * half_width]
    return 1 - len(unmatched) / len(points)
