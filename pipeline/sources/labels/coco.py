"""COCO JSON, which holds the labels of all its images in one file."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from pipeline.sources.folders import PICTURES, portable
from pipeline.sources.labels import Entry
from pipeline.sources.labels.classes import choose_classes, refuse_unknown_classes
from pipeline.sources.labels.options import Reading
from pipeline.sources.labels.regions import Box, DrawnLabel, Regions, Segmentation, Size
from pipeline.sources.labels.text_files import MAX_COCO_BYTES, NULL, parse_regions, read_json
from pipeline.sources.pictures import BadFile, Picture

_Scalar = int | float | str | bool | None  # loose, so that one odd value cannot refuse the whole file


class _Regions(NamedTuple):
    chosen: list[Segmentation]
    ignored: list[Segmentation]
    boxes: list[Box]


class _Image(msgspec.Struct, gc=False):
    id: _Scalar = None
    file_name: _Scalar = None
    width: _Scalar = None
    height: _Scalar = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Scalar = None
    category_id: _Scalar = None
    segmentation: Raw = NULL  # left as text, which takes a fifth of the memory
    bbox: Raw = NULL
    ignore: _Scalar = None
    segments_info: Raw = NULL


class _Category(msgspec.Struct, gc=False):
    id: _Scalar = None
    name: _Scalar = None


class _File(msgspec.Struct):
    images: list[_Image] | None = None
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None
    info: Raw = NULL
    videos: Raw = NULL
    masklet: Raw = NULL


@dataclass(frozen=True)
class CocoLabel(DrawnLabel):
    """Carries one image's regions, so that no worker reads the whole file."""

    size: Size | None
    text: bytes  # JSON: the object's segmentations, those to ignore, and its boxes that have none
    by_label_studio: bool

    @property
    def files(self) -> tuple[Path, ...]:
        return ()

    @property
    def settings(self) -> object:
        return self.size, self.by_label_studio, hashlib.sha256(self.text).hexdigest()

    def regions(self, image: Picture) -> Regions:
        chosen, ignored, boxes = parse_regions(
            self.path, self.text, _Regions, "polygons, run lengths or boxes"
        )
        size, scale = self.size, np.ones(2)
        # Label Studio shows a photo upright, but scales the shares of its sides by the stored size.
        is_scaled = self.by_label_studio and self.drawn_on != "stored" and image.orientation > 4
        if size and is_scaled and size[::-1] == image.image.size:
            size, scale = image.image.size, np.divide(image.image.size, size)
        canvas = self.canvas(image, size, "upright" if self.by_label_studio else None)
        mask = canvas.draw(chosen, scale) & ~canvas.draw(ignored, scale, chosen=False)
        return canvas.upright(mask, [canvas.points([x, y, x + w, y + h], scale) for x, y, w, h in boxes])


def read_coco(path: Path, reading: Reading) -> Iterator[Entry]:
    """Yields an entry for each image that the file lists, and for each id that only annotations have."""
    file = read_json(path, _File, "COCO JSON", MAX_COCO_BYTES)
    _refuse_other_formats(path, file)
    images, annotations = file.images or [], file.annotations or []
    names = {_text(each.id): _text(each.name) for each in file.categories or ()}
    ids = {each: _text(each) for each in {annotation.category_id for annotation in annotations}}
    refuse_unknown_classes(reading, {*names, *names.values(), *ids.values()}, path)
    classes = choose_classes(reading, names)
    wanted = {each for each, text in ids.items() if text in classes}
    regions: dict[str, tuple[list[Raw], list[Raw], list[Raw]]] = defaultdict(lambda: ([], [], []))
    for each in annotations:
        outlines, ignored, boxes = regions[_text(each.image_id)]
        if each.ignore and each.ignore not in ("0", "false"):
            ignored += [each.segmentation] * _has_outline(each)
        elif each.category_id in wanted and _has_outline(each):
            outlines.append(each.segmentation)
        elif each.category_id in wanted and _has_box(each):
            boxes.append(each.bbox)

    by_label_studio = b'"Label Studio"' in bytes(file.info)
    uses = Counter(_text(image.id) for image in images)
    for number, image in enumerate(images):
        key, label = _text(image.id), None
        outlines, _, boxes = own = regions.get(key, ([], [], []))
        if uses[key] > 1 and key in regions:
            fault = BadFile(path, f"gives the id {key} to {uses[key]} images; export it with an id for each")
            yield _entry(path, number, image, fault)
            continue
        if outlines or boxes:
            text = msgspec.json.encode(own)
            label = CocoLabel(path, reading.drawn_on, _size_of(image), text, by_label_studio)
        yield _entry(path, number, image, label, bool(boxes))
    for number, key in enumerate(sorted(regions.keys() - uses.keys()), len(images)):
        yield _entry(path, number, _Image(key), None)


def _refuse_other_formats(path: Path, file: _File) -> None:
    annotations = file.annotations or []
    if file.masklet != NULL:
        kind = "is SA-V's JSON"
    elif file.images is None and file.videos != NULL:
        kind = "is YouTube-VIS JSON"
    elif file.images is None or file.annotations is None:
        kind = "is not COCO JSON, which has `images` and `annotations`"
    elif annotations and annotations[0].segments_info != NULL:
        kind = "is COCO panoptic JSON"
    elif annotations and not any(_has_outline(each) or _has_box(each) for each in annotations):
        kind = "has annotations with neither outlines nor boxes"
    else:
        return
    raise BadFile(path, f"{kind}. Export the labels as COCO instances or as mask pictures.")


def _has_outline(annotation: _Annotation) -> bool:
    text = annotation.segmentation
    return len(text) > 100 or bytes(text).translate(None, b'[]{}" \t\r\n') not in (b"", b"null")


def _has_box(annotation: _Annotation) -> bool:
    """Tools write a box of zeros in an annotation that stands for nothing."""
    return bool(bytes(annotation.bbox).translate(None, b'[]{}" \t\r\n0.,nul'))


def _text(value: _Scalar) -> str:
    """Spells the ids 1, 1.0 and "1" alike."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _size_of(image: _Image) -> Size | None:
    with suppress(ValueError, OverflowError):
        width, height = int(float(image.width or 0)), int(float(image.height or 0))
        if min(width, height) > 0:
            return width, height
    return None


def _entry(
    path: Path, number: int, image: _Image, label: CocoLabel | BadFile | None, has_boxes: bool = False
) -> Entry:
    spelt = f"the image id {_text(image.id)}" if image.file_name is None else str(image.file_name)
    name = portable(spelt.replace("\\", "/"))
    stem, _, extension = name.rpartition(".")
    return Entry(stem if f".{extension.lower()}" in PICTURES else name, path, label, has_boxes, number, name)
