"""Tells how a folder's labels are stored, and reads them as entries."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from pipeline.common.console import note
from pipeline.common.errors import UserError, some_of
from pipeline.sources.folders import LOSSY, Files, Folder
from pipeline.sources.labels import Entry
from pipeline.sources.labels.coco import read_coco
from pipeline.sources.labels.labelme import LabelMeLabel
from pipeline.sources.labels.mask_files import MaskFile
from pipeline.sources.labels.options import Reading
from pipeline.sources.labels.sa1b import Sa1bLabel
from pipeline.sources.labels.sidecar import read_sidecars
from pipeline.sources.labels.text_files import MAX_COCO_BYTES, MAX_LABEL_BYTES, NULL, read_json, read_text
from pipeline.sources.labels.yolo import YoloLabel, class_names
from pipeline.sources.pictures import BadFile, read_picture

_UNREAD = {
    (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"): "is an archive. Unpack it, and give its folder",
    (".parquet", ".arrow", ".tfrecord"): "is a table of encoded pictures. Save its images and masks as files",
    (".xml",): "is XML, as of PASCAL VOC's boxes or of CVAT. Export the labels as COCO JSON or as masks",
    (".csv", ".jsonl", ".ndjson"): "is a table of annotations. Export the labels as COCO JSON or as masks",
}
_PROBES = 20  # files that are opened to tell a folder's format


class Found(NamedTuple):
    """A folder's images, and their labels as either mask pictures or entries."""

    images: Files
    masks: Files
    entries: list[Entry]


class _Keys(msgspec.Struct):
    """Those that tell one JSON format from another."""

    shapes: msgspec.Raw = NULL
    image: msgspec.Raw = NULL
    annotations: msgspec.Raw = NULL
    masklet: msgspec.Raw = NULL


def refuse_unread(path: Path) -> None:
    """Says what to do with a file that we do not read, or with a folder that holds one."""
    for file in sorted(path.iterdir()) if path.is_dir() else [path] if path.exists() else []:
        for extensions, advice in _UNREAD.items():
            if file.suffix.lower() in extensions:
                raise UserError(f"{file} {advice}.")


def find_labels(
    images: Files, path: Path, folder: Callable[..., Folder], reading: Reading, beside: bool
) -> Found:
    """Reads the labels at `path`, whose files `folder` lists. `beside` says that the images lie there too.

    Of mask pictures and annotations, it takes the kind that more images have. Masks that only a suffix tells
    from the images beside them, and cut-outs, come after both.
    """
    if path.is_file():
        refuse_unread(path)
        return Found(images, {}, list(read_coco(path.absolute(), reading)))
    photos, masks = _split_twins(images) if beside else (images, folder().files)
    if not beside and images.keys().isdisjoint(masks):
        masks = _without_suffix(images, masks) or masks
    named = len(photos.keys() & masks.keys())
    if named and named == len(photos):
        return Found(photos, masks, [])
    jsons, texts = folder([".json"]), folder([".txt"])
    texts.files = {name: files for name, files in texts.files.items() if files[0].name != "classes.txt"}
    most = max(len(images.keys() & each.files.keys()) for each in (jsons, texts))
    if (most > named or not named) and (read := _reader(images, jsons, texts, reading)):
        if named:
            note(f"{path} has more annotations than mask pictures, so those pictures are not read as masks.")
        return Found(images, {}, list(read()))
    suffixed = _without_suffix(images, images) if beside else {}
    if suffixed and not _are_cut_outs(images, suffixed, reading):
        taken = {file for twins in suffixed.values() for file in twins}
        return Found({name: twins for name, twins in images.items() if twins[0] not in taken}, suffixed, [])
    if masks:
        return Found(photos, masks, [])
    if beside and _mostly_transparent(images.values()):
        own = Reading("alpha", drawn_on="stored")
        return Found(
            images, {}, [Entry(name, file, MaskFile(file, own)) for name, (file, *_) in images.items()]
        )
    # What is left is read as labels, so that its true fault is reported.
    if images.keys() & texts.files.keys():
        return Found(images, {}, list(read_sidecars(YoloLabel, texts, reading, class_names(path))))
    if images.keys() & jsons.files.keys():
        return Found(images, {}, list(read_sidecars(LabelMeLabel, jsons, reading, {})))
    if len(jsons.files) == 1:
        return Found(images, {}, list(read_coco(next(iter(jsons.files.values()))[0], reading)))
    refuse_unread(path)
    if beside:
        raise UserError(
            f"{path} is given for both images and masks, but has no masks or labels beside its images."
            f"{_layout_hint(path, images)}"
        )
    return Found(images, {}, [])


