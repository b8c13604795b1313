"""Turns video files into the frames that a build needs, as JPEGs in its scratch folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

from pipeline.build.encoding import jpeg
from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.sources.items import Inventory, Item, VideoFile, VideoSource, frames_to_keep
from pipeline.sources.manifest import Description
from pipeline.sources.pictures import BadFile
from pipeline.sources.videos import decode_video, timing_of

_AT_ONCE = 4


def add_video_files(inventory: Inventory, scratch: Path, dataset: Description) -> None:
    """Decodes the inventory's video files into `scratch`, and adds their frames to it."""
    videos = inventory.video_files
    folders = [scratch / str(number) for number in range(len(videos))]
    note(f"Video files to decode: {len(videos):,}.")
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for video, frames in zip(
            videos, pool.map(partial(_frames, dataset=dataset), videos, folders), strict=True
        ):
            inventory.videos[video.video] = VideoSource(len(frames), [video.path])
            inventory.items += frames_to_keep(video.video, dict(enumerate(frames)))


def _frames(video: VideoFile, folder: Path, dataset: Description) -> list[Item]:
    """Every frame as an item, or one item that holds the file's fault."""
    try:
        times = [frame.seconds for frame in decode_video(video.path)]
        if not dataset.mask_every:
            _refuse_doubtful_numbers(video, times)
        first, every = _first_number(video, len(times), dataset), dataset.mask_every or 1
        labelled = {(number - first) * every: label for number, label in video.labels.items()}
        # Labelled frames, their neighbours, and those neighbours' own.
        needed = {index + step for index in labelled for step in range(-2, 3)}
        folder.mkdir(parents=True, exist_ok=True)
        for index, frame in enumerate(islice(decode_video(video.path), max(needed) + 1)):
            if index in needed:
                (folder / f"{index}.jpg").write_bytes(jpeg(frame.rgb()))
    except BadFile as fault:
        return [Item(video.source, video.video, None, video.path, None, fault=fault)]
    return [
        Item(
            source=f"{video.source}/{first + index:05d}.jpg",
            name=f"{video.video}/{first + index:05d}",
            split=None,
            image=folder / f"{index}.jpg",
            label=labelled.get(index),
        )
        for index in range(len(times))
    ]


def _first_number(video: VideoFile, count: int, dataset: Description) -> int:
    """The number that the masks give the first frame."""
    least, most, every = min(video.labels), max(video.labels), dataset.mask_every or 1
    fitting = [
        first
        for first in (0, 1)
        if dataset.first_frame in (None, first) and first <= least and (most - first) * every < count
    ]
    if not fitting:
        raise UserError(
            f"{video.path} has {count:,} frames, and its masks are numbered {least} to {most}. "
            "Check the masks, and any --first-frame or --mask-every."
        )
    if fitting[1:]:
        raise UserError(
            f"The masks of {video.path} may count its frames from 0 or from 1. Give --first-frame 0 or 1."
        )
    return fitting[0]


def _refuse_doubtful_numbers(video: VideoFile, times: Sequence[Fraction]) -> None:
    """Extracting frames at a constant rate drops and repeats some, and each tool does that its own way."""
    least, most, rate = min(video.labels), max(video.labels), timing_of(video.path).rate
    if any(abs(seconds * rate - index) > 0.5 for index, seconds in enumerate(times[: most + 1])):
        doubt = "has a variable frame rate, so its masks may count other frames than its own"
    elif least <= 1 and 1 < most - least + 1 == len(video.labels) < 0.9 * len(times) - 1:
        doubt = f"has {len(times):,} frames, and its masks {least} to {most} may be spread over them all"
    else:
        return
    raise UserError(
        f"{video.path} {doubt}. Give --mask-every 1 if they count every frame of the file, or N for "
        "every Nth. If the frames were extracted at a set rate, give those as --images."
    )
