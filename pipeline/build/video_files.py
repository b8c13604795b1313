"""Turns video files into the frames that a build needs, as JPEGs in its scratch folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

from pipeline.build.encoding import jpeg
from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.sources.items import Inventory, Item, VideoFile, VideoSource, frames_to_keep
from pipeline.sources.labels import EmptyLabel, Entry
from pipeline.sources.manifest import Description
from pipeline.sources.pictures import BadFile
from pipeline.sources.videos import decode_video, timing_of

_AT_ONCE = 4

Frames = list[tuple[Item, list[Entry]]]


def add_video_files(inventory: Inventory, scratch: Path, dataset: Description) -> None:
    """Decodes the inventory's video files into `scratch`, and adds their frames to it."""
    videos = inventory.video_files
    folders = [scratch / str(number) for number in range(len(videos))]
    note(f"Video files to decode: {len(videos):,}.")
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        decoded = pool.map(partial(_extract, dataset=dataset), videos, folders)
        for video, frames in zip(videos, decoded, strict=True):
            items = [inventory.add_image(item, entries) for item, entries in frames]
            inventory.videos[video.video] = VideoSource(len(items), [video.path])
            inventory.items += frames_to_keep(video.video, dict(enumerate(items)))


def list_frames(video: VideoFile, dataset: Description) -> Frames:
    """Returns every frame with its entries, or one item that holds the file's fault."""
    try:
        times, orientations = zip(
            *((at.seconds, at.orientation) for at in decode_video(video.path)), strict=True
        )
    except BadFile as fault:
        whole = Item(video.source, video.video, None, video.path, None, fault=fault)
        return [(whole, [entry for entries in video.entries.values() for entry in entries])]
    if video.first_frame is not None:
        stated = dataset.model_dump(include={"first_frame", "mask_every"}, exclude_none=True)
        dataset = dataset.overridden_by({"first_frame": video.first_frame, "mask_every": 1} | stated)
    first, every = 0, dataset.mask_every or 1
    if video.entries:
        if not dataset.mask_every:
            _refuse_doubtful_numbers(video, times)
        first = _first_number(video, len(times), dataset)
    entries = {(number - first) * every: own for number, own in video.entries.items()}
    return [
        (
            Item(
                source=f"{video.source}/{first + index:05d}.jpg",
                name=f"{video.video}/{first + index:05d}",
                split=None,
                image=video.path,
                label=None if video.entries or index % every else EmptyLabel(video.path),
                orientation=orientation,
            ),
            entries.get(index, []),
        )
        for index, orientation in enumerate(orientations)
    ]


def _extract(video: VideoFile, folder: Path, dataset: Description) -> Frames:
    frames = list_frames(video, dataset)
    if frames[0][0].fault:
        return frames
    wanted = [
        index
        for index, (item, own) in enumerate(frames)
        if item.label or own[1:] or any(at.label for at in own)
    ]
    # Labelled frames, their neighbours, and those neighbours' own.
    needed = {index + step for index in wanted for step in range(-2, 3)}
    folder.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(islice(decode_video(video.path), max(needed, default=-1) + 1)):
        if index in needed:
            (folder / f"{index}.jpg").write_bytes(jpeg(frame.rgb()))
    return [(replace(item, image=folder / f"{index}.jpg"), own) for index, (item, own) in enumerate(frames)]


def _first_number(video: VideoFile, count: int, dataset: Description) -> int:
    """The number that the masks give the first frame."""
    least, most, every = min(video.entries), max(video.entries), dataset.mask_every or 1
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
    least, most, rate = min(video.entries), max(video.entries), timing_of(video.path).rate
    if any(abs(seconds * rate - index) > 0.5 for index, seconds in enumerate(times[: most + 1])):
        doubt = "has a variable frame rate, so its masks may count other frames than its own"
    elif least <= 1 and 1 < most - least + 1 == len(video.entries) < 0.9 * len(times) - 1:
        doubt = f"has {len(times):,} frames, and its masks {least} to {most} may be spread over them all"
    else:
        return
    raise UserError(
        f"{video.path} {doubt}. Give --mask-every 1 if they count every frame of the file, or N for "
        "every Nth. If the frames were extracted at a set rate, give those as --images."
    )
