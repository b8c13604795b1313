"""Pairs one video's labels with its frames by number, where a manifest or an option says how."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pipeline.common.errors import UserError
from pipeline.sources.folders import Files
from pipeline.sources.labels import Entry
from pipeline.sources.labels.options import Reading
from pipeline.sources.manifest import MaskFiles

Claims = dict[str, list[Entry]]  # by the image's name


def choose_masks(masks: Files, kinds: Sequence[MaskFiles], video: str) -> tuple[Files, Reading | None]:
    """Returns the mask files of the first kind that the video has, and how to read them."""
    for kind in kinds:
        fitting = {name: [file for file in files if _is_of(kind, file)] for name, files in masks.items()}
        if chosen := {name: files for name, files in fitting.items() if files}:
            above = kind.above_in.get(video, kind.above)
            encoding = "threshold" if above else kind.encoding
            return chosen, Reading(encoding, above) if encoding else None
    return ({} if kinds else masks), None


def frame_number(name: str, video: str) -> int | None:
    """Returns the last number in a name, after the video's own name if it starts so, as in `marple2_001`."""
    stem, prefix = name.rpartition("/")[2], video.rpartition("/")[2]
    numbers = re.findall(r"[0-9]+", stem if prefix.isdecimal() else stem.removeprefix(prefix))
    return int(numbers[-1][-100:]) if numbers else None


def by_number(entries: Iterable[Entry], video: str) -> dict[int, list[Entry]]:
    """Returns the entries that have a frame number, by that number."""
    numbered = defaultdict(list)
    for entry in entries:
        if (number := frame_number(entry.name, video)) is not None:
            numbered[number].append(entry)
    return dict(numbered)


def match_by_number(frames: Iterable[str], entries: Iterable[Entry], video: str, shift: int = 0) -> Claims:
    """Gives each frame the entries whose number is its own plus `shift`."""
    numbered, numbers = by_number(entries, video), {name: frame_number(name, video) for name in frames}
    return {
        name: numbered[n + shift] for name, n in numbers.items() if n is not None and n + shift in numbered
    }


def match_from_first_frame(
    frames: Collection[str], entries: Sequence[Entry], video: str, first_frame: int | None, by_name: bool
) -> Claims | None:
    """Pairs by `first_frame`, the number that the labels give the first frame. None leaves it to the paths.

    `by_name` says that their paths pair some. With no `first_frame`, a label that lies just outside the
    frames' numbers is refused as the sign of a shift.
    """
    own = {number for name in frames if (number := frame_number(name, video)) is not None}
    theirs = by_number(entries, video)
    if len(own) < len(frames) or not theirs:
        return None
    first, last = min(own), max(own)
    if first_frame is not None:
        # Labels that are named like frames 100 to 200 do not count from 0 or 1.
        if by_name and (first == first_frame or (first > 1 and min(theirs) >= first)):
            return None
        return match_by_number(frames, entries, video, first_frame - first)
    before = first == 1 and 0 in theirs
    after = first == 0 and first not in theirs and last + 1 in theirs and last + 2 not in theirs
    if before or after:
        raise UserError(
            f"The frames of {video} are numbered {first} to {last}, and it has a mask "
            f"{0 if before else last + 1}. Give --first-frame 0 or 1: the masks' number for the first frame."
        )
    return None


def match_among_all_videos(frames: Iterable[str], entries: Iterable[Entry], video: str) -> Claims:
    """Gives a video's frames their entries, from a folder that all videos share.

    Only whole names count: by their start, `boat` would claim the masks of `boat2`.
    """
    named = {PurePosixPath(entry.name).name: entry for entry in entries}
    return {
        frame: [named[name]]
        for frame in frames
        for name in (frame, f"{video}{frame}", f"{video}-{frame}", f"{video}_{frame}")  # the last one wins
        if name in named
    }


def _is_of(kind: MaskFiles, file: Path) -> bool:
    name = file.name.lower()
    return fnmatchcase(name, kind.pattern.lower()) and not fnmatchcase(name, kind.ignore.lower())
