"""What all annotation formats share: choosing classes, and drawing polygons and run-length masks."""

import codecs
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from pipeline.common.errors import UserError, first_line, some_of
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.options import Reading
from pipeline.sources.pictures import BadFile, Picture

BOXES_ALONE = "has a box with no outline; export segmentation masks, or make some from the boxes with SAM"
_FARTHEST = 10  # image sizes outside it; pycocotools takes memory for every pixel of an outline

T = TypeVar("T")


class Rle(msgspec.Struct):
    """A run-length mask in COCO's form, column by column, with its counts as numbers or compressed."""

    size: tuple[int, int]
    counts: list[int] | str


Segmentation = list[list[float]] | Rle


def read_json(path: Path, kind: type[T], what: str) -> T:
    """Parses a file as this type, or raises `BadFile`."""
    try:
        # Not strict: exporters write a width of 640 as 640.0 or "640" too.
        return msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=kind, strict=False)
    except OSError as error:
        raise BadFile(path, f"cannot be read ({error.strerror})") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadFile(path, f"is not {what} in UTF-8 ({first_line(error)}); export it again") from None


def is_chosen(reading: Reading, *names: object) -> bool:
    """Whether the class of this name or id is part of the object. With no list, every class is."""
    listed = not set(reading.object or reading.background).isdisjoint(map(str, names))
    return listed if reading.object else not listed


def refuse_unknown_classes(reading: Reading, known: Collection[str], where: Path) -> None:
    """Refuses a listed class that the labels lack, which is most likely misspelt."""
    if unknown := [name for name in (*reading.object, *reading.background) if name not in known]:
        names = sorted(name for name in known if not name.isdecimal()) or sorted(known)
        raise UserError(f"{where} has no class {unknown[0]!r}. It has: {some_of(names, 100) or 'none'}.")


def check_size(path: Path, size: tuple[int, int], image: Picture) -> None:
    """Refuses labels for a (width, height) that is not the image's, upright or as stored."""
    if size != image.image.size and (image.orientation < 5 or size[::-1] != image.image.size):
        raise BadFile(path, "is for {}x{}, but the image is {}x{}".format(*size, *image.image.size))


def draw(path: Path, segmentations: Sequence[Segmentation], size: tuple[int, int]) -> Mask:
    """Returns the union of polygons and run-length masks on a canvas of this (width, height)."""
    from pycocotools import mask as coco

    width, height = size
    mask = np.zeros((height, width), bool)
    for segmentation in segmentations:
        if isinstance(segmentation, Rle):
            counts = segmentation.counts
            runs = _uncompressed(counts) if isinstance(counts, str) else counts
            if segmentation.size != mask.shape or sum(runs) != mask.size or min(runs) < 0:
                raise BadFile(path, f"has a run-length mask that does not cover {width}x{height} pixels")
            mask |= np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
        elif polygons := [points for points in segmentation if len(points) >= 6]:  # fewer have no area
            if any(len(points) % 2 or max(map(abs, points)) > _FARTHEST * max(size) for points in polygons):
                raise BadFile(path, "has a polygon that is not pairs of coordinates within its image")
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                mask |= coco.decode(coco.merge(coco.frPyObjects(polygons, height, width))) > 0
    return mask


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
