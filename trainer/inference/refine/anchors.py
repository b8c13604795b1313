"""Chooses the frames and masks from which each object is tracked."""

from collections.abc import Sequence

import numpy as np

from trainer.inference.prediction import Logits, Mask, Prediction, resized
from trainer.inference.refine.masks import iou, shared_outline, small_mask, thin_parts, touching
from trainer.inference.refine.objects import Trial

_MOST_SIDE = 1024
# On DAVIS's training videos a weak network's masks stay under 0.46, and the true ones are above 0.74.
_PRECISE = 0.55


def anchors_of(objects: Sequence[Trial], rough: Sequence[Prediction]) -> list[dict[int, Mask]]:
    """Returns for each object its mask on the best sampled frame of each half of those that show it.

    Rough masks that follow most of SAM's outline are precise, so what they add to it is real, and they give
    the anchors. Otherwise the tracks do.
    """
    given = np.array([small_mask(each.low_res_logits) for each in rough])
    found = np.any([trial.masks for trial in objects], 0)
    both = np.flatnonzero((found & given).any((1, 2)))
    is_precise = np.median([shared_outline(found[at], given[at]) for at in both]) >= _PRECISE

    def anchor(trial: Trial, at: int) -> Mask:
        shape = _working_shape(rough[at])
        own = resized(trial.logits[at], shape) > 0
        if not is_precise:
            return own
        others = np.any([resized(each.logits[at], shape) > 0 for each in objects], 0) & ~own
        part = touching((resized(rough[at].low_res_logits, shape) > 0) & ~others, own)
        return part if part.any() else own

    anchors, agreement = [], iou(found, given)
    for trial in objects:
        worth = agreement * trial.sureness
        halves = filter(len, np.array_split(np.flatnonzero(trial.visible), 2))
        anchors.append({at: anchor(trial, at) for at in (int(half[worth[half].argmax()]) for half in halves)})
    return anchors


def with_thin_parts(logits: Logits, rough: Prediction) -> Logits:
    """Adds to SAM's logits the thin parts of a rough mask, such as lines and spokes, which SAM drops."""
    ours, theirs = (resized(each, _working_shape(rough)) for each in (logits, rough.low_res_logits))
    return np.where(thin_parts(theirs > 0, ours > 0), theirs, ours)


def _working_shape(rough: Prediction) -> tuple[int, ...]:
    return tuple(min(side, _MOST_SIDE) for side in rough.shape)
