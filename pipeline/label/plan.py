"""Lists the stills or videos to label, and fingerprints what their masks depend on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

from pipeline.build.video_files import list_frames
from pipeline.common.files import sha256_of, text_hash
from pipeline.common.threads import in_threads, usable_threads
from pipeline.sources.items import Inventory, Item
from pipeline.sources.manifest import Description

_FEWEST_STILLS, _MOST_STILLS = 8, 32  # in a task
_FEWEST_TASKS = 16  # where there are enough stills


class Unit(NamedTuple):
    """A still or a whole video. Its masks are made together, and a run resumes by these."""

    name: str
    frames: list[Item]  # in order, labelled or not
    file: Path | None = None  # the video file that holds them


class Fingerprint(NamedTuple):
    """Hashes of the content of a unit's images, and of its labels with the way that they are read."""

    images: str
    labels: str


def list_units(inventory: Inventory, dataset: Description) -> list[Unit]:
    """Returns the units that have a label. The frames of video files are added to the inventory."""
    if dataset.kind == "stills":
        return [Unit(item.name, [item]) for item in inventory.items if item.label]
    by_file = {item.image: item for item in inventory.images.values()}
    units = [Unit(name, [by_file[file] for file in files]) for name, (_, files) in inventory.videos.items()]
    listed = in_threads(partial(list_frames, dataset=dataset), inventory.video_files, usable_threads())
    for video, frames in zip(inventory.video_files, listed, strict=True):
        units.append(Unit(video.video, [inventory.add_image(*frame) for frame in frames], video.path))
    return [unit for unit in units if any(item.label for item in unit.frames)]


def group_units(units: Sequence[Unit], *, videos: bool) -> list[Sequence[Unit]]:
    """Returns each task's units: a video, or enough stills to fill a GPU's batches."""
    size = 1 if videos else min(max(len(units) // _FEWEST_TASKS, _FEWEST_STILLS), _MOST_STILLS)
    return [units[start : start + size] for start in range(0, len(units), size)]


def fingerprints_of(units: Sequence[Unit], dataset: Description) -> list[Fingerprint]:
    """Hashes every file that the units' masks are made from, but no path."""
    items = [item for unit in units for item in unit.frames]
    files = {item.image for item in items}.union(*(item.label.files for item in items if item.label))
    with ThreadPool() as pool:
        hashes = dict(zip(files, pool.map(_content, files), strict=True))

    def label_of(item: Item) -> object:
        own = item.label and (item.label.settings, [hashes[file] for file in item.label.files])
        return item.name, item.fault and item.fault.reason, own

    return [
        Fingerprint(
            text_hash([hashes[item.image] for item in unit.frames]),
            text_hash([dataset.reading, *map(label_of, unit.frames)]),
        )
        for unit in units
    ]


def _content(file: Path) -> str | None:
    with suppress(OSError):  # the worker will report the file
        return sha256_of(file)
    return None
