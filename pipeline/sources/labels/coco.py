"""COCO JSON, which holds the labels of all its images in one file."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from pipeline.common.errors import UserError
from pipeline.sources.folders import portable
from pipeline.sources.labels import Annotations
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.options import Reading
from pipeline.sources.labels.regions import (
    BOXES_ALONE,
    Segmentation,
    check_size,
    draw,
    is_chosen,
    read_json,
    refuse_unknown_classes,
)
from pipeline.sources.pictures import BadFile, MadeOn, Picture

_NO_OUTLINE = (b"[]", b"[[]]", b"null", b"{}")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: int
    height: int


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # left as text, which takes a fifth of the memory
    ignore: int | bool | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


class CocoLabel(NamedTuple):
    """A `Label` that carries one image's segmentations, so that no worker reads the whole file."""

    path: Path
    size: tuple[int, int]
    regions: bytes  # JSON: the object's segmentations, and those to ignore
    drawn_on: MadeOn | None

    @property
    def files(self) -> tuple[Path, ...]:
        return ()

    @property
    def settings(self) -> object:
        return self.size, hashlib.sha256(self.regions).hexdigest()

    def mask(self, image: Picture) -> Mask:
        check_size(self.path, self.size, image)
        try:
            chosen, ignored = msgspec.json.decode(self.regions, type=list[list[Segmentation]])
        except msgspec.DecodeError:
            raise BadFile(self.path, "has a segmentation that is neither polygons nor run lengths") from None
        mask = draw(self.path, chosen, self.size) & ~draw(self.path, ignored, self.size)
        return image.line_up(mask, self.path, 1, self.drawn_on, "--masks-drawn-on")


def read_coco(path: Path, images: Collection[str], reading: Reading) -> Annotations:
    """Returns the labels of those of these images that have an annotation of a chosen class."""
    file = read_json(path, _File, "COCO JSON")
    names: dict[object, str] = {category.id: category.name for category in file.categories}
    ids = {annotation.category_id for annotation in file.annotations}
    refuse_unknown_classes(reading, {*names.values(), *map(str, ids | names.keys())}, path)
    wanted = {each for each in ids if is_chosen(reading, each, names.get(each, each))}
    regions: dict[int | str, tuple[list[msgspec.Raw], list[msgspec.Raw]]] = defaultdict(lambda: ([], []))
    for annotation in file.annotations:
        if annotation.ignore or annotation.category_id in wanted:
            regions[annotation.image_id][bool(annotation.ignore)].append(annotation.segmentation)
    if file.annotations and not any(_has_outline(each.segmentation) for each in file.annotations):
        raise BadFile(path, BOXES_ALONE)

    found, own_names = Annotations({}, []), _names_of([image.file_name for image in file.images], images)
    for image, name in zip(file.images, own_names, strict=True):
        chosen, ignored = regions.pop(image.id, ([], []))
        if chosen and name not in images:
            found.unused.append(Path(image.file_name))
        elif chosen and name in found.labels:
            raise UserError(f"{path} lists {name} twice. Export it again, with each image once.")
        elif not all(map(_has_outline, chosen)):
            found.labels[name] = BadFile(path, BOXES_ALONE)
        elif chosen:
            text = msgspec.json.encode([chosen, list(filter(_has_outline, ignored))])
            found.labels[name] = CocoLabel(path, (image.width, image.height), text, reading.drawn_on)
    return found


def _has_outline(segmentation: msgspec.Raw) -> bool:
    return len(segmentation) > 100 or b"".join(bytes(segmentation).split()) not in _NO_OUTLINE


def _names_of(file_names: list[str], images: Collection[str]) -> list[str]:
    """Tools write paths from other roots than the images folder, so a unique last part will do too."""
    paths = [portable(name.replace("\\", "/")).rpartition(".")[0] or name for name in file_names]
    if all(path in images for path in paths):
        return paths
    by_last = {PurePosixPath(name).name: name for name in images}
    counts = [Counter(PurePosixPath(name).name for name in names) for names in (paths, images)]
    unique = {last: name for last, name in by_last.items() if counts[0][last] == counts[1][last] == 1}
    return [path if path in images else unique.get(PurePosixPath(path).name, path) for path in paths]
