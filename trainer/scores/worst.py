"""Keeps pictures of the worst frames of the worst videos, in bounded memory."""

import io
from bisect import insort
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from trainer.scores.frames import Comparison, FrameScore
from trainer.scores.measures import Mask

MOST_VIDEOS, MOST_FRAMES = 200, 3
# Okabe and Ito's sky blue and orange, which stay apart with any kind of colour blindness.
COLOURS = {"found": (210, 210, 210), "missed": (86, 180, 233), "false": (230, 159, 0)}
_OPACITY = {"found": 0.55, "missed": 0.75, "false": 0.75}
_LARGEST = (480, 360)
_SPECK = 25  # pixels of a picture; errors that cover fewer in all are drawn larger


class WorstVideo(NamedTuple):
    """A video, with a JPEG of each of its worst frames."""

    name: str
    j: float
    pictures: list[tuple[FrameScore, bytes]]


class Worst:
    """The videos with the lowest mean J, worst first."""

    def __init__(self) -> None:
        self.videos: list[WorstVideo] = []

    def add(self, video: str, frames: Iterable[Comparison | None]) -> list[FrameScore | None]:
        """Goes through a video's frames, holding the masks of only the worst, and returns their scores."""
        scores: list[FrameScore | None] = []
        worst: list[Comparison] = []
        for frame in frames:
            scores.append(frame and frame.score)
            if frame and frame.score.j < 1:
                insort(worst, frame, key=lambda each: (each.score.j, -each.score.missed - each.score.false))
                del worst[MOST_FRAMES:]
        if any(scores):
            j = fmean(score.j for score in scores if score)
            if len(self.videos) < MOST_VIDEOS or j < self.videos[-1].j:
                pictures = [(frame.score, _picture_of(frame)) for frame in worst]
                insort(self.videos, WorstVideo(video, j, pictures), key=lambda each: each.j)
                del self.videos[MOST_VIDEOS:]
        return scores


def scores_of(
    video: str, frames: Iterable[Comparison | None], worst: Worst | None
) -> list[FrameScore | None]:
    """Returns a video's scores, and shows its frames to `worst` if that is given."""
    return worst.add(video, frames) if worst else [frame and frame.score for frame in frames]


def _picture_of(frame: Comparison) -> bytes:
    """Paints the found, missed and false pixels over the frame in dim grey, or over a plain ground."""
    _, predicted, truth, rgb = frame
    height, width = truth.shape
    scale = min(_LARGEST[0] / width, _LARGEST[1] / height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    grey = Image.new("L", size, 64) if rgb is None else Image.fromarray(rgb).convert("L").resize(size)
    pixels = np.asarray(grey.convert("RGB")) * 0.6
    missed, false = _coverage(truth & ~predicted, size), _coverage(predicted & ~truth, size)
    # Any wrong pixel shows, however far the frame shrinks.
    layers = {"missed": missed > 0, "false": false > missed}
    if np.count_nonzero(missed + false) < _SPECK:
        grown = ImageFilter.MaxFilter(7)
        layers = {
            kind: np.asarray(Image.fromarray(at).convert("L").filter(grown)) > 0
            for kind, at in layers.items()
        }
    for kind, at in {"found": _coverage(predicted & truth, size) > 0.5, **layers}.items():
        pixels[at] += _OPACITY[kind] * (COLOURS[kind] - pixels[at])
    # Chroma at full size, or thin errors would lose their colour.
    Image.fromarray(pixels.astype(np.uint8)).save(stream := io.BytesIO(), "JPEG", quality=75, subsampling=0)
    return stream.getvalue()


def _coverage(mask: Mask, size: tuple[int, int]) -> NDArray[np.float32]:
    """Returns the share of each pixel of a picture of this size that the mask covers."""
    return np.asarray(Image.fromarray(mask.astype(np.float32)).resize(size, Image.Resampling.BOX))
