"""What a build is to make: one item for each sample."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pipeline.sources.labels import Label
from pipeline.sources.photos import read_photo
from pipeline.sources.pictures import BadFile, Picture, read_picture


@dataclass(frozen=True)
class Item:
    """One sample to build: its files, and its place in its dataset."""

    source: str  # the image's path in its dataset
    name: str  # what its mask and its other companions are called
    split: str | None
    image: Path
    label: Label | None
    video: str | None = None
    frame: int | None = None
    neighbours: tuple[tuple[int, Path], ...] = ()  # (+1, the next frame), then (-1, the one before)
    sized_like: Path | None = None  # a mask whose size the video's frames take
    companion: Path | None = None  # its depth map or flow picture, where the user gives them
    fault: BadFile | None = None  # what is wrong, if the names alone show it

    def read(self, frame: Path) -> Picture:
        """Decodes its image, or one of its neighbours."""
        picture = read_photo(frame)
        return picture.resized(read_picture(self.sized_like).image.size) if self.sized_like else picture


class VideoSource(NamedTuple):
    """The files that a video's fingerprint comes from."""

    frames: int  # kept or not
    files: list[Path]  # every frame, or the one video file


class VideoFile(NamedTuple):
    """A video that is still to be decoded."""

    path: Path
    source: str
    video: str
    labels: dict[int, Label]  # by the number in their names


@dataclass
class Inventory:
    """All that a dataset's folders hold."""

    items: list[Item] = field(default_factory=list)
    videos: dict[str, VideoSource] = field(default_factory=dict)
    video_files: list[VideoFile] = field(default_factory=list)
    unlabelled: int = 0  # stills that their annotations give nothing of a chosen class
    unused: list[Path] = field(default_factory=list)  # masks with no image, twins, video files with no masks


def frames_to_keep(video: str, frames: dict[int, Item]) -> list[Item]:
    """Returns a video's labelled frames and their neighbours, from all its frames by their place.

    A place that is left out is a gap, across which frames are no neighbours.
    """
    wanted = {place for place, item in frames.items() if item.label or item.fault}
    if not wanted:
        return [
            replace(frames[0], video=video, frame=0, fault=BadFile(frames[0].image.parent, "has no masks"))
        ]
    kept = []
    for place, item in frames.items():
        if not wanted.isdisjoint((place - 1, place, place + 1)):
            neighbours = tuple(
                (step, frames[place + step].image) for step in (1, -1) if place + step in frames
            )
            kept.append(replace(item, video=video, frame=place, neighbours=neighbours))
    return kept
