"""Chooses the frames and masks from which each object is tracked."""

from collections.abc import Sequence

import numpy as np

from trainer.inference.prediction import Logits, Mask, Prediction, resized
from trainer.inference.refine.masks import iou, small_mask, thin_parts
from trainer.inference.refine.objects import Trial

_MOST_SIDE = 1024


def anchors_of(
    objects: Sequence[Trial], rough: Sequence[Prediction], trusts_rough: bool
) -> list[dict[int, Mask]]:
    """Returns for each object its mask on the best sampled frame of each half of those that show it."""
    masks = np.array([small_mask(given.low_res_logits) for given in rough])
    agreement = iou(np.any([trial.masks for trial in objects], 0), masks)
    anchors = []
    for trial in objects:
        worth = agreement * trial.sureness
        halves = np.array_split(np.flatnonzero(trial.visible), 2)
        best = [int(half[worth[half].argmax()]) for half in halves if len(half)]
        anchors.append({at: with_thin_parts(trial.logits[at], rough[at]) > 0 for at in best})
    return anchors


def with_thin_parts(logits: Logits, rough: Prediction) -> Logits:
    """Adds to SAM's logits the thin parts of a rough mask, such as lines and spokes, which SAM drops."""
    shape = tuple(min(side, _MOST_SIDE) for side in rough.shape)
    ours, theirs = resized(logits, shape), resized(rough.low_res_logits, shape)
    return np.where(thin_parts(theirs > 0, ours > 0), theirs, ours)
