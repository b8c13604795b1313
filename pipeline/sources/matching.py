"""Which of a video's mask files belongs to which frame."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pipeline.common.errors import UserError
from pipeline.sources.folders import Files
from pipeline.sources.labels.options import Reading
from pipeline.sources.manifest import MaskFiles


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
    stem, prefix = PurePosixPath(name).name, PurePosixPath(video).name
    numbers = re.findall(r"[0-9]+", stem if prefix.isdecimal() else stem.removeprefix(prefix))
    return int(numbers[-1]) if numbers else None


def by_number(names: Iterable[str], video: str) -> dict[int, str]:
    """Returns the names by their frame number, and refuses two of one number."""
    numbered: dict[int, str] = {}
    for name in names:
        number = frame_number(name, video)
        if number is not None and numbered.setdefault(number, name) != name:
            raise UserError(f"In {video}, {numbered[number]} and {name} have one frame number. Keep one.")
    return numbered


def match_by_number(frames: Iterable[str], masks: Files, video: str) -> Files:
    """Returns the masks under the names of the frames with their numbers."""
    numbered = by_number(masks, video)
    return {
        name: masks[numbered[number]]
        for number, name in by_number(frames, video).items()
        if number in numbered
    }


def renumbered(frames: Iterable[str], masks: Files, video: str, first_frame: int | None) -> Files:
    """Returns the masks under their frames' names, where the two may count from different numbers.

    `first_frame` is the number that the masks give the first frame. Without it, a mask that lies just
    outside the frames' numbers is refused as the sign of a shift.
    """
    numbers = {name: frame_number(name, video) for name in frames}
    own = [number for number in numbers.values() if number is not None]
    theirs = {frame_number(name, video): name for name in masks}
    if len(set(own)) < max(len(numbers), 1) or len(theirs) < len(masks):
        return masks
    first, last = min(own), max(own)
    if first_frame is not None and first in (0, 1) and first != first_frame:
        shift = first_frame - first
        return {
            name: masks[theirs[n + shift]]
            for name, n in zip(numbers, own, strict=True)
            if n + shift in theirs
        }
    before = first == 1 and 0 in theirs
    after = first == 0 and first not in theirs and last + 1 in theirs and last + 2 not in theirs
    if first_frame is None and (before or after):
        raise UserError(
            f"The frames of {video} are numbered {first} to {last}, and it has a mask "
            f"{0 if before else last + 1}. Give --first-frame 0 or 1: the masks' number for the first frame."
        )
    return masks


def match_among_all_videos(frames: Iterable[str], masks: Files, video: str) -> Files:
    """Returns a video's masks under its frames' names, from a folder that all videos share.

    Only whole names count: by their start, `boat` would claim the masks of `boat2`.
    """
    return {
        frame: masks[name]
        for frame in frames
        for name in (frame, f"{video}{frame}", f"{video}-{frame}", f"{video}_{frame}")  # the last one wins
        if name in masks
    }


def _is_of(kind: MaskFiles, file: Path) -> bool:
    name = file.name.lower()
    return fnmatchcase(name, kind.pattern.lower()) and not fnmatchcase(name, kind.ignore.lower())
