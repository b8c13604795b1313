"""Runs SAM 2 over a stream of frames: it segments each labelled one, and tracks its objects over the next."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.common.opencv import import_opencv
from pipeline.estimators.protocols import Features, PromptedModel, Rgb, Tracker
from pipeline.label.boxes import Patch, above_zero, patch_of, with_patches
from pipeline.sources.items import Item
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import Regions
from pipeline.sources.pictures import Picture

_MOST_REGIONS, _LEAST_REGION = 8, 0.05  # that get a track of their own; as a share of the largest's area


class Frame(NamedTuple):
    """A picture for the model. One with no regions follows the last that had some."""

    item: Item
    square: Rgb
    shape: tuple[int, int]
    regions: Regions | None = None
    starts_track: bool = False  # whether it lies next to that labelled frame

    @classmethod
    def of(cls, item: Item, picture: Picture, side: int, regions: Regions | None = None) -> "Frame":
        """Keeps only the square that the model sees, since the model reads several frames ahead."""
        square = picture.image.resize((side, side), Image.Resampling.BILINEAR)
        return cls(item, np.asarray(square), picture.image.size[::-1], regions)


class Segmented(NamedTuple):
    """A mask that SAM made. Its scores are means over its objects, by their areas."""

    item: Item
    mask: Mask
    confidence: float
    fill: float


def segment(sam: PromptedModel, frames: Iterable[Frame]) -> Iterator[Segmented]:
    """Yields a mask for each frame but those whose whole mask is given."""
    import torch

    waiting: deque[Frame] = deque()

    def squares() -> Iterator[Rgb]:
        for frame in frames:
            waiting.append(frame)
            yield frame.square

    tracks: list[Tracker] = []
    for features in sam.encode(squares()):
        frame = waiting.popleft()
        if frame.regions:
            anchor, (given, boxes) = features, frame.regions
            patches = [patch_of(sam, features, box, frame.shape) for box in boxes]
            scores, areas = [(at.confidence, at.fill) for at in patches], [at.pixels.size for at in patches]
            confidence, fill = np.average(scores, 0, areas).tolist() if patches else (1.0, 1.0)
            if patches:
                yield Segmented(frame.item, with_patches(given, patches), confidence, fill)
            continue
        if frame.starts_track:
            tracks = [sam.track([(anchor, torch.from_numpy(mask))]) for mask in _objects(given, patches)]
        mask, own_confidence = _follow(tracks, features, frame.shape)
        # A track is no better than the mask that it started from.
        yield Segmented(frame.item, mask, min(own_confidence, confidence), fill)


def _follow(tracks: Sequence[Tracker], features: Features, shape: tuple[int, int]) -> tuple[Mask, float]:
    found = [track(features) for track in tracks]
    logits = [masks.logits[0].cpu().numpy() for masks in found]
    areas = [np.count_nonzero(each > 0) for each in logits]
    if not any(areas):
        return np.zeros(shape, bool), 0.0
    confidence = np.average([masks.quality.item() for masks in found], weights=areas)
    return above_zero(np.max(logits, 0), shape), float(confidence)


def _objects(given: Mask, patches: Sequence[Patch]) -> Iterator[Mask]:
    """Yields each box's object, and each large region of a mask: one track would drop some of several."""
    yield from (with_patches(np.zeros_like(given), [patch]) for patch in patches if patch.pixels.any())
    if not given.any():
        return
    _, regions, stats, centres = import_opencv().connectedComponentsWithStats(given.astype(np.uint8))
    areas, centres = stats[1:, -1], centres[1:]
    large = [at for at in np.argsort(-areas)[:_MOST_REGIONS] if areas[at] >= _LEAST_REGION * areas.max()]
    nearest = np.linalg.norm(centres[:, None] - centres[large], axis=2).argmin(1)
    nearest[large] = range(len(large))  # a ring and its middle have one centre
    yield from (np.append(False, nearest == number)[regions] for number in range(len(large)))
