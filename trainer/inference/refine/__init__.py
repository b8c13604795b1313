"""Refines rough masks with SAM 2: finds the objects that they point at, and tracks each."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import torch

from pipeline.common.threads import in_threads, usable_threads
from pipeline.common.transfer import to_host
from pipeline.estimators.protocols import ABSENT, Features, PromptedModel
from trainer.inference.prediction import Logits, Mask, Prediction, Result
from trainer.inference.refine.anchors import anchors_of, with_thin_parts
from trainer.inference.refine.guard import Pair, guarded
from trainer.inference.refine.masks import small_mask
from trainer.inference.refine.objects import find_objects

_WINDOW_FRAMES, _WINDOW_PIXELS = 128, 2 * 10**8  # the most that are held at a time
_SAMPLED_FRAMES, _TRIAL_SIZE = 10, 512
_LEAST_QUALITY = 0.8  # the IoU that SAM must expect, where the rough mask is empty
_NOTHING = np.full((1, 1), ABSENT, np.float32)


def refine(sam: PromptedModel, rough: Iterable[Result], *, trusts_rough: bool = True) -> Iterator[Result]:
    """Yields each frame with its refined prediction, in order. No track crosses from one shot to the next.

    With `trusts_rough`, the rough masks add their thin parts, and stay where SAM disagrees for long.
    """
    for _, shot in groupby(rough, lambda result: result[0].shot):
        pairs = _refine_shot(sam, shot, trusts_rough)
        if trusts_rough:
            pairs = guarded(in_threads(_with_thin_parts, pairs, usable_threads()))
        yield from (
            (frame, Prediction(logits, given.shape, refined=True)) for (frame, given), logits in pairs
        )


def _refine_shot(sam: PromptedModel, shot: Iterable[Result], trusts_rough: bool) -> Iterator[Pair]:
    """Refines a window at a time. Each starts on the last frame of the one before, so its objects go on."""
    window: list[Result] = []
    carried = 0
    for result in chain(shot, [None]):
        window += [result] if result else []
        is_full = len(window) >= min(_WINDOW_FRAMES, _WINDOW_PIXELS / math.prod(window[0][1].shape))
        if window[carried:] and (is_full or not result):
            for at, logits in enumerate(_refine_window(sam, window, trusts_rough)):
                if at >= carried:
                    yield window[at], logits
            frame, given = window[-1]
            window, carried = [(frame, Prediction(logits, given.shape))], 1


def _refine_window(sam: PromptedModel, window: Sequence[Result], trusts_rough: bool) -> Iterator[Logits]:
    images, rough = [frame.rgb for frame, _ in window], [given for _, given in window]
    sampled = _sampled(marked := np.array([given.low_res_logits.max() > 0 for given in rough]))
    masks, is_still = np.array([small_mask(rough[at].low_res_logits) for at in sampled]), len(window) == 1
    trial_size = sam.size if is_still else min(sam.size, _TRIAL_SIZE)
    features = list(sam.encode((images[at] for at in sampled), trial_size)) if masks.any() else []
    if not (objects := find_objects(sam, features, masks, trusts_rough)):
        yield from [_NOTHING] * len(window)
        return
    if is_still:
        yield np.max([trial.logits[0] for trial in objects], 0)
        return

    anchors = anchors_of(objects, [rough[at] for at in sampled])
    known = dict(zip(sampled, features, strict=True)) if trial_size == sam.size else {}

    def encoded(frames: Sequence[int]) -> Iterator[Features]:
        new = sam.encode(images[at] for at in frames if at not in known)
        return (known.get(at) or next(new) for at in frames)

    used = sorted({sampled[number] for own in anchors for number in own})
    known |= dict(zip(used, encoded(used), strict=True))
    prompts = [[(known[sampled[n]], torch.from_numpy(mask)) for n, mask in own.items()] for own in anchors]

    def follow(frames: Sequence[int]) -> Iterator[Logits]:
        tracks = list(map(sam.track, prompts)) if frames else []

        def union(at: int, features: Features) -> tuple[None, list[torch.Tensor]]:
            logits, quality = map(torch.cat, zip(*(track(features) for track in tracks), strict=True))
            if not marked[at]:  # SAM is slow to give up an object that has left
                logits = logits.where(quality[:, None, None] >= _LEAST_QUALITY, ABSENT)
            return None, [logits.amax(0)]

        unions = map(union, frames, encoded(frames))
        return (logits for _, (logits,) in to_host(unions, lag=2))

    # Both ways from where the main object is known.
    start = sampled[min(anchors[0])]
    yield from reversed(list(follow(range(start - 1, -1, -1))))
    yield from follow(range(start, len(window)))


def _sampled(marked: Mask) -> list[int]:
    """Returns evenly spaced frames. One with an empty mask gives way to a brief appearance near it."""
    even, step = np.linspace(0, len(marked) - 1, _SAMPLED_FRAMES, retstep=True)
    points = even.round().astype(int)
    if len(lasting := 1 + np.flatnonzero(marked[:-2] & marked[1:-1] & marked[2:])):
        nearest = lasting[np.abs(lasting[:, None] - points).argmin(0)]
        points = np.where(marked[points] | (np.abs(nearest - points) > (step + 1) / 2), points, nearest)
    return sorted(set(points.tolist()))


def _with_thin_parts(pair: Pair) -> Pair:
    result, logits = pair
    return result, with_thin_parts(logits, result[1])
