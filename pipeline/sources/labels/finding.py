"""Tells from the names of the files how a folder's labels are stored."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.sources.folders import LOSSY, Files, Folder
from pipeline.sources.labels import Annotations
from pipeline.sources.labels.coco import read_coco
from pipeline.sources.labels.labelme import LabelMeLabel
from pipeline.sources.labels.options import Reading
from pipeline.sources.labels.regions import read_json
from pipeline.sources.labels.sa1b import Sa1bLabel
from pipeline.sources.labels.sidecar import keep_chosen
from pipeline.sources.labels.yolo import YoloLabel, class_names
from pipeline.sources.pictures import BadFile

_UNREAD = {
    (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"): "is an archive. Unpack it, and give its folder",
    (".parquet", ".arrow", ".tfrecord"): "is a table of encoded pictures. Save its images and masks as files",
    (".xml",): "is XML, as of PASCAL VOC's boxes or of CVAT. Export the labels as COCO JSON or as masks",
    (".csv", ".jsonl", ".ndjson"): "is a table of annotations. Export the labels as COCO JSON or as masks",
}


def refuse_unread(path: Path) -> None:
    """Says what to do with a file that we do not read, or with a folder that holds one."""
    for file in sorted(path.iterdir()) if path.is_dir() else [path] if path.exists() else []:
        for extensions, advice in _UNREAD.items():
            if file.suffix.lower() in extensions:
                raise UserError(f"{file} {advice}.")


def find_annotations(masks: Path, images: Collection[str], reading: Reading) -> Annotations | None:
    """Reads COCO, YOLO, LabelMe or SA-1B labels for the images of these names. None if there are none."""
    if masks.is_file():
        refuse_unread(masks)
        return read_coco(masks.absolute(), images, reading)
    jsons, texts = (Folder(masks, [extension]).files for extension in (".json", ".txt"))
    if own := {name: files[0] for name, files in jsons.items() if name in images}:
        kind = next(filter(None, map(_sidecar_kind, own.values())), None)
        if kind:
            return keep_chosen({name: kind(file, reading) for name, file in own.items()}, masks)
    if own := {name: files[0] for name, files in texts.items() if name in images}:
        names = class_names(masks)
        labels = {name: YoloLabel(file, reading, names) for name, file in own.items()}
        return keep_chosen(labels, masks, [*names, *names.values()])
    if len(jsons) == 1:  # as in Roboflow's exports
        return read_coco(next(iter(jsons.values()))[0], images, reading)
    return None


def _sidecar_kind(file: Path) -> type[LabelMeLabel | Sa1bLabel] | None:
    try:
        keys = read_json(file, dict[str, object], "JSON")
    except BadFile:
        return None
    return (
        LabelMeLabel if "shapes" in keys else Sa1bLabel if {"image", "annotations"} <= keys.keys() else None
    )


def without_suffix(images: Collection[str], masks: Files) -> Files:
    """Returns the masks under their images' names, where they carry one common suffix such as `_mask`."""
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
        if name.endswith(tail)
    }


def split_folder(files: Files) -> tuple[Files, Files]:
    """Tells a folder's images from the masks beside them: by a suffix, or as a JPEG's lossless twin."""
    if masks := without_suffix(files, files):
        taken = {file for twins in masks.values() for file in twins}
        return {name: twins for name, twins in files.items() if twins[0] not in taken}, masks
    images: Files = {}
    for name, twins in files.items():
        photos = [file for file in twins if file.suffix.lower() in LOSSY]
        images[name] = photos or twins
        if photos and (others := [file for file in twins if file not in photos]):
            masks[name] = others
    return images, masks