def _reader(
    images: Files, jsons: Folder, texts: Folder, reading: Reading
) -> Callable[[], Iterator[Entry]] | None:
    """Returns the reader of the annotations that a folder's first files show it to hold."""
    whole = []
    for file in _probes(images, jsons):
        with suppress(BadFile):
            keys = read_json(file, _Keys, "JSON", MAX_COCO_BYTES)
            if keys.shapes != NULL or NULL not in (keys.image, keys.annotations):
                kind = LabelMeLabel if keys.shapes != NULL else Sa1bLabel
                return partial(read_sidecars, kind, jsons, reading, {})
            whole += [file] if keys.annotations != NULL or keys.masklet != NULL else []
    is_yolo = any(map(_looks_like_yolo, _probes(images, texts)))
    if is_yolo and (not whole or images.keys() & texts.files.keys()):
        return partial(read_sidecars, YoloLabel, texts, reading, class_names(texts.path))
    if whole[1:]:
        next(
            read_coco(whole[0], Reading()), None
        )  # a format that is not read at all is the first thing to say
        raise UserError(
            f"{jsons.path} holds several COCO files: {some_of(whole, 3)}. "
            "Give one as --masks, and the folder of its images as --images."
        )
    return partial(read_coco, whole[0], reading) if whole else None


def _probes(images: Files, folder: Folder) -> list[Path]:
    """Returns a few files, first those that are named like images and are not empty."""
    names = sorted(folder.files, key=lambda name: name not in images)
    files = (folder.files[name][0] for name in names)
    return list(islice((file for file in files if file.is_file() and file.stat().st_size > 2), _PROBES))


def _looks_like_yolo(file: Path) -> bool:
    with suppress(BadFile):
        return bool(re.match(r"\s*\d[\d.]*([ \t]+[-\d.e]+){4}", read_text(file, MAX_LABEL_BYTES)))
    return False


def _without_suffix(images: Collection[str], masks: Files) -> Files:
    """Returns the masks, under their images' names where they carry one common suffix such as `_mask`."""
    tails = Counter(
        tail
        for name in masks
        for at in re.finditer(r"[_.\- ](?=[A-Za-z][^/]*$)", name)
        if name[: at.start()] in images and (tail := name[at.start() :])
    )
    ranked = tails.most_common()
    common = [tail for tail, count in ranked if 2 * count > ranked[0][1]]
    if common[1:]:
        raise UserError(
            f"Pictures end in both {common[0]} and {common[1]}. Give --masks a folder of one kind."
        )
    return {
        name.removesuffix(tail): files
        for tail in common
        for name, files in masks.items()
        if name.endswith(tail) or masks is not images  # in a folder of their own, all are masks
    }


def _split_twins(files: Files) -> tuple[Files, Files]:
    """Returns a folder's images, and as their masks the lossless twins of its JPEGs."""
    images: Files = {}
    masks: Files = {}
    for name, twins in files.items():
        photos = [file for file in twins if file.suffix.lower() in LOSSY]
        images[name] = photos or twins
        if photos and (others := [file for file in twins if file not in photos]):
            masks[name] = others
    return images, masks


def _are_cut_outs(images: Files, suffixed: Files, reading: Reading) -> bool:
    """Whether pictures with a suffix are cut-outs of their own, and no masks of those without it."""
    names = [name for name in suffixed if name in images]
    if not all(_mostly_transparent(each[name] for name in names) for each in (images, suffixed)):
        return False
    if reading.encoding != "alpha":
        raise UserError(
            f"{suffixed[names[0]][0]} may be the mask of {images[names[0]][0].name}, or a cut-out like it. "
            "If all are cut-outs, give --mask-encoding alpha. If not, move the masks to another folder."
        )
    return True


def _mostly_transparent(pictures: Iterable[list[Path]]) -> bool:
    """Whether most of a few pictures, taken evenly, have a transparent pixel."""
    files, found = [twins[0] for twins in pictures], 0
    for file in (probes := files[:: len(files) // _PROBES + 1]):
        with suppress(BadFile):
            image = read_picture(file).image
            found += image.has_transparency_data and any(
                image.convert("RGBA").getchannel("A").histogram()[:128]
            )
    return 2 * found > len(probes)


def _layout_hint(path: Path, images: Files) -> str:
    """Says what to give where the first pictures lie in two folders side by side."""
    folders = {PurePosixPath(name).parent: files[0] for name, files in images.items()}
    first = next(iter(folders), PurePosixPath())
    pair = [each for each in folders if each.name and each.parent == first.parent]
    if len(pair) < 2:
        return ""
    # Of the two, the images are the larger files.
    photos, masks = sorted(pair[:2], key=lambda each: -folders[each].lstat().st_size)
    hint = f" If {path / masks} holds the masks of {path / photos}, give those two as --masks and --images."
    if first.parent.name:
        hint += (
            f' For such a pair in each folder, write a manifest with images = "{{video}}/{photos.name}", '
            f'masks = "{{video}}/{masks.name}" and pair_by = "number".'
        )
    return hint
