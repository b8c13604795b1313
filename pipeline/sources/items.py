"""What a build is to make: one item for each sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pipeline.sources.labels import Entry, Label
from pipeline.sources.photos import read_photo
from pipeline.sources.pictures import BadFile, Picture, read_picture

NO_MASK, NO_MASKS = "has no mask", "has no masks"

EntryKey = tuple[Path, int | None]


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
    orientation: int = 1  # by which its video file turned it, as in EXIF

    def read(self, frame: Path) -> Picture:
        """Decodes its image, or one of its neighbours."""
        picture = read_photo(frame)
        return picture.resized(read_picture(self.sized_like).image.size) if self.sized_like else picture

    def as_filmed(self, image: Picture) -> Picture:
        """Gives its decoded image the orientation that labels and maps must line up with."""
        return image if self.orientation == 1 else replace(image, orientation=self.orientation)


class VideoSource(NamedTuple):
    """The files that a video's fingerprint comes from."""

    frames: int  # kept or not
    files: list[Path]  # every frame, or the one video file


class VideoFile(NamedTuple):
    """A video that is still to be decoded."""

    path: Path
    source: str
    video: str
    entries: dict[int, list[Entry]]  # by the number in their names; none where every frame is a negative
    first_frame: int | None = None  # the first frame's number, where `label` numbered the masks


@dataclass
class Inventory:
    """All that a dataset's folders hold."""

    items: list[Item] = field(default_factory=list)  # the samples to build
    videos: dict[str, VideoSource] = field(default_factory=dict)
    video_files: list[VideoFile] = field(default_factory=list)
    images: dict[str, Item] = field(default_factory=dict)  # every one, by source
    entries: dict[EntryKey, Entry] = field(default_factory=dict)  # every one
    claims: dict[EntryKey, str] = field(default_factory=dict)  # the source of each entry's image
    unlabelled_videos: list[Path] = field(default_factory=list)
    twins: list[Path] = field(default_factory=list)  # lossy masks that have a lossless twin

    @property
    def without_image(self) -> list[Entry]:
        return [entry for key, entry in self.entries.items() if key not in self.claims]

    def add_image(self, item: Item, entries: Sequence[Entry]) -> Item:
        """Records an image and the entries that fit it, and returns it with their label or their fault."""
        for entry in entries:
            self.claims[entry.path, entry.number] = item.source
        if entries[1:]:
            first, second = (at.path.name if at.number is None else str(at) for at in entries[:2])
            reason = f"has {len(entries)} labels, such as {first} and {second}; keep one"
            item = replace(item, fault=item.fault or BadFile(item.image, reason))
        elif entries and not item.fault:
            label = entries[0].label
            item = replace(item, fault=label) if isinstance(label, BadFile) else replace(item, label=label)
        self.images[item.source] = item
        return item


def frames_to_keep(video: str, frames: dict[int, Item]) -> list[Item]:
    """Returns a video's labelled frames and their neighbours, from all its frames by their place.

    A place that is left out is a gap, across which frames are no neighbours.
    """
    wanted = {place for place, item in frames.items() if item.label or item.fault}
    kept = []
    for place, item in frames.items():
        if not wanted.isdisjoint((place - 1, place, place + 1)):
            neighbours = tuple(
                (step, frames[place + step].image) for step in (1, -1) if place + step in frames
            )
            kept.append(replace(item, video=video, frame=place, neighbours=neighbours))
    return kept
