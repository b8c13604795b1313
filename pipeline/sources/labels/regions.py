"""What all annotation formats share: the canvas that they draw on, polygons, run lengths and boxes."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.pictures import BadFile, MadeOn, Picture, turned

BOXES_ALONE = "has a box with no outline; make masks from boxes with `flowshards label`, and build from those"
NO_PIXEL = "has a chosen region that covers no pixel of its image; redraw or delete that region"
# For one image. pycocotools takes 80 bytes for each pixel of outline, and Pillow time for each two points.
MAX_OUTLINE_PIXELS, MAX_POINTS, MAX_REGIONS = 4_000_000, 100_000, 10_000
_FARTHEST = 10  # image sizes outside it

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom
Points = NDArray[np.float64]  # [N, 2], as x and y


class Rle(msgspec.Struct):
    """A run-length mask in COCO's form, column by column, with its counts as numbers or compressed."""

    size: tuple[int, int]
    counts: list[int] | str


Segmentation = list[float | list[float | list[float]]] | Rle


class Regions(NamedTuple):
    """An image's chosen regions, in its upright pixels."""

    mask: Mask  # the union of those that are outlined
    boxes: list[Box]  # each of the others


@dataclass(frozen=True)
class DrawnLabel(ABC):
    """A `Label` of outlines and boxes."""

    path: Path
    drawn_on: MadeOn | None

    @abstractmethod
    def regions(self, image: Picture) -> Regions:
        """Draws the outlines and lists the boxes, or raises `BadFile`."""

    def mask(self, image: Picture) -> Mask:
        mask, boxes = self.regions(image)
        if boxes:
            raise BadFile(self.path, BOXES_ALONE)
        return mask

    def canvas(self, image: Picture, size: Size | None = None, usual: MadeOn | None = None) -> "Canvas":
        """Returns the pixels that it was drawn on: by the user's word, its own size, or its tool's habit."""
        upright = image.image.size
        sizes = {"upright": upright, "stored": upright[::-1] if image.orientation > 4 else upright}
        fitting = [side for side in sizes if size in (None, sizes[side])]
        if size and not fitting:
            raise BadFile(self.path, "is for {}x{}, but the image is {}x{}".format(*size, *upright))
        side = self.drawn_on or (usual if fitting[1:] else fitting[0])
        if not side and image.orientation != 1:
            raise BadFile(self.path, "may fit its image as stored, or upright; give --masks-drawn-on")
        if side and side not in fitting:
            raise BadFile(
                self.path,
                f"states the size of its image {fitting[0]}, not {side}; correct that, or --masks-drawn-on",
            )
        return Canvas(self.path, sizes[side or "upright"], image.orientation if side == "stored" else 1)


class Canvas:
    """Draws one image's regions within the limits, and turns the result upright."""

    def __init__(self, path: Path, size: Size, orientation: int = 1) -> None:
        self.path, self.size, self._orientation = path, size, orientation
        self._spent = np.zeros(3)

    def points(self, coordinates: ArrayLike, scale: ArrayLike = 1) -> Points:
        """Returns one outline's points, from pairs or from a flat list."""
        try:
            points: Points = np.array(coordinates, float).reshape(-1, 2) * np.asarray(scale)
        except ValueError:
            raise BadFile(self.path, "has an outline that is not pairs of coordinates; redraw it") from None
        if not (np.abs(points) <= _FARTHEST * max(self.size)).all():
            raise BadFile(self.path, "has a coordinate that is no number, or far outside its image; mend it")
        self._spend(np.abs(points - np.roll(points, 1, 0)).max(1).sum(), len(points))
        return points

    def draw(self, outlines: Sequence[Segmentation], scale: ArrayLike = 1, *, chosen: bool = True) -> Mask:
        """Returns the union of COCO's segmentations. If they are `chosen`, each must cover a pixel."""
        from pycocotools import mask as coco

        width, height = self.size
        pieces = []
        for outline in outlines:
            if isinstance(outline, Rle):
                own = [coco.frPyObjects({"size": outline.size, "counts": self._runs(outline)}, height, width)]
            else:
                polygons = [self.points(each, scale).ravel().tolist() for each in _polygons(outline)]
                own = [coco.frPyObjects([each], height, width)[0] for each in polygons if len(each) >= 6]
            if chosen and not any(map(coco.area, own)):
                raise BadFile(self.path, NO_PIXEL)
            pieces += own
        if not pieces:
            return np.zeros((height, width), bool)
        while pieces[1:]:  # in pairs, since merging all at once takes quadratic time
            pieces = [coco.merge(pieces[at : at + 2]) for at in range(0, len(pieces), 2)]
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return np.asarray(coco.decode(pieces[0]) > 0)

    def upright(self, mask: Mask, boxes: Sequence[Points] = ()) -> Regions:
        """Turns a mask, and the box round each of these sets of points."""
        return Regions(turned(mask, self._orientation), list(map(self._upright_box, boxes)))

    def _upright_box(self, points: Points) -> Box:
        size, points = np.array(self.size), points.clip(0, self.size)
        if not (len(points) and np.ptp(points, axis=0).all()):
            raise BadFile(self.path, NO_PIXEL)
        if self._orientation > 4:
            size, points = size[::-1], points[:, ::-1]
        flipped = [self._orientation in (2, 3, 6, 7), self._orientation in (3, 4, 7, 8)]
        points = np.where(flipped, size - points, points)
        (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
        return left, top, right, bottom

    def _runs(self, rle: Rle) -> list[int]:
        runs = _uncompressed(rle.counts) if isinstance(rle.counts, str) else rle.counts
        width, height = self.size
        if rle.size != (height, width) or sum(runs) != width * height or min(runs) < 0:
            raise BadFile(self.path, f"has a run-length mask that does not cover {width}x{height} pixels")
        self._spend(len(runs), 0)
        # pycocotools merges into a buffer that has no room for runs of no length.
        ends, counts = np.unique(np.cumsum(runs[:-1], dtype=int), return_counts=True)
        return list(np.diff([0, *ends[(counts % 2 == 1) & (ends < width * height)], width * height]).tolist())

    def _spend(self, pixels: float, points: int) -> None:
        self._spent += (pixels, points, 1)
        limits = {"pixels of outline": MAX_OUTLINE_PIXELS, "points": MAX_POINTS, "regions": MAX_REGIONS}
        for spent, (what, most) in zip(self._spent, limits.items(), strict=True):
            if spent > most:
                raise BadFile(self.path, f"is over the limit of {most:,} {what} for an image; simplify it")


def _polygons(outline: list[Any]) -> list[Any]:
    """COCO has a list of polygons, but some tools write one polygon bare: flat, or as its points."""
    return [outline] if all(not isinstance(each, list) or len(each) == 2 for each in outline) else outline


def _uncompressed(text: str) -> list[int]:
    """pycocotools would decode a string that is too short into whatever its memory held."""
    runs: list[int] = []
    number = shift = 0
    for code in (ord(letter) - 48 for letter in text):
        number, shift = number | (code & 31) << shift, min(shift + 5, 64)
        if not code & 32:  # the number's last five bits, of which the first is its sign
            number -= (code >> 4 & 1) << shift
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs
