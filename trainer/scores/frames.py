"""One frame's scores."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.scores.measures import Mask, contour_accuracy, region_similarity
from trainer.scores.protocols import Protocol

Measures = Mapping[str, Any]  # numbers, and the curve `F_curve`


class FrameScore(NamedTuple):
    """A frame's measures, and its pixels by outcome."""

    name: str
    measures: Measures  # the protocol's
    j: float  # under any protocol
    found: int  # of the object
    missed: int
    false: int
    refined: bool


class Comparison(NamedTuple):
    """A frame's scores, with the masks [H, W] that they come from."""

    score: FrameScore
    predicted: Mask
    truth: Mask
    rgb: NDArray[np.uint8] | None  # the frame at any size, where it is known


def compare(
    protocol: Protocol,
    name: str,
    predicted: NDArray[Any],
    truth: Mask,
    *,
    refined: bool,
    rgb: NDArray[np.uint8] | None = None,
) -> Comparison:
    """Scores a mask [H, W], or for a soft protocol 8-bit confidence."""
    mask = predicted > 127 if protocol.is_soft else predicted
    j = region_similarity(mask, truth)
    if protocol.is_soft:
        from trainer.scores.saliency import saliency_measures  # slow to import

        measures = saliency_measures(predicted, truth)
    else:
        measures = {"J": j} if protocol.measures == "J" else {"J": j, "F": contour_accuracy(mask, truth)}
    found, true, marked = (int(np.count_nonzero(pixels)) for pixels in (mask & truth, truth, mask))
    score = FrameScore(name, measures, j, found, true - found, marked - found, refined)
    return Comparison(score, mask, truth, rgb)


def precision_and_recall(frames: Sequence[FrameScore]) -> dict[str, float | None]:
    """Pools the frames' pixels. Precision is None with no prediction, and recall with no object."""
    found = sum(frame.found for frame in frames)
    return {
        "precision": share(found, found + sum(frame.false for frame in frames)),
        "recall": share(found, found + sum(frame.missed for frame in frames)),
    }


def false_alarms(frames: Sequence[FrameScore]) -> tuple[int, int]:
    """Counts the object-free frames in which any pixel is predicted, and all object-free frames."""
    free = [frame for frame in frames if not frame.found + frame.missed]
    return sum(frame.false > 0 for frame in free), len(free)


def share(part: float, whole: float) -> float | None:
    """Returns the ratio, or None if there is no whole."""
    return part / whole if whole else None
