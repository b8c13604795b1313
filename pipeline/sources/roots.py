"""Finds a manifest's folders under a dataset's root."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.common.errors import UserError, some_of
from pipeline.common.files import is_system_file
from pipeline.sources.folders import PICTURES, natural_order, portable, read_video_list
from pipeline.sources.manifest import DatasetManifest, FolderPair

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Location:
    """An images folder with its masks folder, on this machine."""

    images: Path
    masks: Path | None  # None where every image is a negative
    prefix: str = ""  # from the dataset's root to the images, as it starts each `source`
    split: str | None = None
    videos: list[str] | None = None  # None takes them all
    video: str | None = None  # the folders hold this one video, and their subfolders do not count
    shares_masks: bool = False  # the masks folder holds other videos' too
    flows: Path | None = None
    pair_by: str = "name"
    frames_take_mask_size: bool = False
    for_labelling: bool = False  # neither a box nor an image with no mask is an error


def default_root(data: Path, *names: str) -> Path:
    """Returns the first of these folders that `data` holds, in upper or lower case."""
    present = {folder.name.lower(): folder for folder in sorted(data.glob("*/"))}
    return next((present[name.lower()] for name in names if name.lower() in present), data / names[-1])


def locate(manifest: DatasetManifest, root: Path) -> list[Location]:
    """Finds a manifest's folders under a root, or names those that are missing."""
    layout = next((pairs for pairs in manifest.layouts if _has(root, pairs[0])), manifest.layouts[0])
    locations = []
    for pair in layout:
        found = _matches(root, pair) if _PLACEHOLDER.search(pair.images) else [_fixed(manifest, root, pair)]
        if not found:
            raise _absent(manifest, root, [f"{pair.images} with {pair.masks}"])
        if pair.video_list:
            names = read_video_list(_first_present(manifest, root, pair.video_list))
            found = _only(names, found, root)
        locations += found
    return locations


def holds(manifest: DatasetManifest, root: Path) -> bool:
    """Whether a root has one of the manifest's layouts."""
    return any(_has(root, pairs[0]) for pairs in manifest.layouts)


def _has(root: Path, pair: FolderPair) -> bool:
    return bool(_matches(root, pair)) if _PLACEHOLDER.search(pair.images) else (root / pair.images).is_dir()


def _fixed(manifest: DatasetManifest, root: Path, pair: FolderPair) -> Location:
    images, masks = (_first_present(manifest, root, [path]) for path in (pair.images, pair.masks))
    return _location(root, pair, images, masks, video=None)


def _matches(root: Path, pair: FolderPair) -> list[Location]:
    """One for each folder that fits the pattern and has its masks folder."""
    found = {}
    for images in root.glob(_PLACEHOLDER.sub("*", glob.escape(pair.images))):
        folders = images.relative_to(root).parts
        named = {
            own: name for own, name in zip(pair.images.split("/"), folders, strict=True) if own[0] == "{"
        }
        masks = root.joinpath(*(named.get(own, own) for own in pair.masks.split("/")))
        if (
            masks.is_dir()
            and images != masks
            and not any(map(is_system_file, folders))
            and _has_frames(images)
        ):
            video = "/".join(map(portable, named.values()))
            found[video] = _location(root, pair, images, masks, video)
    return [found[video] for video in sorted(found, key=natural_order)]


def _has_frames(folder: Path) -> bool:
    return any(file.suffix.lower() in PICTURES and not is_system_file(file.name) for file in folder.glob("*"))


def _location(root: Path, pair: FolderPair, images: Path, masks: Path, video: str | None) -> Location:
    return Location(
        images,
        masks,
        prefix="".join(f"{portable(folder)}/" for folder in images.relative_to(root).parts),
        split=pair.split,
        video=video,
        shares_masks=video is not None and not _PLACEHOLDER.search(pair.masks),
        flows=root / pair.flows if pair.flows and (root / pair.flows).is_dir() else None,
        pair_by=pair.pair_by,
        frames_take_mask_size=pair.frames_take_mask_size,
    )


def _only(names: list[str], found: list[Location], root: Path) -> list[Location]:
    if found[0].video is None:
        return [replace(found[0], videos=names)]
    by_name = {location.video: location for location in found}
    if missing := [name for name in names if name not in by_name]:
        raise UserError(f"{root} lacks videos that its split lists: {some_of(missing)}. Unpack it again.")
    return [by_name[name] for name in names]


def _first_present(manifest: DatasetManifest, root: Path, alternatives: Sequence[str]) -> Path:
    for path in alternatives:
        if (root / path).exists():
            return root / path
    raise _absent(manifest, root, alternatives)


def _absent(manifest: DatasetManifest, root: Path, alternatives: Sequence[str]) -> UserError:
    fault = f"{root} has no {' or '.join(alternatives)}" if root.is_dir() else f"There is no folder {root}"
    near = [folder for folder in (root.parent, *sorted(root.glob("*/"))) if holds(manifest, folder)]
    hint = f", such as {near[0]}" if near else ""
    source = f"\nGet it from {manifest.home}, and unpack it as {root}." if manifest.home and not near else ""
    return UserError(
        f"{fault}. Give the unpacked {manifest.dataset} folder that holds {alternatives[0]} "
        f"as --root (ROOT= for make){hint}.{source}"
    )
