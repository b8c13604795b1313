"""Turns video files into the frames that a build needs, as JPEGs in its scratch folder."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline.build.encoding import jpeg
from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.sources.items import Inventory, Item, VideoFile, VideoSource, frames_to_keep
from pipeline.sources.videos import read_video

_AT_ONCE = 4


def add_video_files(inventory: Inventory, scratch: Path, first_frame: int | None) -> None:
    """Decodes the inventory's video files into `scratch`, and adds their frames to it."""
    videos = inventory.video_files
    folders = [scratch / str(number) for number in range(len(videos))]
    note(f"Video files to decode: {len(videos):,}.")
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for video, folder, count in zip(videos, folders, pool.map(_decode, videos, folders), strict=True):
            first = _first_number(video, count, first_frame)
            frames = [
                Item(
                    source=f"{video.source}/{first + index:05d}.jpg",
                    name=f"{video.video}/{first + index:05d}",
                    split=None,
                    image=folder / f"{index}.jpg",
                    label=video.labels.get(first + index),
                )
                for index in range(count)
            ]
            inventory.videos[video.video] = VideoSource(count, [video.path])
            inventory.items += frames_to_keep(video.video, frames)


def _decode(video: VideoFile, folder: Path) -> int:
    """Gives the number of frames."""
    # Labelled frames, their neighbours and those neighbours' own, whether masks count from 0 or from 1.
    needed = {number + step for number in video.labels for step in range(-3, 3)}
    folder.mkdir(parents=True, exist_ok=True)
    count = 0
    for rgb in read_video(video.path):
        if count in needed:
            (folder / f"{count}.jpg").write_bytes(jpeg(rgb))
        count += 1
    return count


def _first_number(video: VideoFile, count: int, given: int | None) -> int:
    least, most = min(video.labels), max(video.labels)
    fitting = [
        first for first in (0, 1) if given in (None, first) and first <= least and most < first + count
    ]
    if not fitting:
        raise UserError(
            f"{video.path} has {count:,} frames, and its masks are numbered {least} to {most}. "
            "Check the masks, and any --first-frame."
        )
    if fitting[1:]:
        raise UserError(
            f"The masks of {video.path} may count its frames from 0 or from 1. Give --first-frame 0 or 1."
        )
    return fitting[0]
