"""Finds the objects that rough masks point at, by trying SAM 2's tracks on a few frames of a shot."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.estimators.protocols import Features, Masks, PromptedModel
from trainer.inference.prediction import Logits, Mask
from trainer.inference.refine.masks import box_of, grown, iou, large_regions, small_mask

_KEYS, _LATER_KEYS = 5, 2  # frames to start a trial from: for the main object, and for each other
_MOST_OBJECTS = 6
_SAME = 0.9  # the IoU from which a proposal repeats a trial
_LEAST_GAIN = 0.03  # in mean IoU with the rough masks, for one more object
_LEAST_SUPPORT, _LEAST_SURENESS = 0.6, 0.5  # of each further object
_EMPTY_WEIGHT = 0.25  # enough to drop a false alarm that flickers
_POWER = 4  # agreement alone would pick the track that shares the rough masks' errors


class Proposal(NamedTuple):
    """A mask of SAM's for a box."""

    worth: float
    mask: Mask


class Trial(NamedTuple):
    """One object's track through the sampled frames."""

    logits: Sequence[Logits]
    masks: Mask  # [frames, side, side]
    sureness: NDArray[np.float64]  # [frames], from the IoU that SAM expects

    @property
    def visible(self) -> Mask:
        """Whether each frame shows the object."""
        return np.asarray(self.masks.any((1, 2)))

    @property
    def mean_sureness(self) -> float:
        """The mean over the frames that show the object."""
        return float(self.sureness[self.visible].mean())


def find_objects(
    sam: PromptedModel, frames: Sequence[Features], rough: Mask, trusts_rough: bool
) -> list[Trial]:
    """Returns the tracks that together explain rough masks [frames, side, side] best, the main one first.

    With `trusts_rough`, a track loses a little for each frame that shows it and has an empty rough mask.
    """
    chosen: list[Trial] = []
    trials: list[Trial] = []
    covered, marked = np.zeros_like(rough), rough.any((1, 2))
    weights = np.where(marked, 1, _EMPTY_WEIGHT * trusts_rough)

    def gain_of(masks: Mask) -> float:
        return float((iou(covered | masks, rough) - iou(covered, rough)) @ weights / marked.sum())

    while marked.any() and len(chosen) < _MOST_OBJECTS:
        left = rough & ~np.array([grown(mask, 2) for mask in covered])
        if gain_of(left) < _LEAST_GAIN:
            break
        for at, key in _keys(sam, frames, left, rough, _LATER_KEYS if chosen else _KEYS):
            if all(iou(trial.masks[at], key) < _SAME for trial in trials):
                trials.append(_follow(sam, frames, at, key))
        worth = {
            number: gain * trial.mean_sureness
            for number, trial in enumerate(trials)
            if (gain := gain_of(trial.masks)) >= _LEAST_GAIN
            and (not chosen or _is_another(trial, covered, rough))
        }
        if not worth:
            break
        chosen.append(trials[max(worth, key=worth.__getitem__)])
        covered = covered | chosen[-1].masks
    return chosen


def _keys(
    sam: PromptedModel, frames: Sequence[Features], left: Mask, rough: Mask, count: int
) -> Iterator[tuple[int, Mask]]:
    """Yields the best proposal for what is left of the rough masks, in each of `count` stretches."""
    share = left.sum((1, 2)) / np.maximum(rough.sum((1, 2)), 1)
    for stretch in np.array_split(np.flatnonzero(share > _LEAST_GAIN), count):
        found = [(at, each) for at in stretch.tolist() for each in _proposals(sam, frames[at], left[at])]
        if found:
            at, best = max(found, key=lambda pair: pair[1].worth * share[pair[0]])
            yield at, best.mask


def _proposals(sam: PromptedModel, frame: Features, rough: Mask) -> Iterator[Proposal]:
    """Yields SAM's masks for the box round a rough mask, and round each of its two largest regions."""
    regions = large_regions(rough)
    for prompt in [np.any(regions, 0), *regions[:2]] if regions[1:] else regions:
        for logits, quality in zip(*_arrays(sam.from_box(frame, box_of(prompt))), strict=True):
            mask, stability = small_mask(logits), iou(logits > 1, logits > -1)
            yield Proposal(float((quality * stability) ** 2 * iou(mask, rough)), mask)


def _follow(sam: PromptedModel, frames: Sequence[Features], start: int, key: Mask) -> Trial:
    """Tracks a mask both ways from its frame."""
    found: dict[int, Masks] = {}
    for way in filter(None, (range(start, len(frames)), range(start - 1, -1, -1))):
        track = sam.track([(frames[start], torch.from_numpy(key))])
        found |= {at: track(frames[at]) for at in way}
    logits, quality = map(np.concatenate, zip(*(_arrays(found[at]) for at in sorted(found)), strict=True))
    return Trial(list(logits), np.array([small_mask(each) for each in logits]), quality**_POWER)


def _is_another(trial: Trial, covered: Mask, rough: Mask) -> bool:
    """Whether SAM is sure of a track, and most of what it adds lies in the rough masks. A blur fails one."""
    added = trial.masks & ~covered
    areas, supported = added.sum((1, 2)), (added & rough).sum((1, 2))
    support = (supported[areas > 0] / areas[areas > 0]).mean()
    return bool(support >= _LEAST_SUPPORT and trial.mean_sureness >= _LEAST_SURENESS)


def _arrays(masks: Masks) -> tuple[Logits, Logits]:
    return masks.logits.cpu().numpy(), masks.quality.cpu().numpy()
